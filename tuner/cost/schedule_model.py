"""Learns which of a kernel's schedules is quickest."""

import numpy as np

from tuner.cost.schedule_features import ScheduleFeatures
from tuner.cost.trees import Trees, trust
from tuner.graph.tensor import Array

_LEVEL = 0.05
"""The weight of a kernel's mean error. The machine drifts between kernels, but not between one's schedules."""
_USUAL_ERROR = 0.07
_MOST_ROUNDS = 500


def fit_schedules(features: Array, times: Array, kernel_of: Array, most_rounds: int = _MOST_ROUNDS) -> Trees:
    """Trials are numbered by their kernels, from 0 and with no gap."""

    def mean(errors: Array, weights: Array) -> Array:
        return np.asarray(
            (np.bincount(kernel_of, errors * weights) / np.bincount(kernel_of, weights))[kernel_of]
        )

    def loss(predicted: Array) -> tuple[Array, Array]:
        errors = predicted - times
        weights = trust(errors - mean(errors, np.ones_like(errors)), _USUAL_ERROR)
        return weights * (errors - (1 - _LEVEL) * mean(errors, weights)), weights

    rounds = min(40 + len(times) // 20, most_rounds)
    shape = {"max_depth": 8, "min_child_weight": 3, "colsample_bynode": 0.25, "subsample": 0.8}
    settings = {"eta": min(30 / rounds, 0.3), **shape}
    return Trees.fit(features, ScheduleFeatures._fields, loss, rounds, settings)
