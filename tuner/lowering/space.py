"""The schedules of one kernel: good ones to start from, and those one choice away from any other."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Protocol

from tuner.fusion.kernel import Kernel
from tuner.graph.tensor import Tensor
from tuner.lowering.arrange import arrange
from tuner.lowering.choices import Choice, Chooser, Forced
from tuner.lowering.cpu.rules import CpuRules
from tuner.lowering.gpu.rules import GpuRules
from tuner.lowering.lower import finish_nests
from tuner.lowering.nests import Each
from tuner.lowering.outline import outline
from tuner.lowering.place import place
from tuner.lowering.regions import Use
from tuner.lowering.roofline import Estimate
from tuner.lowering.schedule import Schedule, Unschedulable
from tuner.lowering.siblings import name_inner_axes
from tuner.lowering.survey import Siblings, Survey
from tuner.lowering.tile_space import Room, TileSpace
from tuner.lowering.workload import Workload, kernel_work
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


class Rules(Protocol):
    """A target's choices, in the order that the passes need them."""

    def starts(self) -> list[Forced]: ...
    def choose(self, choose: Chooser) -> Schedule: ...
    def room(self, schedule: Schedule) -> Room: ...
    def choose_inner(self, choose: Chooser, nests: list[Siblings], schedule: Schedule) -> Schedule: ...
    def assess(self, root: Each, schedule: Schedule) -> tuple[Workload, Estimate]: ...


class Space:
    def __init__(self, kernel: Kernel, device: Device) -> None:
        self.kernel, self.device = kernel, device
        self._rules: Rules = (GpuRules if device.limits else CpuRules)(Survey(kernel), device)
        self._tiles = TileSpace(kernel)
        self._replays: dict[Schedule, Draft] = {}

    @cached_property
    def starts(self) -> list[Draft]:
        """Quickest first, by the roofline. Empty if the kernel is too large to lower."""
        drafts: dict[Schedule, Draft] = {}
        for forced in self._rules.starts():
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
        schedule = self._rules.choose(choose)
        room, tiles = self._rules.room(schedule), {}

        def choose_depth(tensor: Tensor, uses: Sequence[Use]) -> int | None:
            if (depth := self._tiles.choose(choose, tensor, uses, room)) is not None:
                tiles[tensor.name] = depth
            return depth

        root = arrange(outline(self.kernel), schedule, self.device.lanes)
        root = name_inner_axes(
            place(root, self.kernel, self._tiles.candidates, choose_depth, pad=schedule.pad)
        )
        schedule = self._rules.choose_inner(choose, Siblings.within(root), schedule.with_(tiles=tiles))
        assessment = self._rules.assess(finish_nests(root, schedule, self.device.lanes), schedule)
        return Draft(self.kernel, schedule, tuple(choose.made), *assessment)


@lru_cache(maxsize=1024)
def space_of(kernel: Kernel, device: Device) -> Space:
    return Space(kernel, device)
