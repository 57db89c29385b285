"""Fills the tiles that a loop reads some steps ahead, so that loads overlap arithmetic."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from dataclasses import replace as with_fields
from math import ceil

from tuner.graph.expr import Expr, Load, select, within
from tuner.graph.index import Axis, Index, as_index
from tuner.graph.node import find, substitute
from tuner.loops.statements import Address, For, Scratch, Statement, Write
from tuner.lowering.fragments.operands import Cell, SharedTile, as_copy
from tuner.lowering.lanes import lane_of, separate_lanes
from tuner.lowering.values import Values

_MOST_UNROLLED, _IN_A_GROUP = 16, 8
"""Of a thread's cells of one tile. More would spill, so a loop takes them in groups, and stores each group at once."""
_SWIZZLE_PERIOD = 1024
"""In bytes. Every array takes a multiple, and so starts at one."""


@dataclass(frozen=True)
class Staged:
    """A tile, in the buffer where the current step finds it."""

    tile: SharedTile
    array: str
    start: Index

    def offset(self, line: Index, term: Index) -> Index:
        return self.start + self.tile.offset(line, term)

    def read(self, values: Values, line: Index, term: Index) -> Expr:
        tile, dtype, offset = self.tile, self.tile.operand.value.dtype, self.offset(line, term)
        if tile.swizzled and tile.in_pairs and (lane := lane_of(term if tile.is_along_terms else line)):
            first, second = (values.scalar_index(substitute(offset, {lane: as_index(n)})) for n in (0, 2))
            pairs = Address(self.array, first), second - first, lane.extent
            return values.current(values.let(dtype, True, "load_pairs", *pairs))
        return values.current(values.read(self.array, offset, dtype))


@dataclass
class Pipeline:
    """The tiles that change with one counter. Step `n` reads buffer `n % buffers` of each."""

    values: Values
    counter: Axis
    thread: Axis
    buffers: int
    """With one, a step waits for its own fill."""
    feeds_groups: bool
    _arrays: dict[SharedTile, str] = field(default_factory=dict)

    @property
    def is_empty(self) -> bool:
        return not self._arrays

    def stage(self, tile: SharedTile) -> Staged:
        if tile not in self._arrays:
            self._arrays[tile] = self.values.fresh_name("tile")
        return Staged(tile, self._arrays[tile], self.counter % self.buffers * tile.elements)

    def around(self, body: Sequence[Statement]) -> tuple[Statement, ...]:
        """A step, given its arithmetic. What must precede the loop is added to the current block.

        One barrier in a step is enough: past it, all of this step's buffer is written, and the one that the last
        step read is free.
        """
        values, barrier, ahead = self.values, Write("barrier", (self.thread.extent,)), self.buffers - 1
        if self.is_empty:
            return tuple(body)
        for tile, array in self._arrays.items():
            dtype = tile.operand.value.dtype
            grain = _SWIZZLE_PERIOD // dtype.size
            values.add(Scratch(array, dtype, ceil(tile.elements * self.buffers / grain) * grain, "shared"))
        if ahead:
            values.add(barrier)  # for the last readers of this memory
            for step in range(ahead):
                self._finish(self._begin(as_index(step)))
        values.forget(self.counter)
        with values.inside(self.counter) as fills:
            if not ahead:
                values.add(barrier)
                self._finish(self._begin(self.counter))
            values.add(Write("wait_for_copies", (max(ahead - 1, 0),)))
            if self.feeds_groups:
                values.add(Write("release_tiles", ()))
            values.add(barrier)
            ready = len(fills)
            loaded = self._begin(self.counter + ahead) if ahead else []
            begun = len(fills)
            self._finish(loaded)
        # Tensor cores that run by themselves are given their work first.
        waits = (
            n for n, each in enumerate(body) if isinstance(each, Write) and each.op == "wait_for_products"
        )
        started = next(waits, 0)
        return *fills[:ready], *body[:started], *fills[ready:begun], *body[started:], *fills[begun:]

    def drain(self) -> None:
        """After the loop: its last steps began copies of zeros, which must land before the memory has another use."""
        if not self.is_empty and self.buffers > 1:
            self.values.add(Write("wait_for_copies", (0,)))

    def _begin(self, step: Index) -> list[tuple[str, Cell]]:
        """Starts a step's copies as one group. Of the cells that are computed, which it returns, it only loads."""
        values, computed = self.values, []
        for tile in self._arrays:
            if (turns := ceil(tile.cells / self.thread.extent)) <= _MOST_UNROLLED:
                computed += self._take(tile, step, map(as_index, range(turns)))
                continue
            group = Axis(values.fresh_name("cells"), ceil(turns / _IN_A_GROUP))
            with values.inside(group) as body:
                self._finish(self._take(tile, step, (group * _IN_A_GROUP + n for n in range(_IN_A_GROUP))))
            values.add(
                For(group, as_index(0), as_index(group.extent), "serial", tuple(body), may_unroll=False)
            )
        values.add(Write("commit_copies", ()))
        return computed

    def _take(self, tile: SharedTile, step: Index, turns: Iterable[Index]) -> list[tuple[str, Cell]]:
        """As `_begin`, for the cells that a thread takes in these turns."""
        last, array, computed = self.counter.extent - 1, self._arrays[tile], []
        for turn in turns:
            cell = tile.cell(turn * self.thread.extent + self.thread)
            if self.buffers > 1:
                value = substitute(cell.value, {self.counter: step.clamp(0, last)})
                value = select(within(step, 0, last), value, 0) if tile.operand.copy_width else value
                cell = with_fields(
                    cell, offset=cell.offset + step % self.buffers * tile.elements, value=value
                )
            if (width := tile.operand.copy_width) and (copy := as_copy(cell.value, width)):
                self._copy(array, cell, *copy, width)
            else:
                computed += [(array, part) for part in cell.in_vectors()]
        for read in find(Load, *(cell.value for _, cell in computed)):
            self.values.of(read)
        return computed

    def _finish(self, cells: Sequence[tuple[str, Cell]]) -> None:
        for array, cell in cells:
            self.values.write_where(cell.exists, array, cell.offset, cell.value)

    def _copy(self, array: str, cell: Cell, read: Load, is_needed: Expr, width: int) -> None:
        values = self.values
        to, source = (values.scalar_index(separate_lanes(offset)[0]) for offset in (cell.offset, read.offset))
        arguments = Address(array, to), Address(read.tensor.name, source), width, values.of(is_needed)
        with values.only_if(cell.exists):
            values.add(Write("copy_async", arguments))
