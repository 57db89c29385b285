"""Passes over reductions and tiles, once their axes have names."""

from collections.abc import Sequence
from math import ceil, isqrt

from tuner.graph.expr import Apply, Expr, apply
from tuner.graph.index import Axis, flatten
from tuner.graph.node import Node, postorder, replace, rewrite, substitute
from tuner.graph.reduction import Loop, Parameter, Reduce, Reducer, Result, Steps
from tuner.lowering.nests import Each, Fetch, Tile
from tuner.lowering.schedule import Schedule
from tuner.lowering.sites import iterations

LONGEST_RUN = 2048
"""Additions into one float accumulator. Beyond this, its rounding error would show."""


def step_inner_loops(root: Each, schedule: Schedule, lanes: int) -> Each:
    """Afterwards every loop has its steps, and the one along a nest's lanes is its innermost."""

    def stepped(part: Node) -> Node:
        if not isinstance(part, Reduce | Tile):
            return part
        loops = [loop.stepping(schedule.steps(loop.axis, lanes)) for loop in part.loops]
        if all(loop.is_whole for loop in loops):
            loops.sort(key=lambda loop: loop.steps.lanes)
        return part.with_loops(loops)

    return rewrite(root, stepped)


def contract_products(root: Each) -> Each:
    """A sum of products takes each in with one multiply-add. Nothing else is ever contracted."""

    def contracted(part: Node) -> Node:
        match part:
            case Reduce(loops, Reducer("add", (zero,), _, merge), (Apply("mul", factors),)) if (
                zero.dtype.is_float
            ):
                left, right = (Parameter("next", number, zero.dtype) for number in (0, 1))
                update = apply("fma", left, right, Parameter("accumulator", 0, zero.dtype))
                return Reduce(loops, Reducer("dot", (zero,), (update,), merge), factors)
        return part

    return rewrite(root, contracted)


def outermost_reductions(root: Each) -> list[Reduce]:
    results = postorder([root], lambda part: not isinstance(part, Reduce | Tile))
    return list(dict.fromkeys(part.reduce for part in results if isinstance(part, Result)))


def split_across_threads(root: Each, schedule: Schedule) -> Each:
    """Threads reduce parts of the range into a shared tile, and the calling thread merges them."""
    if schedule.parts == 1:
        return root
    output_loops = {
        loop.axis: loop for part in postorder([root]) if isinstance(part, Each) for loop in part.loops
    }
    split = {}
    for reduce in outermost_reductions(root):
        long = next((loop for loop in reduce.loops if loop.span >= schedule.parts * loop.steps.width), None)
        if long is None or not all(loop.is_whole for loop in reduce.loops):
            continue
        part, window = _windows(long, ceil(long.span / schedule.parts), "part")
        partial = reduce.with_loops([window if loop is long else loop for loop in reduce.loops])
        kept = [axis for axis in output_loops if axis in reduce.free]
        own = [Axis(f"{axis}_{part}", axis.extent) for axis in kept]
        partial = substitute(partial, dict(zip(kept, own, strict=True)))
        loops = [Loop.over(new).stepping(output_loops[old].steps) for old, new in zip(kept, own, strict=True)]
        loops.insert(0, Loop.over(part).stepping(Steps(sharing=schedule.sharing)))
        shape = [loop.span for loop in loops]
        each_part = Axis(f"{part}s", part.extent)
        terms = [
            Fetch(
                Tile(tuple(loops), flatten([part, *own], shape), r),
                flatten([each_part, *kept], shape),
                r.dtype,
            )
            for r in partial.results
        ]
        split[reduce] = _merging([Loop.over(each_part)], reduce, terms)
    return replace(root, split)


def block_long_sums(root: Each) -> Each:
    """Afterwards no float accumulator takes in more than `LONGEST_RUN` terms, or the root of their number."""

    def blocked(part: Node) -> Node:
        if not isinstance(part, Reduce) or part.reducer.name in ("max", "min"):
            return part
        if iterations(part.loops) <= LONGEST_RUN or not part.reducer.init[0].dtype.is_float:
            return part
        run = max(LONGEST_RUN // 2, isqrt(iterations(part.loops)))
        place = max(n for n in range(len(part.loops)) if iterations(part.loops[n:]) > run)
        outer, long, inner = part.loops[:place], part.loops[place], part.loops[place + 1 :]
        block, window = _windows(long, run // iterations(inner) * long.steps.width, "block")
        if any(loop.steps.width > 1 for loop in outer):  # lanes and register tiles stay with the terms
            outer, window_loops = (), [*outer, window, *inner]
        else:
            window_loops = [window, *inner]
        return _merging([*outer, Loop.over(block)], part, part.with_loops(window_loops).results)

    return rewrite(root, blocked)


def _windows(loop: Loop, size: int, role: str) -> tuple[Axis, Loop]:
    """An axis that counts windows of about `size` over the loop, and the loop over one of them."""
    width = loop.steps.width
    steps = ceil(size / width)
    counter = Axis(f"{loop.axis}_{role}", ceil(loop.span / (steps * width)))
    start = loop.start + counter * steps * width
    taken = steps if loop.is_whole else ((loop.stop - start) // width).clamp(0, steps)
    return counter, Loop(loop.axis, start, start + taken * width, loop.steps)


def _merging(loops: Sequence[Loop], reduce: Reduce, partials: Sequence[Expr]) -> Reduce:
    return Reduce(tuple(loops), reduce.reducer.of_parts, tuple(partials))
