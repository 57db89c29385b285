"""The last form before text: loops over instructions, with every decision made."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from tuner.fusion.kernel import Kernel
from tuner.graph.expr import Const, Expr
from tuner.graph.index import Axis, Index
from tuner.graph.node import node
from tuner.graph.reduction import Sharing
from tuner.graph.tensor import DType
from tuner.loops.schedule import Schedule


@node
class Register(Expr):
    tag = "Register"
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

LOADS = frozenset(["load", "load_aligned", "load_pairs", "load_strided", "gather", "gather_window"])
STORES = frozenset(
    [
        "store",
        "store_aligned",
        "store_pairs",
        "store_strided",
        "store_rounded",
        "store_exchanged",
        "scatter",
        "scatter_where",
        "stream",
    ]
)
MOVES = frozenset(
    [
        *(
            "accumulator",
            "position",
            "within",
            "is_same",
        ),  # scalars from an initial value, an index or addresses
        *("splat", "iota", "first", "any", "swap", "zip_low", "zip_high"),  # between lanes
        *("shuffle", "across_warps", "from_member"),  # between the threads of a team
        *("fragment", "load_fragment", "load_fragment_transposed"),  # halves, packed for tensor cores
    ]
)
MULTIPLIES = {
    **dict.fromkeys(["dot_rows", "dot_columns"], slice(1)),
    **dict.fromkeys(["mma_float16", "mma_bfloat16", "mma_tf32", "mma_float32"], slice(2)),
    **dict.fromkeys(["group_mma_float16", "group_mma_bfloat16"], slice(5, None)),
}
"""Each with the arguments that are the accumulators to which it adds."""
SIGNALS = frozenset(
    [
        *("prefetch", "stream_fence", "barrier", "commit_copies", "wait_for_copies"),
        *("release_tiles", "commit_products", "wait_for_products"),  # for warpgroups
    ]
)


@dataclass(frozen=True)
class Let:
    """`op` is a primitive, a cast, or one of `LOADS` and `MOVES`."""

    target: Register
    op: str
    args: tuple[Argument, ...]


@dataclass(frozen=True)
class Assign:
    target: Register
    value: Register | Const


@dataclass(frozen=True)
class Write:
    """An instruction with no result: `copy_async`, or one of `STORES`, `MULTIPLIES` and `SIGNALS`."""

    op: str
    args: tuple[Argument, ...]


Memory = Literal["scratch", "shared", "private"]
"""A CPU thread's scratch, or a GPU's between two launches; a team's shared memory; a GPU thread's registers."""


@dataclass(frozen=True)
class Scratch:
    """An array that lives until its last use in the enclosing block."""

    name: str
    dtype: DType
    elements: int
    memory: Memory
    offset: int = 0


@dataclass(frozen=True)
class For:
    counter: Axis
    start: Index
    stop: Index
    sharing: Sharing | Literal["team", "threads"]
    """A team takes the steps in turn. With "threads", each thread of a block has exactly one."""
    body: tuple[Statement, ...]
    may_unroll: bool = True
    """Whether the compiler may copy the body."""


@dataclass(frozen=True)
class Branch:
    """Runs `rare` if the scalar `condition` holds, and otherwise `usual`."""

    condition: Register | Const
    rare: tuple[Statement, ...]
    usual: tuple[Statement, ...]


@dataclass(frozen=True)
class Parallel:
    """Every thread runs the body, and they divide its shared loops. They wait only at the end.

    It stands at the top of a routine, whose arrays it may use, but no registers.
    """

    body: tuple[Statement, ...]

    @property
    def tasks(self) -> int:
        return max(
            loop.counter.extent for loop in self.body if isinstance(loop, For) and loop.sharing == "grid"
        )


Statement = Let | Assign | Write | Scratch | For | Branch | Parallel


def statements_in(body: Iterable[Statement]) -> Iterator[Statement]:
    """At any depth."""
    for statement in body:
        yield statement
        for block in blocks_in(statement).values():
            yield from statements_in(block)


def buffers_in(body: Iterable[Statement]) -> set[str]:
    """Those that are read or written."""
    instructions = (each for each in statements_in(body) if isinstance(each, Let | Write))
    return {
        argument.buffer for each in instructions for argument in each.args if isinstance(argument, Address)
    }


def blocks_in(statement: Statement) -> dict[str, tuple[Statement, ...]]:
    """The statements directly inside it, by the name of their field."""
    if isinstance(statement, Branch):
        return {"rare": statement.rare, "usual": statement.usual}
    return {"body": statement.body} if isinstance(statement, For | Parallel) else {}


@dataclass(frozen=True, eq=False)
class Routine:
    """A lowered kernel."""

    kernel: Kernel
    schedule: Schedule
    body: tuple[Statement, ...]
    lanes: int
    scratch_bytes: int
    """For each thread of a CPU, or for all of a GPU."""
    shared_bytes: int
    """For each team."""
    needs_64_bits: bool
    """For its indices."""
    setup: tuple[Routine, ...] = ()
    """Run at load time. They write the inputs that no call supplies."""
