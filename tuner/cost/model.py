"""The cost model: trees for schedules, for kernels, for the contests between those, and for the doubt of a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tuner.cost.contest_features import are_small, contest_rows
from tuner.cost.contest_model import speedups, squashed, unsquashed
from tuner.cost.correction import Correction, DuelMiss, KernelMiss, Misses, contest_terms, kernel_terms
from tuner.cost.doubt_model import doubts, interval_ends
from tuner.cost.kernel_features import kernel_features
from tuner.cost.kernel_model import drafted_rows, static_rows
from tuner.cost.schedule_features import schedule_features
from tuner.cost.sides import Side, summed_speedups
from tuner.cost.trees import Trees
from tuner.fusion.kernel import Kernel
from tuner.graph.tensor import Array
from tuner.measure.statistics import Ratio
from tuner.schedule.space import Draft
from tuner.target.device import Device

ROOFLINE_SPREAD = 2.5
"""The factor by which a roofline estimate is taken to be off. docs/cost-model.md says how well it holds."""
_SPREAD_OF_SUMS = 1.5


@dataclass(frozen=True, eq=False)
class Outlook:
    """What the model expects of a kernel once it is tuned, and what it saw."""

    ms: float
    row: Array
    as_trained: float
    """The logarithm of its time, with no correction for the device."""


Rivals = tuple[Sequence[Outlook], Sequence[Outlook]]
"""A contest's fused kernels, and its split ones."""


@dataclass(frozen=True)
class CostModel:
    schedules: Trees
    kernels: Trees
    contests: Trees
    doubt: Trees
    reach: tuple[float, float]
    """In units of the doubt: how far inward and outward of a predicted speed-up 95% of the held-out ones lay."""
    trained_on: int
    id: int | None = None
    """In the store."""
    correction: Correction = field(default_factory=Correction)

    def outlooks(
        self,
        kernels: Sequence[Kernel],
        starts: Sequence[Draft | None],
        device: Device,
        graph_weights: int,
        *,
        rewrites: bool = True,
    ) -> list[Outlook]:
        """From their static features, and from the likeliest start of each that was drafted."""
        static = np.array(
            [
                kernel_features(kernel, device, graph_weights, sparse=rewrites, winograd=rewrites)
                for kernel in kernels
            ],
            np.float32,
        )
        rows = static_rows(static)
        if any(drafted := [start is not None for start in starts]):
            drafts = _rows_of([start for start in starts if start], device)
            rows[drafted] = drafted_rows(static[drafted], drafts, self.schedules.log_ms(drafts))
        times = self.kernels.log_ms(rows)
        ms = np.exp2(times + self.correction.for_kernels(rows))
        return list(map(Outlook, ms.tolist(), rows, times.tolist()))

    def speedups(self, contests: Sequence[Rivals]) -> list[Ratio]:
        rows, times, fused, split = stacked(contests)
        reach, is_small = np.log2(_SPREAD_OF_SUMS), are_small(fused, split)
        verdicts = summed_speedups(fused, split, times) + np.array([[0], [-reach], [reach]])
        verdicts[:, is_small] = self.verdicts(contest_rows(rows, times, fused, split)[is_small])
        return ratios_of(verdicts)

    def verdicts(self, contests: Array) -> Array:
        """In logarithms: a row of speed-ups, one of their intervals' lower ends, and one of upper ends."""
        middle = speedups(self.contests, contests)
        distances = self.correction.of_doubt * np.vstack(self.reach) * doubts(self.doubt, contests, middle)
        middle = unsquashed(squashed(middle) + self.correction.for_contests(contests, middle))
        return np.vstack([middle, interval_ends(middle, distances)])

    def misses(self, times: Sequence[tuple[Outlook, float]], duels: Sequence[tuple[Rivals, float]]) -> Misses:
        """Given measured milliseconds, of at least one kernel, and measured speed-ups."""
        kernels = self.kernel_misses(
            np.array([each.row for each, _ in times]), np.log2([ms for _, ms in times])
        )
        if not duels:
            return Misses(kernels=kernels, duels=[])
        rows, expected, fused, split = stacked([rivals for rivals, _ in duels])
        contests, measured = contest_rows(rows, expected, fused, split), np.log2([each for _, each in duels])
        is_small = are_small(fused, split)
        return Misses(kernels=kernels, duels=self.duel_misses(contests[is_small], measured[is_small]))

    def kernel_misses(self, rows: Array, times: Array) -> list[KernelMiss]:
        """Given what was measured, in logarithms. A miss never depends on the correction."""
        pairs = zip(kernel_terms(rows).round(3).tolist(), times - self.kernels.log_ms(rows), strict=True)
        return [KernelMiss(terms=terms, miss=miss) for terms, miss in pairs]

    def duel_misses(self, contests: Array, measured: Array) -> list[DuelMiss]:
        """Likewise."""
        said = speedups(self.contests, contests)
        terms, expected = contest_terms(contests, said).round(3), doubts(self.doubt, contests, said).T
        return [
            DuelMiss(terms=own, predicted=one, measured=other, doubts=doubt)
            for own, one, other, doubt in zip(terms.tolist(), said, measured, expected.tolist(), strict=True)
        ]


def stacked(contests: Sequence[Rivals]) -> tuple[Array, Array, Side, Side]:
    """The rows of their distinct kernels, their times as trained, and the fused and the split sides."""
    seen = dict.fromkeys(each for contest in contests for side in contest for each in side)
    numbers = {each: number for number, each in enumerate(seen)}
    fused, split = (
        Side.of([[numbers[each] for each in side] for side in sides]) for sides in zip(*contests, strict=True)
    )
    return np.array([each.row for each in seen]), np.array([each.as_trained for each in seen]), fused, split


def ratios_of(verdicts: Array) -> list[Ratio]:
    """Of what `CostModel.verdicts` gives."""
    return [Ratio(value=value, low=low, high=high) for value, low, high in np.exp2(verdicts).T.tolist()]


def schedule_ms(trees: Trees | None, drafts: Sequence[Draft], device: Device) -> list[float]:
    """By the roofline, if there are no trees."""
    if trees is None or not drafts:
        return [draft.estimate.ms for draft in drafts]
    return [2**time for time in trees.log_ms(_rows_of(drafts, device)).tolist()]


def _rows_of(drafts: Sequence[Draft], device: Device) -> Array:
    return np.array([schedule_features(draft, device) for draft in drafts], np.float32)
