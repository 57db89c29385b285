"""The times of kernels and the speed-ups of fusions, from the cost model or else the roofline, and no clock."""

from collections.abc import Iterable, Mapping, Sequence
from math import inf

from tuner.analysis.static.warps import is_in_fragments
from tuner.cost.attribution import Factors, attribute
from tuner.cost.correction import Misses
from tuner.cost.kernel_features import kernel_features
from tuner.cost.model import ROOFLINE_SPREAD, CostModel, Outlook, Rivals
from tuner.fusion.kernel import Kernel
from tuner.loops.contraction import count_products
from tuner.measure.statistics import NEGLIGIBLE, Ratio
from tuner.report import Source
from tuner.search.contest import Sides
from tuner.search.ranking import Ranking
from tuner.search.scale import PRODUCTS_IN_A_MODEL
from tuner.target.device import Device


class Estimator:
    """Its answers are remembered, and never depend on what was asked before."""

    def __init__(
        self,
        device: Device,
        model: CostModel | None,
        graph_weights: int = 0,
        *,
        drafts: bool,
        rewrites: bool = True,
    ) -> None:
        """With `drafts`, a kernel is judged by its likeliest start, and otherwise by its static features."""
        self.device, self.model, self.drafts, self.rewrites = device, model, drafts, rewrites
        self._graph_weights = graph_weights
        self.ranking = Ranking(device, model.schedules if model else None, rewrites=rewrites)
        self._ms: dict[Kernel, float] = {}
        self._outlooks: dict[Kernel, Outlook] = {}
        self._speedups: dict[Sides, Ratio] = {}

    @property
    def source(self) -> Source:
        return "predicted" if self.model else "analytic"

    def prepare(self, kernels: Iterable[Kernel], contests: Iterable[Sides] = ()) -> None:
        """The trees take about as long over a hundred rows as over one."""
        unjudged = [sides for sides in dict.fromkeys(contests) if sides not in self._speedups]
        wanted = dict.fromkeys([*kernels, *(kernel for fused, split in unjudged for kernel in fused + split)])
        self._look_at([kernel for kernel in wanted if kernel not in self._ms])
        self._judge(unjudged)

    def ms(self, kernel: Kernel) -> float:
        if kernel not in self._ms:
            self._look_at([kernel])
        return self._ms[kernel]

    def speedup(self, sides: Sides) -> Ratio:
        if sides not in self._speedups:
            self.prepare((), [sides])
        return self._speedups[sides]

    def factors(self, contests: Iterable[Sides]) -> dict[Sides, Factors]:
        """What the model's speed-ups are made of, before they are tempered. Empty if there is no model."""
        self.prepare((), distinct := list(dict.fromkeys(contests)))
        if not (self.model and distinct):
            return {}
        return dict(zip(distinct, attribute(self.model, self._rivals(distinct)), strict=True))

    def misses(self, times: Mapping[Kernel, float], speedups: Mapping[Sides, float]) -> Misses | None:
        """Of the model, against these measurements. None if there is no model, or no time."""
        if not (self.model and times):
            return None
        self.prepare(times, speedups)
        duels = zip(self._rivals(list(speedups)), speedups.values(), strict=True)
        return self.model.misses([(self._outlooks[kernel], ms) for kernel, ms in times.items()], list(duels))

    def _look_at(self, kernels: Sequence[Kernel]) -> None:
        if not kernels:
            return
        likeliest = [self.ranking.starts(kernel)[:1] if self.drafts else [] for kernel in kernels]
        if self.model:
            starts = [own[0][1] if own else None for own in likeliest]
            outlooks = self.model.outlooks(
                kernels, starts, self.device, self._graph_weights, rewrites=self.rewrites
            )
            self._outlooks.update(zip(kernels, outlooks, strict=True))
            self._ms.update((kernel, self._outlooks[kernel].ms) for kernel in kernels)
            return
        for kernel, own in zip(kernels, likeliest, strict=True):
            self._ms[kernel] = own[0][0] if own else 2 ** kernel_features(kernel, self.device).estimate_log_ms

    def _judge(self, contests: Sequence[Sides]) -> None:
        by_model = self.model.speedups(self._rivals(contests)) if self.model and contests else None
        for sides, speedup in zip(contests, by_model or map(self._by_roofline, contests), strict=True):
            self._speedups[sides] = self._tempered(sides, speedup)

    def _rivals(self, contests: Sequence[Sides]) -> list[Rivals]:
        known = self._outlooks
        return [([known[k] for k in fused], [known[k] for k in split]) for fused, split in contests]

    def _by_roofline(self, sides: Sides) -> Ratio:
        fused, split = (sum(map(self._ms.__getitem__, side)) for side in sides)
        return Ratio(value=1, low=1 / ROOFLINE_SPREAD, high=ROOFLINE_SPREAD).scaled(split / fused)

    def _tempered(self, sides: Sides, speedup: Ratio) -> Ratio:
        """No gain is expected of a longer chain of products than the estimates are known to get right.

        Any other fusion saves a launch, so it is not expected to lose by a margin that the estimates cannot resolve.
        """
        known = self._longest_known_chain(sides[0])
        fused, split = (max(map(count_products, side)) for side in sides)
        if fused > max(known, split) and speedup.value > 1:
            return Ratio(value=1, low=speedup.low / speedup.value, high=speedup.high)
        if fused <= max(1, split) and 1 - NEGLIGIBLE <= speedup.value < 1:
            return Ratio(value=1, low=speedup.low, high=speedup.high / speedup.value)
        return speedup

    def _longest_known_chain(self, kernels: Sequence[Kernel]) -> float:
        """Static features count what a chain in fragments recomputes, and miss much of any other's cost."""
        if self.model:
            return PRODUCTS_IN_A_MODEL
        if self.drafts:
            return inf
        chains = (kernel for kernel in kernels if count_products(kernel) > 1)
        return PRODUCTS_IN_A_MODEL if all(is_in_fragments(each, self.device) for each in chains) else 1
