"""The separable form: the windows of a pool share the results of their columns."""

from collections.abc import Iterator
from dataclasses import replace as with_fields

from tuner.fusion.kernel import Kernel
from tuner.fusion.rewrites.derive import derive
from tuner.fusion.rewrites.tabulate import tabulate
from tuner.graph.expr import Expr, Load, load, widen
from tuner.graph.index import Axis
from tuner.graph.node import find, replace, substitute
from tuner.graph.reduction import Reduce
from tuner.graph.stage import Stage

SEPARABLE = "separable"
_LEAST_OVERLAP = 4
"""Windows that hold each element, along each dimension. With fewer, storing the columns costs what they save."""


def separable_forms(kernel: Kernel) -> Iterator[tuple[str, Kernel]]:
    if kernel.sizes or not any(_pooled(r) for wired in kernel.wiring for r in wired.formula.reductions):
        return
    stages: list[Stage] = []
    for stage in kernel.stages:
        new: dict[Expr, Expr] = {
            pool.results[0]: _by_columns(pool, read, stages)
            for pool in stage.reductions
            if (read := _pooled(pool))
        }
        stages.append(with_fields(stage, body=replace(stage.body, new)))
    yield SEPARABLE, derive(kernel, stages)


def _pooled(pool: Reduce) -> Load | None:
    """Its only term, if each loop walks a dimension of its own, along which the windows overlap widely."""
    if len(pool.loops) < 2 or len(pool.results) > 1 or not all(loop.is_whole for loop in pool.loops):
        return None
    reads = find(Load, *pool.terms)
    if len(reads) != 1 or pool.terms != (widen(read := reads[0]),):
        return None
    overlaps = [
        tap.extent / index.coefficient(step)
        for index in read.indices
        for tap in pool.binds()
        if index.stride(tap) == 1 and len(index.free) == 2
        for step in index.free & pool.free
        if index.stride(step)
    ]
    is_own = sum(len(index.free) for index in read.indices) == len(read.free)
    return read if is_own and len(overlaps) == len(pool.loops) and min(overlaps) >= _LEAST_OVERLAP else None


def _by_columns(pool: Reduce, read: Load, stages: list[Stage]) -> Expr:
    first, *others = pool.loops
    places = {
        index: Axis(f"place{number}", size)
        for number, (index, size) in enumerate(zip(read.indices, read.tensor.shape, strict=True))
        if any(loop.axis in index.free for loop in others)
    }
    indices = [places.get(index, index) for index in read.indices]
    column = Reduce((first,), pool.reducer, (widen(load(read.tensor, indices)),)).results[0]
    axes = [axis for axis in find(Axis, *indices) if axis is not first.axis]
    columns = tabulate(stages, f"columns{len(stages)}", axes, column)
    term = substitute(columns, {place: index for index, place in places.items()})
    return Reduce(tuple(others), pool.reducer.of_parts, (term,)).results[0]
