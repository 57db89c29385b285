"""What the heuristics of every target want to know about a kernel."""

from collections.abc import Iterable
from functools import cached_property
from math import prod

from tuner.analysis.workload import is_contiguous, kernel_work
from tuner.fusion.kernel import Kernel
from tuner.graph.expr import Case, Guarded, Load, Lookup, Within, is_usual
from tuner.graph.index import Axis
from tuner.graph.node import Node, find, postorder, rewrite
from tuner.graph.reduction import Loop, Nest, Reduce
from tuner.loops.contraction import Contraction, products_in, range_periods, read_once
from tuner.loops.nests import Each, Fetch, FreshAxes, Store, Tile, awaits_steps
from tuner.loops.op_costs import cost_of
from tuner.loops.schedule import Unschedulable
from tuner.loops.sites import Path, sites
from tuner.lowering.inline import inline
from tuner.lowering.outline import axes_of, outline
from tuner.lowering.siblings import name_inner_axes

_WIDEST_VECTOR = 16


class KernelAnalysis:
    """Of the kernel with every stage inlined, and without its guards, whose tests are cheap to repeat."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.axes = kernel, outline(kernel).axes
        self.stores = find(Store, name_inner_axes(rewrite(Each((), outline(kernel).inlined), _unguarded)))
        self.reductions = find(Reduce, *self.stores)
        self.loads = sorted(find(Load, *self.stores), key=lambda read: -read.tensor.elements)
        """Largest first."""
        self.gathers, self.has_guards = bool(find(Lookup, *self.stores)), bool(find(Within, *self.stores))
        self.has_running_reduction = any(len(reduce.results) > 1 for reduce in self.reductions)
        """Such as an online softmax, which asks for a sweep."""
        self.work = kernel_work(kernel).total
        self.last_axes = [axes[-1] for store in self.stores if (axes := axes_of(store))]
        """Along which each output is contiguous."""
        loops = [loop for reduce in self.reductions for loop in reduce.loops]
        self.longest_reduction = max((loop.trips for loop in loops), default=0)
        periods = range_periods(self.reductions)
        self.vectorisable = [axis for axis in self.axes if periods.get(axis, 0) % _WIDEST_VECTOR == 0]

    @cached_property
    def contraction(self) -> Contraction | None:
        """The products that the output loops would hold."""
        stores = outline(self.kernel).stores
        try:
            nearby = inline(Each((), tuple(stores)), read_once(self.kernel), FreshAxes("near"))
        except Unschedulable:
            return None
        if not (products := products_in(nearby)):
            return None
        written = next(store.offset for store in find(Store, nearby) if products_in(store))
        axes = tuple(axis for axis in self.order if axis in written.free)
        return Contraction(axes, products, written, (), self.kernel.constants)

    @cached_property
    def multiplies(self) -> bool:
        """A sum of gathered rows shares its indices as a product shares an operand, but it is bound by memory."""
        reads = self.contraction.operands if self.contraction else []
        factors = sum(read.dtype.is_float or read.tensor in self.kernel.packed for read in reads)
        return factors > (1 if self.gathers else 0)

    @cached_property
    def shared_axes(self) -> list[Axis]:
        """Those that tasks can divide without repeating a reduction."""
        varying = [reduce for reduce in self.reductions if not reduce.free.isdisjoint(self.axes)]
        return [axis for axis in self.order if all(axis in reduce.free for reduce in varying)]

    @cached_property
    def order(self) -> list[Axis]:
        """Axes that outputs share go outside, then those that reductions vary with, and then as in memory."""

        def rank(axis: Axis) -> tuple[int, int, int]:
            users = [store for store in self.stores if axis in store.free]
            reduced = sum(prod(loop.trips for loop in r.loops) for r in self.reductions if axis in r.free)
            return -len(users), -reduced, -users[0].offset.coefficient(axis)

        return sorted(self.axes, key=rank)

    @cached_property
    def reused_axes(self) -> list[Axis]:
        """Along which an operand of a reduction repeats, innermost first. A register tile over them saves loads."""
        operands = [
            (r, read) for r in self.reductions for read in find(Load, *r.terms) if not read.free <= r.free
        ]
        return [a for a in reversed(self.order) if any(a in r.free - read.free for r, read in operands)]

    @cached_property
    def transposed(self) -> tuple[Axis, Axis] | None:
        """The axes along which the largest input and the first output lie, if they differ."""
        if not self.loads or not self.last_axes or self.last_axes[0] not in self.vectorisable:
            return None
        offset, written = self.loads[0].offset, self.last_axes[0]
        read = next((axis for axis in self.axes if offset.stride(axis) == 1), None)
        return None if read is None or is_contiguous(offset, Loop.over(written)) else (read, written)

    def repeats_a_reduction(self, axis: Axis, already_cut: Iterable[Axis]) -> bool:
        """Whether tasks that also divide `axis` would each compute a reduction that they could share."""
        return any(axis not in r.free and not r.free.isdisjoint(already_cut) for r in self.reductions)


class Siblings:
    """Reductions or tiles that will run as one loop nest."""

    def __init__(self, nests: list[Nest], path: Path) -> None:
        self.nests, self.path = nests, path
        self.loops = [loop for loop in nests[0].loops if loop.is_whole]
        self.outer = {axis for nest in nests for axis in nest.free}
        own = set(nests[0].binds())
        bodies = [part for nest in nests for part in nest.body]
        inside = list(postorder(bodies, lambda part: is_usual(part) and not own.isdisjoint(part.free)))
        self.accesses = [part for part in (*inside, *nests) if isinstance(part, Load | Fetch | Tile)]
        self.arithmetic = sum(map(cost_of, inside)) + len(nests)
        self.has_inner = any(isinstance(part, Nest) for part in inside)
        cases = {part.index for part in inside if isinstance(part, Case)}
        if (
            isinstance(nests[0], Tile) and nests[0].amended
        ):  # a row of it, or a small square, is the fallback's tile
            square = self.loops[-2:]
            cases |= {loop.axis for loop in (square if prod(x.span for x in square) <= 4 else square[-1:])}
        in_ranges = range_periods([part for part in inside if isinstance(part, Reduce)])
        self.vectorisable = [loop for loop in self.loops if loop.axis not in {*in_ranges, *cases}]
        self.cases = [loop for loop in self.loops if loop.axis in cases]
        self.reduces = isinstance(nests[0], Reduce)

    @staticmethod
    def within(root: Each) -> list["Siblings"]:
        """Outer ones first."""
        found: dict[tuple[Loop, ...], tuple[dict[Nest, None], Path]] = {}
        for part, path in sites(root):
            if awaits_steps(part):
                found.setdefault(part.loops, ({}, path))[0][part] = None
        return [siblings for nests, path in found.values() if (siblings := Siblings(list(nests), path)).loops]


def _unguarded(part: Node) -> Node:
    return part.value if isinstance(part, Guarded) else part


def names(axes: Iterable[Axis]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(axis.name for axis in axes))
