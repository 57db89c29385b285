"""What the model sees of a fusion: both sides, and what passes between the split kernels."""

import numpy as np

from tuner.cost import kernel_model
from tuner.cost.sides import Side, summed_speedups
from tuner.graph.tensor import Array

_ESTIMATES = ("best_estimate", "draft_estimate_log_ms", "estimate_log_ms")
_OVERALL = (
    "speedup",  # if each side took the sum of its kernels' predicted times
    *(f"speedup_by_{name}" for name in _ESTIMATES),
    "heaviest_share",  # of the split side
    "heaviest_place",  # 0 if it runs first, and 1 if last
    "heaviest_over_fused",
    "lightest_over_fused",
    "fused_log_ms",
    "lightest_log_ms",
    "unlikeness",  # the features in which the fused kernel and the heaviest differ
    "split_threads",  # the most that any of them uses, as a share
    "split_data_over_l2",  # together: each kernel was timed with the caches to itself
    "passed_over_l2",  # from one split kernel to another
    "passed_over_fused",  # the time to read that
    "threads_differ",
    "strayed",  # the share of it that threads divide in an unusual way
    "moved_over_fused",  # the time to read what must change cores
    "device_lanes",
)
NAMES = (*_OVERALL, *(f"change_{name}" for name in kernel_model.NAMES))
"""A change is from the heaviest split kernel to the fused one."""
_COLUMN = {name: number for number, name in enumerate(kernel_model.NAMES)}
_MOST_KERNELS = 5


def are_small(fused: Side, split: Side) -> Array:
    """A mask. The trees have seen no larger contests, so for those the sums of the sides' times are compared."""
    return np.asarray(fused.is_kernel.sum(1) + split.is_kernel.sum(1) <= _MOST_KERNELS)


def contest_rows(rows: Array, times: Array, fused: Side, split: Side) -> Array:
    """`rows` are the kernels', and `times` the predictions for them."""

    def column(name: str) -> Array:
        return rows[:, _COLUMN[name]]

    def drafted_or(name: str, static: str) -> Array:
        return np.where(np.isnan(column(name)), column(static), column(name))

    def passed(amounts: Array) -> Array:
        """It is counted once where it is written, and once where it is read."""
        return np.asarray(np.maximum(split.total(amounts) - fused.total(amounts), 0) / 2)

    ms, kernels = np.exp2(times), split.is_kernel.sum(1)
    whole, heaviest, lightest = fused.greatest(times), split.greatest(times), split.greatest(-times)
    change = rows[whole] - rows[heaviest]
    data = np.exp2(column("data_over_one_l2"))
    reading = passed(np.exp2(column("reading_log_ms"))) / ms[whole]
    threads = drafted_or("draft_thread_use", "threads")
    most, fewest = split.each(threads).max(1), split.each(threads, 1).min(1)
    has_reader = np.arange(split.kernels.shape[1]) < kernels[:, None] - 1
    writes = split.each(drafted_or("draft_strayed_writes", "crossing_share")) * has_reader
    reads = split.each(drafted_or("draft_strayed_reads", "crossing_share"))[:, 1:]
    strayed = np.hstack([writes, reads]).max(1)
    leading = [
        *(summed_speedups(fused, split, each) for each in (times, *map(column, _ESTIMATES))),
        ms[heaviest] / split.total(ms),
        split.each(ms).argmax(1) / np.maximum(kernels - 1, 1),
        times[heaviest] - times[whole],
        times[lightest] - times[whole],
        times[whole],
        times[lightest],
        (np.abs(change) > 0.1 * (np.abs(rows[whole]) + np.abs(rows[heaviest])) + 0.02).sum(1),
        most,
        fused.total(data) + passed(data),
        passed(data),
        reading,
        most > fewest,
        strayed,
        reading * np.maximum(most > fewest, strayed),
        column("device_lanes")[whole],
    ]
    return np.hstack([np.stack(leading, 1), change], dtype=np.float32)
