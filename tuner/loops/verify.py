"""Checks what the printers take for granted of a routine, and what a C compiler would let pass."""

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from tuner.graph.expr import Const, Lookup, const
from tuner.graph.index import Axis, Index
from tuner.graph.node import find
from tuner.graph.primitives import PRIMITIVES
from tuner.graph.tensor import DType
from tuner.loops.statements import (
    LOADS,
    MOVES,
    MULTIPLIES,
    SIGNALS,
    STORES,
    Address,
    Argument,
    Assign,
    Branch,
    For,
    Let,
    Parallel,
    Register,
    Routine,
    Scratch,
    Statement,
    Write,
)


class InvalidRoutineError(Exception):
    """A fault of a pass, never of the schedule."""


class _Buffer(NamedTuple):
    dtype: DType
    elements: int
    role: Literal["input", "output", "tile"]


@dataclass(frozen=True)
class _Scope:
    buffers: ChainMap[str, _Buffer]
    registers: ChainMap[Register, str]
    """With the operation that defined each."""
    counters: frozenset[Axis] = frozenset()
    is_top: bool = True
    is_parallel: bool = False
    is_divergent: bool = False
    """Whether the threads of a team may be at different statements."""
    runs: bool = True
    """False in a loop that has no steps."""

    def inner(self) -> "_Scope":
        return replace(
            self, buffers=self.buffers.new_child(), registers=self.registers.new_child(), is_top=False
        )


def verify(routine: Routine) -> None:
    """Raises InvalidRoutineError unless all of this holds:

    - Registers, counters and buffers are defined once, before their uses, and in scope there.
    - Operations are known, and a primitive's operands are all vectors or all scalars, like its result.
    - Only accumulators are assigned, with values of their own type.
    - Each access has its buffer's type, and one of an argument starts inside it.
    - No input is written, and every output is.
    - Parallel regions stand at the top, use no outer register, and hold all the loops that threads share.
    - Every thread of a team reaches each barrier, and each product of fragments.
    """
    kernel, verifier = routine.kernel, _Verifier()
    buffers = {tensor.name: _Buffer(tensor.dtype, tensor.elements, "input") for tensor in kernel.inputs}
    buffers |= {tensor.name: _Buffer(tensor.dtype, tensor.elements, "output") for tensor in kernel.outputs}
    verifier.block(routine.body, _Scope(ChainMap(buffers), ChainMap()))
    for output in kernel.outputs:
        _require(output.name in verifier.written or not output.elements, "an output is never written", output)


class _Verifier:
    def __init__(self) -> None:
        self.written: set[str] = set()
        self._names: set[str] = set()

    def block(self, statements: Sequence[Statement], scope: _Scope) -> None:
        for statement in statements:
            match statement:
                case Let(target, op):
                    self._let(statement, scope)
                    self._define(target.name)
                    scope.registers[target] = op
                case Assign(target, value):
                    _check_argument(value, scope)
                    _require(scope.registers.get(target) == "accumulator", "it is no accumulator", statement)
                    _require(_type_of(value) == _type_of(target), "the types differ", statement)
                case Write(op, args):
                    self._write(op, args, scope)
                case Scratch(name, dtype, elements):
                    self._define(name)
                    scope.buffers[name] = _Buffer(dtype, elements, "tile")
                case For():
                    self._loop(statement, scope)
                case Branch(condition, rare, usual):
                    _check_argument(condition, scope)
                    _require(_type_of(condition) == (DType.BOOL, False), "it is no scalar bool", condition)
                    for side in (rare, usual):
                        self.block(side, replace(scope.inner(), is_divergent=True))
                case Parallel(body):
                    _require(scope.is_top, "a parallel region is nested")
                    self.block(body, replace(scope.inner(), registers=ChainMap(), is_parallel=True))

    def _define(self, name: str) -> None:
        _require(name not in self._names, "it is defined twice", name)
        self._names.add(name)

    def _loop(self, loop: For, scope: _Scope) -> None:
        self._define(loop.counter.name)
        for end in (loop.start, loop.stop):
            _check_argument(end, scope)
        _require(scope.is_parallel or loop.sharing in ("serial", "team"), "no threads share it", loop.counter)
        inner = replace(
            scope.inner(),
            counters=scope.counters | {loop.counter},
            is_divergent=scope.is_divergent or loop.sharing == "team",
            runs=scope.runs and (loop.stop - loop.start).bounds[1] > 0,
        )
        self.block(loop.body, inner)

    def _let(self, let: Let, scope: _Scope) -> None:
        for argument in let.args:
            _check_argument(argument, scope)
        if let.op in LOADS:
            _check_access(let.args[0], let.target, scope)
        elif let.op in PRIMITIVES or let.op == "cast":
            kinds = {isinstance(argument, Register) and argument.vector for argument in let.args}
            _require(kinds == {let.target.vector}, "it mixes vectors and scalars", let)
        else:
            _require(let.op in MOVES, "the operation is unknown", let)

    def _write(self, op: str, args: Sequence[Argument], scope: _Scope) -> None:
        for argument in args:
            _check_argument(argument, scope)
        _require(op in {*STORES, *SIGNALS, *MULTIPLIES, "copy_async"}, "the operation is unknown", op)
        _require(op != "barrier" or not scope.is_divergent, "part of a team could miss a barrier")
        for total in args[MULTIPLIES.get(op, slice(0))]:
            is_accumulator = isinstance(total, Register) and scope.registers[total] == "accumulator"
            _require(is_accumulator, "it is no accumulator", total)
            _require(not scope.is_divergent, "part of a warp could miss a product")
        if op == "copy_async":
            to, source = (argument for argument in args if isinstance(argument, Address))
            _require(scope.buffers[to.buffer].role == "tile", "only a tile takes a copy", to)
            _check_access(source, const(0, scope.buffers[to.buffer].dtype), scope)
        if op in STORES:
            *_, value = (argument for argument in args if isinstance(argument, Register | Const))
            buffer = _check_access(args[0], const(0, DType.UINT8) if op == "store_rounded" else value, scope)
            _require(scope.buffers[buffer].role != "input", "an input is written", buffer)
            self.written.add(buffer)


def _check_access(address: Argument, value: Register | Const, scope: _Scope) -> str:
    assert isinstance(address, Address)
    buffer, (lowest, highest) = scope.buffers[address.buffer], address.offset.bounds
    _require(buffer.dtype is value.dtype, "the buffer has another type", address)
    if buffer.role != "tile":  # whose offsets subtract an origin that intervals cannot cancel
        _require(0 <= lowest <= highest < buffer.elements or not scope.runs, "it may lie outside", address)
    return address.buffer


def _check_argument(argument: Argument, scope: _Scope) -> None:
    match argument:
        case Register():
            _require(argument in scope.registers, "the register is not in scope", argument)
        case Address(buffer, offset):
            _require(buffer in scope.buffers, "the buffer is not in scope", buffer)
            _check_argument(offset, scope)
        case Index():
            _require(argument.free <= scope.counters, "a counter is not in scope", argument)
            for lookup in find(Lookup, argument):
                _require(isinstance(lookup.value, Register | Const), "an index holds a formula", argument)
                _check_argument(lookup.value, scope)  # type: ignore[arg-type]


def _type_of(value: Register | Const) -> tuple[DType, bool]:
    return value.dtype, isinstance(value, Register) and value.vector


def _require(holds: bool, fault: str, subject: object = None) -> None:
    if not holds:
        raise InvalidRoutineError(fault if subject is None else f"{subject}: {fault}")
