"""The output axes of a kernel, which every schedule for it shares."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from tuner.fusion.kernel import Kernel
from tuner.fusion.reach import closure
from tuner.graph.expr import Load, Within, load
from tuner.graph.index import Axis, Index, Mod, flatten, unflatten
from tuner.graph.node import find, substitute
from tuner.graph.reduction import Limited, Loop, Reduce
from tuner.graph.tensor import Tensor
from tuner.loops.contraction import operands_of
from tuner.loops.nests import Each, FreshAxes, Store
from tuner.loops.schedule import Unschedulable
from tuner.lowering.inline import inline
from tuner.lowering.lengths import limits_of, with_limits
from tuner.lowering.refactor import flatten_loads, refactor


@dataclass(frozen=True)
class Outline:
    """Outputs that walk an input the same way share axes, so that they share loops and values."""

    axes: tuple[Axis, ...]
    inlined: tuple[Store, ...]
    """The outputs with every stage inlined, short of the bulk ones, for heuristics to look at."""

    @property
    def stores(self) -> list[Store]:
        """The outputs, each as a load of its own stage."""
        return [
            Store(s.tensor, s.offset, load(s.tensor, unflatten(s.offset, s.tensor.shape)))
            for s in self.inlined
        ]


@lru_cache(maxsize=4096)
def outline(kernel: Kernel) -> Outline:
    fresh = FreshAxes("o")
    stores: list[Store] = []
    for output in kernel.outputs:
        stores.append(_fitted_store(kernel, output, fresh))
        while len(stores) > 1 and (step := next(_alignments(kernel, stores, fresh), None)):
            stores = [substitute(store, step) for store in stores]
    axes = dict.fromkeys(axis for store in stores for axis in axes_of(store))
    named = {axis: Axis(f"i{number}", axis.extent) for number, axis in enumerate(axes)}
    return Outline(tuple(named.values()), tuple(substitute(store, named) for store in stores))


def axes_of(store: Store) -> list[Axis]:
    """In the order of the output's layout."""
    return [atom for atom, _ in store.offset.terms if isinstance(atom, Axis)]


def _fitted_store(kernel: Kernel, output: Tensor, fresh: FreshAxes) -> Store:
    axes = [fresh(size) for size in output.shape if size > 1]
    offset = flatten(axes, [axis.extent for axis in axes])
    store = Store(output, offset, load(output, unflatten(offset, output.shape)))
    if kernel.bulk:  # its tasks are cut along the axes as written
        return inline(store, {t: s for t, s in kernel.definitions.items() if t not in kernel.bulk}, fresh)
    with suppress(Unschedulable):  # tiles may yet make it small enough; its axes then stay as written
        store = flatten_loads(inline(store, kernel.definitions, fresh))
    loops = with_limits(list(map(Loop.over, axes)), limits_of(kernel, store))
    if phases := _phases(store, loops, fresh):
        store = substitute(store, phases)
        loops = with_limits(list(map(Loop.over, axes_of(store))), limits_of(kernel, store))
    (fitted,) = refactor(Each(tuple(loops), (store,)), fresh).body
    assert isinstance(fitted, Store)
    return fitted


def _phases(store: Store, loops: Sequence[Loop], fresh: FreshAxes) -> dict[Axis, Index]:
    """Splits a varying axis whose remainder chooses a product's weights. Unsplit, no two rows would share any."""
    reads = (read for product in find(Reduce, store) for read in operands_of(product))
    periods = {each.index - each.index.constant: each.divisor for each in find(Mod, *reads)}
    return {
        loop.axis: fresh(loop.axis.extent // period) * period + fresh(period)
        for loop in loops
        if isinstance(loop, Limited) and (period := periods.get(loop.axis))
        if period < loop.axis.extent and loop.axis.extent % period == 0
    }


def _alignments(kernel: Kernel, stores: list[Store], fresh: FreshAxes) -> Iterator[dict[Axis, Index]]:
    """Substitutions that bring the last store's axes closer to those of the others. Any is correct."""
    *earlier, last = stores
    taken = {axis for store in earlier for axis in store.free}
    theirs: dict[Tensor, list[Index]] = {}
    for read in find(Load, *earlier):
        theirs.setdefault(read.tensor, []).append(read.offset)
    for read in sorted(find(Load, last), key=lambda read: -read.tensor.elements):
        for other in theirs.get(read.tensor, [])[:8]:
            for mine, my_stride in _strides(read.offset, last.free - taken):
                for their, their_stride in _strides(other, taken - last.free):
                    if (my_stride, mine.extent) == (their_stride, their.extent):
                        yield {mine: their}
                    elif read.offset.constant == other.constant:
                        yield from _cut(mine, my_stride, (their_stride, their_stride * their.extent), fresh)
                        yield from _cut(their, their_stride, (my_stride, my_stride * mine.extent), fresh)
    # Padding and divided indices hide an axis from the loads, and each output would then reduce for itself.
    for store in earlier:
        if store.tensor.shape == last.tensor.shape and _share_a_reduction(kernel, store.tensor, last.tensor):
            free = {(stride, axis.extent): axis for axis, stride in _strides(store.offset, taken - last.free)}
            for mine, stride in _strides(last.offset, last.free - taken):
                if (stride, mine.extent) in free:
                    yield {mine: free[stride, mine.extent]}


def _share_a_reduction(kernel: Kernel, one: Tensor, other: Tensor) -> bool:
    """With no padding or join after it, across which the same place in both would need other results."""

    def sources(tensor: Tensor) -> list[Tensor]:
        stage = kernel.definitions[tensor]
        return [] if find(Within, stage.body) else [t for t in stage.inputs if t in kernel.definitions]

    common = set(closure([one], sources)).intersection(closure([other], sources))
    return any(kernel.definitions[tensor].reductions for tensor in common)


def _strides(offset: Index, axes: frozenset[Axis] | set[Axis]) -> list[tuple[Axis, int]]:
    return [(atom, abs(stride)) for atom, stride in offset.terms if isinstance(atom, Axis) and atom in axes]


def _cut(axis: Axis, stride: int, borders: tuple[int, int], fresh: FreshAxes) -> Iterator[dict[Axis, Index]]:
    """Splits `axis` where another axis begins or ends in memory."""
    for border in borders:
        factor, remainder = divmod(border, stride)
        if remainder == 0 and 1 < factor < axis.extent and axis.extent % factor == 0:
            yield {axis: fresh(axis.extent // factor) * factor + fresh(factor)}
