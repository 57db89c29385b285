"""Learns how far off a predicted speed-up may be, downward and upward.

Adding a relu is a surer thing than chaining two products, and a large gain is more often larger than smaller.
"""

from collections.abc import Sequence

import numpy as np

from tuner.cost import kernel_model
from tuner.cost.trees import Trees
from tuner.graph.tensor import Array

NAMES = (
    "usual_error",
    "upward",
    "speedup",
    "speedup_size",
    "heaviest_share",
    "heaviest_over_fused",
    "unlikeness",
    *(f"fused_{name}" for name in kernel_model.NAMES),
)
SPEEDUP = NAMES.index("speedup")
_USUAL_ERROR = -3.0
_LEAST_ERROR = 0.02


def contest_row(rows: Array, times: Array, fused: Sequence[int], split: Sequence[int]) -> Array:
    """`fused` and `split` number the kernels' `rows` and predicted `times`."""
    fused_ms, split_ms = (np.exp2(times[list(side)]) for side in (fused, split))
    heaviest_fused, heaviest_split = fused[int(fused_ms.argmax())], split[int(split_ms.argmax())]
    speedup = np.log2(split_ms.sum() / fused_ms.sum())
    one, other = rows[heaviest_fused], rows[heaviest_split]
    leading = [
        _USUAL_ERROR,
        0,
        speedup,
        abs(speedup),
        split_ms.max() / split_ms.sum(),
        times[heaviest_split] - times[heaviest_fused],
        (np.abs(one - other) > 0.1 * (np.abs(one) + np.abs(other)) + 0.02).sum(),
    ]
    return np.hstack([leading, one], dtype=np.float32)


def fit_doubt(rows: Array, errors: Array) -> Trees:
    sizes = np.maximum(np.concatenate([-errors, errors]), 0) + _LEAST_ERROR

    def loss(predicted: Array) -> tuple[Array, Array]:
        return np.maximum(1 - sizes / np.exp2(predicted), -5), np.ones_like(sizes)

    return Trees.fit(
        _both_ways(rows), NAMES, loss, 100, {"max_depth": 4, "eta": 0.06, "min_child_weight": 40}
    )


def doubts(trees: Trees, rows: Array) -> Array:
    """The mean errors to expect: a row for downward, and one for upward."""
    return np.exp2(trees.log_ms(_both_ways(rows))).reshape(2, -1)


def _both_ways(rows: Array) -> Array:
    both = np.vstack([rows, rows])
    both[len(rows) :, NAMES.index("upward")] = 1
    return both
