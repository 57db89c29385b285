"""An xgboost model of how far a kernel's time lies from its roofline estimate."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import log2
from typing import TYPE_CHECKING
from zlib import crc32

import numpy as np

from tuner.cost.features import FEATURE_NAMES
from tuner.graph.tensor import Array

if TYPE_CHECKING:
    from xgboost import Booster

FEWEST_EXAMPLES = 8
ROOFLINE_SPREAD = 2.5
"""The factor by which a roofline estimate is taken to be off. docs/cost-model.md says how well it holds."""

_FEWEST_HELD_OUT_KERNELS = 4
_ROUNDS = 100
_PARAMETERS = {
    "objective": "reg:squarederror",
    "max_depth": 5,
    "eta": 0.08,
    "min_child_weight": 2,
    "colsample_bynode": 0.5,
    "base_score": 0,
    "nthread": 1,  # idle threads spin, and would disturb the timings
    "seed": 0,
}

FeatureRow = Mapping[str, float]


@dataclass(frozen=True)
class Example:
    kernel_key: str
    features: FeatureRow
    ms: float


@dataclass(frozen=True)
class CostModel:
    content: bytes
    """In UBJSON."""
    trained_on: int
    spread: float = ROOFLINE_SPREAD
    """95% of the times of kernels that it was not trained on lie within this factor of its prediction."""
    id: int | None = None
    """In the store."""

    @staticmethod
    def train(examples: Sequence[Example]) -> CostModel:
        import xgboost

        labels = [log2(example.ms) - example.features["estimate_log_ms"] for example in examples]
        data = xgboost.DMatrix(
            _matrix([e.features for e in examples]), labels, feature_names=FEATURE_NAMES, nthread=1
        )
        return CostModel(bytes(xgboost.train(_PARAMETERS, data, _ROUNDS).save_raw("ubj")), len(examples))

    def predict_ms(self, rows: Sequence[FeatureRow]) -> list[float]:
        corrections = self._booster.inplace_predict(_matrix(rows), validate_features=False)
        return [2 ** (row["estimate_log_ms"] + float(c)) for row, c in zip(rows, corrections, strict=True)]

    @cached_property
    def _booster(self) -> Booster:
        import xgboost

        booster = xgboost.Booster({"nthread": 1})
        booster.load_model(bytearray(self.content))
        booster.set_param({"nthread": 1})
        return booster


def held_out_spread(examples: Sequence[Example]) -> float:
    """Holds out a quarter of the kernels, whole. With too few to judge by, the roofline's spread stands."""
    held_out = [example for example in examples if crc32(example.kernel_key.encode()) % 4 == 0]
    keys = {example.kernel_key for example in held_out}
    training = [example for example in examples if example.kernel_key not in keys]
    if len(keys) < _FEWEST_HELD_OUT_KERNELS or len(training) < FEWEST_EXAMPLES:
        return ROOFLINE_SPREAD
    predicted = CostModel.train(training).predict_ms([example.features for example in held_out])
    errors = np.abs(np.log2(np.divide(predicted, [example.ms for example in held_out])))
    return float(2 ** np.quantile(errors, 0.95))


def _matrix(rows: Sequence[FeatureRow]) -> Array:
    return np.array([[row[name] for name in FEATURE_NAMES] for row in rows], np.float32)
