"""What one stage does by itself. Worked out once, and shared by all the kernels that might hold the stage."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from math import prod

from tuner.analysis.traffic import typical_stride
from tuner.graph.expr import Apply, Load, Lookup, Within
from tuner.graph.index import Clamp, Div, Index, Mod, as_index
from tuner.graph.node import Node, find, postorder
from tuner.graph.primitives import LIBRARY_CALL
from tuner.graph.reduction import Reduce
from tuner.graph.stage import Stage
from tuner.graph.tensor import Tensor
from tuner.loops.contraction import is_windowed, products_in
from tuner.loops.op_costs import cost_of, update_cost

Loops = tuple[int, ...]
"""Of one stage, by number: first its output axes, and then those that it reduces over."""


@dataclass(frozen=True)
class Dimension:
    """How a load walks one dimension of its tensor."""

    loops: Loops
    unit: Loops
    """Those of which one step is one element."""
    owners: Loops
    """The output axes by which the dimension can be divided among tasks."""
    halo: int
    """The elements that neighbouring tasks then both need."""


@dataclass(frozen=True)
class Read:
    operand: int
    dimensions: tuple[Dimension, ...]
    loops: Loops
    contiguous: Loops
    """Those that step through its innermost dimension."""
    strided: Loops
    """Those of which a step moves it by two elements, or by less than one."""
    looked_up: Loops
    times: float
    """For each element of the stage."""
    repeats: bool
    """Whether an element is loaded more than once."""
    is_reduced: bool
    is_irregular: bool
    """Whether an index is divided or wraps around."""
    is_aligned: bool
    """Whether each element of the stage reads its own place, in a tensor of its own shape."""


@dataclass(frozen=True)
class Profile:
    extents: tuple[int, ...]
    """Of its loops."""
    elements: int
    terms: float
    """This and the next five: for each element."""
    loads: float
    operations: float
    library_operations: float
    divisions: float
    """Their part of the operations. They have a unit of their own."""
    guards: float
    guarded: Loops
    innermost: Loops
    """The loop along which its output is contiguous, if it has one."""
    run: int
    """How many elements lie in one stretch in the output and in all that moves along with it."""
    reads: tuple[Read, ...]
    reduces: bool
    is_product: bool
    is_sparse: bool
    slices: bool
    """Whether it reads only a part of some dimension."""
    merge_cost: float

    @cached_property
    def reduced_reads(self) -> list[Read]:
        return [read for read in self.reads if read.is_reduced]


@lru_cache(maxsize=1 << 13)
def profile_of(stage: Stage, inputs: tuple[Tensor, ...]) -> Profile:
    trips = {axis: axis.extent for axis in stage.axes}
    trips |= {loop.axis: loop.trips for reduce in stage.reductions for loop in reduce.loops}
    numbers = {axis: number for number, axis in enumerate(trips)}
    parts = list(postorder([stage.body]))
    places = tuple([axis if axis.extent > 1 else as_index(0) for axis in stage.axes])

    def loops_of(part: Node) -> Loops:
        return tuple(sorted(numbers[axis] for axis in part.free))

    def count(part: Node) -> float:
        """How often it runs for each element, where what does not vary is computed once."""
        own = part.binds() if isinstance(part, Reduce) else ()
        return prod([trips[axis] for axis in (*part.free, *own)]) / max(stage.output.elements, 1)

    def dimension(index: Index) -> Dimension:
        inner = [axis for axis in index.free if axis not in stage.axes]
        reach = sum(abs(typical_stride(index, axis) or 0) * (trips[axis] - 1) for axis in inner)
        outer = [axis for axis in index.free if axis in stage.axes and typical_stride(index, axis)]
        least_step = min((abs(typical_stride(index, axis) or 0) for axis in outer), default=0)
        return Dimension(
            loops=loops_of(index),
            unit=tuple(numbers[axis] for axis in index.free if typical_stride(index, axis) in (1, -1)),
            owners=tuple(numbers[axis] for axis in outer),
            halo=int(max(reach + 1 - least_step, 0)) if outer and inner else 0,
        )

    def read(load: Load) -> Read:
        around = [
            axis
            for reduce in stage.reductions
            if not load.free.isdisjoint(reduce.binds())
            for axis in reduce.binds()
        ]
        times = prod([trips[axis] for axis in around])
        dimensions = tuple(map(dimension, load.indices))
        return Read(
            operand=inputs.index(load.tensor),
            dimensions=dimensions,
            contiguous=tuple(loop for n in _innermost(load.tensor) for loop in dimensions[n].unit),
            loops=loops_of(load),
            strided=tuple(numbers[a] for a in load.free if 0 < abs(typical_stride(load.offset, a) or 0) <= 2),
            looked_up=tuple({number for lookup in find(Lookup, load) for number in loops_of(lookup)}),
            times=times,
            repeats=is_windowed(load)
            or any(trips[a] > 1 and a not in load.free for a in (*stage.axes, *around)),
            is_reduced=bool(around),
            is_irregular=bool(find(Div, load.offset) or find(Mod, load.offset)),
            is_aligned=load.tensor.shape == stage.output.shape and load.indices == places,
        )

    costs = [(update_cost(part) if isinstance(part, Reduce) else cost_of(part), part) for part in parts]
    reads = tuple(map(read, stage.loads))
    guards = [part for part in parts if isinstance(part, Within | Clamp)]
    return Profile(
        extents=tuple(trips.values()),
        elements=stage.output.elements,
        terms=sum(map(count, stage.reductions)),
        operations=sum(cost * count(part) for cost, part in costs if cost),
        library_operations=sum(cost * count(part) for cost, part in costs if cost >= LIBRARY_CALL),
        divisions=sum(cost * count(part) for cost, part in costs if _divides(part)),
        guards=len(guards) * max(map(count, stage.reductions), default=1),
        guarded=tuple(sorted({number for guard in guards for number in loops_of(guard)})),
        run=_run(stage),
        reads=reads,
        loads=sum(each.times for each in reads),
        innermost=_innermost(stage.output),
        reduces=bool(stage.reductions),
        is_product=bool(products_in(stage.body)),
        is_sparse=any(loop.loads for reduce in stage.reductions for loop in reduce.loops),
        slices=any(
            prod([trips[axis] for axis in index.free]) < size
            for load in stage.loads
            for index, size in zip(load.indices, load.tensor.shape, strict=True)
        ),
        merge_cost=sum(
            cost_of(part) for reduce in stage.reductions for part in postorder(reduce.reducer.merge)
        ),
    )


def _divides(part: Node) -> bool:
    return isinstance(part, Apply) and part.op in ("div", "sqrt")


def _innermost(tensor: Tensor) -> Loops:
    return tuple(number for number, size in enumerate(tensor.shape) if size > 1)[-1:]


def _run(stage: Stage) -> int:
    axes = [axis for axis in reversed(stage.axes) if axis.extent > 1]
    run = axes[0].extent if axes else 1
    for inner, outer in pairwise(axes):
        strides = ((read.offset.stride(inner), read.offset.stride(outer)) for read in stage.loads)
        if any(step is None or leap != step * inner.extent for step, leap in strides):
            break
        run *= outer.extent
    return run
