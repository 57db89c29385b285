"""The choices for a form whose stages run in bulk: for a task's pixels, and one panel of filters at a time."""

from functools import cached_property, partial
from math import ceil, lcm, prod

from tuner.graph.expr import Load
from tuner.graph.index import Axis, Div
from tuner.graph.node import find
from tuner.loops.schedule import Schedule, Unschedulable
from tuner.lowering.outline import outline
from tuner.schedule.choices import Chooser, Forced
from tuner.schedule.cpu.rules import CpuRules
from tuner.schedule.cpu.tasks import sharings
from tuner.schedule.kernel_analysis import names

_MOST_BLOCKS = 64
_FEWEST_PATCHES = 28
"""In a task, since each reads all the weights of its filters from beyond the second cache."""


class BulkRules(CpuRules):
    def starts(self) -> list[Forced]:
        return [{}]

    def choose(self, choose: Chooser) -> Schedule:
        device, filters = self.device, self._filters
        panel = choose(
            f"unroll.{filters}",
            [vectors for vectors in (1, 2, 3, 4) if (vectors - 1) * device.lanes < filters.extent],
            min(device.registers // 8, ceil(filters.extent / device.lanes)),
            partial(Schedule.unroll_of, axis=filters),
            structural=True,
        )
        unroll = {axis.name: self._unroll(axis) for axis in self._pixels} | {filters.name: panel}
        schedule = Schedule(order=names([filters, *self._pixels, *self.analysis.axes]))
        schedule = schedule.running(vector=filters.name, unroll=unroll)
        if device.threads > 1:
            schedule = schedule.with_(
                sharing=choose.field("sharing", ["serial", *sharings(choose, "dynamic")], "dynamic")
            )

        # Threads divide the pixels, and each reads all weights; or the filters, and each transforms all pixels.
        share = _even_block(filters, panel * device.lanes, device.threads)
        is_small = prod(self._patches.values()) <= _FEWEST_PATCHES * device.threads
        default, recall = share if is_small else filters.extent, partial(Schedule.block_of, axis=filters)
        blocks = {filters: choose("filters", [filters.extent, share], default, recall, structural=True)}
        parts = ceil(filters.extent / blocks[filters])
        for axis, default in self._default_blocks(parts, panel * device.lanes).items():
            sizes = [_even_block(axis, self._grain(axis), count) for count in range(1, _MOST_BLOCKS)]
            near = [size for size in sizes if default <= 3 * size and size <= 3 * default]
            blocks[axis] = choose(f"block.{axis}", near, default, partial(Schedule.block_of, axis=axis))
        return self._choose_memory_hints(choose, schedule.in_blocks(blocks))

    @cached_property
    def _read(self) -> Load:
        """Of the last bulk stage."""
        kernel = self.analysis.kernel
        for read in find(Load, *outline(kernel).inlined):
            if read.tensor in kernel.bulk:
                return read
        raise Unschedulable("no output needs the bulk stages")

    @cached_property
    def _filters(self) -> Axis:
        along = [axis for axis in self.analysis.axes if axis in self._read.indices[-1].free]
        if len(along) != 1:
            raise Unschedulable("the filters are no axis of the output")
        return along[0]

    @cached_property
    def _pixels(self) -> dict[Axis, int]:
        """The other axes that it varies with, outermost first, each with its steps in one patch."""
        grains = {div.index: div.divisor for div in find(Div, self._read)}
        axes = (axis for index in self._read.indices for axis in self.analysis.axes if axis in index.free)
        return {axis: grains.get(axis, 1) for axis in axes if axis is not self._filters}

    @cached_property
    def _patches(self) -> dict[Axis, int]:
        return {axis: ceil(axis.extent / grain) for axis, grain in self._pixels.items()}

    def _unroll(self, axis: Axis) -> int:
        """An output that lies along the pixels is stored in squares, transposed in registers."""
        return min(self.device.lanes, axis.extent) if axis is self.analysis.last_axes[0] else 1

    def _grain(self, axis: Axis) -> int:
        return lcm(self._pixels[axis], self._unroll(axis))

    def _default_blocks(self, parts: int, panel: int) -> dict[Axis, int]:
        """The outermost axes are cut until a task's stages fit the cache, unless its products would get too short."""
        kernel, threads = self.analysis.kernel, ceil(self.device.threads / parts)
        product = next(stage for stage in kernel.stages if stage.output in kernel.bulk and stage.reductions)
        data = sum(tensor.bytes for tensor in product.inputs if tensor in kernel.bulk)
        held = data + product.output.bytes * min(panel / self._filters.extent, 1)
        tasks = min(ceil(1.5 * held / self.device.l2_bytes), prod(self._patches.values()) // _FEWEST_PATCHES)
        tasks = max(ceil(tasks / threads), 1) * threads
        blocks = {}
        for axis, count in self._patches.items():
            blocks[axis] = _even_block(axis, self._grain(axis), tasks)
            tasks = ceil(tasks / count)
        return blocks


def _even_block(axis: Axis, grain: int, count: int) -> int:
    return min(ceil(axis.extent / grain / count) * grain, axis.extent)
