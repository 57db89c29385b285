"""The choice of how threads divide a kernel."""

from functools import cached_property
from math import ceil, log, prod

from tuner.fusion.kernel import Kernel
from tuner.graph.index import Axis
from tuner.graph.reduction import Sharing
from tuner.graph.tensor import Tensor
from tuner.loops.contraction import is_windowed
from tuner.loops.schedule import Schedule
from tuner.lowering.lengths import limits_of
from tuner.schedule.choices import Chooser
from tuner.schedule.cpu.register_tile import divides_paired_rows
from tuner.schedule.kernel_analysis import KernelAnalysis, names
from tuner.target.device import Device

_WORK_WORTH_A_TASK = 150_000
"""Operations. Less than two tasks' worth does not wake the threads."""
_FEW_OUTPUTS = 16_384
"""The most that one thread merges after a split reduction."""
_SHORT_RUN = 2048
"""In bytes. Prefetchers reach into the next run, and take its lines away from the thread that writes it."""
_LITTLE = 1 / 16
"""Of a product's terms. A reduction with no more is a sum over its rows, and no other product."""
_FEWEST_VARYING_BLOCKS = 16
_MANY_VARYING_ROWS = 256
"""For each thread, at a capacity. The shortest length of its variant then still has enough."""
_TASKS_OF_A_THREAD, _NO_WORSE = 12, 0.02
"""So many may be cut, if they load even threads no worse than fewer."""
_FEWEST_STEPS, _LEAST_WITH_HALO = 3, 14
"""Along a cut that makes each task read the weights again, or its neighbours' rows."""
_FEWEST_ROWS_OF_AN_ITEM = 240
"""In a task, since each copies the item's other operands again."""
_COST_OF_SMALLER_TASKS = 0.04
"""As an exponent: each has its own halo, and its own pass over the weights."""


