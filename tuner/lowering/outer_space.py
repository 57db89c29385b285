"""The choices for a kernel's output loops on a CPU: lanes, order, register tile and tasks."""

from functools import cached_property, partial
from math import ceil, prod

from tuner.fusion.kernel import Kernel
from tuner.graph.expr import Load, Lookup, Within
from tuner.graph.index import Axis
from tuner.graph.node import find, postorder
from tuner.graph.reduction import Loop, Reduce, Sharing
from tuner.lowering.choices import Chooser
from tuner.lowering.outline import axes_of, outline
from tuner.lowering.schedule import Schedule
from tuner.lowering.workload import cost_of, is_contiguous, kernel_work
from tuner.target.device import Device

UNROLLS = (1, 2, 3, 4, 6, 8)
_WORK_WORTH_A_TASK = 150_000
"""Operations. Less than two tasks' worth does not wake the threads."""
_FEW_OUTPUTS = 16_384
"""The most that one thread merges after a split reduction."""


class OuterSpace:
    def __init__(self, kernel: Kernel, device: Device) -> None:
        self.kernel, self.device = kernel, device
        self.outline = outline(kernel)
        self.axes = self.outline.axes
        self.stores = self.outline.inlined
        self.reductions = find(Reduce, *self.stores)
        self.gathers = find(Lookup, *self.stores)
        self.loads = find(Load, *self.stores)
        ranges = [
            end for reduce in self.reductions for loop in reduce.loops for end in (loop.start, loop.stop)
        ]
        self.vectorisable = [axis for axis in self.axes if not any(axis in end.free for end in ranges)]
        self.work = kernel_work(kernel).total

    def starts(self) -> list[dict[str, object]]:
        """Forced choices that lead to schedules of different characters."""
        found: list[dict[str, object]] = []
        for vector in self._promising_vectors():
            base: dict[str, object] = {"vector": vector.name if vector else None}
            found.append(base)
            if tile := self._register_tile(vector):
                found.append(base | tile)
            if vector and tile and self.order[0] is not vector:
                found.append(base | tile | {"order": self._names([vector, *self.order])})
        found += self._transposing_starts()
        if 4 * self.device.threads in self._part_counts and self.work > 2 * _WORK_WORTH_A_TASK:
            found += [start | {"parts": 4 * self.device.threads} for start in found]
        return found

    def choose(self, choose: Chooser) -> Schedule:
        names = [axis.name for axis in self.vectorisable]
        vector = choose(
            "vector",
            [None, *names],
            next(axis.name if axis else None for axis in self._promising_vectors()),
            lambda base: next((name for name in base.vectors if name in names), None),
            structural=True,
        )
        order = choose(
            "order", self._orders(), self._names(self.order), lambda base: base.order, structural=True
        )
        schedule = Schedule(order=order, vectors=(vector,) if vector else ())
        schedule = schedule.with_(unroll=self._choose_unrolls(choose, vector))
        schedule = self._choose_threads(choose, schedule)
        if find(Within, *self.stores):
            schedule = schedule.with_(peel=choose("peel", [False], True, lambda base: base.peel))
        if any(tensor.bytes > self.device.l2_bytes for tensor in self.kernel.final):
            overflows = self.kernel.bytes > self.device.l3_bytes // 2
            schedule = schedule.with_(
                stream=choose("stream", [False, True], overflows, lambda base: base.stream)
            )
        if self.kernel.bytes > self.device.l2_bytes and (self.reductions or self.gathers):
            far = int(self.kernel.bytes > self.device.l2_bytes * self.device.threads)
            schedule = schedule.with_(
                prefetch=choose("prefetch", [0, 1, 2, 8], far, lambda base: base.prefetch)
            )
        return schedule

    @cached_property
    def order(self) -> list[Axis]:
        """Axes that outputs share go outside, then those that reductions vary with, and then as in memory."""

        def rank(axis: Axis) -> tuple[int, int, int]:
            users = [store for store in self.stores if axis in store.free]
            reduced = sum(prod(loop.span for loop in r.loops) for r in self.reductions if axis in r.free)
            return -len(users), -reduced, -users[0].offset.coefficient(axis)

        return sorted(self.axes, key=rank)

    def _orders(self) -> list[tuple[str, ...]]:
        outermost = [self._names([axis, *self.order]) for axis in self.axes]
        innermost = [self._names([axis, *reversed(self.order)])[::-1] for axis in self.axes]
        return outermost + innermost

    @staticmethod
    def _names(axes: list[Axis]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(axis.name for axis in axes))

    def _promising_vectors(self) -> list[Axis | None]:
        """The last axis of each output, then others along which inputs lie or which fill vectors better."""
        last = [axes[-1] for store in self.stores if (axes := axes_of(store))]
        along_input = [
            axis
            for read in sorted(self.loads, key=lambda read: -read.tensor.elements)[:4]
            for axis in self.axes
            if axis in read.free and is_contiguous(read.offset, Loop.over(axis))
        ]
        longest = sorted(self.axes, key=lambda axis: -axis.extent)[:2]
        needs_longer = self.reductions or any(axis.extent < self.device.lanes for axis in last)
        wanted = dict.fromkeys([*last, *along_input, *(longest if needs_longer else ())])
        axes = [axis for axis in wanted if axis in self.vectorisable][:3]
        return [*axes, None] if self.reductions or not axes else [*axes]

    def _transposing_starts(self) -> list[dict[str, object]]:
        """Squares that are transposed in registers, where the largest input and the output lie differently."""
        if not self.loads or not (written := axes_of(self.stores[0])) or written[-1] not in self.vectorisable:
            return []
        read, columns = max(self.loads, key=lambda read: read.tensor.elements), written[-1]
        rows = next((axis for axis in self.axes if read.offset.stride(axis) == 1), columns)
        if (
            is_contiguous(read.offset, Loop.over(columns))
            or 2 * rows.extent <= self.device.lanes
            or rows is columns
        ):
            return []
        square = {f"unroll.{rows}": min(rows.extent, self.device.lanes), f"unroll.{columns}": 1}
        return [{"vector": columns.name, **square}]

    def _register_tile(self, vector: Axis | None) -> dict[str, object]:
        """Unrolls the axes along which a reduction's operands repeat, so that each load feeds several."""
        in_reductions = [(r, read) for r in self.reductions for read in find(Load, *r.terms)]
        reused = [
            axis
            for axis in reversed(self.order)
            if any(axis in r.free - read.free and not read.free <= r.free for r, read in in_reductions)
        ]
        if not reused:
            return {}
        columns = vector or reused[0]
        tile: dict[str, object] = {
            f"unroll.{columns}": self._fitting(columns, vector, self.device.registers // 8)
        }
        return tile | {
            f"unroll.{rows}": self._fitting(rows, vector, 4)
            for rows in [a for a in reused if a is not columns][:1]
        }

    def _unrolls(self, axis: Axis, vector: str | None) -> list[int]:
        steps = ceil(axis.extent / (self.device.lanes if axis.name == vector else 1))
        # A step over the whole axis leaves no tail, which would walk a reduction's operands a second time.
        whole = [steps] if steps <= max(self.device.registers // 2, self.device.lanes) else []
        square = (
            [self.device.lanes]
            if any(read.offset.stride(axis) == 1 for read in self.loads) and axis.name != vector
            else []
        )
        return [*(unroll for unroll in (*UNROLLS, *square) if unroll < steps), *whole]

    def _fitting(self, axis: Axis, vector: Axis | None, most: int) -> int:
        return max(
            unroll for unroll in self._unrolls(axis, vector.name if vector else None) if unroll <= most
        )

    def _choose_unrolls(self, choose: Chooser, vector: str | None) -> dict[str, int]:
        unrolls = {}
        for axis in self.axes:
            default = 1
            if axis.name == vector and (columns := [r for r in self.reductions if axis in r.free]):
                # Wide steps make a reduction down columns read whole runs of each row.
                heavy = sum(map(cost_of, postorder(columns))) > 16
                default = self._fitting(axis, axis, 4 if heavy else self.device.registers * 3 // 8)
            recall = partial(Schedule.unroll_of, axis=axis)
            unrolls[axis.name] = choose(f"unroll.{axis}", self._unrolls(axis, vector), default, recall)
        return {name: unroll for name, unroll in unrolls.items() if unroll > 1}

    @cached_property
    def _part_counts(self) -> list[int]:
        outputs = sum(tensor.elements for tensor in self.kernel.outputs)
        longest = max((loop.span for reduce in self.reductions for loop in reduce.loops), default=0)
        threads = self.device.threads
        if threads == 1 or outputs > _FEW_OUTPUTS:
            return [1]
        return [
            1,
            *(parts for parts in (threads, 4 * threads, 16 * threads, 64 * threads) if 2 * parts <= longest),
        ]

    def _choose_threads(self, choose: Chooser, schedule: Schedule) -> Schedule:
        threads = self.device.threads
        tasks = min(int(self.work // _WORK_WORTH_A_TASK), 16 * threads) if threads > 1 else 1
        parts = choose("parts", self._part_counts, 1, lambda base: base.parts, structural=True)
        options: list[Sharing] = ["static", "dynamic"] if threads > 1 else []
        if parts == 1:
            options.append("serial")
        # Data that fits the private caches stays there only if each thread keeps to its own share.
        resident = self.kernel.bytes <= threads * self.device.l2_bytes
        default: Sharing = (
            "serial" if tasks < 2 else "static" if resident or tasks < 4 * threads else "dynamic"
        )
        sharing = choose("sharing", options, default, lambda base: base.sharing)
        if parts > 1:
            return schedule.with_(sharing=sharing, parts=parts)
        wanted = {"serial": 1, "static": threads, "dynamic": max(tasks, 4 * threads)}[sharing]
        schedule = schedule.with_(sharing=sharing)
        defaults = self._blocks(schedule, wanted)
        sizes = {axis: self._choose_block(choose, schedule, axis, defaults.get(axis)) for axis in self.axes}
        return schedule.with_(blocks={axis.name: size for axis, size in sizes.items() if size < axis.extent})

    def _choose_block(self, choose: Chooser, schedule: Schedule, axis: Axis, default: int | None) -> int:
        width = schedule.steps(axis, self.device.lanes).width
        steps = ceil(axis.extent / width)
        if choose.base and choose.base.sharing == schedule.sharing:  # it carries over, in whole steps
            default = ceil(choose.base.blocks.get(axis.name, axis.extent) / width) * width
        size = min(default or axis.extent, axis.extent)
        powers = [width << power for power in range((steps - 1).bit_length()) if steps >> power <= 4096]
        return choose(f"block.{axis}", [*powers, axis.extent], size, lambda _: size)

    def _blocks(self, schedule: Schedule, tasks: int) -> dict[Axis, int]:
        """Cuts the outermost axes into about so many tasks, but not where that would repeat a reduction."""
        named = {axis.name: axis for axis in self.axes}
        blocks: dict[Axis, int] = {}
        for axis in (named[name] for name in schedule.order):
            if tasks <= 1 or any(
                axis not in r.free and not r.free.isdisjoint(blocks) for r in self.reductions
            ):
                break
            width = schedule.steps(axis, self.device.lanes).width
            steps = ceil(axis.extent / width)
            blocks[axis] = min(ceil(steps / tasks) * width, axis.extent)
            tasks = ceil(tasks / steps)
        return blocks
