"""Prints routines. It decides nothing: a dialect only says how its language spells threads and functions."""

from collections.abc import Iterator, Sequence
from math import isinf, isnan
from typing import Protocol

from tuner.graph.expr import Const, Lookup
from tuner.graph.index import Axis, Clamp, Div, Index, Mod
from tuner.graph.tensor import DType
from tuner.lowering.statements import (
    Address,
    Argument,
    Assign,
    For,
    Let,
    Register,
    Scratch,
    Statement,
    Team,
    Write,
)

INDENT = "    "
MEMORY_TYPES = {DType.FLOAT32: "float", DType.INT32: "int32_t", DType.INT64: "int64_t", DType.BOOL: "uint8_t"}
_REGISTER_TYPES = {DType.FLOAT32: "f32", DType.INT32: "i32", DType.INT64: "i64", DType.BOOL: "b32"}
_INFIX = {"add": "+", "sub": "-", "mul": "*"}


class Dialect(Protocol):
    def team(self, body: Sequence[str]) -> Iterator[str]:
        """Lines that run `body` on every thread, each with its own `scratch`."""

    def loop(self, loop: For, head: str) -> Iterator[str]:
        """Lines that open a loop, given its plain C head."""


def print_statements(statements: Sequence[Statement], dialect: Dialect) -> Iterator[str]:
    for statement in statements:
        match statement:
            case Let(target, "accumulator", (initial,)):
                yield f"{_type(target)} {target} = {_argument(initial)};"
            case Let(target):
                yield f"const {_type(target)} {target} = {_computation(statement)};"
            case Assign(target, value):
                yield f"{target} = {_argument(value)};"
            case Write():
                yield f"{_write(statement)};"
            case Scratch(name, dtype, elements, offset):
                element = MEMORY_TYPES[dtype]
                yield f"{element} *const {name} = ({element} *)(scratch + {offset}); /* [{elements}] */"
            case For(counter, start, stop, _, body):
                head = (
                    f"for (int64_t {counter} = {_index(start)}; {counter} < {_index(stop)}; {counter}++) {{"
                )
                yield from dialect.loop(statement, head)
                yield from indented(print_statements(body, dialect))
                yield "}"
            case Team(body):
                yield from dialect.team(list(print_statements(body, dialect)))


def indented(lines: Iterator[str] | Sequence[str]) -> Iterator[str]:
    return (INDENT + line for line in lines)


def _computation(let: Let) -> str:
    target, args = let.target, [_argument(arg) for arg in let.args]
    match let.op, let.args:
        case "load", (Address() as address,) if target.dtype is not DType.BOOL:
            return _element(address)
        case "position", _:
            return f"({_type(target)})({args[0]})"
        case "within", _:
            return f"-({args[1]} <= {args[0]} && {args[0]} <= {args[2]})"
        case "neg", _:
            return f"-({args[0]})"
        case op, _ if op in _INFIX or (op == "div" and target.dtype.is_float):
            return f"{args[0]} {_INFIX.get(op, '/')} {args[1]}"
        case "cast", (Register() | Const() as source,):
            suffix = f"{_type(source)}_{_type(target)}"
        case "gather", (_, Register() as offsets, _):
            suffix = f"{_type(target)}_{_type(offsets)}"
        case op, (*_, Register() | Const() as last) if op != "splat":
            suffix = _type(last)
        case _:
            suffix = _type(target)
    return f"ft_{let.op}_{suffix}({', '.join(args)})"


def _write(write: Write) -> str:
    match write.op, write.args:
        case "store", (Address() as address, Register() | Const() as value) if value.dtype is not DType.BOOL:
            return f"{_element(address)} = {_argument(value)}"
    types = [_type(arg) for arg in reversed(write.args) if isinstance(arg, Register | Const)]
    return f"{'_'.join(['ft', write.op, *types])}({', '.join(map(_argument, write.args))})"


def _type(value: Register | Const) -> str:
    return ("v" if isinstance(value, Register) and value.vector else "") + _REGISTER_TYPES[value.dtype]


def _element(address: Address) -> str:
    return f"{address.buffer}[{_index(address.offset)}]"


def _argument(argument: Argument) -> str:
    match argument:
        case Address():
            return f"&{_element(argument)}"
        case Index():
            return _index(argument)
        case Const():
            return _literal(argument)
    return str(argument)


def _literal(constant: Const) -> str:
    value = constant.value
    if constant.dtype is DType.BOOL:
        return "-1" if value else "0"
    if not constant.dtype.is_float:
        bits = 8 * constant.dtype.size
        return (
            f"INT{bits}_MIN"
            if value == -(1 << bits - 1)
            else f"INT64_C({value})"
            if bits == 64
            else str(value)
        )
    if isnan(value):
        return '__builtin_nanf("")'
    if isinf(value):
        return "-__builtin_inff()" if value < 0 else "__builtin_inff()"
    return f"{constant.dtype.numpy.type(value)!s}f"


def _index(index: Index) -> str:
    """In 64 bits, as every counter is."""
    summands = [_atom(atom) if factor == 1 else f"{factor} * {_atom(atom)}" for atom, factor in index.terms]
    if index.constant or not summands:
        summands.append(str(index.constant))
    return " + ".join(summands).replace("+ -", "- ")


def _atom(atom: Index) -> str:
    match atom:
        case Axis(name):
            return name
        case Clamp(index, low, high):
            return f"ft_clamp({_index(index)}, {low}, {high})"
        case Lookup(Register() | Const() as value, high):
            return f"ft_clamp({_argument(value)}, 0, {high})"
        case Div(index, divisor) | Mod(index, divisor):
            lift = max(-(index.bounds[0] // divisor), 0)  # C rounds toward zero
            lifted = index + lift * divisor
            dividend = _index(lifted) if lifted.terms[0][0] is lifted else f"({_index(lifted)})"
            if isinstance(atom, Mod):
                return f"({dividend} % {divisor})"
            return f"({dividend} / {divisor}{f' - {lift}' if lift else ''})"
    raise TypeError(f"cannot print {atom}")
