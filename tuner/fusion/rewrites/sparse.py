"""Dense to sparse: a sum over a weight that is mostly zeros runs over its non-zero blocks alone.

What is dropped is `0 * x`, which is NaN where `x` is not finite. A guard puts that NaN back.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace as with_fields
from math import nan

import numpy as np

from tuner.fusion.kernel import Kernel
from tuner.fusion.rewrites.derive import derive
from tuner.fusion.rewrites.tabulate import tabulate
from tuner.fusion.structure import Structure, pruned_sums
from tuner.fusion.weighted import WeightedSum
from tuner.graph.expr import Expr, apply, cast, guarded, is_finite, load, lookup, select
from tuner.graph.index import Axis, Index, flatten, unflatten
from tuner.graph.node import replace, substitute
from tuner.graph.operators.sparse import sum_over_row
from tuner.graph.reduction import reduce
from tuner.graph.stage import Stage
from tuner.graph.tensor import Array, DType, Tensor

HEIGHTS = (16, 8, 4)
_FULL_ENOUGH = 0.6
"""Above a half, since blocks twice as tall as those that a weight was pruned in are always half full."""


def sparse_forms(kernel: Kernel) -> Iterator[tuple[str, Kernel]]:
    """With single rows, and with the tallest blocks that are well filled."""
    tallest = [
        _block_height(each, kernel.structure[each.weight.tensor], max(HEIGHTS))
        for stage in kernel.stages
        for each in pruned_sums(stage, kernel.structure)
    ]
    for height in sorted({1, max(tallest)}) if tallest else ():
        yield f"sparse/{height}", _sparse(kernel, height)


def is_sparse(rewrites: Sequence[str]) -> bool:
    return any(name.startswith("sparse/") for name in rewrites)


def _block_height(total: WeightedSum, structure: Structure, limit: int) -> int:
    """In the form `sparse/limit`. The rows of a block must share their other factor, or it gains nothing."""
    nonzeros = structure.array

    def fill(height: int) -> float:
        return float(nonzeros.sum() / (height * total.blocks(nonzeros, height).sum()))

    heights = () if total.rows[-1] in total.other.free else HEIGHTS
    return next((height for height in heights if height <= limit and fill(height) >= _FULL_ENOUGH), 1)


def _sparse(kernel: Kernel, limit: int) -> Kernel:
    gathers: list[Stage] = []
    stages: list[Stage] = []
    tables: dict[Tensor, Array] = {}
    for stage in kernel.stages:
        sums: dict[Expr, Expr] = {}
        for total in pruned_sums(stage, kernel.structure):
            structure = kernel.structure[total.weight.tensor]
            matrix = _Compressed(total, structure, _block_height(total, structure, limit), len(gathers))
            gathers.append(matrix.values)
            tables |= matrix.tables
            # 0 if all the other factors are finite, and otherwise NaN.
            zeros = reduce("add", total.columns, total.other * 0)
            shared = [axis for axis in stage.axes if axis in zeros.free]
            zeros = tabulate(stages, f"zeros{len(gathers)}", shared, zeros)
            sums[total.reduce.results[0]] = matrix.product(fails=apply("ne", zeros, 0))
        stages.append(with_fields(stage, body=replace(stage.body, sums)))
    return derive(kernel, [*gathers, *stages], tables)


class _Compressed:
    """A weight in blocks of `height` rows and one column. Tables place them, and a stage gathers their values."""

    def __init__(self, total: WeightedSum, structure: Structure, height: int, number: int) -> None:
        self._total, self._height = total, height
        blocks = total.blocks(structure.array, height)
        self._block_rows = (*[axis.extent for axis in total.rows[:-1]], blocks.shape[1])
        self._columns = blocks.shape[2]
        rows, indices = np.nonzero(blocks.reshape(-1, self._columns))
        indptr = np.append(0, np.cumsum(blocks.sum(2)))
        self.tables = {
            Tensor(f"{role}{number}", table.shape, DType.INT32): table.astype(np.int32)
            for role, table in {"indptr": indptr, "indices": indices, "rows": rows}.items()
        }
        self._indptr, self._indices, self._rows = self.tables
        self.values = Stage.define(f"values{number}", (len(indices), height), self._value)

    def product(self, fails: Expr) -> Expr:
        """Where it `fails`, the result is NaN unless the entries have met every factor that is not finite."""
        *stack, row = self._total.rows
        entry = Axis("entry", self._indices.elements)
        block_row = flatten((*stack, row // self._height), self._block_rows)
        other = substitute(self._total.other, self._column_of(entry))
        term = load(self.values.output, (entry, row % self._height)) * other
        total = sum_over_row(self._indptr, block_row, entry, term)
        met = sum_over_row(self._indptr, block_row, entry, _counts(other))
        present = reduce("add", self._total.columns, _counts(self._total.other))
        return guarded(total, fails=fails, fallback=select(apply("eq", met, present), total, nan))

    def _value(self, at: tuple[Index, ...]) -> Expr:
        """A ragged block repeats the last row, for outputs that do not exist."""
        entry, inside = at
        block_row = lookup(load(self._rows, [entry]), self._indptr.elements - 2)
        *stack, block = unflatten(block_row, self._block_rows)
        row = (block * self._height + inside).clamp(0, self._total.rows[-1].extent - 1)
        place = dict(zip(self._total.rows, (*stack, row), strict=True))
        return substitute(self._total.weight, place | self._column_of(entry))

    def _column_of(self, entry: Index) -> dict[Axis, Index]:
        axes = self._total.columns
        column = lookup(load(self._indices, [entry]), self._columns - 1)
        return dict(zip(axes, unflatten(column, [axis.extent for axis in axes]), strict=True))


def _counts(value: Expr) -> Expr:
    """1 if it is not finite, or else 0."""
    return cast(apply("not", is_finite(value)), DType.INT32)
