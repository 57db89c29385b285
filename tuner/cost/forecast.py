"""What a model says of some evidence, without having seen it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tuner.cost.doubt_model import NAMES, contest_row
from tuner.cost.evidence import Evidence
from tuner.cost.kernel_model import both_rows
from tuner.cost.model import ROOFLINE_SPREAD, CostModel
from tuner.cost.trees import matrix
from tuner.graph.tensor import Array

SKETCHED, DRAFTED = 0, 1


@dataclass(frozen=True)
class Forecast:
    """In logarithms. All but `schedules` have a first axis for `SKETCHED` and `DRAFTED`."""

    schedules: Array
    kernels: Array
    speedups: Array
    below: Array
    """This and `above` are the ends of each speed-up's interval."""
    above: Array

    @staticmethod
    def of(model: CostModel | None, evidence: Evidence) -> Forecast:
        """The roofline's, if there is no model."""
        if model is None:
            schedules = evidence.schedules[:, 0]
            kernels = np.stack([evidence.sketches[:, 0], evidence.least(schedules)])
            speedups, spread = speedups_of(evidence, kernels), np.log2(ROOFLINE_SPREAD)
            return Forecast(schedules, kernels, speedups, speedups - spread, speedups + spread)
        schedules = model.schedules.log_ms(evidence.schedules)
        rows = both_rows(evidence, schedules)
        kernels = model.kernels.log_ms(rows).reshape(2, -1)
        ends = model.intervals(contest_rows(evidence, rows, kernels)).reshape(2, 2, -1)
        return Forecast(schedules, kernels, speedups_of(evidence, kernels), *ends)

    def within(self, evidence: Evidence, kernels: Array) -> Forecast:
        """As `Evidence.within`."""
        duels = evidence.duels_within(kernels)
        of_duels = (each[:, duels] for each in (self.speedups, self.below, self.above))
        return Forecast(self.schedules[kernels[evidence.kernel_of]], self.kernels[:, kernels], *of_duels)


def speedups_of(evidence: Evidence, kernels: Array) -> Array:
    return np.stack([evidence.speedups_given(times) for times in kernels])


def contest_rows(evidence: Evidence, rows: Array, kernels: Array) -> Array:
    """Every duel as sketched, and then every duel as drafted."""
    fused, split = (
        np.split(np.repeat(side.indices, side.data.astype(int)), np.cumsum(side.sum(1), dtype=int))[:-1]
        for side in (evidence.fused, evidence.split)
    )
    found = [
        contest_row(own_rows, times, *map(list, sides))
        for own_rows, times in zip(np.split(rows, 2), kernels, strict=True)
        for sides in zip(fused, split, strict=True)
    ]
    return matrix(found, len(NAMES))
