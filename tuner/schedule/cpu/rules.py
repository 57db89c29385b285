"""The CPU's answers to what a schedule space asks."""

from math import prod

from tuner.analysis.roofline import Estimate, estimate
from tuner.analysis.workload import Workload, count_workload
from tuner.graph.stage import Stage
from tuner.graph.tensor import Tensor
from tuner.loops.contraction import Contraction
from tuner.loops.nests import Each
from tuner.loops.schedule import Schedule
from tuner.lowering.reductions import LONGEST_RUN
from tuner.lowering.sweeps import even_blocks, swept_loop
from tuner.schedule.choices import Chooser, Forced
from tuner.schedule.cpu.inner import choose_inner_steps
from tuner.schedule.cpu.outer import OuterChoices
from tuner.schedule.cpu.products import choose_tile_loops
from tuner.schedule.kernel_analysis import Siblings
from tuner.schedule.tile_space import ScratchBudget


class CpuRules(OuterChoices):
    @property
    def longest_online_block(self) -> int:
        """A padded row as written stops at its length. The short blocks that would too take a quarter longer."""
        return 0 if self.analysis.kernel.sizes else 1024

    def close_calls(self, schedule: Schedule, estimate: Estimate) -> list[Forced]:
        device, calls = self.device, list[Forced]()
        if (
            schedule.sharing == "serial"
            and device.threads > 1
            and estimate.ms > device.roofline.fork_us / 1000
        ):
            calls.append({"sharing": "static"})
        if schedule.stream and self.analysis.kernel.bytes < 2 * device.l3_bytes:
            calls.append({"stream": False})
        return calls

    def budget(self, schedule: Schedule) -> ScratchBudget:
        device = self.device
        # A tile larger than this would be a trip to memory, as between two kernels.
        most = 2 * device.l2_bytes
        owners = 1 if schedule.sharing == "serial" else device.threads
        return ScratchBudget(
            device.lanes, owners, lambda *_: most, near=device.l1_bytes // 2, far=device.l2_bytes, packs=True
        )

    def sweep_sizes(self, stage: Stage, schedule: Schedule) -> list[int | None]:
        swept = swept_loop(stage)
        assert swept is not None
        reduce, loop = swept
        if len(reduce.results) > 1:
            return [1, None]
        others = prod(other.span for other in reduce.loops) // loop.span
        sizes = [even_blocks(loop.span, terms // others) for terms in (256, 1024)]
        return [None, *(size for size in sizes if 1 < loop.span // size <= LONGEST_RUN)]

    def choose_tile_loops(
        self, choose: Chooser, tensor: Tensor, contraction: Contraction, schedule: Schedule
    ) -> Schedule:
        return choose_tile_loops(choose, tensor, contraction, schedule, self.device)

    def choose_inner(self, choose: Chooser, root: Each, schedule: Schedule) -> Schedule:
        for nest in Siblings.within(root):
            schedule = choose_inner_steps(choose, nest, schedule, self.device.lanes)
        return schedule

    def assess(self, root: Each, schedule: Schedule) -> tuple[Workload, Estimate]:
        workload = count_workload(root, self.device, schedule.peel)
        return workload, estimate(workload, self.analysis.kernel, self.device)
