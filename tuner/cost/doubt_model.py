"""Learns how far off a predicted speed-up may be: inward, which is toward 1, and outward.

Adding a relu is a surer thing than chaining two products, and a large gain is more often larger than smaller.
Inward errors are on the contests' scale, on which a large gain halves more easily than a small one turns into a loss.
"""

import numpy as np

from tuner.cost.contest_features import NAMES as CONTEST_NAMES
from tuner.cost.contest_model import NEAR, squashed, unsquashed
from tuner.cost.trees import Trees
from tuner.graph.tensor import Array

NAMES = ("usual_error", "outward", "verdict", "verdict_size", *CONTEST_NAMES)
_USUAL_ERROR = -3.0
_LEAST_ERROR = 0.02
_FURTHEST = 8
"""For a model of so few duels that it can rule out nothing."""


def errors_of(predicted: Array, measured: Array) -> Array:
    """A row of how far inward each measurement lies, and one of how far outward. One of the two is negative."""
    inward = NEAR * (squashed(predicted) - squashed(measured))
    return np.asarray(_outward(predicted) * np.stack([inward, measured - predicted]))


def sizes_of_errors(predicted: Array, measured: Array) -> Array:
    """What the doubts are the means of."""
    return np.maximum(errors_of(predicted, measured), 0) + _LEAST_ERROR


def fit_doubt(contests: Array, predicted: Array, measured: Array) -> Trees:
    sizes = sizes_of_errors(predicted, measured).ravel()

    def loss(expected: Array) -> tuple[Array, Array]:
        return np.maximum(1 - sizes / np.exp2(expected), -5), np.ones_like(sizes)

    settings = {"max_depth": 6, "eta": 0.05, "min_child_weight": min(max(len(sizes) / 200, 60), 150)}
    return Trees.fit(_both_ways(contests, predicted), NAMES, loss, 125, settings)


def doubts(trees: Trees, contests: Array, predicted: Array) -> Array:
    """The mean errors to expect: a row for inward, and one for outward."""
    return np.exp2(trees.log_ms(_both_ways(contests, predicted))).reshape(2, -1)


def interval_ends(predicted: Array, distances: Array) -> Array:
    """A row of lower ends and one of upper ends, from the distances inward and outward."""
    inward, outward = _outward(predicted) * np.minimum(distances, _FURTHEST)
    ends = np.sort([unsquashed(squashed(predicted) - inward / NEAR), predicted + outward], axis=0)
    return np.asarray(np.clip(ends, predicted - _FURTHEST, predicted + _FURTHEST))


def _outward(predicted: Array) -> Array:
    return np.where(predicted > 0, 1, -1)


def _both_ways(contests: Array, predicted: Array) -> Array:
    verdict, outward = np.tile(predicted, 2), np.repeat([False, True], len(predicted))
    leading = np.stack([np.full_like(verdict, _USUAL_ERROR), outward, verdict, abs(verdict)], 1)
    return np.hstack([leading, np.tile(contests, (2, 1))], dtype=np.float32)
