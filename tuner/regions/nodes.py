"""What fusetune makes of each node of a model, when it is read with the shapes of a sample run."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import onnx

from tuner.frontends.bindings import Bindings
from tuner.frontends.onnx.protos import reads
from tuner.frontends.onnx.reader import trace_onnx
from tuner.frontends.onnx.translation import Trace
from tuner.graph.graph import Graph, Operation
from tuner.graph.operators.scatter import searches_long
from tuner.graph.work import steps_of
from tuner.measure.checking.ties import quantisers_in
from tuner.regions.source import Source
from tuner.regions.survey import Survey

Role = Literal["tuned", "copied", "hosted"]
"""A copied node depends on constants and shapes alone, so whoever needs its result computes it. A hosted one is the
runtime's."""


@dataclass(frozen=True, eq=False)
class Node:
    proto: onnx.NodeProto
    role: Role
    operations: tuple[str, ...]
    steps: int


@dataclass(frozen=True)
class Reading:
    graph: Graph
    nodes: list[Node]
    """In the source's order."""
    consulted: Collection[str]
    """The constants whose values have shaped the graph."""
    quantisers: Collection[str]
    """The nodes that round to levels."""


def read_nodes(source: Source, survey: Survey, name: str) -> Reading:
    """Raises InputError."""
    seen, own = survey.seen, source.model.graph

    def shaped(info: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
        return survey.info(info.name, seen[info.name].shape) if info.name in seen else info

    model = source.model_with(source.nodes, map(shaped, own.input), list(map(shaped, own.output)))
    model.graph.value_info.extend(survey.info(tensor, each.shape) for tensor, each in seen.items())
    sizes = {
        f"{name}.{axis}": length
        for name, value in survey.samples[0].items()
        if name not in seen
        for axis, length in enumerate(value.shape)
    }
    bindings = Bindings(sizes, (), {}, is_hosted=True)
    reading = trace_onnx(model.SerializeToString(), name, bindings, source.folder, with_weights=False)
    live = {operation.name: operation for operation in reading.graph.operations}
    absorbed = _absorbed(reading.traces, live)
    fixed, nodes, quantisers = set(source.initializers), [], []
    for proto, trace in zip(source.nodes, reading.traces, strict=True):
        operations, operands = [live[each] for each in trace.operations if each in live], reads(proto)
        role: Role = "tuned"
        if any(each.lack for each in operations) or not all(n in fixed or n in seen for n in operands):
            role = "hosted"
        elif fixed.issuperset(operands):
            role = "copied"
        elif not all(n in seen for n in proto.output if n):
            role = "hosted"  # its results could not be handed over
        elif any(map(searches_long, operations)):
            role = "hosted"
        elif not (trace.operations or trace.is_alias):
            role = "copied"
        elif trace.operations and not operations and trace.name not in absorbed:
            role = "hosted"  # only its results' shapes are read
        if role == "copied":
            fixed.update(proto.output)
        if quantisers_in(operations):
            quantisers.append(proto.name)
        steps = sum(map(steps_of, operations))
        nodes.append(Node(proto, role, tuple(each.name for each in operations), steps))
    return Reading(reading.graph, nodes, reading.consulted, quantisers)


def _absorbed(traces: Sequence[Trace], live: Mapping[str, Operation]) -> set[str]:
    """The nodes whose values lead to a kernel.

    One that has no operation left was read as a part of its reader, as a DequantizeLinear is of an integer product.
    """
    found, wanted = set[str](), set[str]()
    for trace in reversed(traces):
        own = [live[each] for each in trace.operations if each in live]
        is_wanted = (trace.operations or trace.is_alias) and not wanted.isdisjoint(trace.node.output)
        if (own or is_wanted) and not any(each.lack for each in own):
            found.add(trace.name)
            wanted.update(reads(trace.node))
    return found
