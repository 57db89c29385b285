"""A kernel's time, estimated from its workload and the device's measured rates."""

from dataclasses import dataclass
from math import ceil

from tuner.fusion.kernel import Kernel
from tuner.lowering.workload import Workload, kernel_work
from tuner.target.device import Device

_CALL_US = 0.01
_RUN_BYTES = 384
"""Starting a new stretch of memory costs about as much as reading this much more of one."""


@dataclass(frozen=True)
class Estimate:
    """In microseconds."""

    compute: float
    cache: float
    memory: float
    overhead: float

    @property
    def ms(self) -> float:
        parts = self.compute, self.cache, self.memory
        overlapped = max(parts) + 0.3 * (sum(parts) - max(parts))
        return (overlapped + self.overhead) / 1000


def estimate(work: Workload, kernel: Kernel, device: Device) -> Estimate:
    rates = device.roofline
    speedup = work.tasks / ceil(work.tasks / work.threads)
    units = work.arithmetic + work.shuffles + work.stalls, work.moves + work.spills + work.scattered
    issues = max(units) + 0.3 * min(units) + work.indexing + 0.3 * work.loop_steps + 2 * work.loop_starts
    resident = kernel.bytes + work.scratch_bytes * work.threads <= device.l2_bytes * work.threads
    from_afar = 0 if resident else work.l2_miss_bytes + _RUN_BYTES * work.l2_miss_runs
    return Estimate(
        compute=issues / rates.issues_per_us / speedup,
        cache=work.l1_miss_bytes / rates.l2_bytes_per_us / speedup,
        memory=from_afar / _far_rate(kernel, device) / speedup,
        overhead=_CALL_US + (rates.fork_us + 0.02 * work.tasks if work.threads > 1 else 0),
    )


def rough_estimate(kernel: Kernel, device: Device) -> Estimate:
    """Without a schedule: as if nothing were recomputed, and every vector were full."""
    rates = device.roofline
    compute = kernel_work(kernel).total / device.lanes / rates.issues_per_us
    resident = kernel.bytes <= device.l2_bytes * device.threads
    memory = kernel.bytes / (rates.l2_bytes_per_us if resident else _far_rate(kernel, device))
    threads = device.threads if max(compute, memory) > 4 * rates.fork_us else 1
    return Estimate(compute / threads, 0, memory / threads, _CALL_US + rates.fork_us * (threads > 1))


def _far_rate(kernel: Kernel, device: Device) -> float:
    rates = device.roofline
    return rates.l3_bytes_per_us if kernel.bytes <= device.l3_bytes // 2 else rates.memory_bytes_per_us
