"""Learns how quick a kernel will be once it is tuned, and above all how it compares with its rivals."""

import numpy as np

from tuner.cost.evidence import Evidence
from tuner.cost.kernel_features import KernelFeatures
from tuner.cost.schedule_features import ScheduleFeatures
from tuner.cost.trees import Trees, trust
from tuner.graph.tensor import Array

NAMES = (
    "best_estimate",
    "draft_over_sketch",
    "draft_correction",
    *KernelFeatures._fields,
    *(f"draft_{name}" for name in ScheduleFeatures._fields),
)

_WEIGHT_OF_DUELS = 40
_USUAL_ERROR, _USUAL_ERROR_OF_DUELS = 0.4, 0.2


def static_rows(static: Array) -> Array:
    """For kernels that have no draft."""
    missing = np.full((len(static), len(ScheduleFeatures._fields)), np.nan, np.float32)
    return np.hstack([static[:, :1], missing[:, :2], static, missing])


def drafted_rows(static: Array, drafts: Array, draft_times: Array) -> Array:
    """With each kernel's likeliest start, and what the model of schedules expects of that."""
    leading = np.stack([draft_times, draft_times - static[:, 0], draft_times - drafts[:, 0]], 1)
    return np.hstack([leading, static, drafts], dtype=np.float32)


def both_rows(evidence: Evidence, schedule_times: Array) -> Array:
    """Every kernel by its static features, and then every kernel as drafted."""
    starts = evidence.likeliest_starts(schedule_times)
    drafts = evidence.schedules[starts], schedule_times[starts]
    return np.vstack([static_rows(evidence.static), drafted_rows(evidence.static, *drafts)])


def fit_kernels(evidence: Evidence, schedule_times: Array) -> Trees:
    """`schedule_times` come from models that never saw these trials, as they will in use."""
    want = evidence.least(evidence.times)

    def pull(predicted: Array) -> tuple[Array, Array]:
        """A duel's error falls on its kernels in proportion to their times."""
        errors, ms = predicted - want, np.exp2(predicted)
        misses = evidence.speedups_given(predicted) - evidence.speedups
        weights = trust(errors, _USUAL_ERROR)
        stakes = _WEIGHT_OF_DUELS * trust(misses, _USUAL_ERROR_OF_DUELS)
        gradient, curvature = weights * errors, weights
        for sign, side in ((1, evidence.split), (-1, evidence.fused)):
            shares = stakes / side.total(ms)
            gradient = gradient + sign * ms * side.spread(shares * misses, len(ms))
            curvature = curvature + ms * side.spread(shares, len(ms))
        return gradient, curvature

    def loss(predicted: Array) -> tuple[Array, Array]:
        gradient, curvature = np.hstack([pull(half) for half in np.split(predicted, 2)])
        return gradient, curvature

    rounds = min(60 + len(want) // 6, 400)
    shape = {"max_depth": 8, "min_child_weight": 30, "colsample_bynode": 0.2, "subsample": 0.8}
    settings = {"eta": min(38 / rounds, 0.15), "lambda": min(len(want) / 25, 400), **shape}
    return Trees.fit(both_rows(evidence, schedule_times), NAMES, loss, rounds, settings)
