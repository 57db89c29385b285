"""Strided loads that together cover a square of memory are loaded by rows, and transposed in registers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile

from tuner.graph.expr import Load, Position, apply, const
from tuner.graph.index import as_index
from tuner.graph.node import Node, postorder, substitute
from tuner.graph.reduction import Nest
from tuner.graph.tensor import DType
from tuner.lowering.lanes import lane_axis, lane_of
from tuner.lowering.values import Value, Values


def load_squares(values: Values, roots: Sequence[Node]) -> None:
    """Makes such loads under `roots` known. Unrolling the axis along which an input lies gives rise to them."""
    for columns in _squares(values, roots):
        first, lane = columns[0], lane_of(columns[0])
        assert lane is not None
        starts = (substitute(first.offset, {lane: as_index(row)}) for row in range(lane.extent))
        loads = [Load(first.tensor, (start + lane_axis(len(columns)),), first.dtype) for start in starts]
        with values.hoisted_to(values.depth_of(first)):
            rows = [values.of(row) for row in loads]
            rows += [values.of(const(0, first.dtype), vector=True)] * (values.lanes - len(rows))
            values.known.update(zip(columns, _transposed(values, rows), strict=False))


def _squares(values: Values, roots: Sequence[Node]) -> Iterator[list[Load]]:
    """Runs of strided loads that start at consecutive elements."""
    alike: dict[object, dict[int, Load]] = defaultdict(dict)
    for read in postorder(roots, lambda part: part not in values.known and not isinstance(part, Nest)):
        if not isinstance(read, Load) or read.dtype.size != 4 or (lane := lane_of(read)) is None:
            continue
        if abs(read.offset.stride(lane) or 0) > 2 and 2 * lane.extent > values.lanes:
            alike[read.tensor, read.offset.terms][read.offset.constant] = read
    for by_start in alike.values():
        while by_start:
            first = min(by_start)
            starts = list(takewhile(by_start.__contains__, range(first, first + values.lanes)))
            run = [by_start.pop(start) for start in starts]
            if 2 * len(run) > values.lanes:
                yield run


def _transposed(values: Values, rows: list[Value]) -> list[Value]:
    """Each round exchanges the off-diagonal blocks of one size."""
    lane = Position(lane_axis(values.lanes), DType.INT32)
    distance = values.lanes
    while distance := distance // 2:
        upper = values.of(apply("ne", apply("and", lane, distance), 0))
        for top in (row for row in range(values.lanes) if not row & distance):
            above, below = rows[top], rows[top + distance]
            from_below, from_above = (
                values.let(above.dtype, True, "swap", row, distance) for row in (below, above)
            )
            rows[top] = values.let(above.dtype, True, "select", upper, from_below, above)
            rows[top + distance] = values.let(above.dtype, True, "select", upper, below, from_above)
    return rows
