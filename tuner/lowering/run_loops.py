"""Runs nests as loops: unrolled, vectorised, peeled, and jammed with their siblings.

Unrolling a loop copies its body. The copies of a reduction inside it bind the same axes, which makes them
siblings, so they share one loop and one set of loads: that is all a register tile is.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import product
from typing import cast

from tuner.fusion.kernel import Kernel
from tuner.graph.expr import Alternative, Case, Expr, Guarded, const, is_usual, select, within
from tuner.graph.index import Axis, Index
from tuner.graph.node import Node, find, postorder, substitute
from tuner.graph.reduction import Loop, Nest, Reduce, Steps
from tuner.loops.nests import Each, Folding, Store, Tile
from tuner.loops.schedule import Schedule, Unschedulable
from tuner.loops.sites import is_parallel
from tuner.loops.statements import (
    Assign,
    Branch,
    For,
    Memory,
    Parallel,
    Routine,
    Scratch,
    Statement,
    Write,
)
from tuner.lowering.lanes import lane_axis, lane_of
from tuner.lowering.lockstep import require_lockstep
from tuner.lowering.merging import merge, merge_interleaved, merge_lanes, merge_team
from tuner.lowering.pieces import Piece, guard_changes, pieces
from tuner.lowering.reductions import outermost_reductions
from tuner.lowering.transposes import Column, load_squares, store_squares
from tuner.lowering.values import Values
from tuner.target.device import GpuLimits


@dataclass(frozen=True)
class Instance:
    """One nest's body, at one point of a register tile."""

    nest: Nest
    remaining: Nest
    """The body, with the loops that are still to open."""
    slot: tuple[int, ...] = ()
    """Which step of each unrolled loop this is."""
    active: int | None = None
    """The lanes in use, if one of the nest's own loops runs along them."""


