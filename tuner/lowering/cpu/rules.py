"""The CPU's answers to what a schedule space asks."""

from tuner.lowering.choices import Chooser
from tuner.lowering.cpu.inner import choose_inner_steps
from tuner.lowering.cpu.outer import OuterChoices
from tuner.lowering.nests import Each
from tuner.lowering.roofline import Estimate, estimate
from tuner.lowering.schedule import Schedule
from tuner.lowering.survey import Siblings
from tuner.lowering.tile_space import Room
from tuner.lowering.workload import Workload, count_workload


class CpuRules(OuterChoices):
    def room(self, schedule: Schedule) -> Room:
        device = self.device
        # A tile larger than this would be a trip to memory, as between two kernels.
        most = 2 * device.l2_bytes
        owners = 1 if schedule.sharing == "serial" else device.threads
        return Room(device.lanes, owners, lambda _: most, near=device.l1_bytes // 2, far=device.l2_bytes)

    def choose_inner(self, choose: Chooser, nests: list[Siblings], schedule: Schedule) -> Schedule:
        for nest in nests:
            schedule = choose_inner_steps(choose, nest, schedule, self.device.lanes)
        return schedule

    def assess(self, root: Each, schedule: Schedule) -> tuple[Workload, Estimate]:
        workload = count_workload(root, self.device, schedule.peel)
        return workload, estimate(workload, self.survey.kernel, self.device)
