"""A kernel's time, estimated from its workload and the device's measured rates."""

from dataclasses import dataclass
from functools import lru_cache
from math import ceil

from tuner.fusion.kernel import Kernel
from tuner.graph.stage import Stage
from tuner.lowering.contraction import count_products, products_in
from tuner.lowering.workload import Workload, stage_work
from tuner.target.device import Device

_CALL_US = 0.01
_CHAINING = 1.05
"""For each further product in a kernel: its halo, or its weights read by every task."""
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


@lru_cache(maxsize=4096)
def rough_estimate(kernel: Kernel, device: Device) -> Estimate:
    """Without a schedule: as if every vector were full, and little recomputed."""
    rates, products = device.roofline, count_products(kernel)
    issues = sum(_rough_issues(wired.formula) for wired in kernel.wiring) * _CHAINING ** max(products - 1, 0)
    compute = issues / device.lanes / rates.issues_per_us
    resident = kernel.bytes <= device.l2_bytes * device.threads
    memory = kernel.bytes / (rates.l2_bytes_per_us if resident else _far_rate(kernel, device))
    threads = device.threads if max(compute, memory) > 4 * rates.fork_us else 1
    return Estimate(compute / threads, 0, memory / threads, _CALL_US + rates.fork_us * (threads > 1))


def _rough_issues(stage: Stage) -> float:
    """In a product, a multiply and an add are one instruction, and a register tile saves most loads."""
    work = stage_work(stage)
    return 0.6 * work.operations if products_in(stage.body) else work.total


def _far_rate(kernel: Kernel, device: Device) -> float:
    rates = device.roofline
    return rates.l3_bytes_per_us if kernel.bytes <= device.l3_bytes // 2 else rates.memory_bytes_per_us
