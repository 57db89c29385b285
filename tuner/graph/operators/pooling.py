"""Pools: the maximum or the mean of each window, over one to three dimensions, in any layout."""

import math
from collections.abc import Callable, Sequence
from functools import reduce as fold
from operator import mul
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tuner.errors import InputError
from tuner.graph.expr import Expr, Position, cast, const, load, select, within
from tuner.graph.index import Index
from tuner.graph.operators.draft import At, Draft
from tuner.graph.operators.reductions import row_maxima, row_means
from tuner.graph.operators.registry import Meaning, operator
from tuner.graph.operators.rules import FLOATS, NUMBERS, check_types, describe
from tuner.graph.operators.windows import SPACES, Counts, Layout, Padding, Slide, Windows, one_per_dimension
from tuner.graph.reduction import reduce, reducer_of
from tuner.graph.stage import Kind, axes_over
from tuner.graph.tensor import Array, DType, Scalar, Tensor

Pooling = Literal["max", "add"]
_FEW_TAPS = 256


def _register_sliding(space: str) -> None:
    rank, standard = len(space), f"NC{space}"

    @operator(Kind.outEWiseFusable, name=f"max_pool{rank}d")
    def max_pool(
        draft: Draft,
        x: Tensor,
        *,
        pool_size: Counts,
        strides: Counts = 1,
        padding: Padding = 0,
        dilation: Counts = 1,
        ceil_mode: bool = False,
        layout: str = standard,
    ) -> Meaning:
        check_types(NUMBERS, x)
        order, taps = (
            Layout.of("layout", layout, standard, x),
            one_per_dimension("pool_size", pool_size, rank),
        )
        windows = Windows.over(x, order, taps, strides, padding, dilation, ceil_mode).trimmed()
        draft.output(_shape(x, order, windows.steps), _pooled(draft, windows, "max"))
        return lambda values: order.stored_view(_folded(np.maximum, windows.view(values, _neutral("max", x))))

    @operator(Kind.outEWiseFusable, name=f"avg_pool{rank}d")
    def avg_pool(
        draft: Draft,
        x: Tensor,
        *,
        pool_size: Counts,
        strides: Counts = 1,
        padding: Padding = 0,
        dilation: Counts = 1,
        ceil_mode: bool = False,
        count_include_pad: bool = False,
        layout: str = standard,
    ) -> Meaning:
        check_types(FLOATS, x)
        order, taps = (
            Layout.of("layout", layout, standard, x),
            one_per_dimension("pool_size", pool_size, rank),
        )
        windows = Windows.over(x, order, taps, strides, padding, dilation, ceil_mode).trimmed()
        total = _pooled(draft, windows, "add")

        def formula(at: At) -> Expr:
            pairs = zip(windows.slides, order.to_standard(at)[2:], strict=True)
            return total(at) / _product([_count(slide, step, count_include_pad) for slide, step in pairs])

        def meaning(values: Array) -> Any:
            sums = _folded(np.add, windows.view(values.astype(np.float64, copy=False), 0))
            counts = fold(np.multiply.outer, [_counts(slide, count_include_pad) for slide in windows.slides])
            return order.stored_view((sums / counts).astype(values.dtype, copy=False))

        draft.output(_shape(x, order, windows.steps), formula)
        return meaning


def _register_adaptive(space: str, name: str, op: Pooling) -> None:
    rank, standard = len(space), f"NC{space}"

    @operator(Kind.outEWiseFusable, name=f"adaptive_{name}_pool{rank}d")
    def adaptive_pool(draft: Draft, x: Tensor, *, output_size: Counts, layout: str = standard) -> Meaning:
        order = Layout.of("layout", layout, standard, x)
        return _adaptive(draft, x, order, one_per_dimension("output_size", output_size, rank), op)

    @operator(Kind.outEWiseFusable, name=f"global_{name}_pool{rank}d")
    def global_pool(draft: Draft, x: Tensor, *, layout: str = standard) -> Meaning:
        return _adaptive(draft, x, Layout.of("layout", layout, standard, x), [1] * rank, op)


for _space in SPACES:
    _register_sliding(_space)
    _register_adaptive(_space, "max", "max")
    _register_adaptive(_space, "avg", "add")


def _shape(x: Tensor, layout: Layout, steps: Sequence[int]) -> Sequence[int]:
    return layout.to_stored([*layout.to_standard(x.shape)[:2], *steps])


def _neutral(op: Pooling, x: Tensor) -> Scalar:
    return reducer_of(op, DType.FLOAT32 if x.dtype.is_float else x.dtype).init[0].value


