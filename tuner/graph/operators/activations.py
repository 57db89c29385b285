"""Activation functions, composed from the primitives that are fast on vectors."""

import math
from typing import Any, Literal

import numpy as np
from scipy import special

from tuner.errors import InputError
from tuner.graph.expr import Expr, apply, select
from tuner.graph.operators.arithmetic import expm1
from tuner.graph.operators.elementwise import elementwise
from tuner.graph.operators.rules import FLOATS, NUMBERS
from tuner.graph.tensor import Array


@elementwise(NUMBERS, lambda x: np.maximum(x, 0))
def relu(x: Expr) -> Expr:
    return apply("max", x, 0)


@elementwise(FLOATS, lambda x, alpha: np.where(x < 0, alpha * x, x))
def leaky_relu(x: Expr, *, alpha: float = 0.01) -> Expr:
    return select(apply("lt", x, 0), alpha * x, x)


@elementwise(NUMBERS, lambda x, slope: np.where(x < 0, slope * x, x))
def prelu(x: Expr, slope: Expr) -> Expr:
    return select(apply("lt", x, 0), slope * x, x)


@elementwise(FLOATS, lambda x, alpha: np.where(x > alpha, x, 0))
def thresholded_relu(x: Expr, *, alpha: float = 1.0) -> Expr:
    return select(apply("lt", alpha, x), x, 0)


@elementwise(FLOATS, lambda x, lambd, bias: np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0)))
def shrink(x: Expr, *, lambd: float = 0.5, bias: float = 0.0) -> Expr:
    return select(apply("lt", x, -lambd), x + bias, select(apply("lt", lambd, x), x - bias, 0))


@elementwise(FLOATS, lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x))
def elu(x: Expr, *, alpha: float = 1.0) -> Expr:
    return select(apply("lt", x, 0), _scaled(expm1(x), alpha), x)


@elementwise(FLOATS, lambda x, alpha, gamma: gamma * np.where(x < 0, alpha * np.expm1(x), x))
def selu(x: Expr, *, alpha: float = 1.67326324, gamma: float = 1.05070099) -> Expr:
    return gamma * elu(x, alpha=alpha)


@elementwise(FLOATS, lambda x, alpha: np.where(x < 0, alpha * np.expm1(x / alpha), x))
def celu(x: Expr, *, alpha: float = 1.0) -> Expr:
    if alpha == 0:
        raise InputError("alpha must not be 0")
    return select(apply("lt", x, 0), _scaled(expm1(_scaled(x, 1 / alpha)), alpha), x)


@elementwise(FLOATS, special.expit)
def sigmoid(x: Expr) -> Expr:
    return 1 / (1 + apply("exp", -x))


@elementwise(FLOATS, lambda x, alpha: x * special.expit(alpha * x))
def silu(x: Expr, *, alpha: float = 1.0) -> Expr:
    return x / (1 + apply("exp", -_scaled(x, alpha)))


def _gelu(x: Array, approximate: str) -> Any:
    if approximate == "tanh":  # 1 + tanh would cancel to 0 below -7, even in float64
        return x * special.expit(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))
    return 0.5 * x * (1 + special.erf(x / math.sqrt(2)))


@elementwise(FLOATS, _gelu)
def gelu(x: Expr, *, approximate: Literal["none", "tanh"] = "none") -> Expr:
    if approximate == "tanh":  # (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel
        scale = -2 * math.sqrt(2 / math.pi)
        return x / (1 + apply("exp", x * (scale + scale * 0.044715 * (x * x))))
    return 0.5 * x * (1 + apply("erf", x * math.sqrt(0.5)))


@elementwise(FLOATS, lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1))
def hard_sigmoid(x: Expr, *, alpha: float = 0.2, beta: float = 0.5) -> Expr:
    return apply("min", apply("max", alpha * x + beta, 0), 1)


@elementwise(FLOATS, lambda x: x * np.clip(x / 6 + 0.5, 0, 1))
def hard_swish(x: Expr) -> Expr:
    return x * hard_sigmoid(x, alpha=1 / 6, beta=0.5)


def _softplus(x: Array) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@elementwise(FLOATS, _softplus)
def softplus(x: Expr) -> Expr:
    small = apply("exp", -apply("abs", x))
    rounded = 1 + small
    lost = small - (rounded - 1)  # adding back what rounding lost makes log as good as log1p
    return apply("max", x, 0) + (apply("log", rounded) + lost)


@elementwise(FLOATS, lambda x: x / (1 + np.abs(x)))
def softsign(x: Expr) -> Expr:
    return x / (1 + apply("abs", x))


@elementwise(FLOATS, lambda x: x * np.tanh(_softplus(x)))
def mish(x: Expr) -> Expr:
    """tanh(log(1 + e)) is a ratio of quadratics in e, and is 1 long before they overflow."""
    e = apply("exp", apply("min", x, 20))
    quadratic = e * (e + 2)
    return x * (quadratic / (quadratic + 2))


def _scaled(x: Expr, factor: float) -> Expr:
    return x if factor == 1 else factor * x
