"""The scalar operations that every back end provides. All others are composed from these.

Each is defined for every argument, so a value may be computed early, or in a lane that nobody reads.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from tuner.graph.tensor import Array, DType


@dataclass(frozen=True)
class Primitive:
    meaning: Callable[..., Any]
    cost: float = 1
    """Issue slots for one vector, where an addition takes one."""
    compares: bool = False


def _divide(a: Array, b: Array) -> Any:
    """Integers round toward zero, and give 0 for a zero divisor."""
    return a / b if np.result_type(a).kind == "f" else (a - np.fmod(a, b)) // b


def _tf32(x: Array) -> Array:
    """To 10 bits of fraction, with ties away from 0. What would round to infinity goes toward 0 instead."""
    single = np.asarray(x, np.float32)
    half_a_unit = (np.abs(single) < _TF32_OVERFLOW) * np.uint32(1 << 12)
    nearest = np.asarray((single.view(np.uint32) + half_a_unit) >> 13 << 13, np.uint32).view(np.float32)
    return np.where(np.isnan(single), single, nearest).astype(np.result_type(x))


def _shift_right(x: Array, bits: Array) -> Array:
    return (np.asarray(x, np.int32).view(np.uint32) >> np.asarray(bits & 31, np.uint32)).view(np.int32)


def _parts(words: Array, dtype: type) -> Array:
    return np.asarray(words, "<i4")[..., None].view(dtype)


def _dot_bytes(a: Array, b: Array, c: Array) -> Any:
    return c + (_parts(a, np.uint8).astype(np.int32) * _parts(b, np.int8)).sum(-1, np.int32)


def _dot_shorts(a: Array, b: Array, c: Array) -> Any:
    return c + (_parts(a, np.int16).astype(np.int32) * _parts(b, np.int16)).sum(-1, np.int32)


def _every_other_byte(first: int, words: Array) -> Array:
    return np.ascontiguousarray(_parts(words, np.int8)[..., first::2], "<i2").view("<i4")[..., 0]


def _pack_halves(low: Array, high: Array) -> Array:
    parts = np.stack(np.broadcast_arrays(low, high), -1).astype(np.float32).astype(DType.BFLOAT16.numpy)
    return parts.view("<i4")[..., 0]


def _dot_halves(a: Array, b: Array, c: Array) -> Any:
    left, right = (_parts(each, DType.BFLOAT16.numpy.type).astype(np.result_type(c)) for each in (a, b))
    return c + (left * right).sum(-1)


def _dot_paired(a0: Array, a1: Array, a2: Array, b0: Array, b1: Array, b2: Array, c: Array) -> Any:
    return c + a2 * b2 + (a0 + b1) * (a1 + b0)


_TF32_OVERFLOW = float.fromhex("0x1.ffep127")
LIBRARY_CALL = 250  # libm, once for each lane

DOTS = {
    "dot_bytes": Primitive(_dot_bytes),  # unsigned bytes by signed ones
    "dot_nibbles": Primitive(lambda a, b, c: _dot_bytes(a & 0x0F0F0F0F, b, c)),
    "dot_shorts": Primitive(_dot_shorts, 2),
    "dot_halves": Primitive(_dot_halves),  # bfloat16, into a float
    "dot_paired": Primitive(
        _dot_paired, 2.2
    ),  # three floats of each, where additions have units of their own
}
"""Each adds products to its last operand: as a rule, those of the parts of two int32 words."""
OF_PASSES = {
    **DOTS,
    "shift_right": Primitive(_shift_right),
    "even_bytes": Primitive(partial(_every_other_byte, 0), 2),  # signed, as two shorts
    "odd_bytes": Primitive(partial(_every_other_byte, 1)),
    "pack_halves": Primitive(_pack_halves, 2),
    "max_number": Primitive(np.fmax),  # the second, which is no NaN, if the first is
    "min_number": Primitive(np.fmin),
    "truncate": Primitive(np.trunc),  # to a narrow integer, of a float that is clamped to its range
}
"""Those that no operator uses, but only rewrites and the lowering."""

PRIMITIVES = {
    "add": Primitive(np.add),
    "sub": Primitive(np.subtract),
    "mul": Primitive(np.multiply),
    "div": Primitive(_divide, 8),
    "rem": Primitive(np.fmod, LIBRARY_CALL),  # takes the dividend's sign; an integer remainder by 0 is 0
    "fma": Primitive(lambda a, b, c: a * b + c),
    "neg": Primitive(np.negative),
    "abs": Primitive(np.abs),
    "max": Primitive(np.maximum, 2),  # NaN if either is
    "min": Primitive(np.minimum, 2),
    "floor": Primitive(np.floor),
    "ceil": Primitive(np.ceil),
    "round": Primitive(np.rint),
    "tf32": Primitive(_tf32, 3),
    "sqrt": Primitive(np.sqrt, 12),
    "exp": Primitive(np.exp, 14),
    "decay": Primitive(
        lambda x, scale: np.exp(x) * scale, 10
    ),  # for x up to 0, and a fixed power of two up to 1
    "log": Primitive(np.log, 22),
    "tanh": Primitive(np.tanh, 24),
    "erf": Primitive(special.erf, 26),
    "pow": Primitive(np.power, LIBRARY_CALL),
    "expm1": Primitive(np.expm1, LIBRARY_CALL),
    "log1p": Primitive(np.log1p, LIBRARY_CALL),
    "sin": Primitive(np.sin, 22),
    "cos": Primitive(np.cos, 22),
    "tan": Primitive(np.tan, LIBRARY_CALL),
    "asin": Primitive(np.arcsin, LIBRARY_CALL),
    "acos": Primitive(np.arccos, LIBRARY_CALL),
    "atan": Primitive(np.arctan, 26),
    "sinh": Primitive(np.sinh, LIBRARY_CALL),
    "cosh": Primitive(np.cosh, LIBRARY_CALL),
    "asinh": Primitive(np.arcsinh, LIBRARY_CALL),
    "acosh": Primitive(np.arccosh, LIBRARY_CALL),
    "atanh": Primitive(np.arctanh, LIBRARY_CALL),
    "lt": Primitive(np.less, compares=True),
    "le": Primitive(np.less_equal, compares=True),
    "eq": Primitive(np.equal, compares=True),
    "ne": Primitive(np.not_equal, compares=True),
    "and": Primitive(np.bitwise_and),
    "or": Primitive(np.bitwise_or),
    "xor": Primitive(np.bitwise_xor),
    "not": Primitive(np.invert),
    "select": Primitive(np.where),
    **OF_PASSES,
}
