"""Trains a cost model. Each part learns from what the one before said of graphs that it had not seen."""

import numpy as np

from tuner.cost.doubt_model import doubts, fit_doubt
from tuner.cost.evidence import Evidence
from tuner.cost.forecast import Forecast, contest_rows, speedups_of
from tuner.cost.kernel_model import both_rows, fit_kernels
from tuner.cost.model import CostModel
from tuner.cost.schedule_model import fit_schedules
from tuner.cost.trees import Trees
from tuner.graph.tensor import Array

FOLDS = 5
FEWEST_GRAPHS = 4
FEWEST_DUELS = 8
_TAIL = 0.025
_LEAST_REACH = 4


def can_train(evidence: Evidence) -> bool:
    return evidence.graphs_with_duels >= FEWEST_GRAPHS and len(evidence.speedups) >= FEWEST_DUELS


def train(evidence: Evidence) -> tuple[CostModel, Forecast]:
    """The model of all the evidence, and for each graph the forecast of one that was trained without it."""
    folds = evidence.folds(FOLDS)

    schedules = np.empty(len(evidence.times))
    for held_out in folds:
        trials = held_out[evidence.kernel_of]
        schedules[trials] = _fit_schedules(evidence.within(~held_out)).log_ms(evidence.schedules[trials])

    rows, kernels = both_rows(evidence, schedules), np.empty((2, len(evidence.sketches)))
    for held_out in folds:
        trees = fit_kernels(evidence.within(~held_out), schedules[~held_out[evidence.kernel_of]])
        kernels[:, held_out] = trees.log_ms(rows[np.tile(held_out, 2)]).reshape(2, -1)

    speedups, contests = speedups_of(evidence, kernels), contest_rows(evidence, rows, kernels)
    errors = (evidence.speedups - speedups).ravel()
    duel_folds = [duels for held_out in folds if (duels := np.tile(evidence.duels_within(held_out), 2)).any()]
    expected, ends = np.empty((2, len(errors))), np.empty((2, len(errors)))
    for duels in duel_folds:
        expected[:, duels] = doubts(fit_doubt(contests[~duels], errors[~duels]), contests[duels])
    for duels in duel_folds:
        ends[:, duels] = np.vstack(_reach((errors / expected)[:, ~duels])) * expected[:, duels]

    model = CostModel(
        schedules=_fit_schedules(evidence),
        kernels=fit_kernels(evidence, schedules),
        doubt=fit_doubt(contests, errors),
        reach=_reach(errors / expected),
        trained_on=len(evidence.times),
    )
    return model, Forecast(schedules, kernels, speedups, *(speedups + ends.reshape(2, 2, -1)))


def _fit_schedules(evidence: Evidence) -> Trees:
    return fit_schedules(evidence.schedules, evidence.times, evidence.kernel_of)


def _reach(errors: Array) -> tuple[float, float]:
    """Conformal bounds, given errors over their downward and their upward doubts."""
    beyond = int(_TAIL * (errors.shape[1] + 1))
    if not beyond:  # too few to tell where the tails begin
        farthest = 2 * float(np.abs(errors).max(initial=_LEAST_REACH))
        return -farthest, farthest
    downward, upward = np.sort(errors)
    return min(float(downward[beyond - 1]), 0), max(float(upward[-beyond]), 0)
