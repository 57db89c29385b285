"""Operators that replace or combine some elements of a tensor. Indices are clamped or `strict` as a gather's are.

A stage can only read, so each element of the result looks for its updates. It compares its place with every index
while that is cheap, and otherwise the indices are sorted first.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any, Literal

import numpy as np

from tuner.errors import InputError, UnsupportedError
from tuner.graph.expr import Expr, Position, apply, cast, const, load, lookup, select, widen, within
from tuner.graph.graph import PASS, IndexRange, Operation
from tuner.graph.index import Axis, Index, flatten, unflatten
from tuner.graph.operators.draft import At, Draft
from tuner.graph.operators.gather import Mode, clamped_places, table_dimension
from tuner.graph.operators.movement import Sizes
from tuner.graph.operators.registry import Meaning, operator
from tuner.graph.operators.rules import (
    ANY,
    INTEGERS,
    NUMBERS,
    Dimensions,
    broadcast_load,
    check_broadcasts,
    check_types,
    describe,
    dimension,
    dimensions,
)
from tuner.graph.operators.sorting import count_below, sorted_rows, type_holding
from tuner.graph.reduction import Loop, Reduce, Steps, reduce, reducer_of
from tuner.graph.stage import Kind
from tuner.graph.tensor import Array, DType, Tensor

Reduction = Literal["none", "add", "mul", "max", "min"]
Along = Mapping[int, Index]
"""How far along each of its walks an update lies, by the dimension of the result."""

SCATTERS = ("scatter", "scatter_elements", "scatter_nd")
"""Those that search."""

_UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
_FEW_COMPARISONS = 2**24
_COMPARISONS_IN_A_PROBE = 32
"""In vectors, so many take about as long as one step of a binary search."""
_COMPARISONS_IN_A_MOVE, _NEGLIGIBLE = 16, 2**18
"""So many take as long as it does to read or write an element, and to leave a region and enter the next."""


@dataclass(frozen=True)
class _Updates:
    """`count` blocks. Indices place each along some dimensions of the result, and it walks the others."""

    count: int
    walks: Mapping[int, range]
    varying: Sequence[int]
    """The walks along which the indices differ. Each of their points is a *line* with its own indices."""
    indices: Callable[[Index, Along], Sequence[Expr]]
    value: Callable[[Index, Along], Expr]


def searches_long(operation: Operation) -> bool:
    """Whether it is part of a scatter that a runtime, which stores each update at its place, does far more quickly."""
    if operation.operator not in SCATTERS:
        return operation.operator == PASS
    moved = sum(tensor.elements for tensor in (*operation.inputs, *operation.outputs))
    loops = ((stage, loop) for stage in operation.stages for each in stage.reductions for loop in each.loops)
    comparisons = sum(stage.output.elements * loop.span for stage, loop in loops)
    return comparisons > max(_COMPARISONS_IN_A_MOVE * moved, _NEGLIGIBLE)


@operator(Kind.opaque, numbers=DType.INT64)
def scatter_elements(
    draft: Draft,
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    axis: int = 0,
    reduction: Reduction = "none",
    mode: Mode = "from_end",
    strict: bool = False,
) -> Meaning:
    check_types(ANY if reduction == "none" else NUMBERS, x, updates)
    d = check_elements(x, indices, updates, axis)
    table_dimension(draft, x, indices, d, mode, strict)
    walks = {n: range(size) for n, size in enumerate(indices.shape) if n != d}

    def element(tensor: Tensor, number: Index, steps: Along) -> Expr:
        return load(tensor, [steps.get(n, number) for n in range(x.rank)])

    given = _Updates(
        indices.shape[d], walks, [*walks], lambda *at: [element(indices, *at)], partial(element, updates)
    )
    _scatter(draft, x, [d], given, reduction, mode)

    def meaning(values: Array, chosen: Array, new: Array) -> Any:
        places: list[Array] = [*np.indices(chosen.shape, sparse=True)]
        places[d] = clamped_places(chosen, x.shape[d], mode)
        return _scattered(values, places, new, reduction)

    return meaning


@operator(Kind.opaque, numbers=DType.INT64)
def scatter_nd(
    draft: Draft,
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    reduction: Reduction = "none",
    mode: Mode = "from_end",
    strict: bool = False,
) -> Meaning:
    """Each row of `indices` indexes the leading axes of `x`."""
    check_types(ANY if reduction == "none" else NUMBERS, x, updates)
    rows, depth = indices.shape[:-1], check_rows(x, indices, updates)
    columns = [
        draft.private(f"index{n}", rows, partial(lambda n, at: load(indices, (*at, n)), n))
        for n in range(depth)
    ]
    for n, column in enumerate(columns):
        table_dimension(draft, x, column, n, mode, strict)
    given = _Updates(
        prod(rows),
        {d: range(x.shape[d]) for d in range(depth, x.rank)},
        [],
        lambda number, _: [load(column, unflatten(number, rows)) for column in columns],
        lambda number, steps: load(updates, [*unflatten(number, rows), *steps.values()]),
    )
    _scatter(draft, x, range(depth), given, reduction, mode)

    def meaning(values: Array, chosen: Array, new: Array) -> Any:
        places = [clamped_places(chosen[..., n], x.shape[n], mode) for n in range(depth)]
        return _scattered(values, places, new, reduction)

    return meaning


@operator(Kind.opaque, numbers=DType.INT64)
def scatter(
    draft: Draft,
    x: Tensor,
    updates: Tensor,
    indices: Tensor,
    *others: Tensor,
    axis: Dimensions = 0,
    starts: Sizes | None = None,
    steps: Sizes | None = None,
    reduction: Reduction = "none",
    mode: Mode = "from_end",
    strict: bool = False,
) -> Meaning:
    """The first axis of `updates` counts blocks, and its others walk those of `x` that are not in `axis`."""
    check_types(ANY if reduction == "none" else NUMBERS, x, updates)
    columns, axes = (indices, *others), dimensions(axis, x.rank)
    if len(axes) != len(columns) or updates.rank != 1 + x.rank - len(axes):
        raise InputError(
            f"needs indices for each axis, and {describe(updates)} one dimension for all of those"
        )
    walks = _walks(x, [d for d in range(x.rank) if d not in axes], updates.shape[1:], starts, steps)
    for d, column in zip(axes, columns, strict=True):
        check_broadcasts(column, updates.shape)
        table_dimension(draft, x, column, d, mode, strict)
    spans = np.broadcast_shapes((1,) * updates.rank, *[column.shape for column in columns])[1:]
    given = _Updates(
        updates.shape[0],
        walks,
        [d for d, span in zip(walks, spans, strict=True) if span > 1],
        lambda number, at: [
            broadcast_load(c, [number, *[at.get(d, number) for d in walks]]) for c in columns
        ],
        lambda number, at: load(updates, [number, *at.values()]),
    )
    _scatter(draft, x, axes, given, reduction, mode)

    def meaning(values: Array, new: Array, *chosen: Array) -> Any:
        grids: Sequence[Array] = np.indices(new.shape, sparse=True)[1:]
        places = {
            d: walk.start + walk.step * grid for (d, walk), grid in zip(walks.items(), grids, strict=True)
        }
        for d, each in zip(axes, chosen, strict=True):
            places[d] = np.broadcast_to(clamped_places(each, x.shape[d], mode), new.shape)
        return _scattered(values, [places[d] for d in range(x.rank)], new, reduction)

    return meaning


@operator(Kind.injective)
def slice_scatter(
    draft: Draft, x: Tensor, updates: Tensor, *, starts: Sizes | None = None, steps: Sizes | None = None
) -> Meaning:
    """An assignment to a slice, which has a start and a step along every axis."""
    check_types(ANY, x, updates)
    walks = _walks(x, range(x.rank), updates.shape, starts, steps)

    def formula(at: At) -> Expr:
        return _where_walked(walks, at, lambda steps: load(updates, [*steps.values()]), load(x, at))

    def meaning(values: Array, new: Array) -> Any:
        result = values.copy()
        result[np.ix_(*walks.values())] = new
        return result

    draft.output(x.shape, formula)
    return meaning


@operator(Kind.injective, numbers=DType.INT64)
def update_slice(
    draft: Draft,
    x: Tensor,
    updates: Tensor,
    starts: Tensor,
    *,
    axis: int,
    wrap: bool = False,
    strict: bool = False,
) -> Meaning:
    """`updates` replaces part of `axis`. Each item of the first axis has its own start, as in a cache of keys."""
    check_types(ANY, x, updates)
    check_types(INTEGERS, starts)
    d = dimension(axis, x.rank)
    if not d or starts.shape != x.shape[:1]:
        raise InputError(f"axis must not be the first, and {describe(starts)} must have one start along that")
    size, count = x.shape[d], updates.shape[d] if updates.rank == x.rank else 0
    if updates.shape != (*x.shape[:d], count, *x.shape[d + 1 :]) or count > size:
        raise InputError(f"{describe(updates)} does not fit into {describe(x)} along axis {axis}")
    latest = 2**62 if wrap else size - count
    if strict and starts.elements:
        draft.index_ranges.append(IndexRange(starts, 0, latest))

    def formula(at: At) -> Expr:
        start = load(starts, at[:1])
        if wrap:
            start = apply("max", cast(start, DType.INT64), 0)
            place = (at[d] + size - lookup(start - start / size * size, size - 1)) % max(size, 1)
        else:
            place = at[d] - lookup(start, latest)
        new = load(updates, (*at[:d], place.clamp(0, max(count - 1, 0)), *at[d + 1 :]))
        return select(within(place, 0, count - 1), new, load(x, at))

    def meaning(values: Array, new: Array, firsts: Array) -> Any:
        result = values.copy()
        for item, first in enumerate(np.maximum(firsts.astype(np.int64), 0).tolist() if count else ()):
            places = ((first % size if wrap else min(first, latest)) + np.arange(count)) % size
            result[item][(slice(None),) * (d - 1) + (places,)] = new[item]
        return result

    draft.output(x.shape, formula)
    return meaning


def check_elements(x: Tensor, indices: Tensor, updates: Tensor, axis: int) -> int:
    """The shapes of `scatter_elements`. Returns the dimension."""
    d = dimension(axis, x.rank)
    if indices.rank != x.rank or any(indices.shape[n] > x.shape[n] for n in range(x.rank) if n != d):
        raise InputError(f"the shape of {describe(indices)} does not fit {describe(x)} outside axis {axis}")
    if updates.shape != indices.shape:
        raise InputError(f"the shapes of {describe(updates)} and {describe(indices)} differ")
    return d


def check_rows(x: Tensor, indices: Tensor, updates: Tensor) -> int:
    """The shapes of `scatter_nd`. Returns how many axes a row indexes."""
    check_types(INTEGERS, indices)
    if not 1 <= (depth := sum(indices.shape[-1:])) <= x.rank:
        raise InputError(f"{describe(indices)} does not hold indices of {describe(x)}")
    if updates.shape != (wanted := (*indices.shape[:-1], *x.shape[depth:])):
        raise InputError(f"{describe(updates)} must have shape {list(wanted)}")
    return depth


def _walks(
    x: Tensor, along: Sequence[int], counts: Sequence[int], starts: Sizes | None, steps: Sizes | None
) -> dict[int, range]:
    starts, steps = (
        [0] * len(along) if starts is None else starts,
        [1] * len(along) if steps is None else steps,
    )
    if not len(along) == len(counts) == len(starts) == len(steps) or 0 in steps:
        raise InputError(f"the updates, starts and steps must each have {len(along)} axes, and no step be 0")
    walks = {d: range(a, a + n * by, by) for d, n, a, by in zip(along, counts, starts, steps, strict=True)}
    for d, walk in walks.items():
        if walk and not (0 <= walk[0] < x.shape[d] and 0 <= walk[-1] < x.shape[d]):
            raise InputError(
                f"the updates reach from {walk[0]} to {walk[-1]}, outside axis {d} of {describe(x)}"
            )
    return walks


def _where_walked(walks: Mapping[int, range], at: At, new: Callable[[Along], Expr], old: Expr) -> Expr:
    if not all(walks.values()):
        return old
    distances = {d: (at[d] - walk.start) * (1 if walk.step > 0 else -1) for d, walk in walks.items()}
    steps = {d: distances[d] // abs(walk.step) for d, walk in walks.items()}
    value = new({d: steps[d].clamp(0, len(walk) - 1) for d, walk in walks.items()})
    for d, walk in reversed([*walks.items()]):
        value = select(within(distances[d] % abs(walk.step), 0, 0), value, old)
        value = select(within(steps[d], 0, len(walk) - 1), value, old)
    return value


def _scatter(
    draft: Draft, x: Tensor, axes: Sequence[int], updates: _Updates, reduction: Reduction, mode: Mode
) -> None:
    """An update's *key* is the offset of its place among all those along `axes`."""
    count, sizes = updates.count, [x.shape[d] for d in axes]
    lines, places = [len(updates.walks[d]) for d in updates.varying], prod(sizes)
    if not (count and x.elements and all(updates.walks.values())):
        draft.output(x.shape, lambda at: load(x, at))
        return

    def key(dtype: DType, at: At) -> Expr:
        total: Expr = const(0, dtype)
        given = updates.indices(at[-1], dict(zip(updates.varying, at, strict=False)))
        for number, (index, size) in enumerate(zip(given, sizes, strict=True)):
            index = cast(index, DType.INT64) if size >= 2**30 else widen(index)
            if mode == "from_end":
                index = select(apply("lt", index, 0), index + size, index)
            place = cast(apply("min", apply("max", index, 0), size - 1), dtype)
            total = total * size + place if number else place
        return total

    block = prod(len(walk) for d, walk in updates.walks.items() if d not in updates.varying)
    comparisons, levels = places * count * (1 if reduction == "none" else block), count.bit_length()
    probes = (count * levels + places) * levels
    if comparisons * prod(lines) <= _FEW_COMPARISONS or comparisons <= _COMPARISONS_IN_A_PROBE * probes:
        find = _by_comparing(draft, lines, places, count, key, reduction)
    else:
        find = _by_sorting(draft, lines, places, count, key, reduction)

    def formula(at: At) -> Expr:
        def updated(steps: Along) -> Expr:
            line, place = tuple(steps[d] for d in updates.varying), flatten([at[d] for d in axes], sizes)
            return find(line, place, lambda number: updates.value(number, steps), load(x, at))

        return _where_walked(updates.walks, at, updated, load(x, at))

    draft.output(x.shape, formula)


