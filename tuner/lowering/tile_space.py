"""The choice of what to keep in tiles, and in which loop."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, prod

from tuner.fusion.kernel import Kernel
from tuner.graph.tensor import Tensor
from tuner.lowering.choices import Chooser
from tuner.lowering.regions import Use, regions, shared_path
from tuner.lowering.sites import copies, executions, hoisted, vector_loop
from tuner.lowering.workload import is_contiguous, stage_work
from tuner.target.device import Device


@dataclass(frozen=True)
class _Site:
    depth: int
    bytes: int
    fills: float
    """Vectors computed over the whole kernel."""


class TileSpace:
    def __init__(self, kernel: Kernel, device: Device) -> None:
        self.kernel, self.device = kernel, device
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

    def choose(self, choose: Chooser, tensor: Tensor, uses: Sequence[Use], threads: int) -> int | None:
        lanes = self.device.lanes
        # Inner loops have no steps yet. Where no outer loop has taken the lanes, one of them will.
        reads = sum(
            executions(path, read.free) / (1 if any(loop.steps.lanes > 1 for loop in path) else lanes)
            for read, path in uses
        )
        scattered = any(
            (along := vector_loop(path, read.free)) and not is_contiguous(read.offset, along)
            for read, path in uses
        )
        if not (sites := [site for site in self._sites(tensor, uses, threads) if 1.3 * site.fills < reads]):
            return None
        cost = self.cost.get(tensor, lanes if scattered else 1)

        def price(site: _Site) -> float:
            move = (
                1
                if 2 * site.bytes <= self.device.l1_bytes
                else 2
                if site.bytes <= self.device.l2_bytes
                else 5
            )
            return site.fills * (cost + move) + reads * move

        best = min(reversed(sites), key=price)
        return choose(
            f"tile.{tensor.name}",
            [None, *(site.depth for site in sites)],
            best.depth if price(best) < reads * cost else None,
            lambda base: base.tiles.get(tensor.name),
            structural=True,
        )

    def _sites(self, tensor: Tensor, uses: Sequence[Use], threads: int) -> list[_Site]:
        """The distinct places that fit the scratch memory, outermost first."""
        shared, lanes = shared_path(uses), self.device.lanes
        found: dict[tuple[int, float], _Site] = {}
        for depth in range(len(shared) + 1):
            size, fills, single = 0, 0.0, True
            for region in regions(uses, depth):
                path = hoisted(shared[:depth], region.free)
                in_lanes = vector_loop(path, region.free) is not None
                size += (
                    region.elements
                    * tensor.dtype.size
                    * copies(path, region.free)
                    * (lanes if in_lanes else 1)
                )
                vectors = region.elements if in_lanes else ceil(region.elements / lanes)
                fills += vectors * (executions(path, region.free) if path else threads)
                single &= region.elements == 1
            if not single and size <= self.device.scratch_limit:
                found.setdefault((size, fills), _Site(depth, size, fills))
        return list(found.values())
