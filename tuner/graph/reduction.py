"""Reductions, as expressions: a tuple of accumulators folded over loops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self, cast

import numpy as np

from tuner.graph import expr
from tuner.graph.expr import Const, Expr, Load, Position, apply, const, widen
from tuner.graph.index import Axis, Index, as_index
from tuner.graph.node import Node, Replacements, find, node, postorder, replace, substitute
from tuner.graph.sizes import Size
from tuner.graph.tensor import DType, Scalar, Tensor

Monoid = Literal["add", "mul", "max", "min", "and", "or"]
Sharing = Literal["serial", "static", "dynamic", "grid"]


@dataclass(frozen=True)
class Steps:
    """How a loop is run. Stages leave this at its default; a schedule sets it."""

    lanes: int = 1
    unroll: int = 1
    sharing: Sharing = "serial"
    """How iterations are dealt to threads, or to a GPU's teams."""
    team: int = 1
    """How many threads of one task take the steps in turn."""

    @property
    def width(self) -> int:
        return self.lanes * self.unroll


@node
class Loop(Node):
    """The values of `axis` from `start` up to `stop`: all of them, one tile, or a sparse row."""

    tag = "Loop"
    axis: Axis
    start: Index
    stop: Index
    steps: Steps

    @staticmethod
    def over(axis: Axis) -> Loop:
        return Loop(axis, as_index(0), as_index(axis.extent), Steps())

    @property
    def is_whole(self) -> bool:
        return self.start.within(0, 0) and self.stop.within(self.axis.extent, self.axis.extent)

    @cached_property
    def span(self) -> int:
        """How many values the loop covers, at most."""
        return max(min(self.axis.extent, (self.stop - self.start).bounds[1]), 0)

    @cached_property
    def loads(self) -> list[Load]:
        """That decide its ends."""
        return find(Load, self.start, self.stop)

    @cached_property
    def trips(self) -> int:
        """How many it covers as a rule. Ranges that a table of offsets gives divide the axis between them."""
        offsets = max((read.tensor.elements for read in self.loads), default=2)
        return min(self.span, -(-self.axis.extent // max(offsets - 1, 1)))

    def stepping(self, steps: Steps) -> Loop:
        return Loop(self.axis, self.start, self.stop, steps)

    def parts(self) -> tuple[Node, ...]:
        return self.axis, self.start, self.stop

    def rebuild(self, new: Replacements) -> Loop:
        # A pass that replaces the axis by a formula also replaces this loop.
        axis = renamed if isinstance(renamed := new(self.axis), Axis) else self.axis
        return Loop(axis, new(self.start), new(self.stop), self.steps)

    def __str__(self) -> str:
        span = f"<{self.axis.extent}" if self.is_whole else f" in {self.start}..{self.stop}"
        marks = [f"{name}={value}" for name, value in vars(self.steps).items() if value not in (1, "serial")]
        return " ".join([f"{self.axis}{span}", *marks])


@node
class Shortened(Loop):
    """A loop that leaves out what a mask removes. As a rule the mask is causal."""

    tag = "Shortened"

    @cached_property
    def trips(self) -> int:
        return self.axis.extent // 2 + 1

    def stepping(self, steps: Steps) -> Shortened:
        return Shortened(self.axis, self.start, self.stop, steps)

    def rebuild(self, new: Replacements) -> Shortened:
        return Shortened(*super().rebuild(new).fields)


@node
class Limited(Loop):
    """A loop whose steps are of no use from where `origin + axis` reaches `length`. It is never split or merged."""

    tag = "Limited"
    origin: Index
    length: Size

    def stepping(self, steps: Steps) -> Limited:
        return Limited(self.axis, self.start, self.stop, steps, self.origin, self.length)

    def parts(self) -> tuple[Node, ...]:
        return *super().parts(), self.origin

    def rebuild(self, new: Replacements) -> Limited:
        return limited(super().rebuild(new), new(self.origin), self.length)

    def mask_in(self, formula: Expr, sizes: Tensor) -> Expr | None:
        """The test, if `formula` has it, that this loop's step is in use."""
        place, length = self.origin + self.axis, self.length.formula(sizes)
        tests = (apply("lt", Position(place, d), expr.cast(length, d)) for d in (DType.INT32, DType.INT64))
        parts = set(postorder([formula]))
        return next((test for test in tests if test in parts), None)


def limited(loop: Loop, origin: Index, length: Size) -> Limited:
    return Limited(loop.axis, loop.start, loop.stop, loop.steps, origin, length)


class Nest(Node):
    """A node that binds axes. Its first field is its loops, outermost first."""

    loops: tuple[Loop, ...]

    def binds(self) -> tuple[Axis, ...]:
        return tuple([loop.axis for loop in self.loops])

    @property
    def body(self) -> tuple[Node, ...]:
        return self.children[len(self.loops) :]

    def with_loops(self, loops: Sequence[Loop]) -> Self:
        return cast(Self, cast(Any, type(self))(tuple(loops), *self.fields[1:]))

    def rebound(self, loops: Sequence[Loop], values: Mapping[Axis, Index]) -> Self:
        """This nest over other loops, given each old axis in terms of the new ones."""
        rebuilt = cast(Self, self.rebuild(cast(Replacements, lambda part: substitute(part, values))))
        return rebuilt.with_loops([substitute(loop, values) for loop in loops])

    def renamed(self, axes: Sequence[Axis]) -> Self:
        return self.rebound(self.loops, dict(zip(self.binds(), axes, strict=True)))


@node
class Parameter(Expr):
    """An argument of a reducer's formulas: an accumulator so far, or the next thing to take in."""

    tag = "Parameter"
    role: Literal["accumulator", "next"]
    number: int
    dtype: DType

    def __str__(self) -> str:
        return f"{self.role}{self.number}"


@node
class Reducer(Node):
    """`update` takes in one tuple of terms; `merge` takes in the accumulators of another part of the range.

    The order of the terms must not matter beyond rounding, and merging `init` must change nothing.
    """

    tag = "Reducer"
    name: str
    init: tuple[Const, ...]
    update: tuple[Expr, ...]
    merge: tuple[Expr, ...]

    def parts(self) -> tuple[Node, ...]:
        return *self.init, *self.update, *self.merge

    def updated(self, accumulators: Sequence[Expr], terms: Sequence[Expr]) -> list[Expr]:
        return _call(self.update, accumulators, terms)

    def merged(self, accumulators: Sequence[Expr], others: Sequence[Expr]) -> list[Expr]:
        return _call(self.merge, accumulators, others)

    @property
    def of_parts(self) -> Reducer:
        """The reducer whose terms are partial results of this one."""
        return Reducer(self.name, self.init, self.merge, self.merge)


@node
class Reduce(Nest):
    tag = "Reduce"
    loops: tuple[Loop, ...]
    reducer: Reducer
    terms: tuple[Expr, ...]

    @property
    def results(self) -> tuple[Result, ...]:
        return tuple(Result(self, number, init.dtype) for number, init in enumerate(self.reducer.init))

    @property
    def axes_of_accumulators(self) -> list[frozenset[Axis]]:
        """What each varies with, through its terms or through other accumulators."""
        inputs = [find(Parameter, update) for update in self.reducer.update]
        axes = [frozenset[Axis]()] * len(inputs)
        for _ in inputs:
            axes = [
                frozenset[Axis]().union(
                    *(self.terms[p.number].free if p.role == "next" else axes[p.number] for p in parameters)
                )
                for parameters in inputs
            ]
        return axes

    def unmasked(self, loop: Limited, sizes: Tensor) -> Reduce:
        """It is right only if that loop takes no step beyond its length."""
        masks = {mask: const(True, DType.BOOL) for term in self.terms if (mask := loop.mask_in(term, sizes))}
        return Reduce(self.loops, self.reducer, tuple(replace(term, masks) for term in self.terms))

    def parts(self) -> tuple[Node, ...]:
        return *self.loops, *self.terms

    def rebuild(self, new: Replacements) -> Reduce:
        return Reduce(tuple(map(new, self.loops)), self.reducer, tuple(map(new, self.terms)))

    def __str__(self) -> str:
        return f"{self.reducer.name}({', '.join(map(str, self.loops))}: {', '.join(map(str, self.terms))})"


@node
class Result(Expr):
    """The final value of one accumulator."""

    tag = "Result"
    reduce: Reduce
    number: int
    dtype: DType

    def parts(self) -> tuple[Node, ...]:
        return (self.reduce,)

    def rebuild(self, new: Replacements) -> Expr:
        return Result(new(self.reduce), self.number, self.dtype)

    def __str__(self) -> str:
        return f"{self.reduce}.{self.number}" if len(self.reduce.reducer.init) > 1 else str(self.reduce)


def reducer_of(op: Monoid, dtype: DType) -> Reducer:
    step = (apply(op, Parameter("accumulator", 0, dtype), Parameter("next", 0, dtype)),)
    return Reducer(op, (const(_identity(op, dtype), dtype),), step, step)


def reduce(op: Monoid, axes: Sequence[Axis], term: Expr) -> Expr:
    """`term` combined over all values of `axes`."""
    if any(axis.extent == 0 for axis in axes):
        return widen(const(_identity(op, term.dtype), term.dtype))
    term = widen(term)
    reducer = reducer_of(op, term.dtype)
    if single := {axis: as_index(0) for axis in axes if axis.extent == 1}:
        term = replace(term, single)
    loops = tuple(Loop.over(axis) for axis in axes if axis.extent > 1)
    return Reduce(loops, reducer, (term,)).results[0] if loops else term


def _identity(op: Monoid, dtype: DType) -> Scalar:
    if op in ("add", "or"):
        return 0
    if op in ("mul", "and"):
        return 1 if op == "mul" else -1
    if dtype.is_float:
        return -np.inf if op == "max" else np.inf
    return int(np.iinfo(dtype.numpy).min if op == "max" else np.iinfo(dtype.numpy).max)


def _call(formulas: Sequence[Expr], accumulators: Sequence[Expr], others: Sequence[Expr]) -> list[Expr]:
    arguments = {Parameter("accumulator", n, value.dtype): value for n, value in enumerate(accumulators)}
    arguments |= {Parameter("next", n, value.dtype): value for n, value in enumerate(others)}
    return [replace(formula, arguments) for formula in formulas]