def _pooled(draft: Draft, windows: Windows, op: Pooling) -> Callable[[At], Expr]:
    layout, padded = windows.layout, windows.padded(draft, _neutral(op, windows.image))
    axes = axes_over("k", layout.to_stored([1, 1, *[slide.taps for slide in windows.slides]]))

    def formula(at: At) -> Expr:
        n, c, *steps = layout.to_standard(at)
        places = windows.places(steps, layout.to_standard(axes)[2:])
        return reduce(op, axes, load(padded, layout.to_stored([n, c, *places])))

    return formula


def _folded(op: np.ufunc, windows: Array) -> Any:
    """Few taps go one by one, since NumPy is slow to reduce over short strided dimensions."""
    first = windows.ndim // 2 + 1
    if math.prod(windows.shape[first:]) > _FEW_TAPS:
        return op.reduce(windows, tuple(range(first, windows.ndim)))
    return fold(op, (windows[..., *tap] for tap in np.ndindex(windows.shape[first:])))


def _counted(slide: Slide, with_padding: bool) -> range:
    """The places that count toward a mean. What `ceil_mode` overhangs never does."""
    end = slide.before + slide.size
    return range(end + slide.after) if with_padding else range(slide.before, end)


def _count(slide: Slide, step: Index, with_padding: bool) -> Index:
    def taps_before(place: int) -> Index:
        return ((place + slide.dilation - 1 - step * slide.stride) // slide.dilation).clamp(0, slide.taps)

    counted = _counted(slide, with_padding)
    return taps_before(counted.stop) - taps_before(counted.start)


def _counts(slide: Slide, with_padding: bool) -> Any:
    places, counted = _counted(slide, with_padding), np.zeros(slide.reach, bool)
    counted[places.start : places.stop] = True
    windows = sliding_window_view(counted, slide.span)
    return windows[:: slide.stride, :: slide.dilation].sum(axis=1)


def _product(counts: Sequence[Index]) -> Expr:
    fixed = math.prod(count.constant for count in counts if not count.terms)
    varying = [cast(Position(count, DType.INT32), DType.FLOAT32) for count in counts if count.terms]
    return fold(mul, varying if varying and fixed == 1 else [*varying, const(fixed, DType.FLOAT32)])


def _adaptive(draft: Draft, x: Tensor, layout: Layout, counts: Sequence[int], op: Pooling) -> Meaning:
    """Of `count` bins along `size` elements, bin i runs from i·size/count, rounded down, to the next, rounded up."""
    check_types(NUMBERS if op == "max" else FLOATS, x)
    cuts = list(zip(layout.to_standard(x.shape)[2:], counts, strict=True))
    if any(size == 0 and count > 1 for size, count in cuts):
        raise InputError(f"{describe(x)} is empty, so it cannot be cut into {list(counts)} bins")
    longest = [(size + 2 * count - 1 - math.gcd(size, count)) // count for size, count in cuts]
    axes = axes_over("k", layout.to_stored([1, 1, *longest]))

    def formula(at: At) -> Expr:
        n, c, *bins = layout.to_standard(at)
        taps = layout.to_standard(axes)[2:]
        places, lengths = [], []
        for i, tap, (size, count) in zip(bins, taps, cuts, strict=True):
            start = i * size // count
            places.append((start + tap).clamp(0, max(size - 1, 0)))
            lengths.append((i * size + size + count - 1) // count - start)
        element = load(x, layout.to_stored([n, c, *places]))
        for tap, length in zip(taps, lengths, strict=True):
            element = select(within(length - tap, 1, length.bounds[1]), element, _neutral(op, x))
        total = reduce(op, axes, element)
        return total if op == "max" else total / _product(lengths)

    def meaning(values: Array) -> Any:
        pool, result = row_maxima if op == "max" else row_means, layout.standard_view(values)
        for d, (size, count) in enumerate(cuts, start=2):
            numbers = np.arange(count)
            starts, stops = numbers * size // count, -(-(numbers + 1) * size // count)
            pooled = np.empty((*result.shape[:d], count, *result.shape[d + 1 :]), result.dtype)
            for length in np.unique(stops - starts):
                bins = np.flatnonzero(stops - starts == length)
                taken = result.take(np.add.outer(starts[bins], np.arange(length)), d)
                pooled[(slice(None),) * d + (bins,)] = pool(taken, (d + 1,)).squeeze(d + 1)
            result = pooled
        return layout.stored_view(result)

    draft.output(_shape(x, layout, counts), formula)
    return meaning
