"""Skips the blocks of an online softmax that a constant mask removes. A first launch finds the largest operands."""

from collections.abc import Collection, Sequence
from dataclasses import replace as with_fields
from math import ceil, prod

from tuner.fusion.rewrites.masks import Masked, MaskFinder
from tuner.graph.expr import Expr, Load, load
from tuner.graph.index import Axis, unflatten
from tuner.graph.node import find, replace, substitute
from tuner.graph.reduction import Reduce, reduce
from tuner.graph.stage import Stage
from tuner.graph.tensor import DType, Tensor
from tuner.loops.nests import Store
from tuner.loops.schedule import Unschedulable
from tuner.lowering.fragments.matrices import Matrices
from tuner.lowering.fragments.operands import in_memory_order
from tuner.lowering.reductions import outermost_reductions

_SLICES = 256
"""Of an operand. A quad of the first launch finds the largest element of each."""


def has_constant_mask(matrices: Matrices, constants: Collection[str]) -> bool:
    return _find(matrices, constants) is not None


def skip_masked_blocks(
    matrices: Matrices, constants: Collection[str], rows: int
) -> tuple[list[Matrices], list[Stage]]:
    """The launches for blocks of so many rows, and the stages for load time."""
    if (masked := _find(matrices, constants)) is None:
        raise Unschedulable("no constant mask removes scores")
    (scan, largest), tables = _scan_for_largest(matrices, masked.sizes), list[Stage]()
    shortened = {
        masked.softmax: masked.shortened([matrices.batch], matrices.row, rows, largest.__getitem__, tables)
    }
    skipping = with_fields(matrices, stores=tuple(replace(store, shortened) for store in matrices.stores))
    return [scan, skipping], tables


def _find(matrices: Matrices, constants: Collection[str]) -> Masked | None:
    def is_constant(value: Expr) -> bool:
        return not find(Reduce, value) and all(read.tensor.name in constants for read in find(Load, value))

    def factors(product: Reduce) -> Sequence[Expr]:
        is_in_scores = product not in weighed
        return () if is_in_scores and find(Reduce, *product.terms) else matrices.products.get(product, ())

    softmaxes = outermost_reductions(*matrices.stores)
    weighed = outermost_reductions(*(each.terms[-1] for each in softmaxes))
    found = map(MaskFinder(lambda value: value, factors, is_constant), softmaxes)
    return next((each for each in found if each and matrices.row in each.mask.free), None)


def _scan_for_largest(matrices: Matrices, sizes: Sequence[Expr]) -> tuple[Matrices, dict[Expr, Expr]]:
    """A launch that stores the largest of each slice of `sizes`, and for the next launch the largest of all."""
    batch, part = matrices.batch, Axis(matrices.row.name, _SLICES)
    stores, largest = [], {}
    for number, size in enumerate(dict.fromkeys(sizes)):
        *outer, run = in_memory_order(size, sorted(size.free - {batch}, key=str))
        runs = prod(axis.extent for axis in outer)
        each = ceil(runs / _SLICES)
        step = Axis("k0", each * run.extent)
        at = unflatten((part * each + step // run.extent).clamp(0, runs - 1), [axis.extent for axis in outer])
        term = substitute(size, {**dict(zip(outer, at, strict=True)), run: step % run.extent})
        tensor = Tensor(f"largest{number}", (batch.extent, _SLICES), DType.FLOAT32)
        stores.append(Store(tensor, batch * _SLICES + part, reduce("max", [step], term)))
        each_slice = Axis("slice", _SLICES)
        largest[size] = reduce("max", [each_slice], load(tensor, [batch, each_slice]))
    return Matrices(batch, part, Axis(matrices.column.name, 1), tuple(stores)), largest
