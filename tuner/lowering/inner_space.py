"""The choice of lanes and unrolling for the loops of reductions and tiles."""

from functools import partial
from math import ceil, prod

from tuner.graph.expr import Load
from tuner.graph.node import postorder
from tuner.graph.reduction import Loop, Nest, Reduce
from tuner.lowering.choices import Chooser
from tuner.lowering.nests import Each, Fetch, Tile
from tuner.lowering.schedule import Schedule
from tuner.lowering.sites import sites
from tuner.lowering.workload import cost_of, is_contiguous
from tuner.target.device import Device

_ACCUMULATORS = 4
"""Enough independent ones to hide the latency of each."""


def choose_inner_steps(choose: Chooser, root: Each, schedule: Schedule, device: Device) -> Schedule:
    """Outer nests first, as a nest inside another's lanes has none of its own."""
    siblings: dict[tuple[Loop, ...], list[Nest]] = {}
    for part, _ in sites(root):
        if isinstance(part, Reduce | Tile) and part not in siblings.setdefault(part.loops, []):
            siblings[part.loops].append(part)
    for nests in siblings.values():
        schedule = _Siblings(nests, device).choose(choose, schedule)
    return schedule


class _Siblings:
    def __init__(self, nests: list[Nest], device: Device) -> None:
        self.nests, self.lanes = nests, device.lanes
        self.loops = [loop for loop in nests[0].loops if loop.is_whole]
        own = set(nests[0].binds())
        inside = list(
            postorder([p for nest in nests for p in nest.body], lambda p: not own.isdisjoint(p.free))
        )
        self.offsets = [part.offset for part in (*inside, *nests) if isinstance(part, Load | Fetch | Tile)]
        self.arithmetic = sum(map(cost_of, inside)) + len(nests)
        self.inner = [part for part in inside if isinstance(part, Nest)]

    def choose(self, choose: Chooser, schedule: Schedule) -> Schedule:
        if not self.loops:
            return schedule
        outer = {axis for nest in self.nests for axis in nest.free}
        names = [loop.axis.name for loop in self.loops]
        vector = None
        if not any(axis.name in schedule.vectors for axis in outer):
            vector = choose(
                f"lanes.{names[0]}",
                [None, *names] if self.inner or self.loops[-1].span < self.lanes else names,
                self._best_for_lanes(),
                lambda base: next((name for name in base.vectors if name in names), None),
                structural=bool(self.inner),
            )
        loop = next((loop for loop in self.loops if loop.axis.name == vector), self.loops[-1])
        steps = ceil(loop.span / (self.lanes if vector else 1))
        default = 1
        if isinstance(self.nests[0], Reduce):
            side_by_side = len(self.nests) * prod(map(schedule.unroll_of, outer))
            wanted = _ACCUMULATORS // 2 if self.arithmetic > 12 else _ACCUMULATORS * (2 if self.inner else 1)
            default = max(
                unroll
                for unroll in (1, 2, 4)
                if unroll == 1 or (unroll * side_by_side <= wanted and 2 * unroll <= steps)
            )
        options = [unroll for unroll in (1, 2, 4, 8) if unroll <= steps]
        unroll = choose(f"unroll.{loop.axis}", options, default, partial(Schedule.unroll_of, axis=loop.axis))
        return schedule.with_(
            vectors=(*schedule.vectors, vector) if vector else schedule.vectors,
            unroll=schedule.unroll | ({loop.axis.name: unroll} if unroll > 1 else {}),
        )

    def _best_for_lanes(self) -> str | None:
        def scattered(loop: Loop) -> int:
            return sum(not is_contiguous(offset, loop) for offset in self.offsets)

        def cost_per_element(loop: Loop) -> float:
            filled = loop.span / ceil(loop.span / self.lanes)
            merging = 12 * ceil(self.lanes / loop.span) / prod(other.span for other in self.loops)
            return (
                (self.arithmetic + len(self.offsets)) / filled
                + scattered(loop)
                + merging * isinstance(self.nests[0], Reduce)
            )

        best = min(reversed(self.loops), key=cost_per_element)
        if (self.inner and scattered(best)) or cost_per_element(best) >= self.arithmetic + len(self.offsets):
            return None
        return best.axis.name
