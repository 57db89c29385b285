"""Passes over reductions and tiles, once their axes have names."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import ceil, isqrt, prod
from typing import cast

from tuner.fusion.kernel import Kernel
from tuner.graph.expr import Apply, Expr, Fallback, apply, const, find_usual
from tuner.graph.index import Axis, as_index, flatten
from tuner.graph.node import Node, postorder, replace, rewrite, substitute
from tuner.graph.primitives import DOTS
from tuner.graph.reduction import Loop, Nest, Parameter, Reduce, Reducer, Result, Steps, reducer_of
from tuner.graph.tensor import DType
from tuner.loops.nests import Each, Fetch, Tile, awaits_steps
from tuner.loops.schedule import Schedule, Unschedulable
from tuner.lowering.arrange import as_tasks

LONGEST_RUN = 2048
"""Additions into one float accumulator. Beyond this, its rounding error would show."""
_LONGEST_RUN_IN_BULK = 128
"""Winograd's transforms magnify that error."""


def step_inner_loops(root: Each, kernel: Kernel, schedule: Schedule, lanes: int) -> Each:
    """Afterwards every loop has its steps, and the one along a nest's lanes is its innermost.

    A sum that is computed in several places takes its terms in one order, or `x - max(x)` could exceed 0.
    """
    turn = {name: place for place, name in enumerate(schedule.shared)}

    def stepped(part: Node) -> Node:
        if not awaits_steps(part):
            return part
        loops = [loop.stepping(schedule.steps(loop.axis, lanes)) for loop in part.loops]
        if all(loop.is_whole for loop in loops):
            loops = _as_laid_out(loops, part) if isinstance(part, Reduce) else loops
            loops.sort(key=lambda loop: (loop.steps.lanes, turn.get(loop.axis.name, -1)))
        return part.with_loops(loops)

    def order(reduce: Reduce) -> tuple[object, ...]:
        return tuple((loop.span, loop.steps) for loop in cast(Reduce, stepped(reduce)).loops)

    recomputed = _recomputed_sums(root, kernel)
    if recomputed and schedule.parts > 1:
        raise Unschedulable("threads would split a sum in only one of its places")
    if any(_is_paired(reduce) for alike in recomputed for reduce in alike):
        raise Unschedulable("a sum could take its fallback in only one of its places")
    plain = {reduce.binds() for alike in recomputed if len(set(map(order, alike))) > 1 for reduce in alike}
    return rewrite(root, lambda part: part if part.binds() in plain else stepped(part))


def _is_paired(reduce: Reduce) -> bool:
    return isinstance(term := reduce.terms[0], Apply) and term.op == "dot_paired"


def _recomputed_sums(root: Each, kernel: Kernel) -> list[list[Reduce]]:
    """The float sums of each length that has more of them than the stages do."""

    def by_length(reductions: Iterable[Reduce]) -> dict[int, list[Reduce]]:
        found: dict[int, list[Reduce]] = defaultdict(list)
        for reduce in reductions:
            is_block = any(loop.start.free and not loop.loads for loop in reduce.loops)  # of a sweep
            if reduce.reducer is reducer_of("add", DType.FLOAT32) and not is_block:
                found[prod(loop.span for loop in reduce.loops)].append(reduce)
        return found

    written = by_length(reduce for stage in kernel.stages for reduce in stage.reductions)
    placed = by_length(find_usual(Reduce, root))
    return [alike for length, alike in placed.items() if len(alike) > len(written[length]) > 0]


def _as_laid_out(loops: list[Loop], reduce: Reduce) -> list[Loop]:
    """In the order of a tile that they all walk, whose layout its producer may have chosen."""
    for term in reduce.terms:
        for fetch in postorder([term], lambda part: not isinstance(part, Nest)):
            if isinstance(fetch, Fetch) and all(fetch.offset.stride(loop.axis) for loop in loops):
                return sorted(loops, key=lambda loop: -abs(fetch.offset.coefficient(loop.axis)))
    return loops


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
            case Reduce(loops, Reducer("add", (zero,), _, merge), (Apply(op) as dots,)) if op in DOTS:
                terms: list[Expr] = []
                update = _accumulating(dots, terms)
                return Reduce(loops, Reducer("dot", (zero,), (update,), merge), tuple(terms))
        return part

    return rewrite(root, contracted)


def _accumulating(dots: Expr, terms: list[Expr]) -> Expr:
    """A chain of dots that starts from the accumulator, and not from 0. Its words are appended to `terms`."""
    if not (isinstance(dots, Apply) and dots.op in DOTS):
        accumulator = Parameter("accumulator", 0, dots.dtype)
        return accumulator if dots is const(0, dots.dtype) else accumulator + _next(dots, terms)
    *words, rest = dots.args
    return Apply(dots.op, (*[_next(word, terms) for word in words], _accumulating(rest, terms)), dots.dtype)


