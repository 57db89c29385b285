"""The last form before text: loops over instructions, with every decision made."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil

from tuner.fusion.kernel import Kernel
from tuner.graph.expr import Const, Expr
from tuner.graph.index import Axis, Index
from tuner.graph.node import node
from tuner.graph.reduction import Sharing
from tuner.graph.tensor import DType
from tuner.target.device import CACHE_LINE


@node
class Register(Expr):
    name: str
    dtype: DType
    vector: bool

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Address:
    buffer: str
    offset: Index


Argument = Register | Const | Index | Address | int


@dataclass(frozen=True)
class Let:
    """`op` is a primitive, or moves data between memory, lanes and registers."""

    target: Register
    op: str
    args: tuple[Argument, ...]


@dataclass(frozen=True)
class Assign:
    target: Register
    value: Register | Const


@dataclass(frozen=True)
class Write:
    """An instruction with no result: a form of store, a prefetch or a fence."""

    op: str
    args: tuple[Argument, ...]


@dataclass(frozen=True)
class Scratch:
    """Memory that the running thread owns until the end of the enclosing block."""

    name: str
    dtype: DType
    elements: int
    offset: int = 0


@dataclass(frozen=True)
class For:
    counter: Axis
    start: Index
    stop: Index
    sharing: Sharing
    body: tuple[Statement, ...]


@dataclass(frozen=True)
class Team:
    """Every thread runs the body, and they divide its shared loops. They wait only at the end."""

    body: tuple[Statement, ...]


Statement = Let | Assign | Write | Scratch | For | Team


@dataclass(frozen=True, eq=False)
class Routine:
    """A lowered kernel."""

    kernel: Kernel
    body: tuple[Statement, ...]
    scratch_bytes: int
    """For each thread."""


def lay_out_scratch(body: Sequence[Statement], top: int = 0) -> tuple[tuple[Statement, ...], int]:
    """Gives each `Scratch` its offset, as on a stack. Also returns the bytes needed."""
    placed, peak = [], top
    for statement in body:
        if isinstance(statement, Scratch):
            statement = replace(statement, offset=top)
            top += whole_lines(statement.elements * statement.dtype.size)
        elif isinstance(statement, For | Team):
            inner, inner_peak = lay_out_scratch(statement.body, top)
            statement, peak = replace(statement, body=inner), max(peak, inner_peak)
        placed.append(statement)
    return tuple(placed), max(peak, top)


def whole_lines(size: int) -> int:
    return ceil(size / CACHE_LINE) * CACHE_LINE
