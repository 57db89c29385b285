"""How good a forecast was. docs/cost-model.md gives the method."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from tuner.cost.evidence import Evidence
from tuner.cost.forecast import DRAFTED, STATIC, Forecast
from tuner.graph.tensor import Array
from tuner.measure.statistics import SURE, Ratio

CLEAR = np.log2(1.1)
"""Verdicts are judged where the measured sides differ by more."""
NOISE = np.log2(1.05)
"""Two schedules that differ by less often trade places when they are timed again."""
_BANDS = (0.5, 0.6, 0.7, 0.8, 0.9, SURE, 0.99)


class Hits(BaseModel):
    """Shares of the clear duels in which the quicker side was named."""

    all: float | None
    winning: float | None
    losing: float | None


class Band(BaseModel):
    """The duels, clear or not, whose likelier side was given a chance from `lowest` up to the next band's."""

    lowest: float
    duels: int
    chance: float | None
    """Their mean."""
    won: float | None
    """How often that side was the quicker."""


class Intervals(BaseModel):
    coverage: float | None
    """Of all duels."""
    decided: float | None
    """The share of the clear ones whose verdict is no tie."""
    decided_right: float | None
    losses_decided: float | None = None
    """The share of the clear losses whose verdict is `split`."""
    calibration: list[Band] = []


class Ranking(BaseModel):
    pairs: float | None
    """Of two schedules of one kernel that differ by more than the noise, how often the quicker was named."""
    all_pairs: float | None
    first_pick: float | None
    """Its speed over that of the kernel's best trial, in geometric mean."""


class Scores(BaseModel):
    graphs: int
    trials: int
    duels: int
    winning: int
    losing: int
    verdicts: dict[str, Hits]
    """Of the model from `drafts` and from static features (`sketches`), and of `roofline`, `tvm` and `always fuse`."""
    intervals: dict[str, Intervals]
    schedules: dict[str, Ranking]
    """Of the `model` and the `roofline`."""
    error: float
    """Decides which of two models is better. It adds the mean errors of speed-ups, schedules and kernels."""

    @staticmethod
    def of(forecast: Forecast, evidence: Evidence) -> Scores:
        roofline, truth = Forecast.of(None, evidence), evidence.speedups
        ways = {"drafts": DRAFTED, "sketches": STATIC}
        fuses = {name: forecast.speedups[way] > 0 for name, way in ways.items()} | {
            "roofline": roofline.speedups[DRAFTED] > 0,
            "tvm": evidence.tvm_fuses,
            "always fuse": np.ones(len(truth), bool),
        }
        pairs = _pairs(evidence)
        misses = forecast.schedules - evidence.times
        errors = (
            forecast.speedups[DRAFTED] - truth,
            misses[pairs[0]] - misses[pairs[1]],
            (forecast.kernels[DRAFTED] - evidence.least(evidence.times)) / 2,
        )
        return Scores(
            graphs=evidence.graphs,
            trials=len(evidence.times),
            duels=len(truth),
            winning=int((truth > CLEAR).sum()),
            losing=int((truth < -CLEAR).sum()),
            verdicts={name: _hits(said, truth) for name, said in fuses.items()},
            intervals={name: _intervals(forecast.ratios(way), truth) for name, way in ways.items()},
            schedules={
                name: _ranking(each.schedules, evidence, pairs)
                for name, each in (("model", forecast), ("roofline", roofline))
            },
            error=sum(_mean(np.abs(each)) or 0 for each in errors),
        )


def _hits(fuses: Array, truth: Array) -> Hits:
    right = fuses == (truth > 0)
    return Hits(
        all=_mean(right[abs(truth) > CLEAR]),
        winning=_mean(right[truth > CLEAR]),
        losing=_mean(right[truth < -CLEAR]),
    )


def _intervals(predicted: Sequence[Ratio], truth: Array) -> Intervals:
    """Of the verdicts and intervals that a report would give."""
    reported = [each.decided() for each in predicted]
    below, above = np.log2([(each.low, each.high) for each in reported]).reshape(-1, 2).T
    chances = np.array([each.chance_above_one for each in predicted])
    clear, decided = abs(truth) > CLEAR, np.array([not each.is_tie for each in reported], bool)
    right, sureness = (chances > 0.5) == (truth > 0), np.maximum(chances, 1 - chances)
    bands = np.digitize(sureness, _BANDS[1:]) == np.arange(len(_BANDS))[:, None]
    return Intervals(
        coverage=_mean((below <= truth) & (truth <= above)),
        decided=_mean(decided[clear]),
        decided_right=_mean(right[clear & decided]),
        losses_decided=_mean((decided & right)[truth < -CLEAR]),
        calibration=[
            Band(lowest=lowest, duels=own.sum(), chance=_mean(sureness[own]), won=_mean(right[own]))
            for lowest, own in zip(_BANDS, bands, strict=True)
        ],
    )


def _pairs(evidence: Evidence) -> Array:
    """Two rows of trial numbers: every pair within a kernel."""
    counts = np.bincount(evidence.kernel_of)
    each = [
        first + np.array(np.triu_indices(count, 1))
        for first, count in zip(evidence.first, counts, strict=True)
    ]
    return np.hstack([np.empty((2, 0), int), *each])


def _ranking(predicted: Array, evidence: Evidence, pairs: Array) -> Ranking:
    said, truth = (times[pairs[0]] - times[pairs[1]] for times in (predicted, evidence.times))
    right = (1 + np.sign(said) * np.sign(truth)) / 2  # an equal prediction is a guess
    picks = np.lexsort((predicted, evidence.kernel_of))[evidence.first]
    lost = _mean(
        (evidence.times[picks] - evidence.least(evidence.times))[np.bincount(evidence.kernel_of) > 1]
    )
    return Ranking(
        pairs=_mean(right[abs(truth) > NOISE]),
        all_pairs=_mean(right),
        first_pick=None if lost is None else round(2**-lost, 4),
    )


def _mean(values: Array) -> float | None:
    return round(float(values.mean()), 4) if values.size else None
