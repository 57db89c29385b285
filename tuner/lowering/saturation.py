"""Converts a float that is clamped to a narrow integer's range without the tests that any other float needs."""

from math import inf

from tuner.graph.expr import Apply, Const, Expr, apply, select
from tuner.graph.node import Node, rewrite
from tuner.graph.tensor import DType, Scalar
from tuner.loops.nests import Each


def shorten_saturations(root: Each) -> Each:
    """Changes no value. A level that is at once dequantised again stays a float."""
    return rewrite(
        root, lambda part: _saturated(part) or _level_as_float(part) or _scaled_level(part) or part
    )


def before_rounding(level: Expr) -> tuple[Expr, int] | None:
    """Of a shortened quantiser to uint8 with a fixed zero point: the float that it rounds, and that zero point."""
    match level:
        case Apply(
            "truncate", (Apply("min", (Apply("max_number", (whole, Const(0))), Const(255))),), DType.UINT8
        ):
            match whole:
                case Apply("round", (value,)):
                    return value, 0
                case Apply("add", (Apply("round", (value,)), Const(zero_point))) if zero_point in range(256):
                    return value, int(zero_point)
    return None


def _saturated(part: Node) -> Expr | None:
    match part:
        case Apply(
            "cast",
            (
                Apply(
                    "cast",
                    (Apply("min", (Apply("max", (value, Const(low))), Const(high)), DType.FLOAT32),),
                    DType.INT32,
                ),
            ),
            dtype,
        ) if dtype.is_narrow and low <= 0 <= high and dtype.holds(low) and dtype.holds(high):
            number = select(apply("eq", value, value), value, 0) if low else value  # NaN gives 0
            return Apply("truncate", (apply("min", apply("max_number", number, low or 0), high),), dtype)
    return None


def _level_as_float(part: Node) -> Expr | None:
    match part:
        case Apply("cast", (Apply("sub", (level, Const(zero))),), DType.FLOAT32) if 0 < abs(zero) < 2**16:
            return (whole := _whole_level(level)) and _centred(whole, zero)
        case Apply("cast", (level,), DType.FLOAT32) if whole := _whole_level(level):
            return whole + 0  # which makes -0 into 0
    return None


def _centred(level: Expr, zero_point: Scalar) -> Expr:
    """Where the zero point has just been added, the bounds move instead."""
    match level:
        case Apply(
            "min", (Apply("max_number", (Apply("add", (whole, Const(shift))), Const(low))), Const(high))
        ) if shift == zero_point:
            return apply("min", apply("max_number", whole, low - shift), high - shift) + 0
    return level - zero_point


def _scaled_level(part: Node) -> Expr | None:
    """One operation both scales it and makes -0 into 0. No whole number but 0 underflows."""
    match part:
        case Apply("mul", (Apply("add", (level, Const(0))), Const(scale)), DType.FLOAT32) if (
            0 < scale < inf and _is_whole(level)
        ):
            return apply("fma", level, scale, 0)
    return None


def _whole_level(level: Expr) -> Expr | None:
    match level:
        case Apply("cast", (Apply("truncate", (clamped,)),), DType.INT32) if _is_whole(clamped):
            return clamped
    return None


def _is_whole(value: Expr) -> bool:
    match value:
        case Const(number):
            return number % 1 == 0
        case Apply("round"):
            return True
        case Apply("cast", (source,)):
            return source.dtype.is_integer
        case Apply("min" | "max_number" | "add", operands) | Apply("select", (_, *operands)):
            return all(map(_is_whole, operands))
    return False
