"""The cost model: three sets of trees, for schedules, for kernels, and for the doubt of a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tuner.cost.doubt_model import SPEEDUP, contest_row, doubts
from tuner.cost.kernel_features import kernel_features
from tuner.cost.kernel_model import drafted_rows, sketched_rows
from tuner.cost.schedule_features import schedule_features
from tuner.cost.trees import Trees
from tuner.fusion.kernel import Kernel
from tuner.graph.tensor import Array
from tuner.lowering.space import Draft
from tuner.measure.statistics import Ratio
from tuner.target.device import Device

ROOFLINE_SPREAD = 2.5
"""The factor by which a roofline estimate is taken to be off. docs/cost-model.md says how well it holds."""


@dataclass(frozen=True)
class Outlook:
    """What the model expects of a kernel once it is tuned, and what it saw."""

    ms: float
    row: Array


@dataclass(frozen=True)
class CostModel:
    schedules: Trees
    kernels: Trees
    doubt: Trees
    reach: tuple[float, float]
    """In units of the doubt: how far below and above a predicted speed-up 95% of the held-out ones lay."""
    trained_on: int
    id: int | None = None
    """In the store."""

    def outlooks(
        self, kernels: Sequence[Kernel], starts: Sequence[Draft | None], device: Device
    ) -> list[Outlook]:
        """From their sketches, and from the likeliest start of each that was drafted."""
        sketches = np.array([kernel_features(kernel, device) for kernel in kernels], np.float32)
        rows = sketched_rows(sketches)
        if any(drafted := [start is not None for start in starts]):
            drafts = _rows_of([start for start in starts if start], device)
            rows[drafted] = drafted_rows(sketches[drafted], drafts, self.schedules.log_ms(drafts))
        return list(map(Outlook, np.exp2(self.kernels.log_ms(rows)).tolist(), rows))

    def speedups(self, contests: Sequence[tuple[Sequence[Outlook], Sequence[Outlook]]]) -> list[Ratio]:
        """Each contest is its fused kernels and its split ones."""
        rows = np.array([_row_of(fused, split) for fused, split in contests])
        ends = np.exp2([rows[:, SPEEDUP], *self.intervals(rows)])
        return [Ratio(value=value, low=low, high=high) for value, low, high in ends.T.tolist()]

    def intervals(self, contest_rows: Array) -> Array:
        """In logarithms: a row of lower ends, and one of upper ends."""
        return np.asarray(contest_rows[:, SPEEDUP] + np.vstack(self.reach) * doubts(self.doubt, contest_rows))


def schedule_ms(trees: Trees | None, drafts: Sequence[Draft], device: Device) -> list[float]:
    """By the roofline, if there are no trees."""
    if trees is None or not drafts:
        return [draft.estimate.ms for draft in drafts]
    return [2**time for time in trees.log_ms(_rows_of(drafts, device)).tolist()]


def _rows_of(drafts: Sequence[Draft], device: Device) -> Array:
    return np.array([schedule_features(draft, device) for draft in drafts], np.float32)


def _row_of(fused: Sequence[Outlook], split: Sequence[Outlook]) -> Array:
    both = [*fused, *split]
    rows, times = np.array([each.row for each in both]), np.log2([each.ms for each in both])
    return contest_row(rows, times, range(len(fused)), range(len(fused), len(both)))
