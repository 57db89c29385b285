"""Kernels as JSON, so that a logged trial can be lowered and measured again without its graph."""

import json
from dataclasses import astuple
from enum import Enum
from typing import Any

from tuner.fusion.kernel import Kernel
from tuner.graph import expr, index, reduction
from tuner.graph.node import Node
from tuner.graph.reduction import Steps
from tuner.graph.stage import Stage
from tuner.graph.tensor import DType, Tensor

_NODES = (
    *(index.Axis, index.Linear, index.Div, index.Mod, index.Clamp, expr.Lookup),
    *(expr.Const, expr.Load, expr.Apply, expr.Within, expr.Position),
    *(reduction.Loop, reduction.Parameter, reduction.Reducer, reduction.Reduce, reduction.Result),
)
_MAKERS: dict[str, Any] = {kind.__name__: kind for kind in (*_NODES, Tensor, DType, Steps)}


def dump_kernel(kernel: Kernel) -> str:
    """Each node is written once, as its class and fields, and is referred to by its number."""
    nodes: list[object] = []
    numbers: dict[Node, int] = {}

    def encode(field: Any) -> object:
        match field:
            case Node():
                if field not in numbers:
                    nodes.append({type(field).__name__: encode(field.fields)})
                    numbers[field] = len(numbers)
                return {"node": numbers[field]}
            case Tensor() | Steps():
                return {type(field).__name__: encode(astuple(field))}
            case Enum():
                return {type(field).__name__: [field.value]}
            case tuple():
                return [encode(item) for item in field]
        return field

    stages = tuple((stage.output, stage.axes, stage.body) for stage in kernel.stages)
    final = tuple(tensor for tensor in kernel.outputs if tensor in kernel.final)
    fields = encode((kernel.key, kernel.inputs, stages, kernel.outputs, final))
    return json.dumps({"format": 1, "nodes": nodes, "kernel": fields}, separators=(",", ":"))


def load_kernel(text: str) -> Kernel:
    document = json.loads(text)
    nodes: list[Node] = []

    def decode(field: Any) -> Any:
        if isinstance(field, list):
            return tuple(map(decode, field))
        if isinstance(field, dict):
            ((kind, value),) = field.items()
            return nodes[value] if kind == "node" else _MAKERS[kind](*decode(value))
        return field

    for described in document["nodes"]:
        nodes.append(decode(described))
    key, inputs, stages, outputs, final = decode(document["kernel"])
    return Kernel(key, inputs, tuple(Stage(*stage) for stage in stages), outputs, frozenset(final))
