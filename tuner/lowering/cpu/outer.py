"""The choices for a kernel's output loops: lanes, order, register tile and tasks."""

from functools import cached_property, partial
from math import ceil, prod

from tuner.graph.index import Axis
from tuner.graph.node import postorder
from tuner.graph.reduction import Loop, Sharing
from tuner.lowering.choices import Chooser, Forced
from tuner.lowering.schedule import Schedule
from tuner.lowering.survey import Survey, names
from tuner.lowering.workload import cost_of, is_contiguous
from tuner.target.device import Device

_UNROLLS = (1, 2, 3, 4, 6, 8)
_WORK_WORTH_A_TASK = 150_000
"""Operations. Less than two tasks' worth does not wake the threads."""
_FEW_OUTPUTS = 16_384
"""The most that one thread merges after a split reduction."""


class OuterChoices:
    def __init__(self, survey: Survey, device: Device) -> None:
        self.survey, self.device = survey, device

    def starts(self) -> list[Forced]:
        """Forced choices that lead to schedules of different characters."""
        survey, lanes, parts = self.survey, self.device.lanes, 4 * self.device.threads
        found: list[Forced] = []
        for vector in self._promising_vectors:
            base: Forced = {"vector": vector}
            found.append(base)
            if tile := self._register_tile(vector):
                found.append(base | tile)
                if vector and survey.order[0].name != vector:
                    found.append(
                        base | tile | {"order": tuple(dict.fromkeys([vector, *names(survey.order)]))}
                    )
        if survey.transposed and 2 * survey.transposed[0].extent > lanes:  # squares, transposed in registers
            rows, columns = survey.transposed
            found.append(
                {"vector": columns.name, f"unroll.{rows}": min(rows.extent, lanes), f"unroll.{columns}": 1}
            )
        if parts in self._part_counts and survey.work > 2 * _WORK_WORTH_A_TASK:
            found += [start | {"parts": parts} for start in found]
        return found

    def choose(self, choose: Chooser) -> Schedule:
        survey = self.survey
        vector = choose.axis(
            "vector", [None, *names(survey.vectorisable)], self._promising_vectors[0], "vectors"
        )
        outermost = [names([axis, *survey.order]) for axis in survey.axes]
        innermost = [names([axis, *reversed(survey.order)])[::-1] for axis in survey.axes]
        order = choose.field("order", outermost + innermost, names(survey.order), structural=True)
        unroll = {axis.name: self._choose_unroll(choose, axis, vector) for axis in survey.axes}
        schedule = Schedule(order=order).running(vector=vector, unroll=unroll)
        return self._choose_memory_hints(choose, self._choose_threads(choose, schedule))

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
        default = 1
        if axis.name == vector and (columns := [r for r in self.survey.reductions if axis in r.free]):
            # Wide steps make a reduction down columns read whole runs of each row.
            heavy = sum(map(cost_of, postorder(columns))) > 16
            default = self._fitting(axis, vector, 4 if heavy else self.device.registers * 3 // 8)
        return choose(
            f"unroll.{axis}", self._unrolls(axis, vector), default, partial(Schedule.unroll_of, axis=axis)
        )

    @cached_property
    def _part_counts(self) -> list[int]:
        threads = self.device.threads
        if threads == 1 or sum(tensor.elements for tensor in self.survey.kernel.outputs) > _FEW_OUTPUTS:
            return [1]
        return [1, *(n * threads for n in (1, 4, 16, 64) if 2 * n * threads <= self.survey.longest_reduction)]

    def _choose_threads(self, choose: Chooser, schedule: Schedule) -> Schedule:
        threads = self.device.threads
        tasks = min(int(self.survey.work // _WORK_WORTH_A_TASK), 16 * threads) if threads > 1 else 1
        parts = choose.field("parts", self._part_counts, 1, structural=True)
        options: list[Sharing] = ["static", "dynamic"] if threads > 1 else []
        # Data that the caches can largely hold stays near a core only if each thread keeps to its own share.
        resident = self.survey.kernel.bytes <= 2 * self.device.l3_bytes
        default: Sharing = "static" if resident or tasks < 4 * threads else "dynamic"
        if parts > 1:
            return schedule.with_(sharing=choose.field("sharing", options, default), parts=parts)
        sharing = choose.field("sharing", ["serial", *options], default if tasks > 1 else "serial")
        schedule = schedule.with_(sharing=sharing)
        defaults = self._blocks(schedule, self._task_count(schedule, tasks))
        sizes = {
            axis: choose.block(axis, schedule, self.device.lanes, defaults.get(axis))
            for axis in self.survey.axes
        }
        return schedule.in_blocks(sizes)

    def _task_count(self, schedule: Schedule, worthwhile: int) -> int:
        """Static sharing needs one task for each thread, unless the outermost axis then divides unevenly."""
        threads = self.device.threads
        if schedule.sharing != "static":
            return 1 if schedule.sharing == "serial" else max(worthwhile, 4 * threads)
        outermost = [axis for axis in self.survey.axes if axis.name == schedule.order[0]]
        steps = prod(ceil(axis.extent / schedule.steps(axis, self.device.lanes).width) for axis in outermost)
        return threads if steps % threads == 0 or steps >= 8 * threads else 8 * threads

    def _blocks(self, schedule: Schedule, tasks: int) -> dict[Axis, int]:
        """Cuts the outermost axes into about so many tasks."""
        blocks: dict[Axis, int] = {}
        for axis in sorted(self.survey.axes, key=lambda axis: schedule.order.index(axis.name)):
            if tasks <= 1 or self.survey.repeats_a_reduction(axis, blocks):
                break
            width = schedule.steps(axis, self.device.lanes).width
            steps = ceil(axis.extent / width)
            blocks[axis] = ceil(steps / tasks) * width
            tasks = ceil(tasks / steps)
        return blocks

    def _choose_memory_hints(self, choose: Chooser, schedule: Schedule) -> Schedule:
        survey, kernel, device = self.survey, self.survey.kernel, self.device
        if survey.has_guards:
            schedule = schedule.with_(peel=choose.field("peel", [False], True))
        if any(tensor.bytes > device.l2_bytes for tensor in kernel.final):
            overflows = kernel.bytes > device.l3_bytes // 2
            schedule = schedule.with_(stream=choose.field("stream", [False, True], overflows))
        if kernel.bytes > device.l2_bytes and (survey.reductions or survey.gathers):
            far = kernel.bytes > device.l2_bytes * device.threads
            schedule = schedule.with_(prefetch=choose.field("prefetch", [0, 1, 2, 8], int(far)))
        return schedule
