"""What ONNX's Resize and Upsample become."""

from fractions import Fraction
from typing import Any

import numpy as np

from tuner.errors import InputError, UnsupportedError
from tuner.frontends.onnx.node import Node
from tuner.frontends.recipes.resizing import ROUNDINGS, TRANSFORMS, resized
from tuner.graph.operators.rules import FLOATS, check_types, describe, dimensions
from tuner.graph.tensor import Tensor


def resize(node: Node) -> None:
    x, is_old = node.operands[0], node.opset < 11
    mode = _one_of(node, "mode", "nearest", "linear")
    transform = "asymmetric" if is_old else _one_of(node, "coordinate_transformation_mode", *TRANSFORMS)
    rounding = _one_of(node, "nearest_mode", *ROUNDINGS)
    _one_of(node, "keep_aspect_ratio_policy", "stretch")
    _one_of(node, "antialias", 0)
    if mode == "linear":
        check_types(FLOATS, x)
    scales = {d: scale for d, scale in _scales(node, x).items() if scale != 1}
    if is_old and mode == "nearest" and min(scales.values(), default=1) < 1:
        raise UnsupportedError("shrinking before opset 11, which leaves the rounding open")
    node.take_all()  # the rest concern cubic interpolation and cropping

    nearest = ROUNDINGS["floor" if is_old else rounding]
    for d, scale in scales.items():
        # A float32 scale of 0.7 is a little less than that, and is meant to take 10 elements to 7.
        length = int(np.float32(x.shape[d] * scale))
        x = resized(node, x, d, length, scale, transform, nearest if mode == "nearest" else None)
    node.emit("identity", x)


def _one_of(node: Node, attribute: str, default: object, *others: object) -> Any:
    if (value := node.take(attribute, default)) not in (default, *others):
        raise UnsupportedError(f"{attribute} = {value!r}")
    return value


def _scales(node: Node, x: Tensor) -> dict[int, Fraction]:
    axes = dimensions(node.take("axes"), x.rank)
    given = node.optional(1 if node.opset < 11 else 2)
    factors = node.take("scales", []) if given is None else node.value(given).ravel().tolist()
    sizes = node.integers(3) or []
    if sorted([len(factors), len(sizes)]) != [0, len(axes)] or not all(
        0 < n < 2**48 for n in factors + sizes
    ):
        raise InputError(f"needs either scales or sizes, a positive one for each of {len(axes)} axes")
    if not x.elements:
        raise UnsupportedError(f"{describe(x)}, which is empty")
    if sizes:
        return {d: Fraction(size, x.shape[d]) for d, size in zip(axes, sizes, strict=True)}
    return {d: Fraction(factor) for d, factor in zip(axes, factors, strict=True)}
