"""Asks for a product's weights before it reads them.

Hardware prefetchers fall behind a product, whose loads are too far apart in time for many to be under way.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import reduce
from itertools import takewhile
from math import ceil
from operator import mul
from typing import Self, cast

from tuner.graph.expr import Expr, Load, Lookup, Position, apply, const, lookup
from tuner.graph.index import Index, as_index, flatten
from tuner.graph.node import find, substitute
from tuner.graph.reduction import Limited, Loop, Nest, Reduce
from tuner.graph.tensor import Tensor
from tuner.loops.nests import Each, Request
from tuner.loops.sites import Path, iterations, sites
from tuner.lowering.arrange import is_over_tasks
from tuner.lowering.lengths import steps_in_use
from tuner.lowering.prefetch import with_requests
from tuner.target.device import CACHE_LINE

_LEVEL = 2
"""That cache can have more requests under way than the first, and holds a whole panel."""
_LONGEST_STEP = 8 * CACHE_LINE
"""In bytes. A loop that moves further through a weight is not reading it as a stream."""
_LARGEST_PANEL = 400 << 10
"""In bytes. Two of them must fit the second cache."""
_MANY_PASSES = 32
_LEAST_IN_USE = 4
"""A padded kernel makes at least one in so many of its passes."""


def prefetch_weights(root: Each, weights: Collection[str], distance: int, sizes: Tensor | None) -> Each:
    """Each step of a reduction that streams a weight asks for as many bytes, `distance` bytes further on.

    Where rows pass over one panel of it several times, the requests are spread over all passes instead.
    """
    located = list(sites(root)) if distance else []
    owner = {(path + part.loops): part for part, path in located if isinstance(part, Reduce)}
    requests: dict[Nest, dict[Request, None]] = {}
    for read, path in located:
        is_weight = isinstance(read, Load) and read.tensor.name in weights and not find(Lookup, read)
        if is_weight and path in owner and (stream := _Stream.of(cast(Load, read), path)):
            found = stream.next_panel(len(owner[path].loops), distance, sizes)
            found = found or ([] if stream.stays_in_cache else stream.ahead(distance))
            requests.setdefault(owner[path], {}).update(dict.fromkeys(found))
    return with_requests(root, requests)


@dataclass(frozen=True)
class _Stream:
    """A load that moves through a weight by `step` elements in the innermost loop."""

    read: Load
    path: Path
    step: int

    @classmethod
    def of(cls, read: Load, path: Path) -> Self | None:
        step = _moved(read, path[-1])
        return cls(read, path, step) if 0 < step * read.dtype.size <= _LONGEST_STEP else None

    @property
    def first(self) -> Index:
        """Of a step. The copies of a register tile share it, unless each has a stream of its own."""
        together = [each for each in self.path if 0 < (self.read.offset.stride(each.axis) or 1) < self.step]
        starts = {
            each.axis: each.axis // each.steps.width * each.steps.width for each in (*together, self.path[-1])
        }
        first = substitute(self.read.offset, starts)
        return first - first.constant % self.step  # and so do the loads of one step

    @property
    def stays_in_cache(self) -> bool:
        """Whether all of the weight is read so often that the first time hardly counts."""
        first = next(n for n, loop in enumerate(self.path) if loop.axis in self.read.free)
        rows = tuple(loop for loop in self.path[:first] if not is_over_tasks(loop))
        return self.read.tensor.bytes <= _LARGEST_PANEL and iterations(rows) >= _MANY_PASSES

    def ahead(self, distance: int) -> list[Request]:
        lines = range(0, self.step * self.read.dtype.size, CACHE_LINE)
        return [Request(self.read.tensor, self.first, as_index(distance + line), _LEVEL) for line in lines]

    def next_panel(self, depth: int, distance: int, sizes: Tensor | None) -> list[Request]:
        """A panel is what the `depth` innermost loops read. Empty unless the next one follows it in memory."""
        read, size, inner = self.read, self.read.dtype.size, self.path[-depth:]
        # A thread goes on to the next task, so even a loop of one step in each leads to the next panel.
        outer = [loop for loop in self.path[:-depth] if loop.axis.extent > loop.steps.width]
        rows = list(
            takewhile(lambda loop: loop.axis not in read.free and not is_over_tasks(loop), outer[::-1])
        )
        passes, steps = iterations(tuple(rows)), iterations(inner)
        panel = steps * self.step
        if passes < 2 or len(rows) == len(outer) or panel * size > _LARGEST_PANEL:
            return []
        if _moved(read, outer[-len(rows) - 1]) != panel:
            return []
        loops, step = (*rows[::-1], *inner), self.step * size
        taken = flatten(
            [(x.axis - x.start) // x.steps.width for x in loops], [iterations((x,)) for x in loops]
        )
        # The requests keep `distance` ahead of where the first pass ends.
        taken, share, lead = taken - steps, ceil(step / passes), panel * size + distance
        asked = taken * share + lead
        if sizes and any(isinstance(loop, Limited) for loop in rows):
            if passes <= _LEAST_IN_USE:  # the last may be far shorter than the others
                return []
            made = reduce(mul, (_passes(loop, sizes) for loop in rows))
            asked = lookup(Position(taken, sizes.dtype) * ((made + (step - 1)) / made) + lead, 3 * lead)
            share = min(share * _LEAST_IN_USE, step)
        start = substitute(self.first, {loop.axis: as_index(0) for loop in inner})
        return [Request(read.tensor, start, asked + line, _LEVEL) for line in range(0, share, CACHE_LINE)]


def _passes(loop: Loop, sizes: Tensor) -> Expr:
    most = const(iterations((loop,)), sizes.dtype)
    return apply("min", steps_in_use(loop, sizes), most) if isinstance(loop, Limited) else most


def _moved(read: Load, loop: Loop) -> int:
    """In elements, by the loop's first step."""
    origin = dict.fromkeys(read.free, as_index(0))
    second = origin | {loop.axis: as_index(loop.steps.width)}
    return (substitute(read.offset, second) - substitute(read.offset, origin)).constant
