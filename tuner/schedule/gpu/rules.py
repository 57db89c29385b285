"""Schedules for a GPU.

A task belongs to a team of threads, and teams stride over the tasks. A team of one reduces by itself, and
neighbouring threads take neighbouring outputs. A larger team shares the loops of a row, merges by shuffles,
and keeps tiles in shared memory. Teams that reduce down columns are interleaved, so that neighbouring threads still
take neighbouring outputs. A vector is the 16 bytes that one thread moves at once.
"""

from dataclasses import replace
from functools import cached_property, partial
from math import prod

from tuner.analysis.gpu_workload import assess, is_aligned
from tuner.analysis.roofline import Estimate
from tuner.analysis.workload import Workload, is_contiguous
from tuner.graph.expr import Guarded, Load
from tuner.graph.index import Axis
from tuner.graph.node import find
from tuner.graph.reduction import Loop
from tuner.graph.stage import Stage
from tuner.graph.tensor import Tensor
from tuner.loops.contraction import Contraction
from tuner.loops.memory import whole_lines
from tuner.loops.nests import Each, Store, Tile
from tuner.loops.schedule import Schedule, Unschedulable
from tuner.loops.sites import Path
from tuner.lowering.layout import MOST_GAPS
from tuner.lowering.reductions import LONGEST_RUN
from tuner.lowering.sweeps import swept_loop
from tuner.schedule.choices import Chooser, Forced
from tuner.schedule.gpu.products import choose_cells, output_blocks
from tuner.schedule.kernel_analysis import KernelAnalysis, Siblings, names
from tuner.schedule.tile_space import ScratchBudget
from tuner.target.device import WARP, Device

_VECTOR_BYTES, _SECTOR_BYTES, _LINE_BYTES = 16, 32, 128
_MERGE_BYTES = 16 << 10
"""Of a block's shared memory, kept for the partial results of interleaved teams."""
_GLOBAL_LOAD = 3
"""What a product pays for an operand in device memory, where one in shared memory costs 1."""
_PRIVATE_BYTES = 128
"""A thread's own tile is of use only while it fits in registers."""


