"""Elementwise arithmetic and mathematical functions."""

import math
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy import special

from tuner.errors import UnsupportedError
from tuner.graph.expr import Const, Expr, apply, const, guarded, select
from tuner.graph.operators.elementwise import binary_primitive, elementwise, unary_primitive
from tuner.graph.operators.rules import FLOATS, NUMBERS
from tuner.graph.stage import Kind
from tuner.graph.tensor import Array

_LARGEST_EXPANDED_EXPONENT = 16  # each multiplication adds rounding error


def quotient(a: Array, b: Array) -> Any:
    """Integers round toward zero, and give 0 for a zero divisor."""
    if a.dtype.kind == "f":
        return a / b
    return a // b + ((a % b != 0) & ((a < 0) != (b < 0)))


@elementwise(NUMBERS, lambda *values: reduce(np.add, values))
def add(a: Expr, *others: Expr) -> Expr:
    return reduce(partial(apply, "add"), others, a)


@elementwise(NUMBERS, lambda *values: reduce(np.maximum, values))
def maximum(a: Expr, *others: Expr) -> Expr:
    return reduce(partial(apply, "max"), others, a)


@elementwise(NUMBERS, lambda *values: reduce(np.minimum, values))
def minimum(a: Expr, *others: Expr) -> Expr:
    return reduce(partial(apply, "min"), others, a)


@elementwise(FLOATS, lambda *values: reduce(np.add, values) / len(values))
def average(a: Expr, *others: Expr) -> Expr:
    return add(a, *others) / (1 + len(others))


binary_primitive("sub", NUMBERS, np.subtract)
binary_primitive("mul", NUMBERS, np.multiply)
binary_primitive("div", NUMBERS, quotient)
binary_primitive("fmod", NUMBERS, np.fmod, "rem")


@elementwise(NUMBERS, np.mod)
def mod(a: Expr, b: Expr) -> Expr:
    remainder = apply("rem", a, b)
    signs_differ = apply("xor", apply("lt", remainder, 0), apply("lt", b, 0))
    return select(apply("and", signs_differ, apply("ne", remainder, 0)), remainder + b, remainder)


def _power(base: Array, exponent: Array) -> Any:
    if np.any(exponent == 0.5):  # NumPy may take a square root, which is not pow at -inf and -0
        base = np.where((exponent == 0.5) & ((base == -np.inf) | (base == 0)), np.abs(base), base)
    return np.power(base, exponent)


@elementwise(NUMBERS, _power)
def pow_(base: Expr, exponent: Expr) -> Expr:
    fixed = exponent.value if isinstance(exponent, Const) else math.nan
    if not base.dtype.is_float:
        if not fixed >= 0:
            raise UnsupportedError("an integer's exponent must be a number, 0 or more; cast to float32 first")
        return _multiplied(base, int(fixed))
    if abs(fixed) <= _LARGEST_EXPANDED_EXPONENT and fixed == int(fixed):
        return _multiplied(base if fixed >= 0 else 1 / base, abs(int(fixed)))
    if fixed in (0.5, -0.5, 1.5):
        root = select(apply("eq", base, -math.inf), math.inf, apply("abs", apply("sqrt", base)))
        return {0.5: root, -0.5: 1 / root, 1.5: root * apply("abs", base)}[fixed]
    if isinstance(base, Const) and 0 < base.value < math.inf and base.value != 1:
        # Only a whole exponent, or a root that takes whole square roots, can give an exact result.
        may_be_exact = apply("eq", apply("floor", exponent * 128), exponent * 128)
        quick = apply("exp", exponent * math.log(base.value))
        return guarded(quick, fails=may_be_exact, fallback=apply("pow", base, exponent))
    return apply("pow", base, exponent)


def _multiplied(base: Expr, times: int) -> Expr:
    if times <= 1:
        return base if times else const(1, base.dtype)
    half = _multiplied(base, times // 2)
    return half * half * base if times % 2 else half * half


@elementwise(NUMBERS, lambda x, low, high: np.minimum(np.maximum(x, low), high), kind=Kind.elemwise)
def clip(x: Expr, low: Expr, high: Expr) -> Expr:
    return apply("min", apply("max", x, low), high)


@elementwise(NUMBERS, np.sign)
def sign(x: Expr) -> Expr:
    zero_or_nan = apply("abs", x)
    return select(apply("lt", 0, x), 1, select(apply("lt", x, 0), -1, zero_or_nan))


@elementwise(NUMBERS, np.square)
def square(x: Expr) -> Expr:
    return x * x


@elementwise(FLOATS, np.reciprocal)
def reciprocal(x: Expr) -> Expr:
    return 1 / x


@elementwise(FLOATS, lambda x: 1 / np.sqrt(x))
def rsqrt(x: Expr) -> Expr:
    return 1 / apply("sqrt", x)


@elementwise(FLOATS, np.expm1)
def expm1(x: Expr) -> Expr:
    """Near zero, where `exp(x) - 1` cancels, a few terms of the series are as good as float32."""
    series = x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24))))
    return select(apply("lt", apply("abs", x), 1 / 16), series, apply("exp", x) - 1)


unary_primitive("neg", NUMBERS, np.negative)
unary_primitive("abs", NUMBERS, np.abs)
unary_primitive("floor", FLOATS, np.floor)
unary_primitive("ceil", FLOATS, np.ceil)
unary_primitive("round", FLOATS, np.rint)
unary_primitive("sqrt", FLOATS, np.sqrt)
unary_primitive("exp", FLOATS, np.exp)
unary_primitive("log", FLOATS, np.log)
unary_primitive("log1p", FLOATS, np.log1p)
unary_primitive("erf", FLOATS, special.erf)
unary_primitive("sin", FLOATS, np.sin)
unary_primitive("cos", FLOATS, np.cos)
unary_primitive("tan", FLOATS, np.tan)
unary_primitive("asin", FLOATS, np.arcsin)
unary_primitive("acos", FLOATS, np.arccos)
unary_primitive("atan", FLOATS, np.arctan)
unary_primitive("sinh", FLOATS, np.sinh)
unary_primitive("cosh", FLOATS, np.cosh)
unary_primitive("tanh", FLOATS, np.tanh)
unary_primitive("asinh", FLOATS, np.arcsinh)
unary_primitive("acosh", FLOATS, np.arccosh)
unary_primitive("atanh", FLOATS, np.arctanh)
