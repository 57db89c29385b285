"""What a stage means: its formula evaluated in NumPy, at all positions at once.

Each bound axis takes a new leading array dimension, so an outer scope's values broadcast in an inner one.
A reduction holds all its terms in memory: this is for checking stages, not for running models.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tuner.graph.expr import Apply, Const, Load, Lookup, Position, Within
from tuner.graph.index import Axis, Clamp, Div, Linear, Mod
from tuner.graph.node import Node, postorder
from tuner.graph.operators.logic import converted
from tuner.graph.primitives import PRIMITIVES
from tuner.graph.reduction import Loop, Parameter, Reduce, Reducer, Result
from tuner.graph.stage import Stage
from tuner.graph.tensor import Array, DType, as_stored

_MONOIDS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
}


def evaluate_stage(stage: Stage, values: Mapping[str, Array], precision: DTypeLike = np.float64) -> Array:
    """The stage's output, from the values of the tensors that it loads. Floats are held in `precision`."""
    scope = _Scope(values, np.dtype(precision), {}, 0).over(stage.axes)
    if stage.output.elements == 0:
        return scope.typed(np.empty(stage.output.shape, bool), stage.output.dtype)
    with np.errstate(all="ignore"):
        (result,) = scope.evaluate([stage.body])
    return np.broadcast_to(result, stage.output.shape).copy()


@dataclass(frozen=True)
class _Scope:
    tensors: Mapping[str, Array]
    precision: np.dtype[Any]
    bound: Mapping[Node, Array]
    rank: int
    """How many array dimensions the bound axes take."""

    def binding(self, values: Mapping[Any, Array]) -> _Scope:
        return replace(self, bound={**self.bound, **values})

    def over(self, axes: Sequence[Axis]) -> _Scope:
        rank = self.rank + len(axes)
        grids = {
            axis: np.arange(axis.extent).reshape(-1, *[1] * (rank - d - 1)) for d, axis in enumerate(axes)
        }
        return replace(self.binding(grids), rank=rank)

    def typed(self, value: Any, dtype: DType) -> Array:
        return np.asarray(value).astype(self.precision if dtype.is_float else dtype.numpy, copy=False)

    def evaluate(self, roots: Sequence[Node]) -> list[Array]:
        known: dict[Node, Any] = dict(self.bound)
        for node in postorder(roots, lambda part: part not in known and not isinstance(part, Reduce)):
            if isinstance(node, Result) and node.reduce not in known:
                known[node.reduce] = self._reduce(node.reduce)
            known[node] = self._value(node, [known[child] for child in node.children])
        return [known[root] for root in roots]

    def _value(self, node: Node, parts: list[Any]) -> Any:
        match node:
            case Linear(multiples, offset):
                return sum(
                    (part * factor for part, (_, factor) in zip(parts, multiples, strict=True)), offset
                )
            case Div(_, divisor):
                return parts[0] // divisor
            case Mod(_, divisor):
                return parts[0] % divisor
            case Clamp(_, low, high):
                return np.clip(parts[0], low, high)
            case Lookup(_, high):
                return np.clip(parts[0].astype(np.int64), 0, high)
            case Const(value, dtype):
                return self.typed(value, dtype)
            case Load(tensor, _, dtype):
                return self.typed(np.asarray(self.tensors[tensor.name])[tuple(parts)], dtype)
            case Within(_, low, high):
                return np.logical_and(low <= parts[0], parts[0] <= high)
            case Position(_, dtype):
                return self.typed(parts[0], dtype)
            case Apply("cast", _, dtype):
                return as_stored(self.typed(converted(parts[0], dtype), dtype), dtype)
            case Apply(op, _, dtype):
                return self.typed(PRIMITIVES[op].meaning(*parts), dtype)
            case Result(_, number):
                return parts[0][number]
        raise ValueError(f"{node} is not bound")

    def _reduce(self, reduce: Reduce) -> list[Array]:
        initial = self.evaluate(reduce.reducer.init)
        monoid = _monoid(reduce.reducer)
        if monoid is None or not all(loop.is_whole and loop.axis.extent for loop in reduce.loops):
            return self._fold(reduce, reduce.loops, initial)
        inner = self.over(reduce.binds())
        (terms,) = inner.evaluate(reduce.terms)
        extents = [axis.extent for axis in reduce.binds()]
        terms = np.broadcast_arrays(terms, np.broadcast_to(False, [*extents, *[1] * self.rank]))[0]
        return [monoid(initial[0], monoid.reduce(terms, tuple(range(len(extents))), terms.dtype))]

    def _fold(self, reduce: Reduce, loops: Sequence[Loop], accumulators: list[Array]) -> list[Array]:
        """Steps at all positions at once. A position whose range has ended keeps its accumulators."""
        if not loops:
            terms = self.evaluate(reduce.terms)
            arguments = {
                parameter: (accumulators if parameter.role == "accumulator" else terms)[parameter.number]
                for parameter in postorder(reduce.reducer.update)
                if isinstance(parameter, Parameter)
            }
            return self.binding(arguments).evaluate(reduce.reducer.update)
        loop = loops[0]
        start, stop = self.evaluate([loop.start, loop.stop])
        for step in range(np.max(stop - start)):
            inner = self.binding({loop.axis: np.minimum(start + step, loop.axis.extent - 1)})
            pairs = zip(inner._fold(reduce, loops[1:], accumulators), accumulators, strict=True)
            accumulators = [np.where(start + step < stop, new, old) for new, old in pairs]
        return accumulators


def _monoid(reducer: Reducer) -> np.ufunc | None:
    match reducer.update:
        case (Apply(op, (Parameter("accumulator", 0), Parameter("next", 0))),):
            return _MONOIDS.get(op)
    return None