def run_loops(root: Each, kernel: Kernel, schedule: Schedule, lanes: int) -> Routine:
    writer = _LoopWriter(kernel, schedule, lanes)
    writer.kernel(root)
    routine = writer.values.routine(kernel, schedule)
    if schedule.interleave > 1 and routine.shared_bytes:  # so that the teams' tiles start in different banks
        routine = replace(routine, shared_bytes=routine.shared_bytes + (16 if schedule.vectors else 8))
    if routine.shared_bytes * (schedule.block_threads // schedule.team) > GpuLimits().tile_bytes_per_block:
        raise Unschedulable("the tiles do not fit in shared memory")
    return routine


class _LoopWriter:
    def __init__(self, kernel: Kernel, schedule: Schedule, lanes: int) -> None:
        self.on_gpu, self.team, self.peel = schedule.sharing == "grid", schedule.team, schedule.peel
        self.interleave = schedule.interleave
        self.values = Values(lanes, on_gpu=self.on_gpu)
        self.streamed = {tensor.name for tensor in kernel.final if schedule.stream}

    def kernel(self, root: Each) -> None:
        if shared := [tile for tile in find(Tile, root) if tile.is_shared]:
            self._allocate(shared)
            with self._parallel():
                for siblings in self._by_loops(shared):
                    self._fill(siblings)
        if any(isinstance(effect, Each) and is_parallel(effect.loops) for effect in root.effects):
            with self._parallel():
                self._perform(root.effects)
        else:
            self._perform(root.effects)
            self._fence()

    @contextmanager
    def _parallel(self) -> Iterator[None]:
        with self.values.sealed() as body:
            yield
            self._fence()
        if self.interleave > 1:
            require_lockstep(body)
        self.values.add(Parallel(tuple(body)))

    def _fence(self) -> None:
        if self.streamed:
            self.values.add(Write("stream_fence", ()))

    def _prepare(self, roots: Sequence[Node]) -> None:
        """Computes what gains from being computed for a whole register tile at once."""
        self._run_ready_nests(roots)
        load_squares(self.values, roots)

    def _perform(self, effects: Sequence[Node]) -> None:
        self._prepare(effects)
        if stores := [effect for effect in effects if isinstance(effect, Store)]:
            with self._once_for_the_team():
                self._store([Column(store.tensor.name, store.offset, store.value) for store in stores])
        for siblings in self._by_loops([effect for effect in effects if isinstance(effect, Each)]):
            self._iterate(
                siblings, lambda copies: self._perform([e for c in copies for e in c.remaining.body])
            )

    def _store(self, columns: Sequence[Column]) -> None:
        for column in store_squares(self.values, columns):
            self.values.write(column.buffer, column.offset, column.value, column.buffer in self.streamed)

    @contextmanager
    def _once_for_the_team(self) -> Iterator[None]:
        once = Loop.over(Axis("once", 1)).stepping(Steps(team=self.team))
        with self._steps(once, Piece(0, 1, 1)):
            yield

    def _is_teamwork(self, loops: Sequence[Loop]) -> bool:
        """Teams do not nest: inside a loop that one has divided, each thread is on its own."""
        return any(loop.steps.team > 1 for loop in loops) and not self.values.team_is_divided

    def _run_ready_nests(self, roots: Sequence[Node]) -> None:
        """Runs every reduction, tile and guard under `roots` that the open loops determine."""
        values = self.values
        pending = list(postorder(roots, lambda part: is_usual(part) and self._is_pending(part)))
        nests = [part for part in pending if isinstance(part, Reduce | Tile) and values.is_computable(part)]
        guards = [part for part in pending if isinstance(part, Guarded) and values.is_computable(part)]
        behind_a_branch = {
            reduce
            for guard in guards
            for reduce in (outermost_reductions(guard.value) if isinstance(guard, Alternative) else ())
            if reduce.free == guard.value.free
        }
        for siblings in self._by_loops([nest for nest in nests if nest not in behind_a_branch]):
            if siblings := list(filter(self._is_pending, siblings)):
                with values.hoisted_to(values.depth_of(siblings[0])):
                    if isinstance(siblings[0], Reduce):
                        self._reduce(cast(list[Reduce], siblings))
                    else:
                        self._allocate(cast(list[Tile], siblings))
                        self._fill(siblings)
        branches: dict[tuple[type, int], list[Guarded]] = {}
        for guard in guards:
            branches.setdefault((type(guard), values.depth_of(guard)), []).append(guard)
        for (_, depth), alike in branches.items():
            with values.hoisted_to(depth):
                self._branch(alike)

    def _is_pending(self, part: Node) -> bool:
        if isinstance(part, Reduce):
            return part.results[0] not in self.values.known
        return part not in self.values.known and part not in self.values.tiles

    def _branch(self, guards: Sequence[Guarded]) -> None:
        """One branch for them all, so that their fallbacks are a register tile too."""
        values = self.values
        # A team fills its tiles together, and its threads may take different sides.
        shared = postorder([guard.fallback for guard in guards], self._is_pending)
        tiles = [part for part in shared if isinstance(part, Tile) and values.is_computable(part)]
        skips = isinstance(guards[0], Alternative)
        self._run_ready_nests(
            [*tiles, *(x for g in guards for x in ((g.fails,) if skips else (g.value, g.fails)))]
        )
        if not (guards := list(filter(self._is_pending, guards))):
            return
        condition = values.any_of([guard.fails for guard in guards])
        results = [values.accumulator(const(0, guard.dtype), lane_of(guard) is not None) for guard in guards]

        def side(formulas: Sequence[Expr]) -> tuple[Statement, ...]:
            with values.sealed() as body:
                self._prepare(formulas)
                for result, formula in zip(results, formulas, strict=True):
                    values.add(Assign(result, values.of(formula, result.vector)))
            return tuple(body)

        rare = side([guard.fallback.value if skips else guard.as_select for guard in guards])
        values.add(Branch(condition, rare, side([guard.value for guard in guards])))
        values.known.update(zip(guards, results, strict=True))

    def _by_loops(self, nests: Sequence[Nest]) -> list[list[Nest]]:
        groups: dict[object, list[Nest]] = {}
        for nest in nests:
            alike = nest.loops, self.values.depth_of(nest), lane_of(nest) is None
            groups.setdefault(alike, []).append(nest)
        return list(groups.values())

    def _allocate(self, tiles: Sequence[Tile]) -> None:
        for tile in tiles:
            if amended := tile.amended:
                self._run_ready_nests([amended])
                self.values.tiles[tile] = self.values.tiles[amended]
                continue
            name = self.values.tiles[tile] = self.values.fresh_name("tile")
            elements = tile.elements * (self.values.lanes if lane_of(tile) else 1)
            self.values.add(Scratch(name, tile.value.dtype, elements, self._memory_for(tile)))

    def _memory_for(self, tile: Tile) -> Memory:
        if not self.on_gpu or tile.is_shared:
            return "scratch"
        return "shared" if self._is_teamwork(tile.loops) else "private"

    def _fill(self, tiles: Sequence[Nest]) -> None:
        values = self.values

        def column(tile: Tile, at: Tile) -> Column:
            return Column(values.tiles[tile], values.place_in_tile(tile, at.offset), at.value)

        def fill(copies: list[Instance]) -> None:
            points = [(cast(Tile, copy.nest), cast(Tile, copy.remaining)) for copy in copies]
            self._amend([column(tile, at) for tile, at in points if tile.amended])
            points = [(tile, at) for tile, at in points if not tile.amended]
            self._prepare([part for _, at in points for part in at.body])
            # What the cases of one tile share fills the registers, so such tiles go one after the other.
            if all(isinstance(tile.value, Case) for tile, _ in points):
                points.sort(key=lambda point: tiles.index(point[0]))
            self._fold([(tile, at.value) for tile, at in points if isinstance(at.value, Folding)])
            # Each thread fills its own copy of a private tile.
            with self._once_for_the_team() if cast(Tile, tiles[0]).is_shared else nullcontext():
                self._store([column(tile, at) for tile, at in points if not isinstance(at.value, Folding)])

        # The first barrier lets the team finish reading whatever this memory held.
        barrier = [Write("barrier", (self.team * self.interleave,))] * self._is_teamwork(tiles[0].loops)
        self.values.blocks[-1].statements += barrier
        self._iterate(tiles, fill)
        self.values.blocks[-1].statements += barrier

    def _amend(self, columns: Sequence[Column]) -> None:
        """Stores guarded values over their usual ones, if a guard fails."""
        if guards := [cast(Guarded, column.value) for column in columns]:
            self._run_ready_nests([guard.fails for guard in guards])
            condition = self.values.any_of([guard.fails for guard in guards])
            with self.values.sealed() as body:
                self._prepare([guard.as_select for guard in guards])
                self._store([replace(c, value=g.as_select) for c, g in zip(columns, guards, strict=True)])
            self.values.add(Branch(condition, tuple(body), ()))

    def _fold(self, steps: Sequence[tuple[Tile, Folding]]) -> None:
        """An accumulator that the copies in a register tile share is read and written once."""
        values = self.values
        before: dict[tuple[str, Index], Expr] = {}
        for tile, step in steps:
            places = [(values.tiles[tile], values.place_in_tile(tile, place)) for place in step.places]
            new = [place for place in places if place not in before]
            for place, init in zip(places, step.reducer.init, strict=True):
                if place in new:
                    held = values.current(values.read(*place, init.dtype))
                    before[place] = select(within(step.block, 0, 0), init, held)
            after = step.reducer.updated([before[place] for place in places], step.terms)
            for place, value in zip(places, after, strict=True):
                if place in new:
                    values.write(*place, value)

    def _reduce(self, reductions: Sequence[Reduce]) -> None:
        values, loops = self.values, reductions[0].loops
        in_outer_lanes = lane_of(reductions[0]) is not None
        across_lanes = not in_outer_lanes and any(loop.steps.lanes > 1 for loop in loops)
        vector = in_outer_lanes or across_lanes
        slots = list(product(*(range(loop.steps.unroll) for loop in loops)))
        accumulators = {
            (cast(Nest, reduce), slot): [values.accumulator(init, vector) for init in reduce.reducer.init]
            for reduce in reductions
            for slot in slots
        }

        def accumulate(copies: list[Instance]) -> None:
            self._prepare([term for copy in copies for term in copy.remaining.body])
            for copy in _with_few_operands_live(copies):
                step, registers = cast(Reduce, copy.remaining), accumulators[copy.nest, copy.slot]
                before = [values.current(register) for register in registers]
                after = step.reducer.updated(before, step.terms)
                if copy.active is not None:  # idle lanes keep what they had
                    busy = within(lane_axis(values.lanes), 0, copy.active - 1)
                    after = [select(busy, new, old) for new, old in zip(after, before, strict=True)]
                for register, value in zip(registers, [values.of(new, vector) for new in after], strict=True):
                    values.add(Assign(register, value))

        self._iterate(reductions, accumulate)
        for reduce in reductions:
            totals = merge(values, reduce.reducer, [accumulators[reduce, slot] for slot in slots])
            if across_lanes:
                totals = merge_lanes(values, reduce.reducer, totals)
            if self._is_teamwork(loops) and self.interleave > 1:
                totals = merge_interleaved(values, reduce.reducer, totals, self.team, self.interleave)
            elif self._is_teamwork(loops):
                totals = merge_team(values, reduce.reducer, totals, self.team)
            values.known.update(zip(reduce.results, totals, strict=True))

    def _iterate(self, siblings: Sequence[Nest], body: Callable[[list[Instance]], None]) -> None:
        self._open([Instance(nest, nest) for nest in siblings], body)

    def _open(self, copies: list[Instance], body: Callable[[list[Instance]], None]) -> None:
        if not copies[0].remaining.loops:
            return body(copies)
        for alike in _by_outermost_loop(copies):
            loop = alike[0].remaining.loops[0]
            in_lanes_already = lane_of(alike[0].nest) or alike[0].active
            lanes = 1 if in_lanes_already else loop.steps.lanes
            width = lanes * loop.steps.unroll
            _check_alignment(loop, width)
            if width != loop.steps.width and isinstance(alike[0].nest.body[-1], Folding):
                raise Unschedulable("a sweep lies inside another loop's lanes")
            inner = [copy.remaining.with_loops(copy.remaining.loops[1:]) for copy in alike]
            cuts = guard_changes(loop.axis, width, inner) if self.peel else ()
            for piece, start in self._in_pieces(loop, pieces(loop, width, cuts)):
                unrolled = []
                for step, first in enumerate(range(0, piece.width, lanes)):
                    active = min(lanes, piece.width - first) if lanes > 1 else None
                    position = {loop.axis: start + first + (lane_axis(active) if active else 0)}
                    unrolled += [
                        Instance(c.nest, substitute(rest, position), (*c.slot, step), active or c.active)
                        for c, rest in zip(alike, inner, strict=True)
                    ]
                self._open(unrolled, body)
        return None

    def _in_pieces(self, loop: Loop, parts: Sequence[Piece]) -> Iterator[tuple[Piece, Index]]:
        """Each piece with the position of a step, while its loop is open."""
        if loop.steps.sharing not in ("static", "dynamic") or len(parts) < 2:
            for piece in parts:
                with self._steps(loop, piece) as start:
                    yield piece, start
            return
        # Threads divide all tasks at once. Piece by piece, one thread could get every odd one.
        with self._steps(loop, Piece(0, 1, loop.axis.extent)) as task:
            for piece in parts:
                with self._steps(Loop(loop.axis, task, task + 1, Steps()), piece) as start:
                    with (
                        self.values.sealed() as statements
                    ):  # or every thread would compute a lone task's tiles
                        yield piece, start
                    self.values.blocks[-1].statements += statements

    @contextmanager
    def _steps(self, loop: Loop, piece: Piece) -> Iterator[Index]:
        """Opens the loop over a piece, unless it has just one step. Gives the position of a step."""
        first, stop = piece.steps_before(loop.start), piece.steps_before(loop.stop)
        by_team = self._is_teamwork([loop])
        if (stop - first).within(1, 1) and loop.steps.sharing == "serial" and not by_team:
            yield first * piece.width + piece.start
            return
        self._run_ready_nests([first, stop])
        counter = Axis(self.values.fresh_name(f"{loop.axis}_"), piece.count)
        first, stop = self.values.scalar_index(first), self.values.scalar_index(stop)
        with self.values.inside(counter, divides_team=by_team) as body:
            yield counter * piece.width + piece.start
        self.values.add(For(counter, first, stop, "team" if by_team else loop.steps.sharing, tuple(body)))


def _with_few_operands_live(copies: list[Instance]) -> list[Instance]:
    """Copies that share one of the many operands go together, so that only the few stay in registers."""
    terms = list(zip(*(copy.remaining.body for copy in copies), strict=False))
    many = max(terms, key=lambda alike: len(set(alike)) % len(alike))  # no copies share what all differ in
    first_use = {term: number for number, term in reversed(list(enumerate(many)))}
    return [copies[number] for number in sorted(range(len(copies)), key=lambda n: first_use[many[n]])]


def _by_outermost_loop(copies: list[Instance]) -> list[list[Instance]]:
    """Copies part ways where a range depends on an unrolled axis."""
    groups: dict[Loop, list[Instance]] = {}
    for copy in copies:
        groups.setdefault(copy.remaining.loops[0], []).append(copy)
    return list(groups.values())


def _check_alignment(loop: Loop, width: int) -> None:
    if lane_of(loop):
        raise Unschedulable(f"the range of {loop.axis} differs between lanes")
    if not loop.is_whole and not all((end % width).within(0, 0) for end in (loop.start, loop.stop)):
        raise Unschedulable(f"the range of {loop.axis} may begin or end inside a step")
