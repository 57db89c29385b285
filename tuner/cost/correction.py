"""Corrects a model for one device, from how far it missed there. All figures are logarithms to the base 2.

Trees need thousands of trials. These few linear terms need a handful, and stay near 0 until they have them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from tuner.cost import contest_features, kernel_model
from tuner.cost.contest_model import squashed, unsquashed
from tuner.cost.doubt_model import sizes_of_errors
from tuner.cost.trees import trust
from tuner.graph.tensor import Array

_SHORT = -7
"""A kernel that takes about 8 microseconds, or less, shows the cost of its launch."""
_USUAL_MISS_OF_KERNELS, _USUAL_MISS_OF_DUELS = 0.3, 0.7
_PRIOR_OF_KERNELS, _PRIOR_OF_DUELS, _PRIOR_OF_DOUBT = 3, 30, 20
"""Each is worth so many timings that the model got right."""
_DRIFT = 0.5
"""Of a machine's speed, from one graph's timings to another's. A correction that it could explain counts for little."""
_DOUBT_BOUNDS = 0.8, 2


class KernelMiss(BaseModel):
    terms: list[float]
    miss: float
    """The measured time less the predicted."""


class DuelMiss(BaseModel):
    terms: list[float]
    predicted: float
    measured: float
    doubts: tuple[float, float]


class Misses(BaseModel):
    """Of the model as it was trained, on one graph."""

    kernels: list[KernelMiss]
    duels: list[DuelMiss]


@dataclass(frozen=True)
class Correction:
    of_kernels: Array | None = None
    of_contests: Array | None = None
    """This and the former: a weight for each term."""
    of_doubt: float = 1

    @staticmethod
    def of(misses: Sequence[Misses]) -> Correction:
        kernels, duels = (
            [k for each in misses for k in each.kernels],
            [d for each in misses for d in each.duels],
        )
        of_kernels = None
        if kernels:
            terms, missed = np.array([k.terms for k in kernels]), np.array([k.miss for k in kernels])
            level = np.median(missed) * len(kernels) / (len(kernels) + 1)
            of_kernels = _ridge(terms, missed - level, _PRIOR_OF_KERNELS, _USUAL_MISS_OF_KERNELS)
            of_kernels[0] += level
            over_drift = len(misses) * np.mean(np.square(terms @ of_kernels / _DRIFT))
            of_kernels *= over_drift**2 / (1 + over_drift**2)
        if not duels:
            return Correction(of_kernels)
        terms, doubts = np.array([d.terms for d in duels]), np.array([d.doubts for d in duels]).T
        predicted, measured = np.array([(d.predicted, d.measured) for d in duels]).T
        weights = _ridge(
            terms, squashed(measured) - squashed(predicted), _PRIOR_OF_DUELS, _USUAL_MISS_OF_DUELS
        )
        errors = sizes_of_errors(unsquashed(squashed(predicted) + terms @ weights), measured) / doubts
        doubt = (_PRIOR_OF_DOUBT + errors.mean(0).sum()) / (_PRIOR_OF_DOUBT + len(duels))
        return Correction(of_kernels, weights, float(np.clip(doubt, *_DOUBT_BOUNDS)))

    def for_kernels(self, rows: Array) -> Array:
        """To add to their times."""
        return np.zeros(len(rows)) if self.of_kernels is None else kernel_terms(rows) @ self.of_kernels

    def for_contests(self, rows: Array, speedups: Array) -> Array:
        """To add to their squashed speed-ups."""
        if self.of_contests is None:
            return np.zeros(len(rows))
        return np.asarray(contest_terms(rows, speedups) @ self.of_contests)


def kernel_terms(rows: Array) -> Array:
    """Each lies between 0 and 1, and the first is 1."""

    def column(name: str) -> Array:
        return rows[:, kernel_model.NAMES.index(name)]

    terms = (
        np.ones(len(rows)),
        column("memory_share"),
        column("memory_share") * column("constant_share"),
        column("threads"),
        column("threads") * np.exp2(_SHORT - column("estimate_log_ms")),
        column("products"),
        column("data_over_l2") / 3,
        column("data_over_l3") / 2 + 1,
        column("scattered") + column("lane_gathers"),
    )
    return np.asarray(np.clip(np.stack(terms, 1), 0, 1))


def contest_terms(rows: Array, speedups: Array) -> Array:
    def column(name: str) -> Array:
        return rows[:, contest_features.NAMES.index(name)]

    shares = (
        np.ones(len(rows)),
        *map(column, ("passed_over_fused", "moved_over_fused", "threads_differ")),
        np.exp2(_SHORT - column("fused_log_ms")),
    )
    return np.column_stack([*np.minimum(shares, 1), squashed(speedups) / 2])


def _ridge(terms: Array, misses: Array, prior: float, usual: float) -> Array:
    """A timing that is far off counts for little."""
    weights = np.zeros(terms.shape[1])
    for _ in range(3):
        trusted = terms.T * trust(misses - terms @ weights, usual)
        weights = np.linalg.solve(trusted @ terms + prior * np.eye(len(weights)), trusted @ misses)
    return weights
