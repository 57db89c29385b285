"""The choice of what to keep in tiles, and in which loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from math import ceil, prod

from tuner.analysis.workload import is_contiguous, stage_work
from tuner.fusion.kernel import Kernel
from tuner.graph.expr import Apply, Load, Lookup, Within
from tuner.graph.node import find
from tuner.graph.reduction import Shortened
from tuner.graph.stage import Stage
from tuner.graph.tensor import Tensor
from tuner.loops.contraction import is_windowed, products_in, read_once
from tuner.loops.schedule import Unschedulable
from tuner.loops.sites import Path, copies, executions, hoisted, vector_loop
from tuner.lowering.arrange import is_over_tasks
from tuner.lowering.regions import Use, regions, shared_path
from tuner.lowering.sweeps import swept_loop
from tuner.schedule.choices import Chooser

_GUARD, _LEAP = 4, 4
"""What a guarded load, and one that lands far from the last, cost beside a plain one."""
_ABOUT_EQUAL = 1.01
"""Of such prices the innermost wins, since a tile draws all that it reads out with it."""
_PRODUCT_ROWS, _SWEPT_ROWS = 4, 32
"""With fewer, a tile's products wait for their operands, or a sweep's blocks are hardly reused."""


@dataclass(frozen=True)
class ScratchBudget:
    """Where a target keeps tiles under one schedule."""

    lanes: int
    owners: int
    """How many threads or teams fill their own copy of a tile that sits in no loop."""
    capacity: Callable[[Path, int], int]
    """The most bytes for a tile inside these loops, beside so many that other tiles take."""
    near: int
    """Up to so many bytes, a tile is as quick to read as anything."""
    far: int
    """Beyond so many, it is hardly quicker than memory."""
    load_cost: float = 1
    """Of reading an input, beside reading a tile."""
    taken: int = 0
    packs: bool = False
    """Whether a constant that is packed at load time is as quick to read as a tile."""
    copies_transposes: bool = False
    """Whether an input may pass through a tile although each element is read once."""


@dataclass(frozen=True)
class Site:
    depth: int
    bytes: int
    fills: float
    """Vectors computed over the whole kernel, if all were full."""
    stores: float
    """Vectors written. Short rows leave them partly empty."""
    rows: int
    """How many are computed together, and so could share the loads of a product."""


class TileSpace:
    def __init__(self, kernel: Kernel) -> None:
        self._constants, self._bulk, self._once = kernel.constants, kernel.bulk, read_once(kernel)
        self._cost: dict[Tensor, float] = {}
        """Of one element of each stage, with all that is recomputed along with it."""
        self._products: set[Tensor] = set()
        """The stages that hold one, once what they read once is inlined."""
        for stage in kernel.stages:
            self._cost[stage.output] = self._cost_of(stage)
            if products_in(stage.body) or any(t in self._once and t in self._products for t in stage.inputs):
                self._products.add(stage.output)
        reduced = {read.tensor for stage in kernel.stages for read in find(Load, *stage.reductions)}
        self._need_own_loops = self._products & reduced
        """Inside another reduction, they would get no register tile."""
        pairs = (each for each in find(Apply, *(s.body for s in kernel.stages)) if each.op == "dot_paired")
        self._paired = {read.tensor for read in find(Load, *pairs)}
        """Their products leave no unit free to recompute them."""
        self.sweepable = {stage.output: stage for stage in kernel.stages if swept_loop(stage)}
        reused = kernel.definitions.keys() - self._once.keys()
        largest_inputs = sorted(kernel.inputs, key=lambda tensor: -tensor.elements)[:6]
        self.candidates = {t.name for t in (*reused, *self._need_own_loops, *self.sweepable, *largest_inputs)}

    def _cost_of(self, stage: Stage) -> float:
        elements = max(stage.output.elements, 1)
        points = elements * prod(loop.trips for reduce in stage.reductions for loop in reduce.loops)
        along_with_it = [
            self._cost.get(tensor, 0) * points / elements
            for tensor in stage.inputs
            if tensor not in self._bulk and (tensor.elements >= points or tensor in self._once)
        ]
        guards = _GUARD * bool(find(Within, stage.body))
        return stage_work(stage).total / elements - 1 + guards + max(along_with_it, default=0)

    def choose(
        self, choose: Chooser, tensor: Tensor, uses: Sequence[Use], budget: ScratchBudget, *, swept: bool
    ) -> Site | None:
        """A stage that is `swept` gets a tile wherever one fits."""
        if tensor in self._bulk:
            if not (whole := _sites(tensor, uses, budget, 1, [_bulk_depth(shared_path(uses))])):
                raise Unschedulable(f"a task's part of {tensor.name} does not fit the cache")
            return whole[0]
        is_due = swept or tensor in self._need_own_loops or tensor in self._paired
        is_packed = (
            budget.packs and tensor in self._constants and not find(Lookup, *(read for read, _ in uses))
        )
        if is_packed or (tensor in self._once and not is_due):
            return None
        # Inner loops have no steps yet. Where no outer loop has taken the lanes, one of them will.
        reads = sum(
            executions(path, read.free) / (1 if any(loop.steps.lanes > 1 for loop in path) else budget.lanes)
            for read, path in uses
        )
        scattered = any(
            max(loop.steps.lanes, loop.steps.team) > 1 and not is_contiguous(read.offset, loop)
            for read, path in uses
            for loop in path
        )
        # The narrow accumulators of a sweep have one copy for each vector of the wide one.
        narrow = len(self.sweepable[tensor].reductions[-1].results) - 1 if swept else 0
        planes = 1 + narrow / budget.lanes
        least_reuse = 0.5 if scattered and budget.copies_transposes and tensor not in self._cost else 1.3
        fitting = _sites(tensor, uses, budget, planes, range(_least_depth(uses), len(shared_path(uses)) + 1))
        if not (sites := [site for site in fitting if is_due or least_reuse * site.stores < reads]):
            return None
        cost = self._cost.get(tensor, budget.lanes if scattered else 1) + budget.load_cost - 1
        cost = max(cost, _LEAP * any(_leaps(read, path) for read, path in uses))
        # Broadcasts take many elements from each line that they fetch.
        per_line = 1 if any(_takes_vectors(read, path) for read, path in uses) else budget.lanes

        def price(site: Site) -> float:
            distance = (site.bytes > budget.near) + 3 * (site.bytes > budget.far)
            wanted = _SWEPT_ROWS if swept else _PRODUCT_ROWS if tensor in self._products else 1
            waiting = max(1 - site.rows / wanted, 0)
            return (
                site.fills * cost * (1 + waiting)
                + site.stores * (1 + distance)
                + reads * (1 + distance / per_line)
            )

        least = min(map(price, sites))
        best = next(site for site in reversed(sites) if price(site) <= _ABOUT_EQUAL * least)
        depth = choose(
            f"tile.{tensor.name}",
            [*[None] * (not swept), *(site.depth for site in sites)],
            best.depth if is_due or price(best) < reads * cost else None,
            lambda base: base.tiles.get(tensor.name),
            structural=True,
        )
        return next((site for site in sites if site.depth == depth), None)


def _least_depth(uses: Sequence[Use]) -> int:
    """Outside a shortened loop, a tile of its rows' own values would hold the blocks that it leaves out."""
    read, loops = uses[0][0], enumerate(shared_path(uses), 1)
    return max((n for n, x in loops if isinstance(x, Shortened) and x.free <= read.free), default=0)


