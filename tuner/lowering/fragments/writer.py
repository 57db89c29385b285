"""Writes the loops that compute matrices, a fragment at a time.

Any formula of a row and one more axis is computed at the points that a thread holds. Each reduction in it is a
product, which a unit takes; or a reduction of rows, whose terms are such a matrix again; or else a plain loop, with
accumulators for each point. So attention, or a chain of products, needs no rule of its own.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import product
from math import ceil, prod
from typing import Literal

from tuner.graph.expr import Expr, Load, all_of, const, select, within
from tuner.graph.index import Axis, Index, as_index, unflatten
from tuner.graph.node import N, Node, find, postorder, replace, substitute
from tuner.graph.reduction import Loop, Reduce
from tuner.graph.tensor import DType
from tuner.loops.nests import Store
from tuner.loops.schedule import WarpTiling
from tuner.loops.statements import Address, Assign, For, Parallel, Register, Write
from tuner.lowering.fragments.matrices import Matrices
from tuner.lowering.fragments.operands import Operand, Packing, SharedTile
from tuner.lowering.fragments.pipeline import Pipeline, Staged
from tuner.lowering.fragments.spans import FRAGMENT, QUAD, Span, Thread, clamped, whole_fragments
from tuner.lowering.fragments.units import Step, stored, unit_for
from tuner.lowering.merging import merge_lanes, merge_team
from tuner.lowering.reductions import outermost_reductions
from tuner.lowering.values import Values
from tuner.target.device import WARP

_LONGEST_HELD = 128
"""A row of so many values is held whole, and a product inside a loop takes so many terms in one step."""
_MOST_UNROLLED_STEPS = 2
"""Of multiply-adds on 16 terms. Each is up to a thousand instructions, which are slow to compile."""
_MOST_READ_AHEAD = 48 << 10
"""Bytes of shared memory, for a matrix that is no operand."""
_RUN = 8
"""Halves that a thread stores at once."""

Point = tuple[int, int]
"""The number of one of a thread's rows, and of a vector in it."""
Fragments = dict[Point, Sequence[Expr]]


