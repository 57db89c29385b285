"""The schedules of one kernel: good ones to start from, and those one choice away from any other."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial
from typing import Protocol

from tuner.analysis.fragment_workload import assess_fragments
from tuner.analysis.roofline import Estimate
from tuner.analysis.workload import Workload, kernel_work
from tuner.fusion.kernel import Kernel
from tuner.fusion.rewrites import Rewrites, family_and_size, forms
from tuner.fusion.rewrites.max_plus import MAX_PLUS
from tuner.fusion.rewrites.paired import SCALED, has_scaled_weights
from tuner.fusion.rewrites.rounded import is_rounded, less_rounding
from tuner.fusion.rewrites.separable import SEPARABLE
from tuner.fusion.rewrites.skipping import SKIPPING
from tuner.fusion.rewrites.words import WIDE_WORDS, WORDS
from tuner.graph.expr import Load, Lookup
from tuner.graph.node import find, postorder
from tuner.graph.precision import has_dense_product
from tuner.graph.reduction import Loop
from tuner.graph.stage import Stage
from tuner.graph.tensor import Tensor
from tuner.loops.contraction import Contraction, count_products
from tuner.loops.nests import Each, awaits_steps
from tuner.loops.schedule import Schedule, Unschedulable
from tuner.lowering.fragments.matrices import as_matrices
from tuner.lowering.lower import finish_nests, lower, start_nests
from tuner.lowering.placements import Placements
from tuner.lowering.regions import Use
from tuner.lowering.setup import split_off_setup
from tuner.schedule.choices import Choice, Chooser, Forced
from tuner.schedule.cpu.bulk import BulkRules
from tuner.schedule.cpu.rules import CpuRules
from tuner.schedule.gpu.rules import GpuRules
from tuner.schedule.gpu.warps import WarpRules
from tuner.schedule.kernel_analysis import KernelAnalysis
from tuner.schedule.tile_space import ScratchBudget, TileSpace
from tuner.target.device import Device
from tuner.target.isa import BY_NAME

MOST_PRODUCTS = 8
"""In one kernel. Each has a register tile, with its tails, to compile."""
_LEADERS = 2
"""The starts of a form whose close calls are drafted too."""


@dataclass(frozen=True)
class Draft:
    """A schedule, with all that is known of it before it is compiled."""

    kernel: Kernel
    """What runs: the form that the schedule names, less its set-up."""
    schedule: Schedule
    choices: tuple[Choice, ...]
    workload: Workload
    estimate: Estimate
    is_start: bool = False

    @property
    def recomputation(self) -> float:
        """Its work over that of the same stages, each run by itself."""
        alone = kernel_work(self.kernel)
        return (self.workload.operations + alone.moves) / max(alone.total, 1)


class Rules(Protocol):
    """A target's choices, in the order that the passes need them."""

    @property
    def longest_online_block(self) -> int:
        """Of an online softmax, to start from."""

    def starts(self) -> list[Forced]: ...

    def close_calls(self, schedule: Schedule, estimate: Estimate) -> list[Forced]:
        """Changes to a start, where the rules cannot tell whether their default is right."""

    def choose(self, choose: Chooser) -> Schedule: ...
    def budget(self, schedule: Schedule) -> ScratchBudget: ...
    def sweep_sizes(self, stage: Stage, schedule: Schedule) -> list[int | None]:
        """The default comes first. None is for no sweep."""

    def choose_tile_loops(
        self, choose: Chooser, tensor: Tensor, contraction: Contraction, schedule: Schedule
    ) -> Schedule: ...

    def choose_inner(self, choose: Chooser, root: Each, schedule: Schedule) -> Schedule: ...
    def assess(self, root: Each, schedule: Schedule) -> tuple[Workload, Estimate]: ...


class _Form:
    """The choices for one form of a kernel."""

    def __init__(self, kernel: Kernel, rewrites: Rewrites, device: Device, *, may_rewrite: bool) -> None:
        _, self.kernel = split_off_setup(kernel, rewrites)
        rules = GpuRules if device.limits else BulkRules if self.kernel.bulk else CpuRules
        self.rules: Rules = rules(KernelAnalysis(self.kernel), device)
        self.tiles = TileSpace(self.kernel)
        matrices = as_matrices(self.kernel) if device.limits else None
        self.warps = WarpRules(matrices, self.kernel, device, rewrites=may_rewrite) if matrices else None
        self._sweeps = not (matrices or (device.limits and as_matrices(split_off_setup(kernel, ())[1])))

    def starts(self) -> list[Forced]:
        """Where any form has fragments, they take the place of sweeping, which keeps its sums in shared memory."""
        others = (start for start in self.rules.starts() if self._sweeps or "blocked" not in start)
        return [*(self.warps.starts() if self.warps else ()), *others]


