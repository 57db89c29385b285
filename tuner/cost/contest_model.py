"""Learns a fusion's speed-up from both sides at once, and above all which side is quicker.

Kernels that run in turn do not take the sum of their own times: they share the caches, and pass data between cores.
"""

import numpy as np
from scipy.special import expit

from tuner.cost.contest_features import NAMES
from tuner.cost.trees import Trees, trust
from tuner.graph.tensor import Array

NEAR = 0.15
"""Logarithms of speed-ups are learned finely up to this size, and relative to their size beyond."""
_TRUST_IN_SUMS = 0.8
"""The trees start from this share of what the sums of the kernels' times say."""
_USUAL_ERROR = 0.5
_PLAIN = 0.2
"""From here on, being on the wrong side of 1 counts in full."""
_WEIGHT_OF_THE_SIDE = 2
"""Of being on the wrong one."""


def fit_contests(rows: Array, speedups: Array) -> Trees:
    want, wins = squashed(speedups), speedups > 0
    stakes = _WEIGHT_OF_THE_SIDE * np.minimum(abs(speedups) / _PLAIN, 1) ** 2

    def loss(predicted: Array) -> tuple[Array, Array]:
        weights, chance = trust(predicted - want, _USUAL_ERROR), expit(2 * predicted)
        return (
            weights * (predicted - want) + stakes * (chance - wins),
            weights + 2 * stakes * chance * (1 - chance),
        )

    rounds = min(60 + len(want) // 10, 300)
    shape = {"max_depth": 7, "min_child_weight": 10, "colsample_bynode": 0.3, "subsample": 0.7}
    settings = {"eta": 9 / rounds, "lambda": min(1 + len(want) / 300, 50), **shape}
    return Trees.fit(_for_trees(rows), NAMES, loss, rounds, settings)


def speedups(trees: Trees, rows: Array) -> Array:
    return unsquashed(trees.log_ms(_for_trees(rows)))


def contributions(trees: Trees, rows: Array) -> Array:
    """As `Trees.contributions`, on the scale of `squashed`."""
    return trees.contributions(_for_trees(rows))


def start_from(summed: Array) -> Array:
    """What the trees correct, given the speed-ups that the sums of the kernels' times say."""
    return _TRUST_IN_SUMS * squashed(summed)


def squashed(speedups: Array) -> Array:
    return np.arcsinh(speedups / NEAR)


def unsquashed(values: Array) -> Array:
    return NEAR * np.sinh(values)


def _for_trees(rows: Array) -> Array:
    return np.hstack([start_from(rows[:, :1]), rows[:, 1:]])
