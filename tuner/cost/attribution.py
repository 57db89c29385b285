"""Divides a predicted speed-up among causes, with nothing left over. All parts are logarithms to the base 2.

A kernel's time is an estimate, which is made of arithmetic, traffic and a launch, times what the trees add for each
feature. The trees of contests then add theirs to what the sums of those times say.
"""

from collections.abc import Callable, Sequence
from math import log

import numpy as np
from scipy.special import exprel

from tuner.analysis.roofline import overlapped
from tuner.cost import contest_features, contest_model, kernel_model
from tuner.cost.causes import Cause, grouping
from tuner.cost.model import CostModel, Rivals, stacked
from tuner.cost.schedule_features import ScheduleFeatures
from tuner.cost.sides import Side
from tuner.graph.tensor import Array

_SHARES = "compute_share", "cache_share", "memory_share", "overhead_share"
_DRAFT = kernel_model.NAMES.index(f"draft_{ScheduleFeatures._fields[0]}")
"""The first column of a draft's features."""
_SUMS = sum(name.startswith("speedup") for name in contest_features.NAMES)
"""The first so many features of a contest restate what the sums say."""
_OF_SHARES = grouping(_SHARES)
_OF_SCHEDULES, _OF_KERNELS, _OF_CONTESTS = (
    grouping([*names, "bias"])
    for names in (ScheduleFeatures._fields, kernel_model.NAMES, contest_features.NAMES[_SUMS:])
)

Factors = dict[Cause, float]
"""They multiply to a speed-up."""


def attribute(model: CostModel, contests: Sequence[Rivals]) -> list[Factors]:
    """Of what `CostModel.speedups` says."""
    rows, times, fused, split = stacked(contests)
    parts = _of_sums(model, rows, fused, split)
    is_small = contest_features.are_small(fused, split)
    seen = contest_features.contest_rows(rows, times, fused, split)
    parts[is_small] = _of_contests(model, seen[is_small], parts[is_small])
    return [dict(zip(Cause, factors, strict=True)) for factors in np.exp2(parts).tolist()]


def _of_sums(model: CostModel, rows: Array, fused: Side, split: Side) -> Array:
    """A sum's change is divided among its terms by their logarithmic means, which is exact."""
    is_drafted = ~np.isnan(rows[:, _DRAFT])
    estimates = np.exp2(np.where(is_drafted, rows[:, _DRAFT], rows[:, 0]), dtype=float)
    added = model.kernels.contributions(rows) @ _OF_KERNELS
    added[is_drafted] += model.schedules.contributions(rows[is_drafted, _DRAFT:]) @ _OF_SCHEDULES
    ms, demands = estimates * np.exp2(added.sum(1)), estimates[:, None] * _shares(rows, is_drafted)

    def totals(side: Side, of_kernels: Array) -> Array:
        return np.stack([side.total(each) for each in of_kernels.T], 1)

    def correction(side: Side) -> Array:
        weighted = totals(side, _log_mean(ms, estimates)[:, None] * added)
        return np.asarray(weighted / _log_mean(side.total(ms), side.total(estimates))[:, None])

    scale = log(2) * _log_mean(split.total(estimates), fused.total(estimates))
    saved = (totals(split, demands) - totals(fused, demands)) / scale[:, None]
    return np.asarray(saved + correction(split) - correction(fused))


def _of_contests(model: CostModel, rows: Array, of_sums: Array) -> Array:
    """What the trees make of the sums falls on the causes of those, by their sizes."""
    added = contest_model.contributions(model.contests, rows)
    parts = _through(contest_model.start_from, of_sums)
    sizes = np.abs(parts) + 1e-9
    parts += added[:, :_SUMS].sum(1, keepdims=True) * sizes / sizes.sum(1, keepdims=True)
    parts += added[:, _SUMS:] @ _OF_CONTESTS
    as_trained = contest_model.unsquashed(parts.sum(1))
    parts[:, list(Cause).index(Cause.DEVICE)] = model.correction.for_contests(rows, as_trained)
    return _through(contest_model.unsquashed, parts)


def _shares(rows: Array, is_drafted: Array) -> Array:
    """Of each kernel's estimate, by cause. Demands overlap, so each is given its part of their sum."""
    drafted = rows[:, [kernel_model.NAMES.index(f"draft_{name}") for name in _SHARES]]
    compute, memory = (rows[:, kernel_model.NAMES.index(name)] for name in ("compute_share", "memory_share"))
    launch = [max(1 - overlapped(*demands), 0) for demands in zip(compute, memory, strict=True)]
    static = np.stack([compute, np.zeros_like(memory), memory, launch], 1)
    shares = np.where(is_drafted[:, None], drafted, static)
    return np.asarray(shares / shares.sum(1, keepdims=True) @ _OF_SHARES)


def _through(curve: Callable[[Array], Array], parts: Array) -> Array:
    """Scaled to add up to the curve's value at their sum. The curve is odd, and smooth at 0."""
    sums = np.maximum(abs(parts.sum(1, keepdims=True)), 1e-9)
    return np.asarray(parts * curve(sums) / sums)


def _log_mean(one: Array, other: Array) -> Array:
    return np.asarray(other * exprel(np.log(one / other)))