class FragmentWriter:
    """Of one launch, in which a task is a block of one matrix."""

    def __init__(self, values: Values, matrices: Matrices, tiling: WarpTiling, packing: Packing) -> None:
        self.values, self.matrices, self.tiling, self.packing = values, matrices, tiling, packing
        blocks = ceil(matrices.row.extent / tiling.rows), ceil(matrices.column.extent / tiling.columns)
        self.task = Axis(values.fresh_name("task"), matrices.batch.extent * prod(blocks))
        self.batch, down, across = unflatten(self.task, (matrices.batch.extent, *blocks))
        number = Axis(values.fresh_name("thread"), tiling.threads)
        self.thread = Thread(number, in_pairs=bool(tiling.tensor_cores))
        warp = unflatten(number // WARP, (tiling.warps_down, tiling.warps_across))
        self.rows = _span(matrices.row, down, tiling.rows, warp[0], tiling.warps_down)
        self.columns = _span(matrices.column, across, tiling.columns, warp[1], tiling.warps_across)
        self._pipelines: dict[Axis, Pipeline] = {}
        self._results: dict[object, Fragments] = {}

    def write(self) -> None:
        values = self.values
        with values.sealed() as region:
            with values.inside(self.task) as task, self._loop(self.thread.number, buffers=1):
                self._store(
                    [substitute(store, {self.matrices.batch: self.batch}) for store in self.matrices.stores]
                )
            values.add(For(self.task, as_index(0), as_index(self.task.extent), "grid", tuple(task)))
        values.add(Parallel(tuple(region)))

    def _store(self, stores: Sequence[Store]) -> None:
        columns = self.columns
        places = self._places(columns)
        # All the threads of a row hold the values that have no column.
        is_first = within(columns.start + columns.own_start + self.thread.member, 0, 0)
        results = self._at([store.value for store in stores], columns)
        for (row, vector), formulas in results.items():
            at, is_row, is_column = places[row, vector]
            for number, (store, value) in enumerate(zip(stores, formulas, strict=True)):
                has_columns = columns.axis in store.offset.free
                if self._is_exchanged(store):
                    if vector % 2:
                        both = results[row, vector - 1][number], value
                        self._store_exchanged(store, both, vector - 1, at, is_row)
                elif has_columns or vector == 0:
                    exists = all_of([is_row, is_column if has_columns else is_first])
                    self.values.write_where(exists, store.tensor.name, substitute(store.offset, at), value)

    def _is_exchanged(self, store: Store) -> bool:
        """A thread's halves lie in pairs. Stored as they are, they would fill only half of each sector."""
        column = self.columns.axis
        is_aligned = column.extent % _RUN == 0 and ((store.offset - column) % _RUN).within(0, 0)
        is_in_pairs = self.thread.in_pairs and store.tensor.dtype.is_half
        return (
            is_in_pairs
            and is_aligned
            and store.offset.stride(column) == 1
            and len(self.columns.fragments) % 2 == 0
        )

    def _store_exchanged(
        self, store: Store, both: Sequence[Expr], fragment: int, at: dict[Node, Node], is_row: Expr
    ) -> None:
        """Of two fragments, from that one on. A quad's threads exchange their values, so that each has one run."""
        values, columns = self.values, self.columns
        first = columns.start + columns.fragments[fragment]
        run, exists = clamped(first // _RUN + self.thread.member, columns.axis.extent // _RUN)
        offset = values.scalar_index(substitute(store.offset, at | {columns.axis: run * _RUN}))
        arguments = values.of(all_of([is_row, exists])), *(values.of(each, vector=True) for each in both)
        values.add(Write("store_exchanged", (Address(store.tensor.name, offset), *arguments)))

    def _places(self, columns: Span) -> dict[Point, tuple[dict[Node, Node], Expr, Expr]]:
        """For each point: its position, which is clamped, and whether its row and its columns exist."""
        rows, thread = self.rows, self.thread
        down = [clamped(rows.start + row, rows.axis.extent) for row in thread.rows(rows)]
        across = [clamped(columns.start + column, columns.axis.extent) for column in thread.columns(columns)]
        return {
            (i, j): ({rows.axis: row, columns.axis: column}, is_row, is_column)
            for (i, (row, is_row)), (j, (column, is_column)) in product(enumerate(down), enumerate(across))
        }

    def _at(self, formulas: Sequence[N], columns: Span) -> dict[Point, list[N]]:
        """The formulas at each point. Their reductions have been run, and stand as registers."""
        reductions = outermost_reductions(*formulas)
        self._run(reductions, columns)
        held: list[tuple[Reduce | Load, Fragments]] = [
            (r, self._results[self._key(r, columns)]) for r in reductions
        ]
        held += self._read_ahead(formulas, columns)
        found = {}
        for point, (at, _, _) in self._places(columns).items():
            for part, results in held:
                own = point if columns.axis in part.free else (point[0], 0)
                at.update(
                    zip(part.results if isinstance(part, Reduce) else [part], results[own], strict=True)
                )
            found[point] = [replace(formula, at) for formula in formulas]
        return found

    def _read_ahead(self, formulas: Sequence[Node], columns: Span) -> Iterator[tuple[Load, Fragments]]:
        """A matrix that a loop walks, such as a mask, is copied in its pipeline like an operand."""
        parts = postorder(formulas, lambda part: not isinstance(part, Reduce | Index))
        axes, thread = (self.rows.axis, columns.axis), self.thread
        for read in (part for part in parts if isinstance(part, Load) and part.free.issuperset(axes)):
            fits = self.rows.size * columns.size * read.dtype.size * self.tiling.buffers <= _MOST_READ_AHEAD
            is_copy = read.dtype.is_float and not find(Reduce, read) and Operand.of(read, *axes).copy_width
            if not (fits and is_copy) or (depth := self._depth(read, columns.start)) == self._depth():
                continue
            if (key := self._key(read, columns)) not in self._results:
                tile = self._stage(read, self.rows, columns)
                rows, vectors = thread.rows(self.rows), thread.columns(columns)
                with self.values.hoisted_to(depth):
                    self._results[key] = {
                        (i, j): [tile.read(self.values, rows[i], vectors[j])]
                        for i, j in self._places(columns)
                    }
            yield read, self._results[key]

    def _key(self, part: Reduce | Load, columns: Span) -> object:
        """The same for the same numbers in the same threads, whatever the axis of the columns is called."""
        if columns.axis not in part.free:
            return part
        renamed = substitute(part, {columns.axis: Axis("along", columns.axis.extent)})
        return renamed, columns.start, columns.size, columns.own_start, columns.own_size

    def _run(self, reductions: Sequence[Reduce], columns: Span) -> None:
        """Each in the outermost loop that determines it. Those of one kind and range run as one loop."""
        alike: dict[tuple[int, Loop, bool, bool], list[Reduce]] = {}
        for reduce in reductions:
            is_product = bool(self.matrices.factors(reduce, columns.axis))
            is_of_rows = columns.axis not in reduce.free
            depth = self._depth(reduce) if is_of_rows else self._depth(reduce, columns.start)
            alike.setdefault((depth, reduce.loops[0], is_product, is_of_rows), []).append(reduce)
        for (depth, loop, is_product, is_of_rows), siblings in alike.items():
            if siblings := [reduce for reduce in siblings if self._key(reduce, columns) not in self._results]:
                run = (
                    self._multiply if is_product else self._reduce_rows if is_of_rows else self._reduce_points
                )
                with self.values.hoisted_to(depth):
                    results = run(siblings, loop, columns)
                self._results.update(
                    zip([self._key(each, columns) for each in siblings], results, strict=True)
                )

    def _depth(self, *formulas: Node) -> int:
        return max(map(self.values.depth_of, (self.thread.number, *formulas)))

    def _multiply(self, products: Sequence[Reduce], loop: Loop, columns: Span) -> list[Fragments]:
        values, zero = self.values, const(0, DType.FLOAT32)
        points = list(self._places(columns))
        sums = [{point: values.accumulator(zero, vector=True) for point in points} for _ in products]
        factors = [found for each in products if (found := self.matrices.factors(each, columns.axis))]
        is_inner = len(values.blocks) - 1 > self._depth() or any(find(Reduce, left) for left, _ in factors)
        with self._chunks(loop, _LONGEST_HELD if is_inner else 0) as terms:
            for pair, accumulators in zip(factors, sums, strict=True):
                unit = unit_for(pair, self.tiling)
                left, right = (stored(factor, unit) for factor in pair)
                lefts = self._held(left, terms) if find(Reduce, left) else self._stage(left, self.rows, terms)
                rights = self._stage(right, columns, terms)
                step = partial(
                    Step, values, self.thread, self.rows, columns, right=rights, accumulators=accumulators
                )
                if not isinstance(lefts, Staged):
                    for first, own in zip(terms.fragments, lefts, strict=True):
                        unit.multiply(step(first=first, left=own))
                elif unit.operands or len(terms.fragments) <= _MOST_UNROLLED_STEPS:
                    for first in terms.fragments:
                        unit.multiply(step(first=first, left=lefts))
                else:
                    counter = Axis(values.fresh_name("terms"), len(terms.fragments))
                    with values.inside(counter) as body:
                        unit.multiply(step(first=counter * FRAGMENT, left=lefts))
                    values.add(
                        For(
                            counter,
                            as_index(0),
                            as_index(counter.extent),
                            "serial",
                            tuple(body),
                            may_unroll=False,
                        )
                    )
                unit.finish(values, accumulators.values())
        return [{point: [values.current(total)] for point, total in each.items()} for each in sums]

    def _held(self, left: Expr, terms: Span) -> list[list[Expr]]:
        """A left operand in registers: for each fragment of terms, a vector for each row."""
        places = self._places(terms)
        vectors: list[list[Expr]] = [[] for _ in terms.fragments]
        for point, (value,) in self._at([left], terms).items():
            vectors[point[1]].append(select(places[point][2], value, 0))
        return vectors

    def _stage(self, value: Expr, lines: Span, terms: Span) -> Staged:
        """In the pipeline of the innermost loop that changes it."""
        operand = self.packing(Operand.of(value, lines.axis, terms.axis))
        layout = self.thread.in_pairs, self.tiling.swizzled
        tile = SharedTile(operand, lines.start, lines.size, terms.start, terms.size, *layout)
        return self._pipelines[self.values.blocks[self._depth(*tile.formulas)].marker].stage(tile)

    def _reduce_rows(self, reductions: Sequence[Reduce], loop: Loop, _: Span) -> list[Fragments]:
        values, rows = self.values, range(len(self.thread.rows(self.rows)))
        totals = [
            [[values.accumulator(init, vector=True) for init in each.reducer.init] for _ in rows]
            for each in reductions
        ]
        with self._chunks(loop, max(_LONGEST_HELD, self.columns.own_size)) as terms:
            places = self._places(terms)
            for reduce, registers in zip(reductions, totals, strict=True):
                so_far = [[values.current(register) for register in row] for row in registers]
                for point, taken in self._at(reduce.terms, terms).items():
                    so_far[point[0]] = _taking_in(reduce, so_far[point[0]], taken, places[point][2])
                self._assign({r: v for row in rows for r, v in zip(registers[row], so_far[row], strict=True)})

        def merged(reduce: Reduce, registers: list[Register]) -> list[Expr]:
            of_thread = merge_lanes(values, reduce.reducer, registers)
            return [values.current(total) for total in merge_team(values, reduce.reducer, of_thread, QUAD)]

        return [
            {(row, 0): merged(reduce, registers[row]) for row in rows}
            for reduce, registers in zip(reductions, totals, strict=True)
        ]

    def _reduce_points(self, reductions: Sequence[Reduce], loop: Loop, columns: Span) -> list[Fragments]:
        values, points = self.values, list(self._places(columns))
        totals = [self._accumulators(reduce, points, columns.axis) for reduce in reductions]
        start, stop = self._at([loop.start, loop.stop], columns)[0, 0]  # the same in all threads of the block
        with self._steps(loop.span, stop - start) as step:
            position, exists = clamped(start + step, loop.axis.extent)
            after: dict[Register, Expr] = {}
            for reduce, registers in zip(reductions, totals, strict=True):
                terms = [substitute(term, {loop.axis: position}) for term in reduce.terms]
                before = {
                    register: values.current(register) for each in registers.values() for register in each
                }
                for point, taken in self._at(terms, columns).items():
                    so_far = [before[register] for register in registers[point]]
                    after.update(
                        zip(registers[point], _taking_in(reduce, so_far, taken, exists), strict=True)
                    )
            self._assign(after)
        held = {register: values.current(register) for register in after}
        return [{point: [held[register] for register in each[point]] for point in points} for each in totals]

    def _accumulators(
        self, reduce: Reduce, points: Sequence[Point], column: Axis
    ) -> dict[Point, list[Register]]:
        """The points of a row share those that do not vary along it, such as an online softmax's largest score."""
        made: dict[tuple[int, Point], Register] = {}
        found: dict[Point, list[Register]] = {point: [] for point in points}
        for number, axes in enumerate(reduce.axes_of_accumulators):
            for point in points:
                own = number, point if column in axes else (point[0], 0)
                if own not in made:
                    made[own] = self.values.accumulator(reduce.reducer.init[number], vector=column in axes)
                found[point].append(made[own])
        return found

    def _assign(self, formulas: dict[Register, Expr]) -> None:
        computed = {
            register: self.values.of(formula, register.vector) for register, formula in formulas.items()
        }
        for register, value in computed.items():
            self.values.add(Assign(register, value))

    @contextmanager
    def _chunks(self, loop: Loop, longest_whole: int) -> Iterator[Span]:
        size = self.tiling.terms
        size = whole_fragments(loop.span) if loop.span <= max(longest_whole, size) else size
        with self._steps(ceil(loop.span / size)) as step:
            yield Span.whole(loop.axis, loop.start + step * size, size)

    @contextmanager
    def _steps(self, count: int, taken: Index | None = None) -> Iterator[Index]:
        """Opens a loop, unless it has just one step. Data may decide that fewer are taken."""
        if count == 1:
            yield as_index(0)
            return
        counter = Axis(self.values.fresh_name("step"), count)
        with self._loop(counter, min(self.tiling.buffers, count), taken):
            yield counter

    @contextmanager
    def _loop(self, counter: Axis, buffers: int, taken: Index | None = None) -> Iterator[None]:
        stop = self.values.scalar_index(taken or as_index(counter.extent))
        pipeline = self._pipelines[counter] = Pipeline(
            self.values, counter, self.thread.number, buffers, self.tiling.in_groups
        )
        with self.values.inside(counter) as body:
            yield
        sharing: Literal["threads", "serial"] = "threads" if counter is self.thread.number else "serial"
        # Unrolled, a pipeline would hold the addresses of all its steps in registers.
        self.values.add(For(counter, as_index(0), stop, sharing, pipeline.around(body), pipeline.is_empty))
        pipeline.drain()


def _span(axis: Axis, block: Index, size: int, warp: Index, warps: int) -> Span:
    return Span(axis, block * size, size, warp * (size // warps), size // warps)


def _taking_in(reduce: Reduce, so_far: Sequence[Expr], terms: Sequence[Expr], exists: Expr) -> list[Expr]:
    updated = reduce.reducer.updated(so_far, terms)
    return [select(exists, new, old) for new, old in zip(updated, so_far, strict=True)]
