"""A kernel's time, from what it does and the device's measured rates. A GPU's schedules are assessed apart."""

from dataclasses import dataclass
from math import ceil, sqrt

from tuner.analysis.static import StaticFeatures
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
) -> tuple[Estimate, int]:
    """Without a schedule, and the threads that it assumes. A rewrite divides the multiply-adds by `saving`.

    A run of its graph reads `graph_weights` bytes before it comes round to the kernel's own again.
    """
    rates, work, unshared = device.roofline, static.instructions, static.tasks.unshared
    serial = unshared / work.done if unshared < work.done else 0
    on_a_cpu = work.issues / sqrt(saving) + work.loop_starts  # the transforms take back part of it
    issues = warp_issues(kernel, work, device) if device.limits else on_a_cpu
    data, alone = static.touched(kernel.inputs + kernel.outputs) or 1, issues / rates.issues_per_us
    is_long = max(alone, data / rates.l2_bytes_per_us) > _FORKS_WORTH_THREADS * rates.fork_us
    threads = device.threads if is_long else 1
    weights = static.touched(kernel.weights)
    memory = (data - weights) / read_rate(data, device, threads)
    memory += weights / read_rate(max(data, graph_weights), device, threads)
    overhead = _TASK_US + rates.fork_us * (threads > 1)
    return Estimate(alone * (serial + (1 - serial) / threads), 0, memory, overhead), threads


def read_rate(data: int, device: Device, threads: int) -> float:
    """In bytes a microsecond, for threads that go through so many again and again."""
    is_near = data <= device.l2_bytes * threads
    return threads * (device.roofline.l2_bytes_per_us if is_near else _rate_beyond_l2(data, device))


def overlapped(*demands: float) -> float:
    return max(demands) + _NOT_OVERLAPPED * (sum(demands) - max(demands))


def _rate_beyond_l2(data: int, device: Device) -> float:
    rates = device.roofline
    return rates.l3_bytes_per_us if data <= device.l3_bytes // 2 else rates.memory_bytes_per_us