class GpuRules:
    longest_online_block = 64

    def __init__(self, analysis: KernelAnalysis, device: Device) -> None:
        assert device.limits is not None
        self.analysis, self.device, self.limits = analysis, device, device.limits
        largest = max((*analysis.kernel.inputs, *analysis.kernel.outputs), key=lambda tensor: tensor.bytes)
        self._usual_lanes = 8 if largest.dtype.size * 8 == _VECTOR_BYTES else device.lanes
        self._threads_at_once = device.threads * self.limits.threads_per_multiprocessor
        self._teams = [1 << power for power in range(self.limits.threads_per_block.bit_length())]

    def starts(self) -> list[Forced]:
        analysis = self.analysis
        wide = self._wide(analysis.last_axes[0]) if analysis.last_axes else None
        found: list[Forced] = [{"team": 1, "vector": vector} for vector in dict.fromkeys([wide, None])]
        if column := self._column:
            found += [self._down_columns(column, v) for v in dict.fromkeys([self._wide(column), None])]
        elif analysis.reductions:
            row = self._row[-1] if self._row else None
            vectors = dict.fromkeys([self._wide(row) if row else None, wide])  # along rows, or down columns
            found += [
                {"team": team, "vector": vector} for team in self._promising_teams() for vector in vectors
            ]
        if reused := analysis.reused_axes:
            # A register tile; or a team across the outputs that share an operand, which can then be a tile.
            if rows := next((axis for axis in reused if axis.name != wide), None):
                found.append({"team": 1, "vector": wide, f"unroll.{rows}": 4})
            team = max(team for team in self._teams if team <= min(reused[0].extent, 256))
            found.append({"team": team, "shared": reused[0].name, "vector": None})
        if (
            analysis.transposed
            and not analysis.reductions
            and min(a.extent for a in analysis.transposed) >= WARP // 2
        ):
            rows, columns = analysis.transposed
            square = {
                f"block.{rows}": WARP,
                f"block.{columns}": WARP,
                f"tile.{analysis.loads[0].tensor.name}": 1,
            }
            found.append({"team": WARP, "shared": columns.name, "vector": None, "pad": True, **square})
        if len(self._part_counts) > 1 and not self._row:
            found += [start | {"parts": self._parts_to_fill(start)} for start in found]
        if self._product_blocks:
            outputs = prod(self._product_blocks.values())
            team = max(
                team for team in self._teams if team <= max(min(outputs // 16, 128), outputs // 32, WARP)
            )
            found = [{"team": team, "blocked": True}, *found]
        return found

    @cached_property
    def _column(self) -> Axis | None:
        """The axis of neighbouring tasks, if a reduction reads whole sectors along it and tasks keep in step."""
        analysis = self.analysis
        column = next((axis for axis in reversed(analysis.order) if axis not in self._row), None)
        loops = [loop for reduce in analysis.reductions for loop in reduce.loops]
        if column is None or self._product_blocks or find(Guarded, *(s.body for s in analysis.kernel.stages)):
            return None
        if any(loop.loads or not loop.free.isdisjoint(analysis.axes) for loop in loops):
            return None
        reads = find(Load, *analysis.reductions)
        largest = max(reads, key=lambda read: read.tensor.elements, default=None)
        if largest is None or largest.offset.stride(column) != 1:
            return None
        return column if column.extent * largest.dtype.size >= _SECTOR_BYTES else None

    def _down_columns(self, column: Axis, vector: str | None) -> Forced:
        """A block takes a cache line of each row. It takes less where more blocks cannot come from two passes."""
        lanes = self._usual_lanes if vector else 1
        each = lanes * self.analysis.loads[0].dtype.size
        tasks = prod(axis.extent for axis in self.analysis.axes if axis not in self._row) // lanes
        enough = tasks // self.device.threads if self._row else tasks
        wanted = min(max(enough, _SECTOR_BYTES // each), _LINE_BYTES // each, column.extent // lanes, WARP)
        teams = max(n for n in self._teams if n <= max(wanted, 2))
        threads = max(256, teams * self._threads_at_once // max(tasks, 1)) if self._row else 256
        most = min(threads, teams * self._terms // 4, self.limits.threads_per_block)
        team = max(n for n in self._teams if n * teams <= max(most, WARP, 2 * teams))
        return {"team": team, "interleave": teams, "vector": vector}

    @cached_property
    def _product_blocks(self) -> dict[Axis, int]:
        """Empty unless the outputs are a product of matrices, whose reduction can be swept."""
        analysis, contraction = self.analysis, self.analysis.contraction
        if contraction is None or contraction.range_periods or len(contraction.axes) < 2:
            return {}
        if analysis.gathers and not analysis.multiplies:
            return {}
        return output_blocks(analysis, contraction, self.device.threads)

    def _choose_blocked(self, choose: Chooser, team: int, lanes: int) -> Schedule:
        analysis, last = self.analysis, self.analysis.last_axes[0]
        wide = self._wide(last) if self._product_blocks[last] >= lanes else None
        schedule = Schedule(order=names(analysis.order), sharing="grid", team=team, lanes=lanes)
        turns = names(sorted(analysis.order, key=lambda axis: axis is last))
        schedule = schedule.running(vector=choose.axis("vector", [None], wide, "vectors"), shared=turns)
        sizes = {a: choose.block(a, schedule, lanes, self._product_blocks[a]) for a in analysis.axes}
        return schedule.in_blocks(sizes).with_(peel=False, pad=choose.field("pad", [False], True))

    def _is_blocked(self, schedule: Schedule) -> bool:
        return sum(axis.name in schedule.shared for axis in self.analysis.axes) > 1

    def choose(self, choose: Chooser) -> Schedule:
        analysis = self.analysis
        team = choose.field("team", self._teams, 1, structural=True)
        lanes = choose.field("lanes", [self.device.lanes], self._usual_lanes, structural=True)
        options = [team > 1 and bool(self._product_blocks)]
        if choose("blocked", options, False, self._is_blocked, structural=True):
            return self._choose_blocked(choose, team, lanes)
        interleaves = [n for n in self._teams if n <= WARP <= n * team <= self.limits.threads_per_block]
        interleave = choose.field(
            "interleave", interleaves if team > 1 and self._column else [], 1, structural=True
        )
        parts = choose.field("parts", self._part_counts, 1, structural=True)
        shared = None
        if team > 1 and parts == 1:
            default = self._row[-1].name if self._row else None
            shared = choose.axis("shared", [None, *names(analysis.axes)], default, "shared")
        vector = choose.axis("vector", [None, *names(analysis.vectorisable)], None, "vectors")
        unroll = {
            axis.name: choose(f"unroll.{axis}", [2, 4], 1, partial(Schedule.unroll_of, axis=axis))
            for axis in analysis.axes
            if axis.name != shared and axis.extent >= 4 * (lanes if axis.name == vector else 1)
        }
        schedule = Schedule(order=names(analysis.order), sharing="grid", team=team, lanes=lanes, parts=parts)
        schedule = schedule.running(vector=vector, shared=[*filter(None, [shared])], unroll=unroll)
        sizes = {
            axis: choose.block(axis, schedule, lanes, self._block(axis, schedule)) for axis in analysis.axes
        }
        if interleave > 1:
            if any(axis.extent % size for axis, size in sizes.items()):
                raise Unschedulable("interleaved teams would part ways in the last task")
            return schedule.in_blocks(sizes).with_(interleave=interleave, peel=False)
        # Peeling a guard gives neighbouring threads different code.
        peel = (
            choose.field("peel", [False, True], team > 1 and not analysis.contraction)
            if analysis.has_guards
            else True
        )
        return schedule.in_blocks(sizes).with_(peel=peel, pad=choose.field("pad", [team > 1], False))

    def close_calls(self, schedule: Schedule, estimate: Estimate) -> list[Forced]:
        return []

    def budget(self, schedule: Schedule) -> ScratchBudget:
        of_a_block = self.limits.tile_bytes_per_block
        of_a_team = of_a_block * schedule.team // max(schedule.team, WARP)
        if schedule.interleave > 1:
            of_a_team = (of_a_block - _MERGE_BYTES) // schedule.interleave

        def capacity(path: Path, taken: int) -> int:
            if schedule.interleave > 1 and all(loop.axis is not self._column for loop in path):
                return 0  # further out, it would not be filled in the column's lanes
            alone = schedule.team == 1 or any(loop.steps.team > 1 for loop in path)
            return _PRIVATE_BYTES if alone else int(of_a_team / (1 + MOST_GAPS * schedule.pad)) - taken

        owners = self._threads_at_once // schedule.team
        lanes = schedule.lanes or self.device.lanes
        budget = ScratchBudget(
            lanes, owners, capacity, near=of_a_block, far=of_a_block, copies_transposes=schedule.team > 1
        )
        # The tiles of a product are many, and a large one crowds out the rest.
        return (
            replace(budget, near=of_a_block // 4, load_cost=_GLOBAL_LOAD)
            if self._is_blocked(schedule)
            else budget
        )

    def sweep_sizes(self, stage: Stage, schedule: Schedule) -> list[int | None]:
        swept = swept_loop(stage)
        assert swept is not None
        reduce, loop = swept
        if not self._is_blocked(schedule):
            return [None]
        if len(reduce.results) > 1:
            return [1]
        others = prod(other.span for other in reduce.loops) // loop.span
        # A block of a chain is also what the product before computes at once, which takes some channels.
        is_chain = others > 1 and len(self.analysis.reductions) > 1
        sizes = [
            min(max(terms // others, 1), loop.span) for terms in ((144, 72) if is_chain else (32, 16, 64))
        ]
        sizes = [size for size in sizes if loop.span // size <= LONGEST_RUN]
        # Within another sweep, shared memory is short, and only the long rows of a matrix repay it.
        return [None, *sizes] if schedule.sweeps and (others > 1 or loop.span < 128) else [*sizes, None]

    def choose_tile_loops(
        self, choose: Chooser, tensor: Tensor, contraction: Contraction, schedule: Schedule
    ) -> Schedule:
        return choose_cells(choose, tensor, contraction, schedule, schedule.lanes or self.device.lanes)

    def choose_inner(self, choose: Chooser, root: Each, schedule: Schedule) -> Schedule:
        for nest in Siblings.within(root):
            schedule = self._choose_steps(choose, nest, schedule)
        tiles = [tile for tile in find(Tile, root) if any(a.name in schedule.shared for a in tile.binds())]
        team_bytes = sum(_bytes(tile, schedule) for tile in tiles)
        budget = self.limits.tile_bytes_per_block
        sizes = (
            [schedule.team] if schedule.team > WARP else [size for size in self._teams if WARP <= size <= 512]
        )
        if schedule.interleave > 1:
            sizes = [schedule.team * schedule.interleave]
        if not (sizes := [size for size in sizes if size // schedule.team * team_bytes <= budget]):
            raise Unschedulable("the tiles do not fit in shared memory")
        threads = choose.field(
            "block_threads", sizes, max(size for size in sizes if size <= 256 or size == sizes[0])
        )
        at_once = self.device.threads * max(self.limits.threads_per_multiprocessor // threads, 1)
        grids = [min(waves * at_once, self.limits.blocks) for waves in (1, 4, 32)]
        return schedule.with_(
            block_threads=threads, most_blocks=choose.field("most_blocks", grids, grids[-1])
        )

    def assess(self, root: Each, schedule: Schedule) -> tuple[Workload, Estimate]:
        return assess(root, schedule, self.analysis.kernel, self.device)

    @cached_property
    def _row(self) -> list[Axis]:
        """The inner output axes, which one task covers whole so that it computes their reductions once."""
        order = self.analysis.order
        shares = (
            n for n, axis in enumerate(order) if any(axis not in r.free for r in self.analysis.reductions)
        )
        first = next(shares, len(order))
        varies_again = any(not r.free.isdisjoint(order[:1]) for r in self.analysis.reductions)
        return order[max(first, int(varies_again)) :]

    def _block(self, axis: Axis, schedule: Schedule) -> int:
        width = schedule.steps(axis, self._usual_lanes).width
        return (
            axis.extent
            if axis in self._row
            else width * (schedule.team if axis.name in schedule.shared else 1)
        )

    def _wide(self, axis: Axis) -> str | None:
        """The axis's name, if 16-byte accesses along it are aligned in the outputs and the largest input."""
        accesses: list[Store | Load] = [*self.analysis.stores, *self.analysis.loads[:1]]
        offsets = [access.offset for access in accesses if axis in access.offset.free]
        aligned = all(is_aligned(offset, axis, self._usual_lanes) for offset in offsets)
        return axis.name if aligned and axis in self.analysis.vectorisable else None

    @cached_property
    def _terms(self) -> int:
        return max(prod(loop.span for loop in reduce.loops) for reduce in self.analysis.reductions)

    def _promising_teams(self) -> list[int]:
        """One that gives each thread a few vectors of a row, a smaller one, and for few rows the largest."""
        terms, longest = self._terms, self.analysis.longest_reduction

        def team_within(most: int) -> int:
            return max(team for team in self._teams if team <= max(most, 2))

        rows, lanes = [reduce.loops[-1] for reduce in self.analysis.reductions], self._usual_lanes
        is_wide = any(
            is_aligned(read.offset, row.axis, lanes) for read in self.analysis.loads for row in rows
        )
        vectors = min(row.span for row in rows) // (lanes if is_wide else 1)
        teams = [team_within(min(terms // 8, longest, 256)), team_within(min(terms // 8, vectors, WARP))]
        if prod(axis.extent for axis in self.analysis.axes if axis not in self._row) < self.device.threads:
            teams.append(team_within(longest))
        return list(dict.fromkeys(teams))

    @cached_property
    def _part_counts(self) -> list[int]:
        outputs = sum(tensor.elements for tensor in self.analysis.kernel.outputs)
        counts = (4**power for power in range(1, 7))
        return [
            1,
            *(
                n
                for n in counts
                if 4 * n <= self.analysis.longest_reduction and n * outputs <= 16 * self._threads_at_once
            ),
        ]

    def _parts_to_fill(self, start: Forced) -> int:
        """Enough for every multiprocessor to be busy, while each thread keeps a few terms."""
        team = start["team"]
        assert isinstance(team, int)
        threads = (
            team
            * prod(axis.extent for axis in self.analysis.axes)
            // (self._usual_lanes if start["vector"] else 1)
        )
        counts = [n for n in self._part_counts if 8 * n * team <= self._terms]
        return max((n for n in counts if n * threads <= self._threads_at_once), default=1)

    def _choose_steps(self, choose: Chooser, nest: Siblings, schedule: Schedule) -> Schedule:
        lanes = schedule.lanes or self.device.lanes
        axes = names(loop.axis for loop in nest.loops)
        offsets = [access.offset for access in nest.accesses if isinstance(access, Load)]

        def coalescing(loop: Loop) -> tuple[bool, int]:
            along = [is_contiguous(offset, loop) for offset in offsets if loop.axis in offset.free]
            return bool(along) and all(along) and loop.span >= 8, loop.span

        best = max(reversed(nest.loops), key=coalescing)
        shared = vector = None
        also_shared: tuple[str, ...] = ()
        if schedule.team > 1 and not any(loop.axis.name in schedule.shared for loop in nest.path):
            if (
                self._is_blocked(schedule) and not nest.reduces
            ):  # the rows of such a tile are shorter than the team
                shared, also_shared = best.axis.name, tuple(name for name in axes if name != best.axis.name)
            else:
                shared = choose.axis(
                    f"shared.{axes[0]}", axes, best.axis.name, "shared", structural=nest.has_inner
                )
        if not any(axis.name in schedule.vectors for axis in nest.outer):
            moved = [access.offset for access in nest.accesses if best.axis in access.offset.free]
            fills = best.span >= lanes * (
                schedule.team if shared == best.axis.name and not also_shared else 1
            )
            fills &= schedule.interleave == 1  # vectors would cost the other accesses to a tile their banks
            default = (
                best.axis.name
                if fills and best in nest.vectorisable and all(is_aligned(o, best.axis, lanes) for o in moved)
                else None
            )
            vector = choose.axis(
                f"lanes.{axes[0]}",
                [None, *names(loop.axis for loop in nest.vectorisable)],
                default,
                "vectors",
                structural=nest.has_inner,
            )
        return schedule.running(vector=vector, shared=[*also_shared, *filter(None, [shared])])


def _bytes(tile: Tile, schedule: Schedule) -> int:
    copies = prod(schedule.steps(axis, schedule.lanes or 1).width for axis in tile.free)
    return whole_lines(tile.elements * tile.value.dtype.size) * copies
