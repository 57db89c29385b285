"""Boosted trees that correct an estimate. Times are logarithms to the base 2, and the estimate is the first feature."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from tuner.cost.library import load_xgboost
from tuner.graph.tensor import Array

if TYPE_CHECKING:
    from xgboost import Booster

Loss = Callable[[Array], tuple[Array, Array]]
"""From the predicted times to the gradient and the curvature for each."""

_ALWAYS = {
    "base_score": 0,  # xgboost 3.0 cannot read the form in which later releases store it, and assumes 0.5
    "nthread": 1,  # idle threads spin, and would disturb the timings
}
_PARAMETERS = {**_ALWAYS, "colsample_bynode": 0.4, "max_bin": 64, "seed": 0}


@dataclass(frozen=True)
class Trees:
    content: bytes
    """In UBJSON."""

    @staticmethod
    def fit(
        features: Array, names: Sequence[str], loss: Loss, rounds: int, settings: Mapping[str, float]
    ) -> Trees:
        xgboost = load_xgboost()
        data = xgboost.DMatrix(features, feature_names=list(names), nthread=1)
        booster = xgboost.train(
            {**_PARAMETERS, **settings}, data, rounds, obj=lambda change, _: loss(features[:, 0] + change)
        )
        return Trees(bytes(booster.save_raw("ubj")))

    def log_ms(self, features: Array) -> Array:
        if not len(features):
            return np.empty(0)
        return np.asarray(features[:, 0] + self.booster.inplace_predict(features, validate_features=False))

    def contributions(self, features: Array) -> Array:
        """A column for each feature and a last for the bias. A row adds up to what the trees add to its estimate.

        A split's feature is given the change in the expected value across it, which takes one walk down each tree.
        """
        if not len(features):
            return np.empty((0, features.shape[1] + 1))
        data = load_xgboost().DMatrix(features, nthread=1)
        found = self.booster.predict(data, pred_contribs=True, approx_contribs=True, validate_features=False)
        return np.asarray(found, float)

    @cached_property
    def booster(self) -> Booster:
        booster: Booster = load_xgboost().Booster({"nthread": 1})
        booster.load_model(bytearray(self.content))
        booster.set_param(_ALWAYS)
        return booster


def trust(errors: Array, usual: float) -> Array:
    """The weights of the pseudo-Huber loss: a timing far off counts for less than its square."""
    return np.asarray(1 / np.sqrt(1 + np.square(errors / usual)))


def matrix(rows: Sequence[Sequence[float] | Array], width: int) -> Array:
    return np.array(rows, np.float32).reshape(-1, width)
