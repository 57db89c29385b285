"""Passes that cut the reductions of matrices into windows, and merge their results."""

from dataclasses import replace as with_fields
from math import ceil

from tuner.graph.expr import load
from tuner.graph.index import Axis, Index, flatten
from tuner.graph.node import Node, replace, rewrite, substitute
from tuner.graph.reduction import Loop, Reduce
from tuner.graph.tensor import Tensor
from tuner.loops.nests import Store
from tuner.loops.schedule import Unschedulable, WarpTiling
from tuner.lowering import reductions
from tuner.lowering.fragments.matrices import Matrices
from tuner.lowering.fragments.units import unit_for
from tuner.lowering.reductions import merging, outermost_reductions

_LONGER_ON_TENSOR_CORES = 4
"""They round an accumulator once in 8 or 16 terms, but toward zero."""


def most_parts(matrices: Matrices, tiling: WarpTiling) -> int:
    """Each has a step of every outermost reduction. Those of whole rows may be needed again, in one order."""
    outermost = outermost_reductions(*matrices.stores)
    if not all({matrices.row, matrices.column} <= reduce.free for reduce in outermost):
        return 1
    return min(ceil(reduce.loops[0].span / _step(matrices, reduce, tiling)) for reduce in outermost)


def split_in_parts(matrices: Matrices, tiling: WarpTiling, parts: int) -> list[Matrices]:
    """A first launch stores the outermost reductions of each part of their range, and a second merges them."""
    if parts == 1:
        return [matrices]
    if parts > most_parts(matrices, tiling):
        raise Unschedulable(f"the reductions do not have {parts} parts")
    batch, row, column = matrices.batch, matrices.row, matrices.column
    wider, each_part = Axis(batch.name, batch.extent * parts), Axis("part", parts)
    shape = wider.extent, row.extent, column.extent
    stores, merged = [], {}
    for number, reduce in enumerate(outermost_reductions(*matrices.stores)):
        (loop,), step = reduce.loops, _step(matrices, reduce, tiling)
        window = _window(loop, wider % parts, ceil(loop.span / parts / step) * step)
        partial = substitute(reduce, {batch: wider // parts}).with_loops([window])
        tensors = [
            Tensor(f"parts{number}_{n}", shape, result.dtype) for n, result in enumerate(reduce.results)
        ]
        offset = flatten([wider, row, column], shape)
        stores += [
            Store(tensor, offset, result) for tensor, result in zip(tensors, partial.results, strict=True)
        ]
        terms = [load(tensor, [batch * parts + each_part, row, column]) for tensor in tensors]
        merged[reduce] = merging([Loop.over(each_part)], reduce, terms)
    finished = tuple(replace(store, merged) for store in matrices.stores)
    return [Matrices(wider, row, column, tuple(stores)), with_fields(matrices, stores=finished)]


def block_long_sums(matrices: Matrices, tiling: WarpTiling) -> Matrices:
    """Afterwards no accumulator of a product is rounded so often that it shows."""
    longest: dict[tuple[Loop, ...], int] = {}
    for product, factors in matrices.products.items():
        is_plain = unit_for(factors, tiling).operands is None
        run = reductions.LONGEST_RUN * (1 if is_plain else _LONGER_ON_TENSOR_CORES)
        longest[product.loops] = min(run, longest.get(product.loops, run))

    def blocked(part: Node) -> Node:
        if not isinstance(part, Reduce) or not any(matrices.factors(part, axis) for axis in part.free):
            return part
        (loop,) = part.loops
        if (count := ceil(loop.span / longest.get(part.loops, loop.span))) == 1:
            return part
        size = ceil(loop.span / count / tiling.terms) * tiling.terms
        if loop.span % size and not loop.is_whole:  # the last window would reach into the next part
            raise Unschedulable("a part of a long sum has no whole number of blocks")
        block = Axis(f"{loop.axis}_block", ceil(loop.span / size))
        return merging([Loop.over(block)], part, part.with_loops([_window(loop, block, size)]).results)

    return with_fields(matrices, stores=tuple(rewrite(store, blocked) for store in matrices.stores))


def _window(loop: Loop, number: Index, size: int) -> Loop:
    """It may reach past the end of the axis, where nothing is taken in."""
    return Loop(loop.axis, loop.start + number * size, loop.start + (number + 1) * size, loop.steps)


def _step(matrices: Matrices, reduce: Reduce, tiling: WarpTiling) -> int:
    return tiling.terms if reduce in matrices.products else 1
