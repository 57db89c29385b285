"""Convolutions over one to three dimensions, in any layout."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any, Self

import numpy as np

from tuner.errors import InputError
from tuner.graph.expr import Expr, load
from tuner.graph.operators.draft import At, Draft
from tuner.graph.operators.products import Factors, OutType, check_one_each, product_type, summand, summands
from tuner.graph.operators.registry import Meaning, operator
from tuner.graph.operators.rules import describe
from tuner.graph.operators.windows import SPACES, Count, Counts, Layout, Padding, Windows
from tuner.graph.reduction import reduce
from tuner.graph.stage import Kind, axes_over
from tuner.graph.tensor import Array, Shape, Tensor

_UNFOLDED_AT_ONCE = 1 << 19
"""Elements of windows that a meaning copies for one matrix product."""


def checked_layouts(
    x: Tensor, weight: Tensor, standard: str, layouts: tuple[str, str, str | None], groups: int = 1
) -> tuple[Layout, Layout, Layout]:
    """Of the data, the weight and the result. The weight's `standard` has an I for each channel of a group."""
    (data_layout, kernel_layout, out_layout), image = layouts, f"NC{standard[2:]}"
    data = Layout.of("data_layout", data_layout, image, x)
    kernel = Layout.of("kernel_layout", kernel_layout, standard, weight)
    out = Layout.of("out_layout", out_layout or data_layout, image)
    channels, sizes = data.to_standard(x.shape)[1], kernel.to_standard(weight.shape)
    if (depth := sizes[standard.index("I")]) * groups != channels:
        raise InputError(
            f"{describe(x)} has {channels} channels as {data_layout}, but {describe(weight)} takes "
            f"{depth} as {kernel_layout}" + f" in each of {groups} groups" * (groups > 1)
        )
    if 0 in sizes[2:]:
        raise InputError(f"the filters of {describe(weight)} are empty")
    return data, kernel, out


@dataclass(frozen=True)
class Convolution:
    """Which elements meet, whatever their types."""

    windows: Windows
    weight: Tensor
    kernel: Layout
    out: Layout
    groups: int

    @classmethod
    def of(
        cls,
        x: Tensor,
        weight: Tensor,
        space: str,
        layouts: tuple[str, str, str | None],
        groups: int,
        strides: Counts,
        padding: Padding,
        dilation: Counts,
    ) -> Self:
        data, kernel, out = checked_layouts(x, weight, f"OI{space}", layouts, groups)
        filters, _, *taps = kernel.to_standard(weight.shape)
        if filters % groups:
            raise InputError(
                f"the {filters} filters of {describe(weight)} do not divide into {groups} groups"
            )
        return cls(Windows.over(x, data, taps, strides, padding, dilation), weight, kernel, out, groups)

    @property
    def filters(self) -> int:
        return self.kernel.to_standard(self.weight.shape)[0]

    @property
    def shape(self) -> Shape:
        batch = self.windows.layout.to_standard(self.windows.image.shape)[0]
        return self.out.to_stored([batch, self.filters, *self.windows.steps])

    def factors(self, padded: Tensor, at: At) -> Factors:
        data, (filters, depth, *taps) = self.windows.layout, self.kernel.to_standard(self.weight.shape)
        n, f, *steps = self.out.to_standard(at)
        axes = axes_over("k", data.to_stored([1, depth, *taps]))  # in the order of the data's memory
        _, c, *tap = data.to_standard(axes)
        channel = f // max(filters // self.groups, 1) * depth + c
        value = load(padded, data.to_stored([n, channel, *self.windows.places(steps, tap)]))
        return axes, value, load(self.weight, self.kernel.to_stored([f, c, *tap]))

    def values(self, image: Array, weights: Array) -> Array:
        """For a meaning. The image is padded with zeros."""
        windows = self.windows.view(image, 0)
        return self.out.stored_view(_convolved(windows, self.kernel.standard_view(weights), self.groups))


def _register(space: str) -> None:
    @operator(Kind.outEWiseFusable, name=f"conv{len(space)}d")
    def define(
        draft: Draft,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        *,
        strides: Counts = 1,
        padding: Padding = 0,
        dilation: Counts = 1,
        groups: Count = 1,
        data_layout: str = f"NC{space}",
        kernel_layout: str = f"OI{space}",
        out_layout: str | None = None,
        out_dtype: OutType = None,
    ) -> Meaning:
        dtype = product_type(x, weight, bias, out_dtype)
        layouts = data_layout, kernel_layout, out_layout
        conv = Convolution.of(x, weight, space, layouts, groups, strides, padding, dilation)
        check_one_each(bias, conv.filters, "filter")
        padded = conv.windows.padded(draft, 0)

        def formula(at: At) -> Expr:
            axes, value, factor = conv.factors(padded, at)
            total = reduce("add", axes, summand(value, dtype) * summand(factor, dtype))
            return (
                total if bias is None else total + summand(load(bias, [conv.out.to_standard(at)[1]]), dtype)
            )

        def meaning(values: Array, weights: Array, offsets: Array | None = None) -> Any:
            result = conv.values(summands(values, dtype), summands(weights, dtype))
            if offsets is not None:
                result += conv.out.stored_view(
                    summands(offsets, dtype).reshape(1, conv.filters, *[1] * len(space))
                )
            return result

        draft.output(conv.shape, formula, dtype=dtype)
        return meaning


for _space in SPACES:
    _register(_space)


def _convolved(windows: Array, weights: Array, groups: int) -> Array:
    """A few windows at a time are unfolded into columns, which each group's filters multiply."""
    rank = weights.ndim - 2
    filters, terms = len(weights), prod(weights.shape[1:])
    matrices = weights.reshape(groups, filters // groups, terms)
    result = np.empty((len(windows), filters, *windows.shape[2:-rank]), weights.dtype)
    for part in _parts(windows):
        taps_first = np.moveaxis(windows[part], range(-rank, 0), range(2, 2 + rank))
        target = result[part]
        columns = taps_first.reshape(len(target), groups, terms, prod(target.shape[2:]))
        target[...] = (matrices @ columns).reshape(target.shape)
    return result


def _parts(windows: Array) -> Iterator[tuple[slice, ...]]:
    """Several whole images, or some rows of one, or part of a row."""
    batch, _, *steps = windows.shape[: windows.ndim // 2 + 1]
    room = _UNFOLDED_AT_ONCE // max(windows.shape[1] * prod(windows.shape[2 + len(steps) :]), 1)
    cuts = []
    for size in reversed([batch, *steps]):
        cuts.append([slice(start, start + max(room, 1)) for start in range(0, size, max(room, 1))])
        room //= max(size, 1)
    return ((images, slice(None), *space) for images, *space in product(*reversed(cuts)))
