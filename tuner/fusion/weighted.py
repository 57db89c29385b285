"""Sums of products in which one factor can be read as a matrix: those that could skip its zeros."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np

from tuner.graph.expr import Apply, Expr, Load
from tuner.graph.index import Axis, flatten
from tuner.graph.reduction import Reduce, reducer_of
from tuner.graph.stage import Stage
from tuner.graph.tensor import Array, DType


@dataclass(frozen=True)
class WeightedSum:
    """`reduce` adds up `weight * other`. The weight's indices are plain axes, the reduced ones among them."""

    reduce: Reduce
    weight: Load
    other: Expr
    rows: tuple[Axis, ...]
    """The weight's output axes. Those that `other` has too, such as a batch, come first."""

    @property
    def columns(self) -> tuple[Axis, ...]:
        return self.reduce.binds()

    def blocks(self, nonzeros: Array, height: int) -> Array:
        """Which blocks of `height` rows hold anything, as a stack of matrices. The last block may be ragged.

        `nonzeros` has the weight's shape, and the matrices' rows run along the last row axis.
        """
        stored = _by_stride(self.weight, [*self.rows, *self.columns])
        order = [stored.index(axis) for axis in (*self.rows, *self.columns)]
        arranged = nonzeros.reshape([axis.extent for axis in stored]).transpose(order)
        rows, columns = self.rows[-1].extent, prod(axis.extent for axis in self.columns)
        padded = np.pad(arranged.reshape(-1, rows, columns), [(0, 0), (0, -rows % height), (0, 0)])
        return np.asarray(padded.reshape(len(padded), -1, height, columns).any(2))


def weighted_sums(stage: Stage) -> Iterator[WeightedSum]:
    """A sum comes twice if either factor could be its weight."""
    for reduce in stage.reductions:
        is_plain_sum = reduce.reducer is reducer_of("add", DType.FLOAT32)
        if not (
            is_plain_sum and reduce.free <= set(stage.axes) and all(loop.is_whole for loop in reduce.loops)
        ):
            continue
        match reduce.terms:
            case (Apply("mul", (first, second)),):
                for weight, other in ((second, first), (first, second)):
                    rows = [axis for axis in stage.axes if axis in weight.free]
                    if isinstance(weight, Load) and rows and _covers_once(weight, [*rows, *reduce.binds()]):
                        rows.sort(key=lambda axis: axis not in other.free)
                        yield WeightedSum(reduce, weight, other, tuple(rows))


def _by_stride(weight: Load, axes: list[Axis]) -> list[Axis]:
    return sorted(axes, key=weight.offset.coefficient, reverse=True)


def _covers_once(weight: Load, axes: list[Axis]) -> bool:
    stored = _by_stride(weight, axes)
    extents = [axis.extent for axis in stored]
    return prod(extents) == weight.tensor.elements and flatten(stored, extents) is weight.offset
