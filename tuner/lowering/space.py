"""The schedules of one kernel on a CPU: good ones to start from, and those one choice away from any other."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache

from tuner.fusion.kernel import Kernel
from tuner.graph.tensor import Tensor
from tuner.lowering.arrange import arrange
from tuner.lowering.choices import Choice, Chooser
from tuner.lowering.inner_space import choose_inner_steps
from tuner.lowering.lower import finish_nests
from tuner.lowering.outer_space import OuterSpace
from tuner.lowering.place import place
from tuner.lowering.regions import Use
from tuner.lowering.roofline import Estimate, estimate
from tuner.lowering.schedule import Schedule, Unschedulable
from tuner.lowering.siblings import name_inner_axes
from tuner.lowering.tile_space import TileSpace
from tuner.lowering.workload import Workload, count_workload, kernel_work
from tuner.target.device import Device


@dataclass(frozen=True)
class Draft:
    """A schedule, with all that is known of it before it is compiled."""

    kernel: Kernel
    schedule: Schedule
    choices: tuple[Choice, ...]
    workload: Workload
    estimate: Estimate

    @property
    def recomputation(self) -> float:
        """Its work over that of the same stages, each run by itself."""
        alone = kernel_work(self.kernel)
        return (self.workload.operations + alone.moves) / max(alone.total, 1)


class Space:
    def __init__(self, kernel: Kernel, device: Device) -> None:
        self.kernel, self.device = kernel, device
        self._outer = OuterSpace(kernel, device)
        self._tiles = TileSpace(kernel, device)
        self._replays: dict[Schedule, Draft] = {}

    @cached_property
    def starts(self) -> list[Draft]:
        """Quickest first, by the roofline. Empty if the kernel is too large to lower."""
        drafts: dict[Schedule, Draft] = {}
        for forced in self._outer.starts():
            with suppress(Unschedulable):
                draft = self.draft(forced)
                drafts.setdefault(draft.schedule, draft)
        return sorted(drafts.values(), key=lambda draft: draft.estimate.ms)

    def plainest(self) -> Draft:
        """Gives the least code, for when all else gives too much."""
        return self.draft({"vector": None, "peel": False})

    def replay(self, schedule: Schedule) -> Draft:
        """The choices that give `schedule`, or as near to it as today's options allow."""
        if schedule not in self._replays:
            known = next((draft for draft in self.starts if draft.schedule == schedule), None)
            self._replays[schedule] = known or self.draft(base=schedule)
        return self._replays[schedule]

    def draft(self, forced: Mapping[str, object] = {}, base: Schedule | None = None) -> Draft:
        """Makes each choice while running the passes that it steers. Raises Unschedulable."""
        choose = Chooser(base, forced)
        schedule = self._outer.choose(choose)
        threads = 1 if schedule.sharing == "serial" else self.device.threads
        tiles = {}

        def choose_depth(tensor: Tensor, uses: Sequence[Use]) -> int | None:
            if (depth := self._tiles.choose(choose, tensor, uses, threads)) is not None:
                tiles[tensor.name] = depth
            return depth

        root = arrange(self._outer.outline, schedule, self.device.lanes)
        root = name_inner_axes(place(root, self.kernel, self._tiles.candidates, choose_depth))
        schedule = choose_inner_steps(choose, root, schedule.with_(tiles=tiles), self.device)
        workload = count_workload(finish_nests(root, schedule, self.device.lanes), self.device, schedule.peel)
        choices = tuple(choose.made)
        return Draft(self.kernel, schedule, choices, workload, estimate(workload, self.kernel, self.device))


@lru_cache(maxsize=1024)
def space_of(kernel: Kernel, device: Device) -> Space:
    return Space(kernel, device)