def _next(term: Expr, terms: list[Expr]) -> Expr:
    terms.append(term)
    return Parameter("next", len(terms) - 1, term.dtype)


def outermost_reductions(*roots: Node) -> list[Reduce]:
    results = postorder(roots, lambda part: not isinstance(part, Reduce | Tile | Fallback))
    return list(dict.fromkeys(part.reduce for part in results if isinstance(part, Result)))


def split_across_threads(root: Each, schedule: Schedule) -> Each:
    """A first pass reduces parts of the range into a tile that all threads share, and a second merges them."""
    if schedule.parts == 1:
        return root
    nests = [part for part in postorder([root]) if isinstance(part, Each)]
    outputs = {loop.axis: loop for nest in nests for loop in nest.loops if loop.axis.name in schedule.order}
    split = {}
    for reduce in outermost_reductions(root):
        long = next((loop for loop in reduce.loops if loop.span >= schedule.parts * loop.steps.width), None)
        if long and all(loop.is_whole for loop in reduce.loops) and reduce.free <= outputs.keys():
            split[reduce] = _in_two_passes(
                reduce, long, [outputs[a] for a in outputs if a in reduce.free], schedule
            )
    return replace(root, split)


def _in_two_passes(reduce: Reduce, long: Loop, outputs: Sequence[Loop], schedule: Schedule) -> Reduce:
    part, window = windows(long, ceil(long.span / schedule.parts), "part")
    kept = [loop.axis for loop in outputs]
    own = [Axis(f"{axis}_{part}", axis.extent) for axis in kept]
    partial = reduce.with_loops([window if loop is long else loop for loop in reduce.loops])
    partial = substitute(partial, dict(zip(kept, own, strict=True)))
    loops = [
        Loop.over(part),
        *(Loop.over(a).stepping(loop.steps) for a, loop in zip(own, outputs, strict=True)),
    ]
    sizes = [1, *map(schedule.block_of, kept)]
    tasks = tuple(as_tasks(loops, sizes, f"{part}_task", schedule.sharing))
    shape, each_part = [loop.span for loop in loops], Axis(f"{part}s", part.extent)
    written, read = flatten([part, *own], shape), flatten([each_part, *kept], shape)
    terms = [Fetch(Tile(tasks, written, result), read, result.dtype) for result in partial.results]
    return merging([Loop.over(each_part).stepping(Steps(team=schedule.team))], reduce, terms)


def block_long_sums(root: Each, kernel: Kernel) -> Each:
    """Afterwards no float accumulator takes in more than `LONGEST_RUN` terms, or the root of their number."""
    longest, usual = (_LONGEST_RUN_IN_BULK,) * 2 if kernel.bulk else (LONGEST_RUN, LONGEST_RUN // 2)

    def blocked(part: Node) -> Node:
        if not isinstance(part, Reduce) or part.reducer.name in ("max", "min"):
            return part
        if _run(part.loops) <= longest or not part.reducer.init[0].dtype.is_float:
            return part
        run = max(usual, isqrt(_run(part.loops)))
        place = max(n for n in range(len(part.loops)) if _run(part.loops[n:]) > run)
        outer, long, inner = part.loops[:place], part.loops[place], part.loops[place + 1 :]
        block, window = windows(long, run // _run(inner) * long.steps.width * long.steps.team, "block")
        if any(loop.steps.width > 1 for loop in outer):  # lanes and register tiles stay with the terms
            outer, window_loops = (), [*outer, window, *inner]
        else:
            window_loops = [window, *inner]
        size = window.span  # a sparse row needs only the first few blocks
        needed = ((long.stop - long.start + size - 1) // size).clamp(0, block.extent)
        blocks = Loop(block, as_index(0), needed, Steps())
        return merging([*outer, blocks], part, part.with_loops(window_loops).results)

    return rewrite(root, blocked)


def _run(loops: Sequence[Loop]) -> int:
    """How many terms one accumulator takes in."""
    return prod(ceil(loop.span / loop.steps.width / loop.steps.team) for loop in loops)


def windows(loop: Loop, size: int, role: str) -> tuple[Axis, Loop]:
    """An axis that counts windows of about `size` over the loop, and the loop over one of them."""
    width = loop.steps.width
    steps = ceil(size / width)
    counter = Axis(f"{loop.axis}_{role}", ceil(loop.span / (steps * width)))
    start = loop.start + counter * steps * width
    taken = steps if loop.is_whole else ((loop.stop - start) // width).clamp(0, steps)
    return counter, Loop(loop.axis, start, start + taken * width, loop.steps)


def merging(loops: Sequence[Loop], reduce: Reduce, partials: Sequence[Expr]) -> Reduce:
    return Reduce(tuple(loops), reduce.reducer.of_parts, tuple(partials))
