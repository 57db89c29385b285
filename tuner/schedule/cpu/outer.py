"""The choices for a kernel's output loops: lanes, order, register tile and hints to the caches."""

from functools import cached_property, partial
from math import ceil
from typing import cast

from tuner.analysis.workload import is_contiguous
from tuner.graph.expr import Load
from tuner.graph.index import Axis
from tuner.graph.node import find, postorder
from tuner.graph.reduction import Loop, Reduce
from tuner.loops.contraction import products_in
from tuner.loops.op_costs import cost_of
from tuner.loops.schedule import Schedule
from tuner.schedule.choices import Chooser, Forced
from tuner.schedule.cpu.products import Order, stationary_orders, unrolls_near
from tuner.schedule.cpu.register_tile import RegisterTile, register_tiles
from tuner.schedule.cpu.tasks import TaskChoices
from tuner.schedule.kernel_analysis import KernelAnalysis, names
from tuner.target.device import Device

_UNROLLS = (1, 2, 3, 4, 6, 8)
_SHORT_ROW = 32
"""In vectors."""
_WEIGHTS_AHEAD = 8 << 10
"""In bytes: what memory delivers during about twice its latency."""


class OuterChoices:
    def __init__(self, analysis: KernelAnalysis, device: Device) -> None:
        self.analysis, self.device = analysis, device
        self._tasks = TaskChoices(analysis, device)

    def starts(self) -> list[Forced]:
        """Forced choices that lead to schedules of different characters."""
        analysis, lanes, parts = self.analysis, self.device.lanes, 4 * self.device.threads
        found = self._product_starts()
        for vector in self._promising_vectors if not found else ():
            base: Forced = {"vector": vector}
            found.append(base)
            if tile := self._register_tile(vector):
                found.append(base | tile)
                if vector and analysis.order[0].name != vector:
                    found.append(
                        base | tile | {"order": tuple(dict.fromkeys([vector, *names(analysis.order)]))}
                    )
            elif abreast := self._rows_abreast(vector):
                found.append(base | abreast)
        if (
            analysis.transposed and 2 * analysis.transposed[0].extent > lanes
        ):  # squares, transposed in registers
            rows, columns = analysis.transposed
            found.append(
                {"vector": columns.name, f"unroll.{rows}": min(rows.extent, lanes), f"unroll.{columns}": 1}
            )
        if parts in self._tasks.part_counts and self._tasks.worthwhile > 1:
            found += [start | {"parts": parts} for start in found]
        return found

    def _product_starts(self) -> list[Forced]:
        """The best register tiles, each with either operand staying in cache, and lanes along the terms."""
        if (contraction := self.analysis.contraction) is None:
            return []
        best = min(tile.slots for tile in self._tiles.values())
        vectors = [vector for vector, tile in self._tiles.items() if tile.slots < 1.5 * best][:2]
        found: list[Forced] = [
            {"vector": vector, "order": self._completed(order)}
            for vector in vectors
            for order in stationary_orders(contraction, vector, self.device)[:2]
        ]
        if (
            self.analysis.kernel.laid_out
        ):  # a panel must stay in the first cache, as each step takes much of it
            columns = {
                a.name for x in contraction.operands if x.tensor in contraction.constants for a in x.free
            }
            return [start for start in found if cast(Order, start["order"])[0] in columns][:1] or found[:1]
        is_narrow = any(len(set(read.free) & set(contraction.axes)) == 0 for read in contraction.operands)
        found += [{"vector": None}] * (is_narrow or self._tiles[vectors[0]].rows == 1)
        if not self.analysis.shared_axes or any(
            r.free.isdisjoint(self.analysis.axes) for r in self.analysis.reductions
        ):
            found.append(found[0] | {"sharing": "serial"})  # every thread would repeat a reduction
        return found

    def _completed(self, order: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*order, *names(self.analysis.order)]))

    @cached_property
    def _tiles(self) -> dict[str | None, RegisterTile]:
        contraction = self.analysis.contraction
        return register_tiles(contraction, self.device) if contraction else {}

    def choose(self, choose: Chooser) -> Schedule:
        analysis = self.analysis
        default = next(iter(self._tiles or self._promising_vectors))
        vector = choose.axis("vector", [None, *names(analysis.vectorisable)], default, "vectors")
        stationary = (
            stationary_orders(analysis.contraction, vector, self.device) if analysis.contraction else []
        )
        orders = [*map(self._completed, stationary), names(analysis.order)]
        outermost = [names([axis, *analysis.order]) for axis in analysis.axes]
        innermost = [names([axis, *reversed(analysis.order)])[::-1] for axis in analysis.axes]
        order = choose.field("order", orders + outermost + innermost, orders[0], structural=True)
        unroll = {axis.name: self._choose_unroll(choose, axis, vector) for axis in analysis.axes}
        schedule = Schedule(order=order).running(vector=vector, unroll=unroll)
        return self._choose_memory_hints(choose, self._tasks.choose(choose, schedule))

    @cached_property
    def _promising_vectors(self) -> list[str | None]:
        """The last axis of each output, then others along which inputs lie or which fill vectors better."""
        analysis = self.analysis
        wanted = [*analysis.last_axes]
        for read in analysis.loads[:4]:
            wanted += [
                a for a in analysis.axes if a in read.free and is_contiguous(read.offset, Loop.over(a))
            ]
        if analysis.reductions or any(axis.extent < self.device.lanes for axis in analysis.last_axes):
            wanted += sorted(analysis.axes, key=lambda axis: -axis.extent)[:2]
        found = names(axis for axis in wanted if axis in analysis.vectorisable)[:3]
        return [*found, None] if analysis.reductions or not found else [*found]

    def _register_tile(self, vector: str | None) -> Forced:
        if not (reused := self.analysis.reused_axes):
            return {}
        columns = next((axis for axis in self.analysis.axes if axis.name == vector), reused[0])
        sizes = {columns: self.device.registers // 8} | dict.fromkeys(
            [a for a in reused if a is not columns][:1], 4
        )
        return {f"unroll.{axis}": self._fitting(axis, vector, most) for axis, most in sizes.items()}

    def _rows_abreast(self, vector: str | None) -> Forced:
        """A short row is over before its latencies are hidden, so several run side by side."""
        analysis, lanes = self.analysis, self.device.lanes
        if not (others := [axis for axis in analysis.order if axis.name != vector]):
            return {}
        if vector is None:
            length = analysis.longest_reduction
        elif analysis.order[-1].name == vector:
            length = analysis.order[-1].extent
        else:  # a loop of a few steps inside the vector loop
            return {f"unroll.{others[-1]}": others[-1].extent} if others[-1].extent <= lanes else {}
        is_short = 0 < length <= _SHORT_ROW * lanes
        return {f"unroll.{others[-1]}": self._fitting(others[-1], vector, 4)} if is_short else {}

    def _unrolls(self, axis: Axis, vector: str | None) -> list[int]:
        lanes = self.device.lanes
        steps = ceil(axis.extent / (lanes if axis.name == vector else 1))
        unrolls = [*_UNROLLS]
        if axis.name != vector and any(read.offset.stride(axis) == 1 for read in self.analysis.loads):
            unrolls.append(lanes)  # a square
        # A step over the whole axis leaves no tail, which would walk a reduction's operands a second time.
        whole = [steps] if steps <= max(self.device.registers // 2, lanes) else []
        return [*(unroll for unroll in unrolls if unroll < steps), *whole]

    def _fitting(self, axis: Axis, vector: str | None, most: int) -> int:
        return max(unroll for unroll in self._unrolls(axis, vector) if unroll <= most)

    def _choose_unroll(self, choose: Chooser, axis: Axis, vector: str | None) -> int:
        default, options = 1, self._unrolls(axis, vector)
        if vector in self._tiles:
            default = (
                self._tiles[vector].unroll_of(axis) if vector else min(self._tiles[None].unroll_of(axis), 4)
            )
            if vector and axis is self._tiles[vector].row_axis and axis in self._tasks.varying:
                # What divides the capacity evenly matters less than few passes over the weights at all lengths.
                default = self._tiles[vector].most_rows if self.analysis.kernel.weights else default
            options = unrolls_near(default, axis, self.device.lanes if axis.name == vector else 1)
        elif axis.name == vector and (columns := [r for r in self.analysis.reductions if axis in r.free]):
            # Wide steps make a reduction down columns read whole runs of each row.
            heavy = sum(map(cost_of, postorder(columns))) > 16
            default = self._fitting(axis, vector, 4 if heavy else self.device.registers * 3 // 8)
            if self.analysis.gathers and not heavy:  # each pass over the rows looks them up again
                steps, options = ceil(axis.extent / self.device.lanes), [*options, default]
                default = ceil(steps / ceil(steps / (self.device.registers * 3 // 4)))
        return choose(f"unroll.{axis}", options, default, partial(Schedule.unroll_of, axis=axis))

    def _choose_memory_hints(self, choose: Chooser, schedule: Schedule) -> Schedule:
        analysis, kernel, device = self.analysis, self.analysis.kernel, self.device
        is_product = analysis.multiplies or bool(kernel.bulk)
        if analysis.has_guards:
            schedule = schedule.with_(peel=choose.field("peel", [False], True))
        if any(tensor.bytes > device.l2_bytes for tensor in kernel.final):
            overflows = kernel.bytes > device.l3_bytes // 2
            schedule = schedule.with_(
                stream=choose.field("stream", [False, True], overflows and not is_product)
            )
        if kernel.bytes > device.l2_bytes and (analysis.reductions or analysis.gathers):
            far = kernel.bytes > device.l2_bytes * device.threads
            waits = far and (not is_product or self._reduces_distant_rows)
            schedule = schedule.with_(prefetch=choose.field("prefetch", [0, 1, 2, 8], int(waits)))
        if is_product and sum(tensor.bytes for tensor in kernel.weights) > device.l1_bytes:
            schedule = schedule.with_(weights_ahead=choose.field("weights_ahead", [0], _WEIGHTS_AHEAD))
        return schedule

    @cached_property
    def _reduces_distant_rows(self) -> bool:
        """Whether a plain pass, such as a softmax's, is the first to read an input that no second cache holds."""
        kernel, room = self.analysis.kernel, self.device.l2_bytes * self.device.threads
        return not (kernel.bulk or kernel.laid_out) and any(
            read.tensor.bytes > room and read.tensor not in kernel.constants
            for reduce in self.analysis.reductions
            if not products_in(reduce) and not find(Reduce, *reduce.terms)
            for read in find(Load, reduce)
        )