def _bulk_depth(path: Path) -> int:
    """Inside the task, and inside the loop along the lanes if that comes next."""
    return len(list(takewhile(lambda loop: is_over_tasks(loop) or loop.steps.lanes > 1, path)))


def _takes_vectors(read: Load, path: Path) -> bool:
    return vector_loop(path, read.free) is not None or all(loop.steps.lanes == 1 for loop in path)


def _leaps(read: Load, path: Path) -> bool:
    """Whether a register tile takes a few vectors from each of many long rows, which crowds the cache's sets."""
    along = vector_loop(path, read.free)
    if along is None or path[-1] is along or copies(path, {loop.axis for loop in path} - read.free) == 1:
        return False
    return abs(read.offset.stride(path[-1].axis) or 0) > 4 * along.steps.width and not is_windowed(read)


def _sites(
    tensor: Tensor, uses: Sequence[Use], budget: ScratchBudget, planes: float, depths: Sequence[int]
) -> list[Site]:
    """The distinct places that fit, outermost first."""
    shared = shared_path(uses)
    found: dict[tuple[int, float], Site] = {}
    for depth in depths:
        size, fills, stores, rows, single = 0, 0.0, 0.0, 1, True
        for region in regions(uses, depth):
            path, longest = hoisted(shared[:depth], region.free), max(region.shape, default=1)
            lanes = budget.lanes if vector_loop(path, region.free) else 1
            at_once = region.elements * copies(path, region.free) * lanes
            runs = executions(path, region.free) if path else budget.owners
            size += ceil(at_once * planes) * tensor.dtype.size
            fills += runs * region.elements * lanes / budget.lanes
            stores += runs * region.elements // longest * ceil(longest * lanes / budget.lanes)
            rows, single = max(rows, at_once // longest), single and region.elements == 1
        if not single and size <= budget.capacity(shared[:depth], budget.taken):
            found.setdefault((size, fills), Site(depth, size, fills, stores, rows))
    return list(found.values())
