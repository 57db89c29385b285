"""The choice of what to keep in tiles, and in which loop."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil, prod

from tuner.fusion.kernel import Kernel
from tuner.graph.tensor import Tensor
from tuner.lowering.choices import Chooser
from tuner.lowering.regions import Use, regions, shared_path
from tuner.lowering.sites import Path, copies, executions, hoisted, vector_loop
from tuner.lowering.workload import is_contiguous, stage_work


@dataclass(frozen=True)
class Room:
    """Where a target keeps tiles under one schedule."""

    lanes: int
    owners: int
    """How many threads or teams fill their own copy of a tile that sits in no loop."""
    capacity: Callable[[Path], int]
    """The most bytes for a tile inside these loops."""
    near: int
    """Up to so many bytes, a tile is as quick to read as anything."""
    far: int
    """Beyond so many, it is hardly quicker than memory."""
    copies_transposes: bool = False
    """Whether an input may pass through a tile although each element is read once."""


@dataclass(frozen=True)
class _Site:
    depth: int
    bytes: int
    fills: float
    """Vectors computed over the whole kernel."""


class TileSpace:
    def __init__(self, kernel: Kernel) -> None:
        self.cost: dict[Tensor, float] = {}
        """Of one element of each stage, with all that is recomputed along with it."""
        loads = Counter(kernel.outputs)
        repeated = set()
        for stage in kernel.stages:
            elements = max(stage.output.elements, 1)
            points = elements * prod(loop.span for reduce in stage.reductions for loop in reduce.loops)
            loads.update(read.tensor for read in stage.loads)
            repeated |= {tensor for tensor in stage.inputs if tensor.elements < points}
            with_it = [self.cost.get(t, 0) * points / elements for t in stage.inputs if t.elements >= points]
            self.cost[stage.output] = stage_work(stage).total / elements - 1 + max(with_it, default=0)
        reused = [tensor for tensor in kernel.definitions if tensor in repeated or loads[tensor] > 1]
        largest_inputs = sorted(kernel.inputs, key=lambda tensor: -tensor.elements)[:6]
        self.candidates = {tensor.name for tensor in (*reused, *largest_inputs)}

    def choose(self, choose: Chooser, tensor: Tensor, uses: Sequence[Use], room: Room) -> int | None:
        # Inner loops have no steps yet. Where no outer loop has taken the lanes, one of them will.
        reads = sum(
            executions(path, read.free) / (1 if any(loop.steps.lanes > 1 for loop in path) else room.lanes)
            for read, path in uses
        )
        scattered = any(
            max(loop.steps.lanes, loop.steps.team) > 1 and not is_contiguous(read.offset, loop)
            for read, path in uses
            for loop in path
        )
        least_reuse = 0.5 if scattered and room.copies_transposes and tensor not in self.cost else 1.3
        if not (sites := [site for site in _sites(tensor, uses, room) if least_reuse * site.fills < reads]):
            return None
        cost = self.cost.get(tensor, room.lanes if scattered else 1)

        def price(site: _Site) -> float:
            move = 1 + (site.bytes > room.near) + 3 * (site.bytes > room.far)
            return site.fills * (cost + move) + reads * move

        best = min(reversed(sites), key=price)
        return choose(
            f"tile.{tensor.name}",
            [None, *(site.depth for site in sites)],
            best.depth if price(best) < reads * cost else None,
            lambda base: base.tiles.get(tensor.name),
            structural=True,
        )


def _sites(tensor: Tensor, uses: Sequence[Use], room: Room) -> list[_Site]:
    """The distinct places that fit, outermost first."""
    shared = shared_path(uses)
    found: dict[tuple[int, float], _Site] = {}
    for depth in range(len(shared) + 1):
        size, fills, single = 0, 0.0, True
        for region in regions(uses, depth):
            path = hoisted(shared[:depth], region.free)
            lanes = room.lanes if vector_loop(path, region.free) else 1
            size += region.elements * tensor.dtype.size * copies(path, region.free) * lanes
            vectors = ceil(region.elements * lanes / room.lanes)
            fills += vectors * (executions(path, region.free) if path else room.owners)
            single &= region.elements == 1
        if not single and size <= room.capacity(shared[:depth]):
            found.setdefault((size, fills), _Site(depth, size, fills))
    return list(found.values())
