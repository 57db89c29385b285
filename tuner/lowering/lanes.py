"""Vectors as formulas: a value is a vector when it depends on the lane axis."""

from math import inf

import numpy as np

from tuner.graph.expr import Expr, Lookup, Position, Within, apply, cast, const
from tuner.graph.index import Axis, Clamp, Div, Index, Mod, combine
from tuner.graph.node import Node, postorder
from tuner.graph.tensor import DType


def lane_axis(active: int) -> Axis:
    """Counts the leading lanes of a vector that are in use."""
    return Axis("lane", active)


def lane_of(value: Node) -> Axis | None:
    return next((axis for axis in value.free if axis.name == "lane"), None)


def separate_lanes(index: Index) -> tuple[Index, Index]:
    """The part that all lanes share, and the rest."""
    varying = combine(term for term in index.terms if lane_of(term[0]))
    return index - varying, varying


def rise_across_lanes(index: Index) -> float:
    """The most by which the last lane exceeds the first. Infinite unless the index never falls from lane to lane."""
    return sum(_rise(atom) * factor if factor > 0 else inf for atom, factor in separate_lanes(index)[1].terms)


def _rise(atom: Index) -> float:
    match atom:
        case Axis(_, active):
            return active - 1
        case Clamp(index):
            return rise_across_lanes(index)
        case Div(index, divisor):
            return float(np.ceil(rise_across_lanes(index) / divisor))
    return inf


def fits_32_bits(index: Index) -> bool:
    """Whether every step of computing it does."""
    steps = [
        step for step in postorder([index], lambda part: isinstance(part, Index)) if isinstance(step, Index)
    ]
    reach = sum(max(map(abs, step.bounds)) + getattr(step, "divisor", 0) for step in steps)
    reach += sum(
        abs(factor) * max(1, *map(abs, atom.bounds)) for step in steps for atom, factor in step.terms
    )
    return 2 * reach < np.iinfo(np.int32).max


def as_vector(index: Index) -> Expr:
    """An index that differs by lane, as a value."""
    return _arithmetic(index, DType.INT32 if fits_32_bits(index) else DType.INT64)


def as_vector_test(guard: Within) -> Expr:
    value = as_vector(guard.index)
    low, high = guard.index.bounds
    tests = [apply("le", guard.low, value)] * (guard.low > low) + [apply("le", value, guard.high)] * (
        guard.high < high
    )
    return tests[0] if len(tests) == 1 else apply("and", *tests)


def _arithmetic(index: Index, dtype: DType) -> Expr:
    shared, varying = separate_lanes(index)
    summands = [
        _atom(atom, dtype) if factor == 1 else _atom(atom, dtype) * factor for atom, factor in varying.terms
    ]
    if shared.terms or shared.constant:
        summands.append(Position(shared, dtype) if shared.terms else const(shared.constant, dtype))
    return sum(summands[1:], summands[0])


def _atom(atom: Index, dtype: DType) -> Expr:
    match atom:
        case Div(index, divisor) | Mod(index, divisor):
            lift = max(-(index.bounds[0] // divisor), 0)  # C rounds toward zero
            dividend = _arithmetic(index + lift * divisor, dtype)
            quotient = dividend / divisor
            return dividend - quotient * divisor if isinstance(atom, Mod) else quotient - lift
        case Clamp(index, low, high):
            return apply("min", apply("max", _arithmetic(index, dtype), low), high)
        case Lookup(value, high):
            highest = min(high, np.iinfo(value.dtype.numpy).max)
            return cast(apply("min", apply("max", value, 0), highest), dtype)
    return Position(atom, dtype)
