"""The choices for a kernel's output loops: lanes, order, register tile and hints to the caches."""

from functools import cached_property, partial
from math import ceil

from tuner.graph.index import Axis
from tuner.graph.node import postorder
from tuner.graph.reduction import Loop
from tuner.lowering.choices import Chooser, Forced
from tuner.lowering.cpu.products import stationary_orders, unrolls_near
from tuner.lowering.cpu.register_tile import RegisterTile, register_tiles
from tuner.lowering.cpu.tasks import TaskChoices
from tuner.lowering.schedule import Schedule
from tuner.lowering.survey import Survey, names
from tuner.lowering.workload import cost_of, is_contiguous
from tuner.target.device import Device

_UNROLLS = (1, 2, 3, 4, 6, 8)
_SHORT_ROW = 32
"""In vectors."""


class OuterChoices:
    def __init__(self, survey: Survey, device: Device) -> None:
        self.survey, self.device = survey, device
        self._tasks = TaskChoices(survey, device)

    def starts(self) -> list[Forced]:
        """Forced choices that lead to schedules of different characters."""
        survey, lanes, parts = self.survey, self.device.lanes, 4 * self.device.threads
        found = self._product_starts()
        for vector in self._promising_vectors if not found else ():
            base: Forced = {"vector": vector}
            found.append(base)
            if tile := self._register_tile(vector):
                found.append(base | tile)
                if vector and survey.order[0].name != vector:
                    found.append(
                        base | tile | {"order": tuple(dict.fromkeys([vector, *names(survey.order)]))}
                    )
            elif abreast := self._rows_abreast(vector):
                found.append(base | abreast)
        if survey.transposed and 2 * survey.transposed[0].extent > lanes:  # squares, transposed in registers
            rows, columns = survey.transposed
            found.append(
                {"vector": columns.name, f"unroll.{rows}": min(rows.extent, lanes), f"unroll.{columns}": 1}
            )
        if parts in self._tasks.part_counts and self._tasks.worthwhile > 1:
            found += [start | {"parts": parts} for start in found]
        return found

    def _product_starts(self) -> list[Forced]:
        """The best register tiles, each with either operand staying in cache, and lanes along the terms."""
        if (contraction := self.survey.contraction) is None:
            return []
        best = min(tile.slots for tile in self._tiles.values())
        vectors = [vector for vector, tile in self._tiles.items() if tile.slots < 1.5 * best][:2]
        found: list[Forced] = [
            {"vector": vector, "order": self._completed(order)}
            for vector in vectors
            for order in stationary_orders(contraction, vector, self.device)[:2]
        ]
        is_narrow = any(len(set(read.free) & set(contraction.axes)) == 0 for read in contraction.operands)
        found += [{"vector": None}] * (is_narrow or self._tiles[vectors[0]].rows == 1)
        if not self.survey.shared_axes or any(
            r.free.isdisjoint(self.survey.axes) for r in self.survey.reductions
        ):
            found.append(found[0] | {"sharing": "serial"})  # every thread would repeat a reduction
        return found

    def _completed(self, order: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*order, *names(self.survey.order)]))

    @cached_property
    def _tiles(self) -> dict[str | None, RegisterTile]:
        contraction = self.survey.contraction
        return register_tiles(contraction, self.device) if contraction else {}

    def choose(self, choose: Chooser) -> Schedule:
        survey = self.survey
        default = next(iter(self._tiles or self._promising_vectors))
        vector = choose.axis("vector", [None, *names(survey.vectorisable)], default, "vectors")
        stationary = stationary_orders(survey.contraction, vector, self.device) if survey.contraction else []
        orders = [*map(self._completed, stationary), names(survey.order)]
        outermost = [names([axis, *survey.order]) for axis in survey.axes]
        innermost = [names([axis, *reversed(survey.order)])[::-1] for axis in survey.axes]
        order = choose.field("order", orders + outermost + innermost, orders[0], structural=True)
        unroll = {axis.name: self._choose_unroll(choose, axis, vector) for axis in survey.axes}
        schedule = Schedule(order=order).running(vector=vector, unroll=unroll)
        return self._choose_memory_hints(choose, self._tasks.choose(choose, schedule))

    @cached_property
    def _promising_vectors(self) -> list[str | None]:
        """The last axis of each output, then others along which inputs lie or which fill vectors better."""
        survey = self.survey
        wanted = [*survey.last_axes]
        for read in survey.loads[:4]:
            wanted += [a for a in survey.axes if a in read.free and is_contiguous(read.offset, Loop.over(a))]
        if survey.reductions or any(axis.extent < self.device.lanes for axis in survey.last_axes):
            wanted += sorted(survey.axes, key=lambda axis: -axis.extent)[:2]
        found = names(axis for axis in wanted if axis in survey.vectorisable)[:3]
        return [*found, None] if survey.reductions or not found else [*found]

    def _register_tile(self, vector: str | None) -> Forced:
        if not (reused := self.survey.reused_axes):
            return {}
        columns = next((axis for axis in self.survey.axes if axis.name == vector), reused[0])
        sizes = {columns: self.device.registers // 8} | dict.fromkeys(
            [a for a in reused if a is not columns][:1], 4
        )
        return {f"unroll.{axis}": self._fitting(axis, vector, most) for axis, most in sizes.items()}

    def _rows_abreast(self, vector: str | None) -> Forced:
        """A short row is over before its latencies are hidden, so several run side by side."""
        survey, lanes = self.survey, self.device.lanes
        if not (others := [axis for axis in survey.order if axis.name != vector]):
            return {}
        if vector is None:
            length = survey.longest_reduction
        elif survey.order[-1].name == vector:
            length = survey.order[-1].extent
        else:  # a loop of a few steps inside the vector loop
            return {f"unroll.{others[-1]}": others[-1].extent} if others[-1].extent <= lanes else {}
        is_short = 0 < length <= _SHORT_ROW * lanes
        return {f"unroll.{others[-1]}": self._fitting(others[-1], vector, 4)} if is_short else {}

    def _unrolls(self, axis: Axis, vector: str | None) -> list[int]:
        lanes = self.device.lanes
        steps = ceil(axis.extent / (lanes if axis.name == vector else 1))
        unrolls = [*_UNROLLS]
        if axis.name != vector and any(read.offset.stride(axis) == 1 for read in self.survey.loads):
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
            options = unrolls_near(default, axis, self.device.lanes if axis.name == vector else 1)
        elif axis.name == vector and (columns := [r for r in self.survey.reductions if axis in r.free]):
            # Wide steps make a reduction down columns read whole runs of each row.
            heavy = sum(map(cost_of, postorder(columns))) > 16
            default = self._fitting(axis, vector, 4 if heavy else self.device.registers * 3 // 8)
            if self.survey.gathers and not heavy:  # each pass over the rows looks them up again
                steps, options = ceil(axis.extent / self.device.lanes), [*options, default]
                default = ceil(steps / ceil(steps / (self.device.registers * 3 // 4)))
        return choose(f"unroll.{axis}", options, default, partial(Schedule.unroll_of, axis=axis))

    def _choose_memory_hints(self, choose: Chooser, schedule: Schedule) -> Schedule:
        survey, kernel, device = self.survey, self.survey.kernel, self.device
        # A sum of gathered rows shares its indices as a product shares an operand, but it is bound by memory.
        factors = survey.contraction.operands if survey.contraction else []
        is_product = sum(read.dtype.is_float for read in factors) > (1 if survey.gathers else 0)
        is_product |= bool(kernel.bulk)
        if survey.has_guards:
            schedule = schedule.with_(peel=choose.field("peel", [False], True))
        if any(tensor.bytes > device.l2_bytes for tensor in kernel.final):
            overflows = kernel.bytes > device.l3_bytes // 2
            schedule = schedule.with_(
                stream=choose.field("stream", [False, True], overflows and not is_product)
            )
        if kernel.bytes > device.l2_bytes and (survey.reductions or survey.gathers):
            far = kernel.bytes > device.l2_bytes * device.threads
            schedule = schedule.with_(
                prefetch=choose.field("prefetch", [0, 1, 2, 8], int(far and not is_product))
            )
        return schedule