class _Drafting(Placements):
    """Adds each answer to the schedule."""

    def __init__(self, form: _Form, choose: Chooser, schedule: Schedule, lanes: int) -> None:
        super().__init__(schedule, lanes)
        self._form, self._choose, self._budget = form, choose, form.rules.budget(schedule)

    def may_tile(self, tensor: Tensor) -> bool:
        return tensor.name in self._form.tiles.candidates

    def depth(self, tensor: Tensor, uses: Sequence[Use]) -> int | None:
        name, size = tensor.name, None
        if stage := self._form.tiles.sweepable.get(tensor):
            sizes = self._form.rules.sweep_sizes(stage, self.schedule)
            size = self._choose(
                f"sweep.{name}", sizes, sizes[0], lambda base: base.sweeps.get(name), structural=True
            )
        if (
            site := self._form.tiles.choose(self._choose, tensor, uses, self._budget, swept=bool(size))
        ) is None:
            return None
        self._budget = replace(self._budget, taken=self._budget.taken + site.bytes)
        sweeps = self.schedule.sweeps | ({name: size} if size else {})
        self.schedule = self.schedule.with_(tiles=self.schedule.tiles | {name: site.depth}, sweeps=sweeps)
        return site.depth

    def loops(self, tensor: Tensor, contraction: Contraction) -> list[Loop]:
        if contraction.axes[0].name not in self.schedule.tile_order:  # a tensor's regions share their steps
            self.schedule = self._form.rules.choose_tile_loops(
                self._choose, tensor, contraction, self.schedule
            )
        return super().loops(tensor, contraction)


class Space:
    def __init__(self, kernel: Kernel, device: Device, rewrites: bool = True) -> None:
        self.kernel, self.device = kernel, device
        offered = {
            names: form for names, form in forms(kernel).items() if rewrites or not less_rounding(names)
        }
        self._rewrites = [names for names, form in offered.items() if _suits(names, form, kernel, device)]
        scaled = {names[:-1]: names for names in self._rewrites if SCALED in names}
        self._stand_ins = scaled | {
            less_rounding(names): names for names in self._rewrites if less_rounding(names) != names
        }
        """The forms that are scaled, rounded or in words, by the plain ones that they stand in for."""
        # A variant that chose one would keep a copy of the weights for itself.
        self._rewrites = [names for names in self._rewrites if names not in scaled]
        self._plainest = scaled.get((), ())
        self._form = cache(lambda names: _Form(kernel, names, device, may_rewrite=rewrites))
        self._replays: dict[Schedule, Draft] = {}

    @cached_property
    def starts(self) -> list[Draft]:
        """Of each promising form, quickest first by the roofline. Empty if the kernel is too large to lower."""
        if count_products(self.kernel) > MOST_PRODUCTS:
            return []
        return _ranked(draft for rewrites in self._promising_forms() for draft in self.starts_of(rewrites))

    @property
    def usual_form(self) -> Rewrites:
        """The kernel as written, or what stands in for that."""
        return self._stand_ins.get((), ())

    @cached_property
    def default(self) -> Draft | None:
        """The first start that can be drafted, for when drafting them all would take too long."""
        if count_products(self.kernel) > MOST_PRODUCTS:
            return None
        starts = self._form(self.usual_form).starts()
        return next(self.drafts(forced | {"rewrites": self.usual_form} for forced in starts), None)

    def starts_of(self, rewrites: Rewrites) -> list[Draft]:
        try:
            rules, starts = self._form(rewrites).rules, self._form(rewrites).starts()
        except Unschedulable:  # a form in bulk inlines all its other stages
            return []
        drafts = _ranked(self.drafts([forced | {"rewrites": rewrites} for forced in starts]))
        for leader in drafts[:_LEADERS]:
            drafts += self.drafts(rules.close_calls(leader.schedule, leader.estimate), leader.schedule)
        return [replace(draft, is_start=True) for draft in _ranked(drafts)]

    def _promising_forms(self) -> list[Rewrites]:
        """Those with another size of block or patch, and those that have stand-ins, are one choice away."""
        in_bulk = [names for names in self._rewrites if names and forms(self.kernel)[names].bulk]
        parts = {name: family_and_size(name) for names in self._rewrites for name in names}
        sizes = {name: int(size) for name, (family, size) in parts.items() if family == "online"}
        limit = self._form(()).rules.longest_online_block
        best = max((size for size in sizes.values() if size <= limit), default=0)
        others = (names for names in self._rewrites if names not in (*in_bulk[1:], *self._stand_ins))
        return [
            names
            for names in others
            if SKIPPING in names or all(sizes.get(name, best) == best for name in names)
        ]

    def plainest(self) -> Draft:
        """Gives the least code, for when all else gives too much."""
        return self.draft({"vector": None, "peel": False})

    def replay(self, schedule: Schedule) -> Draft:
        """The choices that give `schedule`, or as near to it as today's options allow."""
        if schedule not in self._replays:
            self._replays[schedule] = self.draft(base=schedule)
        return self._replays[schedule]

    def drafts(self, changes: Iterable[Forced], base: Schedule | None = None) -> Iterator[Draft]:
        """Those that can be scheduled."""
        for forced in changes:
            with suppress(Unschedulable):
                yield self.draft(forced, base)

    def draft(self, forced: Mapping[str, object] = {}, base: Schedule | None = None) -> Draft:
        """Makes each choice while running the passes that it steers. Raises Unschedulable."""
        choose = Chooser(base, forced)
        rewrites = choose.field("rewrites", self._rewrites, self._plainest, structural=True)
        form = self._form(rewrites)
        if form.warps and choose(
            "in_fragments", [True], False, lambda base: bool(base.warps), structural=True
        ):
            schedule = form.warps.choose(choose).with_(rewrites=rewrites)
            assessment = self._assess_fragments(schedule)
        else:
            schedule, lanes = form.rules.choose(choose).with_(rewrites=rewrites), self.device.lanes
            drafting = _Drafting(form, choose, schedule, lanes)
            root = start_nests(form.kernel, drafting)
            schedule = form.rules.choose_inner(choose, root, drafting.schedule)
            schedule = schedule.with_(packed=_choose_packed(choose, root, form.kernel))
            assessment = form.rules.assess(finish_nests(root, form.kernel, schedule, lanes)[0], schedule)
        draft = Draft(form.kernel, schedule, tuple(choose.made), *assessment)
        self._replays.setdefault(schedule, draft)
        return draft

    def _assess_fragments(self, schedule: Schedule) -> tuple[Workload, Estimate]:
        routine = lower(self.kernel, schedule, self.device.lanes)
        if self.device.limits and routine.shared_bytes > self.device.limits.most_tile_bytes_per_block:
            raise Unschedulable("the tiles do not fit in shared memory")
        return assess_fragments(routine, self.device)


