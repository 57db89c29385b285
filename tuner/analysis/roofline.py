"""A kernel's time, from what it does and the device's measured rates. A GPU's schedules are assessed apart."""

from dataclasses import dataclass
from math import ceil, sqrt

from tuner.analysis.static import StaticFeatures
from tuner.analysis.static.instructions import Instructions
from tuner.analysis.static.warps import warp_issues
from tuner.analysis.workload import Workload
from tuner.fusion.kernel import Kernel
from tuner.target.device import Device

_NOT_OVERLAPPED = 0.3
"""The share of the lesser demands that adds to the greatest."""
_CALL_US, _TASK_US = 0.01, 0.02
_RUN_BYTES = 384
"""Starting a new stretch of memory costs about as much as reading this much more of one."""
_FORKS_WORTH_THREADS = 3
"""A kernel that takes one thread as long as so many forks is quicker on all."""
_ROWS_OF_A_TILE = 8
_READING, _WRITING, _CROSSING = 0.6, 2.4, 0.5
"""A byte's time, over that of a probe that only reads. A written line is fetched first, and goes back later."""


@dataclass(frozen=True)
class Estimate:
    """In microseconds."""

    compute: float
    cache: float
    memory: float
    overhead: float

    @property
    def ms(self) -> float:
        return (overlapped(self.compute, self.cache, self.memory) + self.overhead) / 1000


@dataclass(frozen=True)
class StaticEstimate(Estimate):
    threads: int
    """That it assumes."""
    weights: float
    """Their part of `memory`."""


def estimate(work: Workload, kernel: Kernel, device: Device) -> Estimate:
    """With a schedule."""
    rates = device.roofline
    speedup = work.tasks / ceil(work.tasks / work.threads)
    units = work.arithmetic + work.shuffles + work.stalls, work.moves + work.spills + work.scattered
    issues = overlapped(*units) + work.indexing + 0.3 * work.loop_steps + 2 * work.loop_starts
    resident = kernel.bytes + work.scratch_bytes * work.threads <= device.l2_bytes * work.threads
    from_afar = 0 if resident else work.l2_miss_bytes + _RUN_BYTES * work.l2_miss_runs
    return Estimate(
        compute=issues / rates.issues_per_us / speedup,
        cache=work.l1_miss_bytes / rates.l2_bytes_per_us / speedup,
        memory=from_afar / _rate_beyond_l2(kernel.bytes, device) / speedup,
        overhead=_CALL_US + (rates.fork_us + _TASK_US * work.tasks if work.threads > 1 else 0),
    )


def static_estimate(
    kernel: Kernel, static: StaticFeatures, device: Device, saving: float = 1, graph_weights: int = 0
) -> StaticEstimate:
    """Without a schedule. A rewrite divides the multiply-adds by `saving`.

    A run of its graph reads `graph_weights` bytes before it comes round to the kernel's own again.
    """
    rates, work, unshared = device.roofline, static.instructions, static.tasks.unshared
    serial = unshared / work.done if unshared < work.done else 0
    issues = warp_issues(kernel, work, device) if device.limits else _cpu_issues(work, saving)
    data, alone = static.touched(kernel.inputs + kernel.outputs) or 1, issues / rates.issues_per_us
    is_long = max(alone, data / rates.l2_bytes_per_us) > _FORKS_WORTH_THREADS * rates.fork_us
    threads = device.threads if is_long else 1
    weights = static.touched(kernel.weights)
    moved = data - weights if device.limits else _as_read(kernel, static, threads)
    weights_us = weights / _read_rate(max(data, graph_weights), device, threads)
    memory = moved / _read_rate(data, device, threads) + weights_us
    overhead = _TASK_US + rates.fork_us * (threads > 1)
    compute = alone * (serial + (1 - serial) / threads)
    return StaticEstimate(compute, 0, memory, overhead, threads, weights_us)


def _cpu_issues(work: Instructions, saving: float) -> float:
    """The weights are fitted to timed fusions. Plain loads overlap the arithmetic."""
    computing = work.arithmetic - 0.7 * work.divisions + 0.4 * work.library_calls + work.merges
    writing = work.stores + 4 * work.strided_stores + 0.2 * work.tile_moves
    permuting = work.shuffles + 0.4 * work.scattered + work.lane_gathers
    # Winograd's transforms take back part of the saving.
    return _multiply_adds(work) / sqrt(saving) + computing + writing + permuting + 2 * work.loop_starts


def _multiply_adds(work: Instructions) -> float:
    """With few rows, each vector of weights feeds few accumulators."""
    needed = sum([each.multiply_adds for each in work.products]) or 1
    waiting = sum([each.multiply_adds / min(each.grid[1], _ROWS_OF_A_TILE) for each in work.products])
    return work.multiply_adds * (1 + waiting / needed)


def _as_read(kernel: Kernel, static: StaticFeatures, threads: int) -> float:
    """The bytes that would take a CPU as long to read as all that the kernel moves, but for its weights."""
    read = static.touched(kernel.inputs) - static.touched(kernel.weights)
    crossing = min(static.tasks.crossing_bytes, read + (written := static.touched(kernel.outputs)))
    return _READING * read + _WRITING * written + _CROSSING * crossing * (threads > 1)


def _read_rate(data: int, device: Device, threads: int) -> float:
    """In bytes a microsecond, for threads that go through so many again and again."""
    is_near = data <= device.l2_bytes * threads
    return threads * (device.roofline.l2_bytes_per_us if is_near else _rate_beyond_l2(data, device))


def overlapped(*demands: float) -> float:
    return max(demands) + _NOT_OVERLAPPED * (sum(demands) - max(demands))


def _rate_beyond_l2(data: int, device: Device) -> float:
    rates = device.roofline
    return rates.l3_bytes_per_us if data <= device.l3_bytes // 2 else rates.memory_bytes_per_us