class TaskChoices:
    def __init__(self, analysis: KernelAnalysis, device: Device) -> None:
        self.analysis, self.device = analysis, device
        threads = device.threads
        self.worthwhile = min(int(analysis.work // _WORK_WORTH_A_TASK), 16 * threads) if threads > 1 else 1

    @cached_property
    def part_counts(self) -> list[int]:
        threads = self.device.threads
        if threads == 1 or sum(tensor.elements for tensor in self.analysis.kernel.outputs) > _FEW_OUTPUTS:
            return [1]
        return [
            1,
            *(n * threads for n in (1, 4, 16, 64) if 2 * n * threads <= self.analysis.longest_reduction),
        ]

    def choose(self, choose: Chooser, schedule: Schedule) -> Schedule:
        threads = self.device.threads
        parts = choose.field("parts", self.part_counts, 1, structural=True)
        # Cores that share a host or differ in kind are often uneven, which a trial may not happen to show.
        default: Sharing = "dynamic" if self.worthwhile >= 4 * threads else "static"
        options = sharings(choose, default) if threads > 1 else []
        if parts > 1:
            return schedule.with_(sharing=choose.field("sharing", options, default), parts=parts)
        sharing = choose.field("sharing", ["serial", *options], default if self.worthwhile > 1 else "serial")
        schedule = schedule.with_(sharing=sharing)
        defaults, lanes = self._default_blocks(schedule), self.device.lanes
        blocks = {a: choose.block(a, schedule, lanes, defaults.get(a)) for a in self._divisible(schedule)}
        # Two halves of a varying axis would be even only at its capacity.
        for axis in self.varying.intersection(blocks) if sharing != "serial" else ():
            if blocks[axis] < axis.extent:
                steps = max(self._steps(axis, schedule) // _FEWEST_VARYING_BLOCKS, 1)
                blocks[axis] = min(blocks[axis], steps * schedule.steps(axis, lanes).width)
        return schedule.in_blocks(blocks)

    @cached_property
    def varying(self) -> set[Axis]:
        """The axes of a padded kernel that a run may use only the start of."""
        places = {at for store in self.analysis.stores for at, _ in limits_of(self.analysis.kernel, store)}
        return {axis for axis in self.analysis.axes if axis in places}

    @cached_property
    def _shared(self) -> list[Axis]:
        """The axes to divide first. In the paired form, these may repeat the scaling of the rows."""
        analysis, product = self.analysis, self.analysis.contraction
        if not (product and analysis.kernel.laid_out):
            return analysis.shared_axes
        columns = [axis for axis in product.axes if axis not in analysis.shared_axes]
        terms = {r: prod(axis.extent for axis in r.free.union(r.binds())) for r in analysis.reductions}
        repeated = max((n for r, n in terms.items() if not r.free.issuperset(columns)), default=0)
        is_cheap = repeated <= _LITTLE * max(terms.values(), default=0)  # none, if it is too large to inline
        threads = self.device.threads
        is_short = any(axis.extent < _MANY_VARYING_ROWS * threads for axis in self.varying)
        is_wanted = is_short or not divides_paired_rows(product, threads)
        return columns if columns and is_cheap and is_wanted else analysis.shared_axes

    def _divisible(self, schedule: Schedule) -> list[Axis]:
        """A varying axis of few steps loads threads unevenly at most lengths, which no trial at its capacity shows."""
        analysis, threads = self.analysis, self.device.threads
        fixed = (self._steps(axis, schedule) for axis in self._shared if axis not in self.varying)
        if not self.varying or not analysis.contraction or prod(fixed) < 4 * threads:
            return list(analysis.axes)
        coarse = {a for a in self.varying if self._steps(a, schedule) < _FEWEST_VARYING_BLOCKS * threads}
        return [axis for axis in analysis.axes if axis not in coarse]

    def _steps(self, axis: Axis, schedule: Schedule) -> int:
        return ceil(axis.extent / schedule.steps(axis, self.device.lanes).width)

    def _block(self, axis: Axis, schedule: Schedule, parts: int) -> int:
        """The fewest whole steps that cover `axis` in so many parts, as elements."""
        return ceil(self._steps(axis, schedule) / parts) * schedule.steps(axis, self.device.lanes).width

    def _default_blocks(self, schedule: Schedule) -> dict[Axis, int]:
        """The fewest tasks whose tiles fit the cache, and that load the threads evenly."""
        threads = 1 if schedule.sharing == "serial" else self.device.threads
        fewest = max(ceil(self._tiled_bytes(schedule) / (0.8 * self.device.l2_bytes * threads)), 1) * threads
        cuts = [(more, self._blocks(schedule, ceil(fewest * more))) for more in (1, 1.5, 2, 3, 4, 8)]
        if fewest < (batch := self._batch(schedule)):  # its items share nothing, so only cutting each costs
            cuts.append((threads, self._blocks(schedule, batch * threads)))
        _, blocks = min(cuts, key=lambda cut: _imbalance(cut[1], threads) * cut[0] ** _COST_OF_SMALLER_TASKS)
        if schedule.sharing != "dynamic" or not blocks:
            return blocks
        return self._in_parts(self._finer(blocks, schedule), schedule)

    def _finer(self, blocks: dict[Axis, int], schedule: Schedule) -> dict[Axis, int]:
        """With more cuts along the last axis that has any, so that a quick thread finds tasks to take over."""
        threads, axis = self.device.threads, next(reversed(blocks))
        width, kernel = schedule.steps(axis, self.device.lanes).width, self.analysis.kernel
        outer = schedule.order[: schedule.order.index(axis.name)]
        has_halo = any(is_windowed(read) for stage in kernel.stages for read in stage.loads)
        # Then a thread's tasks together are the very loops of one larger task.
        is_free = all(blocks.get(a, a.extent) == 1 for a in self.analysis.axes if a.name in outer)
        is_free &= not _recomputes_halo(kernel)
        most = min(max(self.worthwhile, threads), _TASKS_OF_A_THREAD * threads)
        least = 1 if is_free else max(_LEAST_WITH_HALO * has_halo, _FEWEST_STEPS * width)
        allowed = (1 + _NO_WORSE) * _imbalance(blocks, threads)
        finer = (blocks | {axis: size} for size in range(ceil(least / width) * width, blocks[axis], width))
        even = [each for each in finer if _count(each) <= most and _imbalance(each, threads) <= allowed]
        wanted = most if is_free else most / 2
        return min([*even, blocks], key=lambda each: abs(log(_count(each) / wanted)))

    def _in_parts(self, blocks: dict[Axis, int], schedule: Schedule) -> dict[Axis, int]:
        """Where the tasks are a few large items, such as attention's heads, each is cut along its rows."""
        inner = [a for name in schedule.order for a in self._shared if a.name == name and a not in blocks]
        if self._batch(schedule) == 1 or set(blocks.values()) != {1} or not inner or self.varying:
            return blocks
        rows, wanted = inner[0], ceil(_TASKS_OF_A_THREAD * self.device.threads / _count(blocks))
        parts = max(min(wanted, rows.extent // _FEWEST_ROWS_OF_AN_ITEM), 1)
        return blocks | {rows: self._block(rows, schedule, parts)}

    def _batch(self, schedule: Schedule) -> int:
        """The extent of the outermost loop, if each step has products of its own operands."""
        contraction = self.analysis.contraction
        first = next((axis for axis in self.analysis.axes if axis.name in schedule.order[:1]), None)
        return first.extent if first and contraction and not contraction.shared_along(first) else 1

    def _tiled_bytes(self, schedule: Schedule) -> int:
        """Of the stages that a task must keep whole: for windows, or for each step of a loop that they ignore."""
        kernel, contraction = self.analysis.kernel, self.analysis.contraction
        if contraction is None:
            return 0
        kept = {read.tensor for stage in kernel.stages for read in stage.loads if is_windowed(read)}
        for read in contraction.operands:
            varies = [name in names(read.free) for name in schedule.order]
            kept |= {read.tensor} if varies != sorted(varies, reverse=True) else set()
        swept = sum(tensor.bytes for tensor in kernel.outputs) * self.analysis.has_running_reduction
        return sum(tensor.bytes for tensor in kept if tensor in kernel.definitions) + swept

    def _interleaves(self, axis: Axis) -> bool:
        """Whether threads that divided `axis` would write short runs side by side, and save few weights by it."""
        kernel, store = self.analysis.kernel, self.analysis.stores[0]
        run = store.offset.coefficient(axis) * axis.extent * store.tensor.dtype.size
        is_short = run < min(_SHORT_RUN * self.device.threads, store.tensor.bytes)
        return is_short and sum(tensor.bytes for tensor in kernel.constants) < 2 * store.tensor.bytes

    def _blocks(self, schedule: Schedule, tasks: int) -> dict[Axis, int]:
        """Cuts the outermost axes into about so many tasks, those first that repeat no reduction."""
        analysis, blocks = self.analysis, dict[Axis, int]()
        for axis in sorted(
            self._divisible(schedule),
            key=lambda a: (
                a not in self._shared,
                a in self.varying and bool(analysis.contraction),
                self._interleaves(a),
                schedule.order.index(a.name),
            ),
        ):
            if tasks <= 1 or analysis.repeats_a_reduction(axis, blocks):
                break
            blocks[axis] = self._block(axis, schedule, tasks)
            tasks = ceil(tasks / self._steps(axis, schedule))
        return blocks


def sharings(choose: Chooser, default: Sharing) -> list[Sharing]:
    """A search does not turn from dynamic to static, but a logged schedule replays as it is."""
    return [
        default,
        "dynamic",
        *([choose.base.sharing] if choose.base and choose.base.sharing == "static" else []),
    ]


def _recomputes_halo(kernel: Kernel) -> bool:
    """Whether windows slide over the results of one of its own reductions."""
    reduced: set[Tensor] = set()
    for stage in kernel.stages:
        if any(is_windowed(read) and read.tensor in reduced for read in stage.loads):
            return True
        if stage.reductions or not reduced.isdisjoint(stage.inputs):
            reduced.add(stage.output)
    return False


def _imbalance(blocks: dict[Axis, int], threads: int) -> float:
    """The busiest thread's share of the work over an even one, if no block were ragged."""
    share = prod(min(size / axis.extent, 1) for axis, size in blocks.items())
    return ceil(_count(blocks) / threads) * threads * share


def _count(blocks: dict[Axis, int]) -> int:
    return prod(ceil(axis.extent / size) for axis, size in blocks.items())