def _suits(names: Rewrites, form: Kernel, written: Kernel, device: Device) -> bool:
    """A task's bulk stages would not fit a GPU's shared memory. Its tensor cores round, and a CPU's dots."""
    if has_scaled_weights(names):
        return device.adds_beside_multiplying
    if device.limits:
        gains = not is_rounded(names) or (WORDS not in names and any(map(has_dense_product, written.stages)))
        return gains and not form.bulk and {WIDE_WORDS, SKIPPING, MAX_PLUS, SEPARABLE}.isdisjoint(names)
    if is_rounded(names):
        return WORDS in names and device.has("dot_halves")
    is_x86 = BY_NAME[device.isa].machine == "x86_64"
    if MAX_PLUS in names:  # Arm's comparison keeps a NaN by itself
        return is_x86
    widens = is_x86 and not device.has("dot_bytes")
    return (WORDS if widens else WIDE_WORDS) not in names


def _ranked(drafts: Iterable[Draft]) -> list[Draft]:
    """Each schedule once, quickest first by the roofline."""
    return sorted({draft.schedule: draft for draft in drafts}.values(), key=lambda draft: draft.estimate.ms)


def _choose_packed(choose: Chooser, root: Each, kernel: Kernel) -> tuple[str, ...]:
    """Of the constants that reductions or tiles read in an order known beforehand."""
    if kernel.sizes:  # its weights are in panels already
        return ()
    nests = [part for part in postorder([root]) if awaits_steps(part) and not find(Lookup, *part.loops)]
    reads = [
        read for nest in nests for read in find(Load, *nest.body) if not read.free.isdisjoint(nest.binds())
    ]
    steady = {read.tensor.name for read in reads if len(read.free) > 1 and not find(Lookup, read)}
    return tuple(
        name
        for name in sorted(steady & {tensor.name for tensor in kernel.constants - kernel.laid_out})
        if choose(f"pack.{name}", [False], True, partial(Schedule.packs, name=name))
    )


@lru_cache(maxsize=1024)
def space_of(kernel: Kernel, device: Device, rewrites: bool = True) -> Space:
    return Space(kernel, device, rewrites)
