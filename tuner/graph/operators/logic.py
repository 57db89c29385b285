"""Comparisons, logic, selection and conversion."""

import math
from typing import Annotated, Any

import numpy as np
from pydantic import Strict

from tuner.errors import UnsupportedError
from tuner.graph.expr import Expr, apply, const, load, select
from tuner.graph.operators.draft import Draft
from tuner.graph.operators.elementwise import binary_primitive, elementwise, unary_primitive
from tuner.graph.operators.registry import Meaning, operator
from tuner.graph.operators.rules import (
    ANY,
    BITS,
    FLOATS,
    NUMBERS,
    broadcast_load,
    broadcast_shape,
    check_types,
)
from tuner.graph.stage import Kind
from tuner.graph.tensor import CARRIED, COMPUTED, Array, DType, Tensor

binary_primitive("equal", COMPUTED, np.equal, "eq")
binary_primitive("not_equal", COMPUTED, np.not_equal, "ne")
binary_primitive("less", NUMBERS, np.less, "lt")
binary_primitive("less_equal", NUMBERS, np.less_equal, "le")


@elementwise(NUMBERS, np.greater)
def greater(a: Expr, b: Expr) -> Expr:
    return apply("lt", b, a)


@elementwise(NUMBERS, np.greater_equal)
def greater_equal(a: Expr, b: Expr) -> Expr:
    return apply("le", b, a)


@elementwise(FLOATS, np.isnan)
def isnan(x: Expr) -> Expr:
    return apply("ne", x, x)


@elementwise(FLOATS, lambda x, positive, negative: np.isinf(x) & np.where(x > 0, positive, negative))
def isinf(x: Expr, *, positive: bool = True, negative: bool = True) -> Expr:
    if positive and negative:
        return apply("eq", apply("abs", x), math.inf)
    if positive or negative:
        return apply("eq", x, math.inf if positive else -math.inf)
    return const(False, DType.BOOL)


binary_primitive("and", BITS, np.bitwise_and)
binary_primitive("or", BITS, np.bitwise_or)
binary_primitive("xor", BITS, np.bitwise_xor)
unary_primitive("not", BITS, np.invert)


@operator(Kind.broadcast)
def where(draft: Draft, condition: Tensor, then: Tensor, otherwise: Tensor) -> Meaning:
    check_types([DType.BOOL], condition)
    check_types(ANY, then, otherwise)
    operands = condition, then, otherwise
    draft.output(broadcast_shape(*operands), lambda at: select(*[broadcast_load(x, at) for x in operands]))
    return np.where


def converted(x: Array, to: DType, source: DType | None = None) -> Any:
    """As `expr.cast`. Floats come back as float64, for the caller to round to its working precision.

    Values of a carried `source` are exact, and so are rounded to float32 here, as a kernel must round them.
    """
    if source in CARRIED and to.wide is DType.FLOAT32:
        x = (_sticky(x.astype(np.float64)) if to.is_half else x).astype(np.float32)
    if to.is_float:
        return x.astype(np.float64)
    if to is DType.BOOL or x.dtype.kind != "f":
        return x.astype(to.numpy)
    if to.is_narrow:
        return converted(np.where(x < 2.0**31, x, 0), to.wide).astype(to.numpy)
    if to is DType.UINT32:
        return converted(x, DType.INT64).astype(to.numpy)
    if to is DType.UINT64:
        signed = converted(x, DType.INT64).astype(to.numpy)
        return np.where(x >= 2.0**64, np.iinfo(to.numpy).max, np.where(x >= 0, x.astype(to.numpy), signed))
    limits = np.iinfo(to.numpy)
    too_high = x >= -float(limits.min)
    in_range = np.maximum(np.where(too_high | np.isnan(x), 0, x), float(limits.min))
    return np.where(too_high, limits.max, in_range.astype(to.numpy))


def _sticky(doubles: Array) -> Any:
    """Their first 13 bits, of which the last is set if any later one is. Rounding to a half then rounds once."""
    bits, rest = doubles.view(np.int64), 2**40 - 1
    return ((bits | (bits & rest) + rest) & ~rest).view(np.float64)


@operator(Kind.elemwise)
def cast(draft: Draft, x: Tensor, *, to: Annotated[DType, Strict(False)]) -> Meaning:
    if x.dtype is DType.UINT64 and to is DType.BFLOAT16:
        raise UnsupportedError("uint64 to bfloat16, which would round twice")
    draft.output(x.shape, lambda at: load(x, at), dtype=to)
    return lambda value: converted(value, to, x.dtype)