_Key = Callable[[DType, At], Expr]
_Find = Callable[[At, Index, Callable[[Index], Expr], Expr], Expr]
"""The new value at a place of a line, given the update of each number and the old value."""


def _by_comparing(
    draft: Draft, lines: Sequence[int], places: int, count: int, key: _Key, reduction: Reduction
) -> _Find:
    dtype, number = type_holding(max(places, count)), Axis("k0", count)
    keys = draft.private("keys", [*lines, count], partial(key, dtype))

    def lands(line: At, place: Index) -> Expr:
        return apply("eq", load(keys, (*line, number)), Position(place, dtype))

    def last(at: At) -> Expr:
        return reduce("max", [number], select(lands(at[:-1], at[-1]), Position(number, dtype), -1))

    if reduction == "none":
        return _replacing(draft.private("last", [*lines, places], last), count)

    def combined(line: At, place: Index, update: Callable[[Index], Expr], old: Expr) -> Expr:
        neutral = reducer_of(reduction, old.dtype.wide).init[0]
        term = select(lands(line, place), widen(update(number)), neutral)
        return apply(reduction, old, reduce(reduction, [number], term))

    return combined


def _by_sorting(
    draft: Draft, lines: Sequence[int], places: int, count: int, key: _Key, reduction: Reduction
) -> _Find:
    """The updates are sorted by key and then by number, so those of a place are a range, as a sparse row's are."""
    if (ceiling := places * count) >= 2**62:
        raise UnsupportedError(f"{count:,} updates of {places:,} places")
    dtype = type_holding(ceiling)
    rows = sorted_rows(
        draft, (*lines, count), lambda at: key(dtype, at) * count + Position(at[-1], dtype), ceiling
    )
    starts = draft.private(
        "starts", [*lines, places + 1], lambda at: count_below(rows, at[:-1], Position(at[-1] * count, dtype))
    )

    draft.passes.append(starts)

    def number_at(line: At, place: Index, entry: Index) -> Expr:
        return load(rows, (*line, entry)) - Position(place * count, dtype)

    def last(at: At) -> Expr:
        """It is negative if that entry is an earlier place's."""
        stop = load(starts, (*at[:-1], at[-1] + 1))
        return select(apply("lt", 0, stop), number_at(at[:-1], at[-1], lookup(stop - 1, count - 1)), -1)

    if reduction == "none":
        return _replacing(draft.private("last", [*lines, places], last), count)

    def combined(line: At, place: Index, update: Callable[[Index], Expr], old: Expr) -> Expr:
        entry = Axis("k0", count)
        start, stop = (lookup(load(starts, (*line, place + end)), count) for end in (0, 1))
        term = widen(update(lookup(number_at(line, place, entry), count - 1)))
        total = Reduce((Loop(entry, start, stop, Steps()),), reducer_of(reduction, term.dtype), (term,))
        return apply(reduction, old, total.results[0])

    return combined


def _replacing(last: Tensor, count: int) -> _Find:
    """`last` holds the number of the last update at each place, or a negative one."""

    def find(line: At, place: Index, update: Callable[[Index], Expr], old: Expr) -> Expr:
        number = load(last, (*line, place))
        return select(apply("lt", number, 0), old, update(lookup(number, count - 1)))

    return find


def _scattered(values: Array, places: Sequence[Array], new: Array, reduction: Reduction) -> Array:
    """`places` index the leading axes, and broadcast to those of `new`."""
    result = values.copy()
    if new.size:
        rows = result.reshape(prod(values.shape[: len(places)]), -1)
        offsets = np.ravel(np.ravel_multi_index(tuple(places), values.shape[: len(places)]))
        if reduction == "none":
            rows[offsets] = new.reshape(len(offsets), -1)  # of repeated offsets, NumPy keeps the last
        else:
            _UFUNCS[reduction].at(rows, offsets, new.reshape(len(offsets), -1))
    return result
