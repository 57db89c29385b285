"""A stage defines one tensor, element by element."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

from tuner.graph.expr import Expr, Load, find_usual
from tuner.graph.index import Axis, Index, as_index, flatten
from tuner.graph.node import Node, find, rewrite, substitute
from tuner.graph.reduction import Nest, Reduce
from tuner.graph.tensor import Shape, Tensor


class Kind(IntEnum):
    """TVM's operator patterns, under its names and in its order."""

    elemwise = 0
    broadcast = 1
    injective = 2
    commReduce = 3
    outEWiseFusable = 4
    tuple = 7
    opaque = 8


@dataclass(frozen=True)
class Stage:
    """`output[axes] = body`."""

    output: Tensor
    axes: tuple[Axis, ...]
    body: Expr

    @staticmethod
    def define(name: str, shape: Shape, formula: Callable[[tuple[Index, ...]], Expr]) -> Stage:
        axes = axes_over("i", shape)
        body = formula(_positions(axes))
        return Stage(Tensor(name, shape, body.dtype), axes, body)

    @cached_property
    def loads(self) -> tuple[Load, ...]:
        return tuple(find(Load, self.body))

    @cached_property
    def inputs(self) -> tuple[Tensor, ...]:
        return tuple(dict.fromkeys(load.tensor for load in self.loads))

    @cached_property
    def reductions(self) -> tuple[Reduce, ...]:
        """Less those of a fallback."""
        return tuple(find_usual(Reduce, self.body))

    @cached_property
    def _binds_axes(self) -> bool:
        return bool(find(Nest, self.body))

    @cached_property
    def viewed(self) -> Tensor | None:
        """The tensor whose memory, read under another shape, is this stage's output."""
        if not isinstance(self.body, Load) or self.body.tensor.elements != self.output.elements:
            return None
        same_order = self.body.offset is flatten(_positions(self.axes), self.output.shape)
        return self.body.tensor if same_order else None

    def at(self, indices: Sequence[Index], fresh: Callable[[int], Axis]) -> Expr:
        """The element at `indices`. Reductions take `fresh` axes, so that none captures the caller's."""

        def rename(part: Node) -> Node:
            return (
                part.renamed([fresh(axis.extent) for axis in part.binds()])
                if isinstance(part, Nest)
                else part
            )

        body = rewrite(self.body, rename) if self._binds_axes else self.body
        return substitute(body, dict(zip(self.axes, indices, strict=True)))

    def check(self) -> None:
        """Raises ValueError unless every axis is bound and every load is provably in bounds."""
        if unbound := self.body.free.difference(self.axes):
            raise ValueError(f"{self}: unbound axes {sorted(map(str, unbound))}")
        for load in self.loads if self.output.elements else ():
            for index, size in zip(load.indices, load.tensor.shape, strict=True):
                if not index.within(0, size - 1):
                    raise ValueError(f"{self}: {load} may be out of bounds")

    def __str__(self) -> str:
        return f"{self.output.name}[{', '.join(map(str, self.axes))}] = {self.body}"


def axes_over(prefix: str, shape: Shape) -> tuple[Axis, ...]:
    return tuple(Axis(f"{prefix}{dimension}", size) for dimension, size in enumerate(shape))


def _positions(axes: Sequence[Axis]) -> tuple[Index, ...]:
    return tuple(as_index(0) if axis.extent == 1 else axis for axis in axes)
