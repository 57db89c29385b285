"""Arithmetic that Relay and Relax have in common."""

import math
from collections.abc import Sequence

from tuner.frontends.recipes.steps import Operand, Steps
from tuner.graph.tensor import Tensor


def namesakes(names: str) -> dict[str, str]:
    return {name: name for name in names.split()}


TVM_UNARY = namesakes(
    "abs acos acosh asin asinh atan atanh ceil cos cosh erf exp floor isinf isnan log rsqrt sigmoid sign sin sinh "
    "sqrt tan tanh"
) | {"bitwise_not": "not", "negative": "neg", "nn.relu": "relu"}

TVM_BINARY = namesakes("add equal greater greater_equal less less_equal maximum minimum not_equal") | {
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "power": "pow",
    "mod": "fmod",
    "floor_mod": "mod",
    "bitwise_and": "and",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
}


def isfinite(steps: Steps, x: Tensor) -> Tensor:
    return steps.emit("less", steps.step("abs", x), math.inf)


def trunc(steps: Steps, x: Tensor) -> Tensor:
    return steps.emit("where", steps.step("less", x, 0), steps.step("ceil", x), steps.step("floor", x))


def floor_divide(steps: Steps, a: Tensor, b: Operand) -> Tensor:
    if a.dtype.is_float:
        return steps.emit("floor", steps.step("div", a, b))
    return steps.emit("div", steps.step("sub", a, steps.step("mod", a, b)), b)


def variance(
    steps: Steps, x: Tensor, mean: Tensor, axes: Sequence[int], keepdims: bool, unbiased: bool = False
) -> Tensor:
    deviations = steps.step("sub", x, mean)
    deviations = steps.as_type(deviations, x.dtype.wide)  # a narrow type may not hold the count
    total = steps.step("sum_square", deviations, axis=axes, keepdims=keepdims)
    return steps.as_type(steps.step("div", total, math.prod(x.shape[d] for d in axes) - unbiased), x.dtype)
