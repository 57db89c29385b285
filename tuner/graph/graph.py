"""A tensor program as the user wrote it."""

from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple, Self

import numpy as np

from tuner.graph.expr import Apply
from tuner.graph.node import find
from tuner.graph.origin import Origin
from tuner.graph.reduction import Reduce
from tuner.graph.sizes import Padding
from tuner.graph.stage import Kind, Stage
from tuner.graph.tensor import Array, DType, Tensor, computable

PASS = "sort"
"""The type of an operation that is a kernel of its own in every plan."""

_EXACT = frozenset(["select", "max", "min", "neg", "abs", "floor", "ceil", "round"])


class IndexRange(NamedTuple):
    """An element of `tensor` below `low` or above `high` is an error."""

    tensor: Tensor
    low: int
    high: int


class Comparison(NamedTuple):
    """A test against 0 is one too. So is a division, which compares its dividend with the multiples of its divisor."""

    numbers: tuple[int, ...]
    """The differences of the operands, or a division's quotients."""
    is_division: bool = False


@dataclass(frozen=True, eq=False)
class Operation:
    """One use of an operator."""

    name: str
    """The user's name for it, unique in the graph."""
    operator: str
    kind: Kind
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    stages: tuple[Stage, ...]
    """In order. They define the outputs, and any tensors private to this operation."""
    meaning: Callable[..., tuple[Array, ...]]
    """The outputs from the inputs, in NumPy, in the precision of the float inputs. Ours use no stage."""
    stage_kinds: tuple[Kind, ...] | None = None
    """For an operator that Relay takes apart before fusing, the kind of each stage."""
    lack: str | None = None
    """Makes it foreign, with no stages and no meaning: what fusetune lacks, such as "operator 'Det'"."""
    index_ranges: tuple[IndexRange, ...] = ()
    """What it requires of its operands, or of its private tensors."""
    passes: tuple[Tensor, ...] = ()
    """Private tensors that are best whole before they are read. In a graph, each ends a piece of its own."""
    deepened: Callable[[int], "Operation"] | None = None
    """Where the number of stages grows with the sizes: the same with so many more, as larger sizes have."""

    @cached_property
    def rounds(self) -> bool:
        """Whether it computes floats, and does not only move or choose them."""
        bodies = [stage.body for stage in self.stages]
        steps = find(Apply, *bodies, *[reduce.reducer for reduce in find(Reduce, *bodies)])
        given = {tensor.dtype for tensor in self.inputs}

        def is_exact(step: Apply) -> bool:
            """A half survives widening, and narrowing again. A double is as precise as the reference."""
            if step.op == "cast" and step.dtype is DType.FLOAT64:
                return True
            if step.op == "cast":
                return step.args[0].dtype.is_half or (step.dtype.is_half and given == {step.dtype})
            return step.op in _EXACT

        return any(step.dtype.is_float and not is_exact(step) for step in steps)

    def giving(self, outputs: Set[Tensor]) -> Self:
        """Without its other outputs, and the stages that served only them."""
        wanted, read = [tensor in outputs for tensor in self.outputs], set(outputs)
        read.update(each.tensor for each in self.index_ranges)  # no stage reads an index into an axis of 1
        for stage in reversed(self.stages):
            if stage.output in read:
                read.update(stage.inputs)
        kept = [stage.output in read for stage in self.stages]
        if all(kept) and all(wanted):
            return self
        return replace(
            self,
            outputs=tuple(compress(self.outputs, wanted)),
            stages=tuple(compress(self.stages, kept)),
            meaning=lambda *operands: tuple(compress(self.meaning(*operands), wanted)),
            stage_kinds=self.stage_kinds and tuple(compress(self.stage_kinds, kept)),
        )

    def results(self, operands: Iterable[Array]) -> dict[str, Array]:
        """The outputs by name, each in its own type."""
        with np.errstate(all="ignore"):
            values = zip(self.outputs, self.meaning(*map(computable, operands)), strict=True)
            return {tensor.name: value.astype(tensor.dtype.numpy) for tensor, value in values}


@dataclass(frozen=True, eq=False)
class Graph:
    """Tensors have unique names. Operations are in dependency order, and each leads to an output.

    The arguments and outputs include those at which the graph is cut open round foreign operations.
    """

    name: str
    inputs: tuple[Tensor, ...]
    constants: tuple[Tensor, ...]
    operations: tuple[Operation, ...]
    outputs: tuple[Tensor, ...]
    """May repeat a tensor, and may hold an input, a constant or a filled tensor."""
    values: Mapping[str, Array] = field(default_factory=dict)
    """Of the constants that have one."""
    notes: tuple[str, ...] = ()
    """What was assumed or repaired while reading."""
    submitted: tuple[tuple[str, ...], ...] | None = None
    """The groups of operations that the input came in, if it was grouped. Any other operation stands alone."""
    comparisons: Mapping[str, Comparison] = field(default_factory=dict)
    """Those of a few numbers that were made while reading, by the names of their nodes."""
    origin: Origin | None = None
    is_onnx: bool = False
    needs_runtime: str | None = None
    """Why it is of use only inside ONNX Runtime, if it is."""
    padding: Padding | None = None
