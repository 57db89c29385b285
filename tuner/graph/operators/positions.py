"""Operators whose results depend on where in its row an element stands."""

from typing import Any, Literal

import numpy as np

from tuner.errors import InputError
from tuner.graph.expr import Expr, Position, apply, const, load, select, within
from tuner.graph.index import Axis, Index
from tuner.graph.operators.draft import At, Draft, Formula
from tuner.graph.operators.reductions import Rows
from tuner.graph.operators.registry import Meaning, operator
from tuner.graph.operators.rules import NUMBERS, check_types, describe, dimension
from tuner.graph.reduction import reduce
from tuner.graph.stage import Kind
from tuner.graph.tensor import Array, DType, Tensor

_BLOCK_OF_A_ROW, _BLOCK_OF_A_COLUMN, _MOST_UNCUT = 16, 4, 4
"""Within a block, or a line of few blocks, each element of a cumulative sum is a sum of its own.

Along a row, a block is one vector. Down columns, each of its elements costs a load of one.
"""


def _register_search(extreme: Literal["max", "min"]) -> None:
    @operator(Kind.commReduce, name=f"arg{extreme}")
    def define(draft: Draft, x: Tensor, *, axis: int, keepdims: bool = False, last: bool = False) -> Meaning:
        check_types(NUMBERS, x)
        rows, d = Rows.of(x, axis), dimension(axis, x.rank)
        if not rows.length:
            raise InputError(f"axis {axis} of {describe(x)} is empty")
        best = draft.private(
            extreme, rows.one_each, lambda at: rows.reduce(extreme, at, lambda k: load(x, k))
        )

        def place_if_best(at: At) -> Expr:
            value = load(x, at)
            is_best = apply("or", apply("eq", value, load(best, at)), apply("ne", value, value))
            return select(is_best, Position(at[d], DType.INT64), 0 if last else rows.length - 1)

        def meaning(values: Array) -> Any:
            search = np.argmax if extreme == "max" else np.argmin
            found = search(np.flip(values, d) if last else values, d, keepdims=keepdims)
            return np.asarray(rows.length - 1 - found if last else found, np.int64)

        rows.output(draft, keepdims, lambda at: rows.reduce("max" if last else "min", at, place_if_best))
        return meaning


_register_search("max")
_register_search("min")


@operator(Kind.opaque)
def cumsum(draft: Draft, x: Tensor, *, axis: int, exclusive: bool = False, reverse: bool = False) -> Meaning:
    check_types(NUMBERS, x)
    d = dimension(axis, x.rank)
    size = _BLOCK_OF_A_COLUMN if any(extent > 1 for extent in x.shape[d + 1 :]) else _BLOCK_OF_A_ROW

    def running(source: Tensor, level: int, skipped: int) -> Formula:
        """A long row is cut into blocks: the running sum of their totals, plus that within the block."""
        length, is_asked = source.shape[d], 2 * level + 1 < (draft.stage_count or 0)

        def summed(at: At, start: Index | int, span: int, place: Index | None = None) -> Expr:
            k = Axis(f"k{d}", span)
            value = load(source, (*at[:d], (k + start).clamp(0, max(length - 1, 0)), *at[d + 1 :]))
            value = select(within(k + start, 0, length - 1), value, 0)
            if place is not None:
                value = select(within(k - place if reverse else place - k, skipped, span), value, 0)
            return reduce("add", [k], value)

        if length <= _MOST_UNCUT * size and not is_asked:
            return lambda at: summed(at, 0, length, at[d])
        # With a spare block, no length leaves a single one, whose stages would fold away.
        shape = (*source.shape[:d], length // size + 2, *source.shape[d + 1 :])
        totals = draft.private(f"totals{level}", shape, lambda at: summed(at, at[d] * size, size))
        before = draft.private(f"before{level}", shape, running(totals, level + 1, 1))

        def formula(at: At) -> Expr:
            block = at[d] // size
            return load(before, (*at[:d], block, *at[d + 1 :])) + summed(at, block * size, size, at[d] % size)

        return formula

    def meaning(values: Array) -> Any:
        lined_up = np.moveaxis(values, d, 0)[:: -1 if reverse else 1]
        if exclusive:
            lined_up = np.concatenate([np.zeros_like(lined_up[:1]), lined_up[:-1]])
        sums = np.cumsum(
            lined_up, 0, np.float64 if values.dtype.kind == "f" else values.dtype
        )  # rounded once
        return np.moveaxis(sums.astype(values.dtype, copy=False)[:: -1 if reverse else 1], 0, d)

    draft.output(x.shape, running(x, 0, int(exclusive)))
    draft.stage_count = len(draft.stages)
    return meaning


@operator(Kind.injective)
def trilu(draft: Draft, x: Tensor, *, k: int = 0, upper: bool = True) -> Meaning:
    if x.rank < 2:
        raise InputError(f"{describe(x)} must have two or more dimensions")
    height, width = x.shape[-2:]
    k = min(max(k, -height), width)
    diagonals = (k, width) if upper else (-height, k)
    draft.output(
        x.shape, lambda at: select(within(at[-1] - at[-2], *diagonals), load(x, at), const(0, x.dtype))
    )
    return lambda values: (np.triu if upper else np.tril)(values, k)
