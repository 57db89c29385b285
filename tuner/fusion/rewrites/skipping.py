"""The skipping form: on a CPU, an online softmax leaves out the blocks that a constant mask removes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace as with_fields

from tuner.fusion.kernel import Kernel
from tuner.fusion.rewrites.derive import constants_of, derive
from tuner.fusion.rewrites.formulas import Formulas
from tuner.fusion.rewrites.masks import Masked, MaskFinder
from tuner.fusion.rewrites.tabulate import tabulate
from tuner.graph.expr import Apply, Expr, Load
from tuner.graph.index import Axis
from tuner.graph.node import Node, find, replace, substitute
from tuner.graph.reduction import Reduce, reduce, reducer_of
from tuner.graph.stage import Stage
from tuner.graph.tensor import DType

SKIPPING = "skipping"
_ROWS = 48
"""That share a range of blocks. Register tiles of most heights divide it, and so do vectors."""
_SHORTEST_BLOCK, _LONGEST_BLOCK = 48, 128
"""Shorter ones cost too much to merge, and longer ones leave too little out."""


def skipping_forms(kernel: Kernel) -> Iterator[tuple[str, Kernel]]:
    if kernel.sizes:
        return
    constants, stages = constants_of(kernel), list[Stage]()

    def is_constant(value: Expr) -> bool:
        return constants.issuperset(read.tensor for read in find(Load, value))

    finder = MaskFinder(Formulas(kernel).of, _factors, is_constant)
    for stage in kernel.stages:
        found = (each for each in map(finder, stage.reductions) if each)
        new: dict[Node, Node] = {x.softmax: short for x in found if (short := _shortened(x, stage, stages))}
        stages.append(with_fields(stage, body=replace(stage.body, new)))
    if len(stages) > len(kernel.stages):
        yield SKIPPING, derive(kernel, stages)


def _shortened(masked: Masked, stage: Stage, stages: list[Stage]) -> Reduce | None:
    """Rows are the axis that the mask varies with and the weighed values do not."""
    values, in_scores = masked.sizes[-1], masked.softmax.terms[0].free
    rows = [axis for axis in stage.axes if axis in masked.mask.free - values.free and axis.extent > _ROWS]
    if not rows or not _SHORTEST_BLOCK <= masked.slot.extent <= _LONGEST_BLOCK:
        return None
    batch = [axis for axis in stage.axes if axis in in_scores and axis is not rows[-1]]

    def largest(size: Expr) -> Expr:
        offset = max(find(Load, size), key=lambda read: read.tensor.elements).offset
        scanned = sorted(size.free - set(batch), key=lambda axis: (-offset.coefficient(axis), axis.name))
        own = {axis: Axis(f"scan{number}", axis.extent) for number, axis in enumerate(scanned)}
        value = reduce("max", list(own.values()), substitute(size, own))
        return tabulate(stages, f"largest{len(stages)}", [axis for axis in batch if axis in size.free], value)

    return masked.shortened(batch, rows[-1], _ROWS, largest, stages)


def _factors(product: Reduce) -> Sequence[Expr]:
    match product.terms:
        case (Apply("mul", factors),) if product.reducer is reducer_of("add", DType.FLOAT32):
            is_plain = all(loop.is_whole for loop in product.loops) and all(
                find(Load, each) for each in factors
            )
            return factors if is_plain else ()
    return ()
