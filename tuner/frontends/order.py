"""Puts a file's nodes in dependency order, or says why there is none."""

from collections.abc import Collection, Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush
from typing import NamedTuple

from tuner.errors import InputError

_CYCLE_NAMES_SHOWN = 12


class Wiring(NamedTuple):
    node: str
    reads: Sequence[str]
    writes: Sequence[str]


def dependency_order(nodes: Sequence[Wiring], given: Collection[str], outputs: Iterable[str]) -> list[int]:
    """The positions of `nodes`, as close to the file's order as their dependencies allow."""
    writers: dict[str, int] = {}
    for position, (node, _, writes) in enumerate(nodes):
        for tensor in writes:
            if tensor in given or tensor in writers:
                raise InputError(f"node {node!r}: tensor {tensor!r} is defined twice")
            writers[tensor] = position

    sorter: TopologicalSorter[int] = TopologicalSorter()
    for position, (node, reads, _) in enumerate(nodes):
        for tensor in reads:
            if tensor not in given and tensor not in writers:
                raise InputError(f"node {node!r}: tensor {tensor!r} is not defined")
        sorter.add(position, *[writers[tensor] for tensor in reads if tensor in writers])
    for tensor in outputs:
        if tensor not in given and tensor not in writers:
            raise InputError(f"output {tensor!r} is not defined")

    try:
        sorter.prepare()
    except CycleError as error:
        names = [repr(nodes[position].node) for position in error.args[1]]
        names[_CYCLE_NAMES_SHOWN:-1] = ["..."] * (len(names) > _CYCLE_NAMES_SHOWN + 1)
        raise InputError(f"the graph has a cycle: {' -> '.join(names)}") from None

    order: list[int] = []
    ready: list[int] = []
    while sorter.is_active():
        for position in sorter.get_ready():
            heappush(ready, position)
        order.append(heappop(ready))
        sorter.done(order[-1])
    return order
