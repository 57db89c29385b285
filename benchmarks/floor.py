"""The time that a graph's arithmetic as written, or its memory traffic, takes at this machine's peak rates."""

from collections.abc import Iterator
from math import prod

import numpy as np

from tuner.graph.expr import Load, Lookup
from tuner.graph.graph import Graph
from tuner.graph.node import find
from tuner.graph.tensor import Tensor
from tuner.measure.cpu.compiler import Compiler
from tuner.measure.host import describe_host
from tuner.measure.lab import open_lab
from tuner.settings import Settings
from tuner.target.device import Device


def probed_host() -> Device:
    """With the best rates that it shows at this moment."""
    device = describe_host()
    with open_lab(Compiler.find(Settings().cc), device) as lab:
        return device.model_copy(update={"roofline": lab.measure_roofline()})


def floor_ms(graph: Graph, device: Device) -> float:
    """The larger of the two. A form that multiplies less, such as Winograd's, can beat it."""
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
    """Of all reductions, less those whose weight is zero."""
    return sum(
        prod(axis.extent for axis in reduce.free.union(reduce.binds()))
        * min((_density(graph, read.tensor) for read in find(Load, *reduce.terms)), default=1)
        for operation in graph.operations
        for stage in operation.stages
        for reduce in stage.reductions
    )


def least_bytes(graph: Graph) -> float:
    """Of the inputs, outputs and non-zero weights, each once. Of a table, only the rows that are gathered."""
    used: dict[Tensor, int] = {}
    for tensor, elements in _reads(graph):
        used[tensor] = min(used.get(tensor, 0) + elements, tensor.elements)
    arguments = (*graph.inputs, *graph.constants)
    read = sum(used.get(each, 0) * each.dtype.size * _density(graph, each) for each in arguments)
    return read + sum(tensor.bytes for tensor in graph.outputs)


def _reads(graph: Graph) -> Iterator[tuple[Tensor, int]]:
    for stage in (stage for operation in graph.operations for stage in operation.stages):
        for read in stage.loads:
            yield read.tensor, (stage.output if find(Lookup, read) else read.tensor).elements


def _density(graph: Graph, tensor: Tensor) -> float:
    values = graph.values.get(tensor.name)
    return 1 if values is None else np.count_nonzero(values) / max(values.size, 1)
