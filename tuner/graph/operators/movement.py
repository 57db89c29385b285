"""Operators that move elements to places known in advance."""

from collections.abc import Sequence
from itertools import accumulate
from math import prod
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from tuner.errors import InputError
from tuner.graph.expr import Expr, load, select, within
from tuner.graph.index import Index, as_index, unflatten
from tuner.graph.index import flatten as offset_of
from tuner.graph.operators.draft import At, Draft, Formula
from tuner.graph.operators.registry import Meaning, operator
from tuner.graph.operators.rules import (
    ANY,
    MAX_ELEMENTS,
    MAX_RANK,
    Dimensions,
    broadcast_load,
    check_broadcasts,
    check_rank,
    check_types,
    checked_shape,
    describe,
    dimension,
    dimensions,
    listed,
)
from tuner.graph.stage import Kind
from tuner.graph.tensor import Array, Tensor

MAX_PARTS = 4096

Size = Annotated[int, Field(ge=-MAX_ELEMENTS, le=MAX_ELEMENTS)]
Sizes = Annotated[Sequence[Size], Field(max_length=MAX_RANK)]
PadMode = Literal["constant", "edge", "reflect", "wrap"]


@operator(Kind.elemwise)
def identity(draft: Draft, x: Tensor) -> Meaning:
    return _view(draft, x, x.shape)


