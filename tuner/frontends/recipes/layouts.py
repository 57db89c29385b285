"""TVM's layouts, in which `NCHW8c` splits C and keeps 8 channels together in the last dimension."""

import re
from collections.abc import Sequence

from tuner.errors import InputError, UnsupportedError
from tuner.frontends.recipes.steps import Steps
from tuner.graph.operators.rules import describe
from tuner.graph.tensor import Tensor

_DIMENSION = re.compile(r"[A-Z]|[1-9]\d{0,8}[a-z]")


def unpacked(layout: str) -> str:
    return "".join(filter(str.isupper, layout))


def image_axes(x: Tensor, layout: str) -> tuple[int, int]:
    letters = [letter for letter in layout if letter.isalpha()]
    if len(letters) != x.rank or not {"H", "W"} <= set(letters):
        raise InputError(f"{describe(x)} is not in the layout {layout!r}")
    return letters.index("H"), letters.index("W")


def relaid(steps: Steps, x: Tensor, source: str, target: str) -> Tensor:
    """`x`, which is stored as `source`, stored as `target`."""
    if source == target:
        return x
    before, after = _dimensions(source), _dimensions(target)
    if sorted(unpacked(source)) != sorted(unpacked(target)):
        raise InputError(f"the layouts {source!r} and {target!r} have different axes")
    if x.rank != len(before) or any(d[:-1] not in ("", str(n)) for d, n in zip(before, x.shape, strict=True)):
        raise InputError(f"{describe(x)} is not in the layout {source!r}")

    # With each block right after its axis, a reshape changes one split into another.
    gathered, scattered = _by_axis(before, unpacked(target)), _by_axis(after, unpacked(target))
    extents = dict.fromkeys(unpacked(source), 1)
    for dimension, size in zip(before, x.shape, strict=True):
        extents[dimension[-1].upper()] *= size
    sizes = {dimension: int(dimension[:-1]) for dimension in after if dimension.islower()}
    for axis, extent in extents.items():
        block = next((sizes[each] for each in after if each[-1] == axis.lower()), 1)
        if extent % block:
            raise UnsupportedError(f"the layout {target!r}, whose blocks do not divide {axis}")
        sizes[axis] = extent // block

    x = _reordered(steps, x, before, gathered)
    if gathered != scattered:
        x = steps.step("reshape", x, shape=[sizes[dimension] for dimension in scattered])
    return _reordered(steps, x, scattered, after)


def _dimensions(layout: str) -> list[str]:
    dimensions = _DIMENSION.findall(layout)
    letters = {dimension[-1] for dimension in dimensions}
    is_whole = "".join(dimensions) == layout and all(letter.upper() in letters for letter in letters)
    if not is_whole or len(letters) < len(dimensions):
        raise InputError(f"{layout!r} is not a layout")
    return dimensions


def _by_axis(dimensions: Sequence[str], axes: str) -> list[str]:
    return sorted(dimensions, key=lambda each: (axes.index(each[-1].upper()), each.islower()))


def _reordered(steps: Steps, x: Tensor, old: list[str], new: list[str]) -> Tensor:
    return x if old == new else steps.step("transpose", x, perm=[old.index(each) for each in new])
