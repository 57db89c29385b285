"""Cuts a loop into pieces whose steps are all alike, so that tails and guards stay out of the hot one."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from tuner.graph.expr import Within
from tuner.graph.index import Axis, Clamp, Div, Index, Mod
from tuner.graph.node import Node, postorder
from tuner.graph.reduction import Loop
from tuner.loops.nests import Folding, Request

MAX_CUTS = 128


@dataclass(frozen=True)
class Piece:
    """`count` steps from `start`, each over `width` values."""

    start: int
    width: int
    count: int

    def steps_before(self, position: Index) -> Index:
        """A step belongs to the block in which it starts."""
        return ((position - self.start + (self.width - 1)) // self.width).clamp(0, self.count)


def pieces(loop: Loop, width: int, cuts: Iterable[int]) -> list[Piece]:
    """In a loop confined to a block, no step crosses a multiple of `width`, and so none leaves its block."""
    found = []
    for start, stop in pairwise(sorted({0, *cuts, loop.axis.extent})):
        head = 0 if loop.is_whole else min(-start % width, stop - start)
        count, tail = divmod(stop - start - head, width)
        found += [Piece(start, head, 1), Piece(start + head, width, count), Piece(stop - tail, tail, 1)]
    return [piece for piece in found if piece.width and piece.count]


def guard_changes(axis: Axis, width: int, roots: Iterable[Node]) -> set[int]:
    """The positions between which guards and clamps along `axis` need no test."""
    cuts, by_steps = set(), False
    for guard in postorder(roots, lambda part: axis in part.free and not isinstance(part, Request)):
        by_steps |= isinstance(guard, Folding) or (isinstance(guard, Div | Mod) and guard.index is axis)
        if isinstance(guard, Within | Clamp) and (stride := guard.index.stride(axis)):
            least, most = (guard.index - axis * stride).bounds
            low, high = guard.low - least, guard.high - most  # low <= stride * axis <= high always passes
            if stride < 0:
                stride, low, high = -stride, -high, -low
            start, stop = max(-(-low // stride), 0), min(high // stride + 1, axis.extent)
            if least == most or 2 * (stop - start) >= axis.extent:
                cuts |= {start, stop}
    if by_steps:  # panels, and the accumulators that a sweep keeps for each step, count on whole steps
        cuts = {side for cut in cuts for side in (cut // width * width, -(-cut // width) * width)}
    cuts = {cut for cut in cuts if 0 < cut < axis.extent}
    return cuts if len(cuts) <= MAX_CUTS else set()