@operator(Kind.injective)
def reshape(draft: Draft, x: Tensor, *, shape: Sizes) -> Meaning:
    given = prod(size for size in shape if size != -1)
    sizes = [x.elements // given if size == -1 and given else size for size in shape]
    if shape.count(-1) > 1 or min(sizes, default=0) < 0 or prod(sizes) != x.elements:
        raise InputError(f"cannot reshape {describe(x)}, which has {x.elements} elements, to {list(shape)}")
    return _view(draft, x, sizes)


@operator(Kind.injective)
def flatten(draft: Draft, x: Tensor, *, axis: int = 1) -> Meaning:
    cut = axis if axis == x.rank else dimension(axis, x.rank)
    return _view(draft, x, [prod(x.shape[:cut]), prod(x.shape[cut:])])


@operator(Kind.injective)
def squeeze(draft: Draft, x: Tensor, *, axis: Dimensions | None = None) -> Meaning:
    dropped = dimensions([d for d, size in enumerate(x.shape) if size == 1] if axis is None else axis, x.rank)
    if wider := [d for d in dropped if x.shape[d] != 1]:
        raise InputError(f"axis {wider[0]} of {describe(x)} is not of size 1")
    return _view(draft, x, [size for d, size in enumerate(x.shape) if d not in dropped])


@operator(Kind.broadcast)
def expand_dims(draft: Draft, x: Tensor, *, axis: Dimensions) -> Meaning:
    rank = x.rank + len(listed(axis))
    check_rank(rank)
    added, sizes = dimensions(axis, rank), iter(x.shape)
    return _view(draft, x, [1 if d in added else next(sizes) for d in range(rank)])


def _view(draft: Draft, x: Tensor, shape: Sequence[int]) -> Meaning:
    draft.output(shape, lambda at: load(x, unflatten(offset_of(at, shape), x.shape)))
    return lambda value: value.reshape(shape)


@operator(Kind.injective)
def transpose(draft: Draft, x: Tensor, *, perm: Sizes | None = None) -> Meaning:
    order = dimensions(None, x.rank)[::-1] if perm is None else dimensions(list(perm), x.rank)
    if len(order) != x.rank:
        raise InputError(f"perm {list(order)} does not list every axis of {describe(x)}")
    draft.output([x.shape[d] for d in order], lambda at: load(x, [at[order.index(d)] for d in range(x.rank)]))
    return lambda value: value.transpose(order)


@operator(Kind.broadcast)
def broadcast_to(draft: Draft, x: Tensor, *, shape: Sizes) -> Meaning:
    check_broadcasts(x, checked_shape(shape))
    draft.output(shape, lambda at: broadcast_load(x, at))
    return lambda value: np.broadcast_to(value, shape)


@operator(Kind.broadcast)
def tile(draft: Draft, x: Tensor, *, repeats: Sizes) -> Meaning:
    if len(repeats) != x.rank or min(repeats, default=0) < 0:
        raise InputError(f"repeats {list(repeats)} must give a count for each axis of {describe(x)}")
    draft.output(
        [size * count for size, count in zip(x.shape, repeats, strict=True)],
        lambda at: load(x, [index % max(size, 1) for index, size in zip(at, x.shape, strict=True)]),
    )
    return lambda value: np.tile(value, repeats)


@operator(Kind.injective)
def slice_(
    draft: Draft,
    x: Tensor,
    *,
    starts: Sequence[int | None],
    stops: Sequence[int | None],
    steps: Sequence[int] | None = None,
    axis: Dimensions | None = None,
) -> Meaning:
    sliced = dimensions(list(range(len(starts))) if axis is None else axis, x.rank)
    steps = [1] * len(starts) if steps is None else steps
    if not len(starts) == len(stops) == len(steps) == len(sliced):
        raise InputError("starts, stops, steps and axis must have the same length")
    if 0 in steps:
        raise InputError("a step must not be 0")
    given = dict(zip(sliced, map(slice, starts, stops, steps), strict=True))
    slices = tuple(given.get(d, slice(None)) for d in range(x.rank))
    kept = [range(size)[part] for size, part in zip(x.shape, slices, strict=True)]
    draft.output(
        [len(places) for places in kept],
        lambda at: load(x, [i * places.step + places.start for i, places in zip(at, kept, strict=True)]),
    )
    return lambda value: value[slices]


@operator(Kind.injective)
def concat(draft: Draft, x: Tensor, *others: Tensor, axis: int = 0) -> Meaning:
    check_types(ANY, x, *others)
    d = dimension(axis, x.rank)
    for other in others:
        if other.rank != x.rank or _resized(other, d, 0) != _resized(x, d, 0):
            raise InputError(f"the shapes of {describe(x)} and {describe(other)} differ outside axis {axis}")
    parts = [part for part in (x, *others) if part.shape[d]] or [x]
    starts = list(accumulate((part.shape[d] for part in parts), initial=0))

    def choose(at: At, first: int, stop: int) -> Expr:
        if stop - first == 1:
            inside = (at[d] - starts[first]).clamp(0, max(parts[first].shape[d] - 1, 0))
            return load(parts[first], (*at[:d], inside, *at[d + 1 :]))
        middle = (first + stop) // 2
        return select(
            within(at[d], 0, starts[middle] - 1), choose(at, first, middle), choose(at, middle, stop)
        )

    draft.output(_resized(x, d, starts[-1]), lambda at: choose(at, 0, len(parts)))
    return lambda *values: np.concatenate(values, d)


@operator(Kind.injective)
def split(
    draft: Draft,
    x: Tensor,
    *,
    axis: int = 0,
    sizes: Annotated[Sequence[Size], Field(min_length=1, max_length=MAX_PARTS)] | None = None,
    parts: Annotated[int, Field(ge=1, le=MAX_PARTS)] | None = None,
) -> Meaning:
    d = dimension(axis, x.rank)
    if sizes is None and parts is not None:
        if x.shape[d] % parts:
            raise InputError(f"axis {axis} of {describe(x)} does not divide into {parts} equal parts")
        sizes = [x.shape[d] // parts] * parts
    elif sizes is None or parts is not None:
        raise InputError("give either sizes or parts")
    if min(sizes) < 0 or sum(sizes) != x.shape[d]:
        raise InputError(f"sizes {list(sizes)} do not add up to axis {axis} of {describe(x)}")
    starts = list(accumulate(sizes[:-1], initial=0))

    def part_from(start: int) -> Formula:
        return lambda at: load(x, (*at[:d], at[d] + start, *at[d + 1 :]))

    for number, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        draft.output(_resized(x, d, size), part_from(start), number, of=len(sizes))
    return lambda value: np.split(value, starts[1:], d)


def _resized(x: Tensor, d: int, size: int) -> list[int]:
    return [*x.shape[:d], size, *x.shape[d + 1 :]]


@operator(Kind.injective)
def pad(
    draft: Draft,
    x: Tensor,
    value: Tensor | None = None,
    *,
    pads: Sequence[Annotated[Sequence[Size], Field(min_length=2, max_length=2)]],
    mode: PadMode = "constant",
) -> Meaning:
    """Negative amounts crop, before anything is added."""
    if len(pads) != x.rank:
        raise InputError(f"pads must give a pair [before, after] for each axis of {describe(x)}")
    if value is not None:
        check_types(ANY, x, value)
        if value.elements != 1 or mode != "constant":
            raise InputError(f"the value {describe(value)} must be one element, with mode 'constant'")
    kept = [
        range(size)[max(-low, 0) : max(size + high, 0)]
        for size, (low, high) in zip(x.shape, pads, strict=True)
    ]
    shape = [size + low + high for size, (low, high) in zip(x.shape, pads, strict=True)]
    added = []
    for d, (places, size) in enumerate(zip(kept, shape, strict=True)):
        if size < 0 or (size and not places and mode != "constant"):
            raise InputError(f"pads {list(pads[d])} leave too little of axis {d} of {describe(x)}")
        before = min(max(pads[d][0], 0), size)
        added.append((before, size - before - len(places)))

    def formula(at: At) -> Expr:
        sides = list(zip(at, kept, added, strict=True))
        element = load(
            x, [_source(i - low, len(places), mode) + places.start for i, places, (low, _) in sides]
        )
        if mode == "constant":
            border = 0 if value is None else load(value, [0] * value.rank)
            for i, places, (low, _) in reversed(sides):
                element = select(within(i, low, low + len(places) - 1), element, border)
        return element

    def meaning(values: Array, border: Array | None = None) -> Any:
        cropped = values[tuple(slice(places.start, places.stop) for places in kept)]
        if mode != "constant" or not x.rank:
            return np.pad(cropped, added, mode) if x.rank else cropped
        return np.pad(cropped, added, constant_values=0 if border is None else border.reshape(()))

    draft.output(shape, formula)
    return meaning


def _source(index: Index, size: int, mode: PadMode) -> Index:
    """Which of `size` elements stands at `index`, which may lie before or after them."""
    if size <= 1:
        return as_index(0)
    if mode == "wrap":
        return index % size
    last = size - 1
    if mode == "reflect":
        if not index.within(-last, 2 * last):
            index %= 2 * last
        index = index.clamp(0, last) * 2 - index
    return index.clamp(0, last)
