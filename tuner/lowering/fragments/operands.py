"""The operands of products, as tiles in shared memory: how they lie there, and how a block fills them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil, gcd, prod

from tuner.graph.expr import Apply, Expr, Load, Position, all_of, apply, const, load, lookup, select, within
from tuner.graph.index import Axis, Clamp, Index, as_index
from tuner.graph.node import Node, find, rewrite, substitute
from tuner.graph.stage import Stage
from tuner.graph.tensor import DType
from tuner.lowering.fragments.spans import LANES, clamped
from tuner.lowering.lanes import lane_axis, lane_of

_COPY_BYTES = (16, 8, 4)
"""What an asynchronous copy can move."""
_PIECE, _ALL_BANKS = 16, 128
"""In bytes. A swizzle keeps each 128 bytes of a source together, where copies that scatter them are far slower."""
_MOST_GROWTH = 4
"""Of a constant that is packed. Windows that overlap make the copy larger."""
TRUE = const(True, DType.BOOL)


@dataclass(frozen=True)
class Operand:
    """A matrix of lines, which are the product's rows or its columns, by terms."""

    value: Expr
    line: Axis
    term: Axis

    @staticmethod
    def of(value: Expr, line: Axis, term: Axis) -> "Operand":
        """Equal matrices are equal operands, whatever their axes were called."""
        own = Axis("line", line.extent), Axis("term", term.extent)
        return Operand(substitute(value, {line: own[0], term: own[1]}), *own)

    @cached_property
    def run(self) -> Axis:
        """The axis along which its largest source lies in memory."""
        return in_memory_order(self.value, [self.line, self.term])[-1]

    @cached_property
    def copy_width(self) -> int | None:
        """The most elements that an asynchronous copy can take at once, if the operand is only copied."""
        widths = (size // self.value.dtype.size for size in _COPY_BYTES)
        return next((width for width in widths if self._is_copied_by(width)), None)

    @cached_property
    def width(self) -> int:
        """How many elements a thread takes at once."""
        if self.copy_width:
            return self.copy_width
        reads = [read for read in find(Load, self._in_runs(LANES)) if lane_of(read)]
        is_aligned = all(_is_aligned(read, LANES) for read in reads)
        return LANES if self.run.extent % LANES == 0 and is_aligned else 1

    def packed(self, name: str) -> "tuple[Operand, Stage] | None":
        """One that is copied 16 bytes at a time, from a stage. None if it is already, or the stage is too large."""
        width = _COPY_BYTES[0] // self.value.dtype.size
        term = Axis(self.term.name, ceil(self.term.extent / width) * width)
        others = sorted(self.value.free - {self.line, self.term}, key=str)
        shape = tuple(axis.extent for axis in (*others, self.line, term))
        sources = sum({read.tensor.name: read.tensor.elements for read in find(Load, self.value)}.values())
        if self.copy_width == width or prod(shape) > _MOST_GROWTH * max(sources, 1024):
            return None

        def element(at: tuple[Index, ...]) -> Expr:
            inside, is_term = clamped(at[-1], self.term.extent)
            places = dict(zip((*others, self.line, self.term), (*at[:-1], inside), strict=True))
            return select(is_term, substitute(self.value, places), 0)

        stage = Stage.define(name, shape, element)
        return Operand(load(stage.output, [*others, self.line, term]), self.line, term), stage

    def _in_runs(self, width: int) -> Expr:
        runs = Axis("runs", self.run.extent // width)
        return substitute(self.value, {self.run: runs * width + _lanes(width)})

    def _is_copied_by(self, width: int) -> bool:
        return self.run.extent % width == 0 and as_copy(self._in_runs(width), width) is not None


class Packing:
    """Gives constant operands copies that are made at load time."""

    def __init__(self, constants: set[str]) -> None:
        self._constants = constants
        self._packed: dict[Operand, Operand] = {}
        self.stages: list[Stage] = []

    def __call__(self, operand: Operand) -> Operand:
        if operand not in self._packed:
            self._packed[operand] = operand
            is_constant = all(read.tensor.name in self._constants for read in find(Load, operand.value))
            if is_constant and (found := operand.packed(f"packed{len(self.stages)}")):
                self._packed[operand] = found[0]
                self.stages.append(found[1])
        return self._packed[operand]


@dataclass(frozen=True)
class Cell:
    """What one thread puts into a tile at once."""

    offset: Index
    value: Expr
    exists: Expr
    """False for the threads that the last cells leave idle."""

    def in_vectors(self) -> "list[Cell]":
        """A copy may be wider than a vector."""
        if (lane := lane_of(self.offset)) is None or lane.extent <= LANES:
            return [self]
        parts = ({lane: lane_axis(LANES) + first} for first in range(0, lane.extent, LANES))
        return [Cell(substitute(self.offset, at), substitute(self.value, at), self.exists) for at in parts]


@dataclass(frozen=True)
class SharedTile:
    """Part of an operand. Lines past its end repeat earlier ones, and terms past its end are 0."""

    operand: Operand
    first_line: Index
    lines: int
    first_term: Index
    terms: int
    in_pairs: bool
    """Whether its readers' vectors are pairs of elements."""
    swizzled: bool
    """If so, it is cut into panels of short runs, and the pieces of a run change places by the run's number."""

    @property
    def run_bytes(self) -> int:
        """From one run to the next. Those that a warp reads at once must lie in different banks."""
        dtype, (_, along) = self.operand.value.dtype, self._oriented(self.lines, self.terms)
        if self.swizzled:
            return gcd(along * dtype.size, _ALL_BANKS)
        # Half a warp at a time reads pairs of floats: 32 bytes from each of four runs.
        is_wide = self.in_pairs and self.is_along_terms and not dtype.is_half
        return along * dtype.size + (32 if is_wide else 16)

    @property
    def panel_bytes(self) -> int:
        return self._oriented(self.lines, self.terms)[0] * self.run_bytes

    @property
    def is_along_terms(self) -> bool:
        return self.operand.run is self.operand.term

    @property
    def elements(self) -> int:
        return self.lines * self.terms if self.swizzled else self.panel_bytes // self.operand.value.dtype.size

    @property
    def formulas(self) -> tuple[Node, ...]:
        return self.operand.value, self.first_line, self.first_term

    def offset(self, line: Index, term: Index) -> Index:
        across, along = (line, term) if self.is_along_terms else (term, line)
        size, run_bytes = self.operand.value.dtype.size, self.run_bytes
        run, panel = run_bytes // size, self.panel_bytes // size
        if not self.swizzled:
            return across * run + along
        # A quad reads 32 bytes of a run of floats at once, or one float from every other run.
        is_wide = self.in_pairs and not self.operand.value.dtype.is_half
        piece = (2 if is_wide else 1) * _PIECE // size
        pieces, alike = run // piece, 2 if is_wide and not self.is_along_terms else _ALL_BANKS // run_bytes
        place = _xor(along // piece % pieces, across // alike % pieces, pieces)
        return along // run * panel + across * run + place * piece + along % piece

    @property
    def cells(self) -> int:
        return self.lines * self.terms // self.operand.width

    def cell(self, number: Index) -> Cell:
        """Neighbouring ones are neighbours in memory too, so the loads of a warp that takes them coalesce."""
        operand, width = self.operand, self.operand.width
        cell, in_a_run = number.clamp(0, self.cells - 1), self._oriented(self.lines, self.terms)[1] // width
        place = cell // in_a_run, cell % in_a_run * width + _lanes(width)
        line, term = place if self.is_along_terms else reversed(place)
        inside, is_term = clamped(self.first_term + term, operand.term.extent)
        at = {operand.line: clamped(self.first_line + line, operand.line.extent)[0], operand.term: inside}
        value = select(is_term, substitute(operand.value, at), 0)
        return Cell(self.offset(line, term), value, within(number, 0, self.cells - 1))

    def _oriented(self, lines: int, terms: int) -> tuple[int, int]:
        return (lines, terms) if self.is_along_terms else (terms, lines)


def as_copy(value: Expr, width: int) -> tuple[Load, Expr] | None:
    """The load and the condition, if `value` is `width` aligned elements of memory where that holds, or else 0."""
    match value:
        case Load() if width == 1 or _is_aligned(value, width):
            return value, TRUE
        case Apply("select", (condition, inner, zero)) if zero is const(0, value.dtype):
            if not lane_of(condition) and (copy := as_copy(inner, width)):
                return copy[0], all_of([condition, copy[1]])
    return None


def in_memory_order(value: Expr, axes: Sequence[Axis]) -> list[Axis]:
    """As in the largest source that they walk, the one with the shortest step last."""
    sources = [read for read in find(Load, value) if not read.free.isdisjoint(axes)]
    largest = max(sources, key=lambda read: read.tensor.elements, default=None)
    return sorted(axes, key=lambda axis: -_first_step(largest.offset, axis) if largest else 0)


def _xor(a: Index, b: Index, count: int) -> Index:
    """Of two numbers below `count`."""
    if b.within(0, 0):
        return a
    return lookup(apply("xor", Position(a, DType.INT32), Position(b, DType.INT32)), count - 1)


def _lanes(width: int) -> Index:
    return lane_axis(width) if width > 1 else as_index(0)


def _is_aligned(read: Load, width: int) -> bool:
    lane = lane_axis(width)
    return read.offset.stride(lane) == 1 and ((read.offset - lane) % width).within(0, 0)


def _first_step(offset: Index, axis: Axis) -> float:
    """How far the offset moves from the axis's first value to its second, apart from any clamping."""
    plain = rewrite(offset, lambda part: part.index if isinstance(part, Clamp) else part)
    origin = dict.fromkeys(plain.free, as_index(0))
    step = substitute(plain, origin | {axis: as_index(1)}) - substitute(plain, origin)
    return float("inf") if step.terms or not step.constant else abs(step.constant)
