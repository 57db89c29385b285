"""Resizing: each axis in turn is repeated, gathered or interpolated."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from tuner.errors import InputError, UnsupportedError
from tuner.frontends.recipes.layouts import image_axes
from tuner.frontends.recipes.movement import repeated
from tuner.frontends.recipes.steps import Steps
from tuner.graph.operators.rules import describe
from tuner.graph.tensor import Array, DType, Tensor

Rounding = Callable[[Array], Any]

ROUNDINGS: dict[str, Rounding] = {
    "round_prefer_floor": lambda place: np.ceil(place - 0.5),
    "round_prefer_ceil": lambda place: np.floor(place + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
TRANSFORMS = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")


def resized(
    steps: Steps, x: Tensor, d: int, length: int, scale: Fraction, transform: str, rounding: Rounding | None
) -> Tensor:
    """Takes the nearest element by `rounding`, and interpolates without one."""
    steps.folding.reserve(24 * length)
    places = _places(transform, x.shape[d], length, scale)
    return _taken(steps, x, d, rounding(places)) if rounding else _interpolated(steps, x, d, places)


def resize2d(
    steps: Steps,
    x: Tensor,
    size: Sequence[int],
    *,
    layout: str,
    method: str,
    transform: str,
    rounding: str | None,
    nearest: Rounding,
    dtype: DType,
) -> Tensor:
    """TVM's. `nearest` is what the rounding "round" means, which differs between releases."""
    axes, roundings = image_axes(x, layout), ROUNDINGS | {"round": nearest}
    rounding = rounding or ("round" if transform == "align_corners" else "floor")
    if len(size) != 2 or min(size) < 1 or not x.elements:
        raise InputError(f"{describe(x)} cannot be resized to {list(size)}")
    for name, known in (
        (method, ("nearest_neighbor", "linear")),
        (transform, TRANSFORMS),
        (rounding, roundings),
    ):
        if name not in known:
            raise UnsupportedError(f"mode {name!r}")
    if method == "linear":
        x = steps.as_type(x, DType.FLOAT32)
    for d, length in zip(axes, size, strict=True):
        if (scale := Fraction(length, x.shape[d])) != 1:
            is_repeat = transform == "asymmetric" and scale.denominator == 1  # TVM then divides integers
            rounded = None if method == "linear" else roundings["floor" if is_repeat else rounding]
            x = resized(steps, x, d, length, scale, transform, rounded)
    return steps.as_type(x, dtype)


def _places(transform: str, size: int, length: int, scale: Fraction) -> Array:
    """Where each element of the result lies in the operand. Dividing last keeps exact ties exact."""
    at = np.arange(length, dtype=np.float64)
    if transform == "asymmetric":
        places = at * scale.denominator / scale.numerator
    elif length == 1 and transform in ("align_corners", "pytorch_half_pixel"):
        places = at
    elif transform == "align_corners":
        places = at * (size - 1) / (length - 1)
    else:
        places = (at + 0.5) * scale.denominator / scale.numerator - 0.5
        if transform == "half_pixel_symmetric":
            places += float(size - length / scale) / 2
    return np.clip(places, 0, size - 1)


def _taken(steps: Steps, x: Tensor, d: int, places: Array) -> Tensor:
    times = len(places) // x.shape[d]
    if times and np.array_equal(places, np.arange(x.shape[d]).repeat(times)):  # needs no table of indices
        return repeated(steps, x, times, d)
    return steps.step("gather", x, steps.table("indices", places.astype(np.int64)), axis=d, mode="clip")


def _interpolated(steps: Steps, x: Tensor, d: int, places: Array) -> Tensor:
    below = np.floor(places)
    share = (places - below).reshape(-1, *[1] * (x.rank - d - 1))
    parts = [
        steps.step(
            "mul", _taken(steps, x, d, neighbours), steps.table("weights", weights.astype(x.dtype.numpy))
        )
        for neighbours, weights in ((below, 1 - share), (np.ceil(places), share))
    ]
    return steps.step("add", *parts)
