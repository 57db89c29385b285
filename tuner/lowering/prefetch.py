"""Asks for the rows of inputs before they are read, so that memory and arithmetic overlap.

Hardware prefetchers cannot foresee a gathered row, and they idle during a pass over a row that is already
in cache.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tuner.graph.expr import Expr, Load, Lookup
from tuner.graph.index import Axis, as_index
from tuner.graph.node import Node, expand, find, postorder, substitute
from tuner.graph.reduction import Loop, Nest, Reduce
from tuner.loops.nests import Each, Prefetching, Request, Store, Tile
from tuner.loops.op_costs import cost_of
from tuner.loops.sites import Path, sites, vector_loop
from tuner.target.device import CACHE_LINE

_LEVEL = 1
"""A row is read so soon that it goes to the first cache."""
_SLOTS_OF_ANY_STEP = 4
_UNDER_WAY = 12 << 10
"""In bytes. Fewer would leave memory idle, and more would push each other out of that cache."""
_LEAP, _LEAPS_AHEAD = 2048, 8
"""A walk down columns that moves so many bytes at a step is soon in another page, where the hardware stops."""


@dataclass(frozen=True)
class _Pass:
    """A nest that runs along a row."""

    nest: Nest
    row: Loop
    lanes: Loop


def prefetch_rows(root: Each, distance: int) -> Each:
    """Changes no value."""
    if not distance:
        return root
    located = list(sites(root))
    output_axes = {axis for part, _ in located if isinstance(part, Each) for axis in part.binds()}
    rows = {axis for part, _ in located if isinstance(part, Each | Tile) for axis in part.binds()}
    owner = {(path + part.loops): part for part, path in located if isinstance(part, Nest) and part.loops}
    passes = [
        _Pass(nest, path[-2], path[-1])
        for path, nest in owner.items()
        if len(path) > 1 and path[-1].steps.lanes > 1 and path[-2].axis in rows
    ]
    requests: dict[Nest, list[Request]] = {}
    streams = set()
    reads = [(part, path) for part, path in located if isinstance(part, Load) and path in owner]
    largest = max((read.tensor.bytes for read, _ in reads), default=0)
    for read, path in reads:
        # Small inputs stay in cache. An index that is read from a tile exists for this row only.
        if 8 * read.tensor.bytes < largest or find(Nest, read):
            continue
        if (lanes := vector_loop(path, read.free)) is None or read.offset.stride(lanes.axis) != 1:
            continue
        if row := _row_looked_up(read, path, output_axes):
            later = _gathered_ahead(read, row, lanes, path[-1], distance)
            requests.setdefault(owner[path], []).extend([later, *_last_line(later, lanes)])
        elif (
            path[-1] is not lanes
            and abs(leap := (read.offset.stride(path[-1].axis) or 0) * read.dtype.size) >= _LEAP
        ):
            down = Request(read.tensor, read.offset, as_index(_LEAPS_AHEAD * leap), _LEVEL)
            requests.setdefault(owner[path], []).append(down)
        elif read.tensor not in streams and len(path) > 1 and path[-2].axis in read.free:
            streams.add(read.tensor)
            if hosts := [p for p in passes if p.row is path[-2] and p.lanes.span == lanes.span]:
                # A pass that takes longer can hide the wait for more rows.
                host = max(hosts, key=lambda p: _slots(p) / (len(requests.get(p.nest, ())) + 1))
                ahead = substitute(_ahead(read, host.row, distance), {lanes.axis: host.lanes.axis})
                requests.setdefault(host.nest, []).append(ahead)
    return with_requests(root, requests)


def with_requests(root: Each, requests: Mapping[Nest, Iterable[Request]]) -> Each:
    hinted: dict[Node, Node] = {nest: _hinted(nest, own) for nest, own in requests.items()}
    return expand(root, lambda part: None if hinted.get(part, part) is part else hinted[part])


def _row_looked_up(read: Load, path: Path, output_axes: set[Axis]) -> Loop | None:
    """The loop whose next step gathers other rows: an output loop if there is one."""
    deciding = {axis for atom in find(Lookup, read.offset) for axis in atom.free}
    loops = [loop for loop in reversed(path) if loop.axis in deciding]
    return next((loop for loop in loops if loop.axis in output_axes), next(iter(loops), None))


def _ahead(read: Load, row: Loop, distance: int) -> Request:
    later = (row.axis + distance * row.steps.width) % row.axis.extent
    return Request(read.tensor, substitute(read, {row.axis: later}).offset, as_index(0), _LEVEL)


def _gathered_ahead(read: Load, row: Loop, lanes: Loop, bag: Loop, distance: int) -> Request:
    """Where a step of `row` gathers more than may be under way, a later row of the same bag, or else of the next."""
    rows = max(distance * _UNDER_WAY // (lanes.steps.width * read.dtype.size), 1)
    if bag in (row, lanes) or not bag.is_whole or row.steps.width > 1 or rows >= distance * bag.span:
        return _ahead(read, row, distance)
    later = (row.axis * bag.span + bag.axis + rows) % (row.axis.extent * bag.span)
    ahead = substitute(read, {row.axis: later // bag.span, bag.axis: later % bag.span})
    return Request(read.tensor, ahead.offset, as_index(0), _LEVEL)


def _last_line(request: Request, lanes: Loop) -> list[Request]:
    """Rows that do not start on a line may end in one that no vector starts in."""
    size, width = request.tensor.dtype.size, min(lanes.steps.width, lanes.span)
    if lanes.span * size % CACHE_LINE == 0:
        return []
    first = substitute(request.offset, {lanes.axis: lanes.axis // lanes.steps.width * lanes.steps.width})
    return [Request(request.tensor, first, as_index((width - 1) * size), _LEVEL)]


def _slots(candidate: _Pass) -> float:
    """Of one step."""
    parts = postorder(candidate.nest.body, lambda part: candidate.lanes.axis in part.free)
    return _SLOTS_OF_ANY_STEP + sum(map(cost_of, parts))


def _hinted(nest: Nest, requests: Iterable[Request]) -> Nest:
    def hinting(value: Expr) -> Expr:
        for request in requests:
            value = Prefetching(value, request, value.dtype)
        return value

    match nest:
        case Reduce(loops, reducer, (first, *rest)):
            return Reduce(loops, reducer, (hinting(first), *rest))
        case Tile(loops, offset, value):
            return Tile(loops, offset, hinting(value))
        case Each(loops, (Store(tensor, offset, value), *others)):
            return Each(loops, (Store(tensor, offset, hinting(value)), *others))
    return nest
