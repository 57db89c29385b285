"""What a model says of some evidence, without having seen it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tuner.cost.contest_features import contest_rows
from tuner.cost.evidence import Evidence
from tuner.cost.kernel_model import both_rows
from tuner.cost.model import ROOFLINE_SPREAD, CostModel, ratios_of
from tuner.graph.tensor import Array
from tuner.measure.statistics import Ratio

STATIC, DRAFTED = 0, 1


@dataclass(frozen=True)
class Forecast:
    """In logarithms. All but `schedules` have a first axis for `STATIC` and `DRAFTED`."""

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
            kernels = np.stack([evidence.static[:, 0], evidence.least(schedules)])
            speedups, spread = np.stack([*map(evidence.speedups_given, kernels)]), np.log2(ROOFLINE_SPREAD)
            return Forecast(schedules, kernels, speedups, speedups - spread, speedups + spread)
        schedules = model.schedules.log_ms(evidence.schedules)
        rows = both_rows(evidence, schedules)
        kernels = model.kernels.log_ms(rows).reshape(2, -1)
        verdicts = model.verdicts(duel_rows(evidence, rows, kernels)).reshape(3, 2, -1)
        return Forecast(schedules, kernels + model.correction.for_kernels(rows).reshape(2, -1), *verdicts)

    def ratios(self, way: int) -> list[Ratio]:
        """Of the duels, by `STATIC` or `DRAFTED`."""
        return ratios_of(np.stack([self.speedups[way], self.below[way], self.above[way]]))

    def within(self, evidence: Evidence, kernels: Array) -> Forecast:
        """As `Evidence.within`."""
        duels = evidence.duels_within(kernels)
        of_duels = (each[:, duels] for each in (self.speedups, self.below, self.above))
        return Forecast(self.schedules[kernels[evidence.kernel_of]], self.kernels[:, kernels], *of_duels)


def duel_rows(evidence: Evidence, rows: Array, kernels: Array) -> Array:
    """Every duel by static features, and then every duel as drafted."""
    ways = zip(np.split(rows, 2), kernels, strict=True)
    return np.vstack([contest_rows(*way, evidence.fused, evidence.split) for way in ways])
