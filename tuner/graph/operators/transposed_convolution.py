"""Transposed convolutions: element `i` times tap `k` is added at `i * stride + k * dilation`.

The taps that land on one phase of the stride are an ordinary convolution's. So the stages convolve once for each
phase and interleave the results, and no zero is put between the elements or the taps.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from math import gcd
from typing import Any, NamedTuple

import numpy as np

from tuner.errors import InputError
from tuner.graph.expr import Expr, load, select, within
from tuner.graph.index import Index
from tuner.graph.operators.convolution import checked_layouts
from tuner.graph.operators.draft import At, Draft
from tuner.graph.operators.movement import Size
from tuner.graph.operators.products import OutType, check_one_each, product_type, summand, summands
from tuner.graph.operators.registry import Meaning, operator
from tuner.graph.operators.rules import describe
from tuner.graph.operators.windows import (
    SPACES,
    Count,
    Counts,
    Layout,
    Slide,
    Windows,
    one_per_dimension,
    sides_of,
)
from tuner.graph.reduction import reduce
from tuner.graph.stage import Kind, axes_over
from tuner.graph.tensor import Array, Tensor

Amounts = Size | list[Size] | tuple[Size, ...]


class _Phases(NamedTuple):
    """Neighbouring phases that have the same number of taps."""

    first: int
    number: int
    taps: int


@dataclass(frozen=True)
class _Spread:
    """One dimension. Phase `p` has the taps `p`, `p + period` and so on, and its step `j` lands where tap `p` of
    element `j` does."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int
    """Places cut from the start of the result."""
    after: int

    @property
    def length(self) -> int:
        return (self.size - 1) * self.stride + (self.taps - 1) * self.dilation + 1 - self.before - self.after

    @property
    def spacing(self) -> int:
        """Taps land only on multiples of this."""
        return gcd(self.stride, self.dilation)

    @property
    def period(self) -> int:
        return self.stride // self.spacing

    @cached_property
    def phases(self) -> list[_Phases]:
        fewer, longer = divmod(self.taps, self.period)
        both = _Phases(0, longer, fewer + 1), _Phases(longer, self.period - longer, fewer)
        return [each for each in both if each.number and each.taps]

    @property
    def first_step(self) -> int:
        """The first that lands in the result, in any phase."""
        return -(((min(self.period, self.taps) - 1) * self.dilation - self.before) // self.stride)

    @cached_property
    def slide(self) -> Slide:
        """Of the convolution that the phases with the most taps are."""
        taps, dilation = self.phases[0].taps, self.dilation // self.spacing
        last_step = max((self.before + self.length - 1) // self.stride, self.first_step)
        before = (taps - 1) * dilation - self.first_step
        return Slide(self.size, taps, 1, dilation, before, last_step + 1 - self.size, ceil_mode=False)

    def source(self, index: Index) -> tuple[Index, Index, Index]:
        """The step and the phase that give an element, and how far it lies past a place where taps land."""
        place, dilation = (index + self.before) // self.spacing, self.slide.dilation
        phase = place * pow(dilation, -1, self.period) % self.period
        step = (place if dilation == 1 else place - phase * dilation) // self.period - self.first_step
        return step.clamp(0, self.slide.steps - 1), phase, (index + self.before) % self.spacing


def _register(space: str) -> None:
    rank = len(space)

    @operator(Kind.outEWiseFusable, name=f"conv{rank}d_transpose")
    def define(
        draft: Draft,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        *,
        strides: Counts = 1,
        padding: Amounts = 0,
        output_padding: Amounts = 0,
        dilation: Counts = 1,
        groups: Count = 1,
        data_layout: str = f"NC{space}",
        kernel_layout: str = f"IO{space}",
        out_layout: str | None = None,
        out_dtype: OutType = None,
    ) -> Meaning:
        dtype = product_type(x, weight, bias, out_dtype)
        data, kernel, out = checked_layouts(x, weight, f"IO{space}", (data_layout, kernel_layout, out_layout))
        batch, channels, *sizes = data.to_standard(x.shape)
        _, each, *taps = kernel.to_standard(weight.shape)
        if channels % groups:
            raise InputError(f"the {channels} channels of {describe(x)} do not divide into {groups} groups")
        depth, filters = channels // groups, each * groups
        check_one_each(bias, filters, "filter")
        sides, extra = sides_of(padding, rank), one_per_dimension("output_padding", output_padding, rank)
        steps = one_per_dimension("strides", strides, rank), one_per_dimension("dilation", dilation, rank)
        after = [side - more for side, more in zip(sides[rank:], extra, strict=True)]
        spreads = [_Spread(*row) for row in zip(sizes, taps, *steps, sides[:rank], after, strict=True)]
        for letter, spread in zip(space, spreads, strict=True):
            if spread.length < 1:
                raise InputError(f"padding {list(sides)} leaves nothing of dimension {letter} of the result")
        padded = Windows(x, data, tuple(spread.slide for spread in spreads)).padded(draft, 0)
        phased = _with_phases(out)

        def convolved(kinds: Sequence[_Phases], at: At) -> Expr:
            n, f, *pairs = phased.to_standard(at)
            axes = axes_over("k", data.to_stored([1, depth, *[kind.taps for kind in kinds]]))
            _, c, *tap = data.to_standard(axes)
            places, chosen = [], []
            for spread, kind, step, phase, k in zip(
                spreads, kinds, pairs[::2], pairs[1::2], tap, strict=True
            ):
                places.append(spread.slide.place(step, k + (spread.slide.taps - kind.taps)))
                chosen.append(phase + kind.first + (kind.taps - 1 - k) * spread.period)
            channel = f // max(each, 1) * depth + c
            value = load(padded, data.to_stored([n, channel, *places]))
            factor = load(weight, kernel.to_stored([channel, f % max(each, 1), *chosen]))
            return reduce("add", axes, summand(value, dtype) * summand(factor, dtype))

        parts = {}
        for number, kinds in enumerate(product(*[spread.phases for spread in spreads])):
            counts = [n for s, kind in zip(spreads, kinds, strict=True) for n in (s.slide.steps, kind.number)]
            shape = phased.to_stored([batch, filters, *counts])
            parts[kinds] = draft.private(f"phases{number}", shape, partial(convolved, kinds))

        if len(parts) > 1:  # each kind wants a schedule of its own
            draft.passes += parts.values()

        def interleaved(at: At) -> Expr:
            n, f, *indices = out.to_standard(at)

            def chosen(kinds: tuple[_Phases, ...], pairs: At) -> Expr:
                if len(kinds) == rank:
                    return load(parts[kinds], phased.to_stored([n, f, *pairs]))
                spread = spreads[len(kinds)]
                step, phase, past = spread.source(indices[len(kinds)])
                value: Expr | None = None
                for kind in spread.phases:
                    own = chosen(
                        (*kinds, kind), (*pairs, step, (phase - kind.first).clamp(0, kind.number - 1))
                    )
                    value = select(within(phase - kind.first, 0, kind.number - 1), own, value or 0)
                assert value is not None
                return select(within(past, 0, 0), value, 0)

            total = summand(chosen((), ()), dtype)
            return total if bias is None else total + summand(load(bias, [f]), dtype)

        def meaning(values: Array, weights: Array, offsets: Array | None = None) -> Any:
            operands = data.standard_view(values), kernel.standard_view(weights)
            result = _spread_out(summands(operands[0], dtype), summands(operands[1], dtype), spreads, groups)
            if offsets is not None:
                result += summands(offsets, dtype).reshape(filters, *[1] * rank)
            return out.stored_view(result)

        draft.output(out.to_stored([batch, filters, *[s.length for s in spreads]]), interleaved, dtype=dtype)
        return meaning


for _space in SPACES:
    _register(_space)


def _with_phases(layout: Layout) -> Layout:
    """Each spatial dimension is followed by its phase, so that the two lie in memory as the result does."""

    def doubled(letters: str) -> str:
        return "".join(letter if letter in "NC" else letter + letter.lower() for letter in letters)

    return Layout(doubled(layout.letters), doubled(layout.standard))


def _spread_out(values: Array, weights: Array, spreads: Sequence[_Spread], groups: int) -> Array:
    """Tap by tap. As in a convolution, the data goes on with zeros wherever the result needs it."""
    (batch, channels), each = values.shape[:2], weights.shape[1]
    margins = [(max(-s.before, -s.after, 0) + (s.taps - 1) * s.dilation) // s.stride + 1 for s in spreads]
    values = np.pad(values, [(0, 0), (0, 0), *[(margin, margin) for margin in margins]])
    result = np.zeros((batch, groups * each, *[spread.length for spread in spreads]), values.dtype)
    for tap in np.ndindex(weights.shape[2:]):
        targets, sources = [], []
        for spread, margin, k in zip(spreads, margins, tap, strict=True):
            skipped, start = divmod(k * spread.dilation - spread.before, spread.stride)
            count = len(range(start, spread.length, spread.stride))
            targets.append(slice(start, None, spread.stride))
            sources.append(slice(margin - skipped, margin - skipped + count))
        target = result[:, :, *targets]
        if target.size:
            columns = values[:, :, *sources].reshape(batch, groups, channels // groups, target[0, 0].size)
            matrices = weights[:, :, *tap].reshape(groups, channels // groups, each).swapaxes(1, 2)
            target += (matrices @ columns).reshape(target.shape)
    return result
