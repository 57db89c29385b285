"""Stops the loops of a padded kernel at the lengths in use.

This only saves time: what a kernel does not write lies in padding, which may hold anything. A masked reduction comes
with its loops marked, and a tile's are marked when it is placed. The marks become bounds last of all, so that
schedules and estimates see the whole capacity. A reduction that stops exactly at the length then needs no mask.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from math import ceil, prod
from operator import mul

from tuner.fusion.kernel import Kernel
from tuner.graph.expr import Expr, Position, apply, cast, lookup, select
from tuner.graph.index import Axis, Index, as_index, unflatten
from tuner.graph.node import Node, find, rewrite, substitute
from tuner.graph.reduction import Limited, Loop, Reduce, Steps, limited
from tuner.graph.sizes import Size
from tuner.graph.tensor import Tensor
from tuner.loops.contraction import products_in
from tuner.loops.nests import Each, Store

_FEWEST_ROWS, _MOST_STEPS = 6, 16
"""Of a register tile and its loop, for shorter last steps to repay compiling them."""
_MOST_SPARE_ROWS = 4
"""That a last, shorter step computes for nothing. Each further height is one more register tile to compile."""


def with_limits(loops: Sequence[Loop], limits: Sequence[tuple[Index, Size]]) -> list[Loop]:
    """`limits` are places in a tensor, each with its axis's length.

    Those count that one loop moves by single steps, and those that a loop over periods and its phases make up.
    """
    axes = {loop.axis for loop in loops}
    found = {
        axis: (as_index(0), (length + (period - 1)) // period)
        for place, length in limits
        for axis in axes
        if (period := place.coefficient(axis)) > 1 and (place - axis * period).bounds == (0, period - 1)
    }
    found |= {
        axis: (place - axis, length)
        for place, length in limits
        for axis in axes
        if place.free & axes == {axis} and place.stride(axis) == 1
    }
    return [limited(loop, *found[loop.axis]) if loop.axis in found else loop for loop in loops]


def limits_of(kernel: Kernel, store: Store) -> list[tuple[Index, Size]]:
    places = unflatten(store.offset, store.tensor.shape)
    return [(place, n) for place, n in zip(places, kernel.lengths.get(store.tensor, ()), strict=False) if n]


def mark_lengths(root: Each, kernel: Kernel) -> Each:
    """Afterwards output loops are `Limited` too, where all their stores agree."""

    def marked(part: Node) -> Node:
        if not isinstance(part, Each):
            return part
        each = [with_limits(part.loops, limits_of(kernel, store)) for store in find(Store, part)]
        agreed = zip(part.loops, *each, strict=True)
        return part.with_loops([alike[0] if len(set(alike)) == 1 else loop for loop, *alike in agreed])

    return rewrite(root, marked) if kernel.sizes else root


def stop_at_lengths(root: Each, kernel: Kernel) -> Each:
    """Afterwards no loop is `Limited`, and only the tasks that hold something in use are dealt to threads."""
    if (sizes := kernel.sizes) is None:
        return root

    def fitted(part: Node) -> Node:
        if isinstance(part, Reduce):
            exact = (loop for loop in part.loops if isinstance(loop, Limited) and loop.steps == Steps())
            return reduce(lambda own, loop: own.unmasked(loop, sizes) if loop.span > 1 else own, exact, part)
        return _with_short_steps(_with_tasks_in_use(part, sizes), sizes) if isinstance(part, Each) else part

    return rewrite(
        rewrite(root, fitted), lambda part: _stopped(part, sizes) if isinstance(part, Limited) else part
    )


def steps_in_use(loop: Limited, sizes: Tensor) -> Expr:
    """That may be negative, or more than it has."""
    return (_in_use(loop, sizes) + (loop.steps.width - 1)) / loop.steps.width


def _stopped(loop: Limited, sizes: Tensor) -> Loop:
    """After whole steps. One of a single step stays as it is, since its values may be meant for registers."""
    if ceil(loop.span / loop.steps.width) <= max(loop.steps.team, 1):
        return Loop(loop.axis, loop.start, loop.stop, loop.steps)
    return _taking(loop, steps_in_use(loop, sizes))


def _in_use(loop: Limited, sizes: Tensor) -> Expr:
    """How many values from its start on are. That may be negative, or more than it covers."""
    return loop.length.formula(sizes) - Position(loop.origin + loop.start, sizes.dtype)


def _taking(loop: Loop, steps: Expr) -> Loop:
    width = loop.steps.width
    return Loop(
        loop.axis, loop.start, loop.start + lookup(steps, ceil(loop.span / width)) * width, loop.steps
    )


def _with_short_steps(nest: Each, sizes: Tensor) -> Each:
    """A product's last rows get a register tile of part of the height, in quarters or thirds, where that holds them."""

    products = products_in(*nest.effects)

    def is_tall(loop: Loop) -> bool:
        rows, is_product = loop.steps.unroll, any(loop.axis in each.free for each in products)
        return (
            loop.steps == Steps(unroll=rows)
            and rows >= _FEWEST_ROWS
            and loop.axis.extent <= _MOST_STEPS * rows
            and is_product
        )

    tall = [(n, loop) for n, loop in enumerate(nest.loops) if isinstance(loop, Limited) and is_tall(loop)]
    if not tall:
        return nest
    place, loop = tall[-1]
    rows, in_use, inner = loop.steps.unroll, _in_use(loop, sizes), nest.with_loops(nest.loops[place + 1 :])
    whole = in_use / rows
    first, left = Position(loop.start, sizes.dtype) + whole * rows, in_use - whole * rows
    # The loop itself has the step that the capacity cuts short.
    is_inside = apply(
        "and", apply("lt", whole * rows, loop.span), apply("le", first + rows, loop.axis.extent)
    )
    left_over, short = select(is_inside, left, 0), []
    parts = max(ceil(rows / _MOST_SPARE_ROWS), 3)
    for fewer, most in pairwise(ceil(n * rows / parts) for n in range(parts)):
        row = Axis(f"{loop.axis}_{most}", most)
        is_taken = cast(
            apply("and", apply("lt", fewer, left_over), apply("le", left_over, most)), sizes.dtype
        )
        body = substitute(
            inner, {loop.axis: lookup(first / rows, (loop.axis.extent - most) // rows) * rows + row}
        )
        short.append(
            body.with_loops([_taking(Loop.over(row).stepping(Steps(unroll=most)), is_taken), *body.loops])
        )
    is_shortened = apply("and", apply("lt", 0, left_over), apply("le", left_over, most))
    usual = _taking(loop, select(is_shortened, whole, (in_use + (rows - 1)) / rows))
    return Each(nest.loops[:place], (inner.with_loops([usual, *inner.loops]), *short))


def _with_tasks_in_use(nest: Each, sizes: Tensor) -> Each:
    if not nest.loops or nest.loops[0].steps.sharing == "serial":
        return nest
    tasks, *inner = nest.loops
    blocked = [loop for loop in inner if tasks.axis in loop.start.free]
    counts = [ceil(loop.axis.extent / loop.span) for loop in blocked]
    starts = [block * loop.span for block, loop in zip(unflatten(tasks.axis, counts), blocked, strict=True)]
    is_plain = prod(counts) == tasks.axis.extent and starts == [loop.start for loop in blocked]
    if not is_plain or not any(isinstance(loop, Limited) for loop in blocked):
        return nest
    rest: Expr = Position(tasks.axis, sizes.dtype)
    original, total = as_index(0), 1
    in_use: list[Expr] = []
    for loop, count in zip(reversed(blocked), reversed(counts), strict=True):
        in_use.append(_blocks_in_use(loop, count, sizes))
        original += lookup(rest - rest / in_use[-1] * in_use[-1], count - 1) * total
        rest, total = rest / in_use[-1], total * count
    stop, body = (
        lookup(reduce(mul, in_use), total),
        substitute(nest.with_loops(inner), {tasks.axis: original}),
    )
    return Each((Loop(tasks.axis, tasks.start, stop, tasks.steps), *body.loops), body.effects)


def _blocks_in_use(loop: Loop, count: int, sizes: Tensor) -> Expr:
    if not isinstance(loop, Limited) or loop.origin.terms:
        return Size.of(count).formula(sizes)
    return apply(
        "min", ((loop.length + (loop.span - 1 - loop.origin.constant)) // loop.span).formula(sizes), count
    )
