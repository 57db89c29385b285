"""Finer counts of a kernel's loops on a CPU. The roofline has no use for them, but the cost model does."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil

from tuner.graph.expr import Apply, Lookup, Within
from tuner.graph.index import Axis, Clamp, Div, Mod
from tuner.graph.node import Node
from tuner.graph.primitives import PRIMITIVES
from tuner.lowering.busy_loops import BusyLoop, busy_loops
from tuner.lowering.nests import Tile
from tuner.lowering.sites import Path, executions, is_parallel, vector_loop
from tuner.lowering.traffic import Access, step_strides

_KIND_OF_PRIMITIVE = {
    **dict.fromkeys(("div", "sqrt"), "divisions"),
    **dict.fromkeys(("exp", "decay"), "exponentials"),
    **dict.fromkeys(("log", "tanh", "erf"), "polynomials"),
    **dict.fromkeys(("select", "max", "min"), "selections"),
}


@dataclass
class Texture:
    stores: float = 0
    """This and the next eight are in issue slots, over all threads."""
    strided_stores: float = 0
    tile_moves: float = 0
    broadcasts: float = 0
    unaligned: float = 0
    partial: float = 0
    """Moves of vectors that are not full."""
    lane_guards: float = 0
    other_guards: float = 0
    lane_indices: float = 0
    """Divisions and look-ups that differ from lane to lane."""
    arithmetic: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    """Issue slots by kind: `divisions`, `exponentials`, other `polynomials`, `selections`, and all that is `scalar`."""
    repeated: float = 0
    """The share of the issue slots that no task owns."""
    loops: Sequence[BusyLoop] = (BusyLoop(),)
    written_run: int = 0
    """The contiguous bytes that one task writes."""


def count_texture(
    located: Sequence[tuple[Node, Path]],
    accesses: Sequence[tuple[Access, bool]],
    issued: Mapping[Path, float],
) -> Texture:
    """Each access comes with whether it writes."""
    texture = Texture()
    for part, path in located:
        if isinstance(part, Within | Clamp | Div | Mod | Lookup):
            runs, along = executions(path, part.free), vector_loop(path, part.free)
            if not isinstance(part, Within | Clamp):
                texture.lane_indices += runs * (along is not None)
            elif along:
                texture.lane_guards += runs
            else:
                texture.other_guards += runs
        elif isinstance(part, Apply) and part.op in PRIMITIVES:
            slots = executions(path, part.free) * PRIMITIVES[part.op].cost
            texture.arithmetic[_KIND_OF_PRIMITIVE.get(part.op, "other")] += slots
            texture.arithmetic["scalar"] += slots * (vector_loop(path, part.free) is None)
    for access, writes in accesses:
        _count_access(texture, access, writes)
    if total := sum(issued.values()):
        texture.repeated = sum(slots for path, slots in issued.items() if not is_parallel(path)) / total
    texture.loops = busy_loops(located, [access for access, _ in accesses], issued)
    return texture


def _count_access(texture: Texture, access: Access, writes: bool) -> None:
    offset, path = access.offset, access.path
    runs, along = access.repeats * executions(path, offset.free), vector_loop(path, offset.free)
    is_tile = isinstance(access.buffer, Tile)
    texture.stores += runs * writes
    texture.tile_moves += runs * is_tile
    if writes and not is_tile:
        run = access.footprints[min(is_parallel(path), len(path))].run_bytes
        texture.written_run = min(texture.written_run or run, run)
    if along is None:
        texture.broadcasts += runs * any(loop.steps.lanes > 1 for loop in path)
        return
    lanes = along.steps.lanes
    texture.strided_stores += runs * (writes and step_strides(offset, along)[0] != 1)
    others = [factor for atom, factor in offset.terms if atom is not along.axis and _varies(atom)]
    texture.unaligned += runs * any(term % lanes for term in (offset.constant, *others))
    texture.partial += runs * bool(along.span % lanes) / max(ceil(along.span / lanes), 1)


def _varies(atom: Node) -> bool:
    return not isinstance(atom, Axis) or atom.extent > 1
