"""The nodes that turn formulas into a kernel: stores, output loops and tiles.

Nothing here says where a value is computed. Each goes in the innermost loop that it depends on, so a
reduction that a whole row shares, or a tile that several rows share, is computed once.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from typing import TypeGuard

from tuner.graph.expr import Expr, Guarded
from tuner.graph.index import Axis, Index
from tuner.graph.node import Node, Replacements, node
from tuner.graph.reduction import Loop, Nest, Reduce, Reducer, Steps
from tuner.graph.tensor import DType, Tensor


@node
class Store(Node):
    tag = "Store"
    tensor: Tensor
    offset: Index
    value: Expr

    def parts(self) -> tuple[Node, ...]:
        return self.offset, self.value

    def rebuild(self, new: Replacements) -> Store:
        return Store(self.tensor, new(self.offset), new(self.value))

    def __str__(self) -> str:
        return f"{self.tensor.name}[{self.offset}] = {self.value}"


@node
class Each(Nest):
    """Stores, for each point of some loops. A whole kernel is one of these, with no loops."""

    tag = "Each"
    loops: tuple[Loop, ...]
    effects: tuple[Store | Each, ...]

    def parts(self) -> tuple[Node, ...]:
        return *self.loops, *self.effects

    def rebuild(self, new: Replacements) -> Each:
        return Each(tuple(map(new, self.loops)), tuple([new(effect) for effect in self.effects]))

    def __str__(self) -> str:
        head = f"for {', '.join(map(str, self.loops))}:" if self.loops else "kernel:"
        return "\n".join([head, *map(str, self.effects)]).replace("\n", "\n  ")


@node
class Tile(Nest):
    """An array in scratch memory, with `value` at `offset` for each point of the loops."""

    tag = "Tile"
    loops: tuple[Loop, ...]
    offset: Index
    value: Expr

    @property
    def elements(self) -> int:
        return self.offset.bounds[1] + 1

    @property
    def is_arranged(self) -> bool:
        """Whether its loops have their order and steps already."""
        return isinstance(self.value, Folding) or any(loop.steps != Steps() for loop in self.loops)

    @property
    def amended(self) -> Tile | None:
        """The tile that it copies but where a guard fails. It takes over that memory, which nothing else may read."""
        match self.value:
            case Guarded(Fetch(tile, offset)) if offset is self.offset:
                return tile
        return None

    @property
    def is_shared(self) -> bool:
        """Whether all threads fill one copy together, rather than each its own."""
        return any(loop.steps.sharing != "serial" for loop in self.loops)

    def parts(self) -> tuple[Node, ...]:
        return *self.loops, self.offset, self.value

    def rebuild(self, new: Replacements) -> Tile:
        return Tile(tuple(map(new, self.loops)), new(self.offset), new(self.value))

    def __str__(self) -> str:
        return f"tile({', '.join(map(str, self.loops))}: {self.value})"


@node
class Folding(Expr):
    """As a tile's value: at each step of `block`, the accumulators at `places` take in `terms`."""

    tag = "Folding"
    reducer: Reducer
    terms: tuple[Expr, ...]
    block: Index
    places: tuple[Index, ...]
    """In the tile, in rising order."""
    dtype: DType

    def parts(self) -> tuple[Node, ...]:
        return *self.terms, self.block, *self.places

    def rebuild(self, new: Replacements) -> Folding:
        terms, places = tuple(map(new, self.terms)), tuple(map(new, self.places))
        return Folding(self.reducer, terms, new(self.block), places, self.dtype)

    def __str__(self) -> str:
        return f"{self.reducer.name} over {self.block}({', '.join(map(str, self.terms))})"


@node
class Fetch(Expr):
    tag = "Fetch"
    tile: Tile
    offset: Index
    dtype: DType

    def parts(self) -> tuple[Node, ...]:
        return self.tile, self.offset

    def rebuild(self, new: Replacements) -> Fetch:
        return Fetch(new(self.tile), new(self.offset), self.dtype)

    def __str__(self) -> str:
        return f"{self.tile}[{self.offset}]"


@node
class OneArray(Expr):
    """Whether the caller has given the same memory for these two arguments."""

    tag = "OneArray"
    source: Tensor
    result: Tensor
    dtype = DType.BOOL

    def __str__(self) -> str:
        return f"({self.source.name} is {self.result.name})"


@node
class Request(Expr):
    """Asks memory for the line that lies so many bytes `beyond` `tensor[offset]`, even outside the tensor."""

    tag = "Request"
    tensor: Tensor
    offset: Index
    beyond: Index
    level: int
    """Of the cache that it goes to."""
    dtype = DType.BOOL

    def parts(self) -> tuple[Node, ...]:
        return self.offset, self.beyond

    def rebuild(self, new: Replacements) -> Request:
        return Request(self.tensor, new(self.offset), new(self.beyond), self.level)

    def __str__(self) -> str:
        return f"{self.tensor.name}[{self.offset}] + {self.beyond}"


@node
class Prefetching(Expr):
    """`value`. Computing it makes the request, once for all the values that share that."""

    tag = "Prefetching"
    value: Expr
    request: Request
    dtype: DType

    def parts(self) -> tuple[Node, ...]:
        return self.value, self.request

    def rebuild(self, new: Replacements) -> Prefetching:
        return Prefetching(new(self.value), new(self.request), self.dtype)

    def __str__(self) -> str:
        return f"prefetching({self.request}, {self.value})"


def awaits_steps(part: Node) -> TypeGuard[Reduce | Tile]:
    """Whether this is an inner nest whose loops are fitted, named and stepped once all is placed."""
    return isinstance(part, Reduce) or (isinstance(part, Tile) and not part.is_arranged)


class FreshAxes:
    """Makes axes that are named nowhere else, given a prefix that is."""

    def __init__(self, prefix: str) -> None:
        self._names: Iterator[str] = (f"{prefix}{number}" for number in count())

    def __call__(self, extent: int) -> Axis:
        return Axis(next(self._names), extent)
