"""The time that a graph's arithmetic as written, or its memory traffic, takes at this machine's peak rates."""

from collections import Counter
from math import prod

import numpy as np

from tuner.graph.expr import Load
from tuner.graph.graph import Graph
from tuner.graph.node import find
from tuner.graph.reduction import Reduce
from tuner.graph.stage import Kind
from tuner.graph.tensor import Tensor
from tuner.measure.cpu.compiler import Compiler
from tuner.measure.host import describe_host
from tuner.measure.lab import open_lab
from tuner.settings import Settings
from tuner.target.device import Device, Roofline

_PROBES = 5
_RATES = "issues_per_us", "l2_bytes_per_us", "l3_bytes_per_us", "memory_bytes_per_us"


def probed_host() -> Device:
    """With the best of each rate over several probes, since a busy neighbour only ever lowers one."""
    device = describe_host()
    with open_lab(Compiler.find(Settings().cc), device) as lab:
        probes = [lab.measure_roofline() for _ in range(_PROBES)]
    best = {name: max(getattr(each, name) for each in probes) for name in _RATES}
    return device.model_copy(update={"roofline": Roofline(**best)})


def floor_ms(graph: Graph, device: Device) -> float:
    """The larger of the two. A form with fewer terms, such as Winograd's, can beat it, and so can narrow operands."""
    rates, data = device.roofline, least_bytes(graph)
    in_l2 = device.l2_bytes * device.threads
    arithmetic = terms(graph) / device.lanes / rates.issues_per_us
    traffic = max(
        data / rates.l2_bytes_per_us,
        (data - in_l2) / rates.l3_bytes_per_us,
        (data - in_l2 - device.l3_bytes) / rates.memory_bytes_per_us,
    )
    return max(arithmetic, traffic) / device.threads / 1000


def terms(graph: Graph) -> float:
    """Of the reductions in a run, less those whose weight is zero. An opaque operator's are only one way to do it."""
    varying, total = set(graph.inputs), 0.0
    for operation in graph.operations:
        if not varying.isdisjoint(operation.inputs):
            varying.update(operation.outputs)
            for stage in operation.stages if operation.kind is not Kind.opaque else ():
                total += sum(_terms(graph, reduce) for reduce in stage.reductions)
    return total


def least_bytes(graph: Graph) -> float:
    """Of the outputs, and of the inputs and non-zero weights that they need, each once."""
    needed = Counter({tensor: tensor.elements for tensor in graph.outputs})
    for stage in reversed([stage for operation in graph.operations for stage in operation.stages]):
        for read in stage.loads:
            for_each = prod(axis.extent for axis in read.free.difference(stage.axes))
            reached = min(needed[stage.output] * for_each, prod(axis.extent for axis in read.free))
            needed[read.tensor] = min(needed[read.tensor] + reached, read.tensor.elements)
    arguments = (*graph.inputs, *graph.constants)
    bytes_read = sum(needed[each] * each.dtype.size * _density(graph, each) for each in arguments)
    return bytes_read + sum(tensor.bytes for tensor in graph.outputs)


def _terms(graph: Graph, reduce: Reduce) -> float:
    density = min((_density(graph, read.tensor) for read in find(Load, *reduce.terms)), default=1)
    return density * prod(axis.extent for axis in reduce.free.union(reduce.binds()))


def _density(graph: Graph, tensor: Tensor) -> float:
    values = graph.values.get(tensor.name)
    return 1 if values is None else np.count_nonzero(values) / max(values.size, 1)
