"""Operators that reduce over some dimensions."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tuner.graph.expr import Expr, apply, const, is_finite, load, select
from tuner.graph.operators.arithmetic import quotient
from tuner.graph.operators.draft import At, Draft, Formula
from tuner.graph.operators.registry import Meaning, operator
from tuner.graph.operators.rules import FLOATS, NUMBERS, Dimensions, check_types, dimensions
from tuner.graph.reduction import Monoid, reduce
from tuner.graph.stage import Kind, axes_over
from tuner.graph.tensor import COMPUTED, Array, DType, Shape, Tensor

Reduced = tuple[int, ...]


@dataclass(frozen=True)
class Rows:
    """A tensor seen as rows that run along some of its dimensions."""

    shape: Shape
    along: Reduced

    @classmethod
    def of(cls, x: Tensor, axis: Dimensions | None) -> Self:
        return cls(x.shape, tuple(sorted(dimensions(axis, x.rank))))

    @property
    def length(self) -> int:
        return math.prod(self.shape[d] for d in self.along)

    @property
    def one_each(self) -> Shape:
        """The shape with one element for each row, which broadcasts back onto the rows."""
        return tuple(1 if d in self.along else size for d, size in enumerate(self.shape))

    def reduce(self, op: Monoid, at: At, term: Formula) -> Expr:
        """`term` combined over the row through `at`."""
        axes = axes_over("k", self.shape)
        element = tuple(axes[d] if d in self.along else index for d, index in enumerate(at))
        return reduce(op, [axes[d] for d in self.along], term(element))

    def output(self, draft: Draft, keepdims: bool, formula: Formula) -> Tensor:
        """One element for each row. `formula` takes any position in that row."""
        kept = [d for d in range(len(self.shape)) if keepdims or d not in self.along]
        axes = axes_over("k", self.shape)
        return draft.output(
            [self.one_each[d] for d in kept],
            lambda at: formula(
                tuple(at[kept.index(d)] if d in kept else axis for d, axis in enumerate(axes))
            ),
        )


Fold = Callable[..., Expr]
"""Takes a monoid and, optionally, a function to apply to each element first."""

RowFormula = Callable[[Fold, Tensor, int], Expr]


def reduction(types: Collection[DType], meaning: Meaning) -> Callable[[RowFormula], RowFormula]:
    """Makes an operator of a formula for one row, given the operand and the row's length.

    `meaning` takes the values and the dimensions to reduce, and keeps those with size 1.
    """

    def register(formula: RowFormula) -> RowFormula:
        @operator(Kind.commReduce, name=formula.__name__.rstrip("_"))
        def define(
            draft: Draft, x: Tensor, *, axis: Dimensions | None = None, keepdims: bool = False
        ) -> Meaning:
            check_types(types, x)
            rows = Rows.of(x, axis)

            def one_row(at: At) -> Expr:
                def fold(op: Monoid, term: Callable[[Expr], Expr] = lambda value: value) -> Expr:
                    return rows.reduce(op, at, lambda element: term(load(x, element)))

                return formula(fold, x, rows.length)

            result = rows.output(draft, keepdims, one_row)
            return lambda values: np.reshape(meaning(values, rows.along), result.shape)

        return formula

    return register


def row_sums(x: Array, along: Reduced) -> Any:
    """Rounded once. NumPy adds down columns one by one, and that error must not count as ill conditioning."""
    return np.asarray(
        np.sum(x, along, np.float64 if x.dtype.kind == "f" else x.dtype, keepdims=True), x.dtype
    )


def row_means(x: Array, along: Reduced) -> Any:
    if x.dtype.kind in "iu":
        x = x.astype(np.promote_types(x.dtype, np.int32), copy=False)
    return quotient(row_sums(x, along), np.asarray(math.prod(x.shape[d] for d in along), x.dtype))


def row_maxima(x: Array, along: Reduced) -> Any:
    return np.max(x, along, keepdims=True, initial=_extremes(x)[0])


def _row_minima(x: Array, along: Reduced) -> Any:
    return np.min(x, along, keepdims=True, initial=_extremes(x)[1])


def _extremes(x: Array) -> tuple[float, float]:
    if x.dtype.kind in "iu":
        return np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    return (False, True) if x.dtype.kind == "b" else (-math.inf, math.inf)


@reduction(NUMBERS, row_sums)
def sum_(fold: Fold, x: Tensor, length: int) -> Expr:
    return fold("add")


@reduction(NUMBERS, row_means)
def mean(fold: Fold, x: Tensor, length: int) -> Expr:
    return fold("add") / length


@reduction(NUMBERS, lambda x, along: np.prod(x, along, x.dtype, keepdims=True))
def prod(fold: Fold, x: Tensor, length: int) -> Expr:
    return fold("mul")


@reduction(COMPUTED, row_maxima)
def max_(fold: Fold, x: Tensor, length: int) -> Expr:
    return fold("or" if x.dtype is DType.BOOL else "max")


@reduction(COMPUTED, _row_minima)
def min_(fold: Fold, x: Tensor, length: int) -> Expr:
    return fold("and" if x.dtype is DType.BOOL else "min")


@reduction(NUMBERS, lambda x, along: row_sums(x * x, along))
def sum_square(fold: Fold, x: Tensor, length: int) -> Expr:
    return fold("add", lambda value: value * value)


@reduction(NUMBERS, lambda x, along: row_sums(np.abs(x), along))
def l1_norm(fold: Fold, x: Tensor, length: int) -> Expr:
    return fold("add", lambda value: apply("abs", value))


@reduction(FLOATS, lambda x, along: np.sqrt(row_sums(x * x, along)))
def l2_norm(fold: Fold, x: Tensor, length: int) -> Expr:
    return apply("sqrt", sum_square(fold, x, length))


@reduction(FLOATS, lambda x, along: np.log(row_sums(x, along)))
def log_sum(fold: Fold, x: Tensor, length: int) -> Expr:
    return apply("log", fold("add"))


@operator(Kind.commReduce)
def log_sum_exp(
    draft: Draft, x: Tensor, *, axis: Dimensions | None = None, keepdims: bool = False
) -> Meaning:
    """Each row is shifted by its maximum, unless that is infinite: a row of -inf gives -inf, not NaN."""
    check_types(FLOATS, x)
    rows = Rows.of(x, axis)

    def finite_maximum(at: At) -> Expr:
        top = rows.reduce("max", at, lambda element: load(x, element))
        return select(is_finite(top), top, const(0, x.dtype))

    def formula(at: At) -> Expr:
        total = rows.reduce("add", at, lambda element: apply("exp", load(x, element) - load(shift, at)))
        return apply("log", total) + load(shift, at)

    def meaning(values: Array) -> Any:
        top = np.nan_to_num(row_maxima(values, rows.along), posinf=0, neginf=0)
        return np.reshape(np.log(row_sums(np.exp(values - top), rows.along)) + top, result.shape)

    shift = draft.private("max", rows.one_each, finite_maximum)
    result = rows.output(draft, keepdims, formula)
    return meaning
