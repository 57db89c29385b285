"""Finds everything in a model that fusetune cannot do, so that the user hears of it all at once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import onnx

from tuner.errors import InputError
from tuner.frontends.onnx.converters import CONVERTERS
from tuner.frontends.onnx.protos import DEFAULT_DOMAINS, DTYPES, type_name
from tuner.graph.builder import some

_Finding = tuple[str, str]
"""What is unsupported, and the name of a node or tensor that has it."""

_CAUSES_SHOWN = 50


def check_supported(graph: onnx.GraphProto, node_names: Sequence[str], opset: int) -> None:
    places: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for what, name in (*_in_nodes(graph, node_names, opset), *_in_tensors(graph)):
        places[what][name] = None
    if places:
        causes = [f"{what} in {some([*names])}" for what, names in places.items()]
        causes[_CAUSES_SHOWN:] = ["and more"] * (len(causes) > _CAUSES_SHOWN)
        raise InputError(f"not supported: {'; '.join(causes)}")


def _in_nodes(graph: onnx.GraphProto, names: Sequence[str], opset: int) -> Iterator[_Finding]:
    for node, name in zip(graph.node, names, strict=True):
        if node.domain not in DEFAULT_DOMAINS:
            yield f"operator {f'{node.domain}.{node.op_type}'!r}", name
        elif node.op_type not in CONVERTERS:
            yield f"operator {node.op_type!r}", name
        elif not onnx.defs.has(node.op_type, opset):
            yield f"operator {node.op_type!r} before its opset (the model's is {opset})", name
        else:
            for attribute in node.attribute:
                if attribute.name == "to" and attribute.type == onnx.AttributeProto.INT:
                    yield from _in_type(attribute.i, name)
                elif attribute.type == onnx.AttributeProto.TENSOR:
                    yield from _in_type(attribute.t.data_type, name)


def _in_tensors(graph: onnx.GraphProto) -> Iterator[_Finding]:
    used = {name for node in graph.node for name in node.input} | {info.name for info in graph.output}
    initializers = {tensor.name for tensor in graph.initializer}
    for info in graph.input:
        if info.name in initializers:
            continue
        if info.type.HasField("tensor_type"):
            yield from _in_type(info.type.tensor_type.elem_type, info.name)
        else:
            yield "an input that is not a dense tensor", info.name
    for tensor in graph.initializer:
        if tensor.name in used:
            yield from _in_type(tensor.data_type, tensor.name)
    for sparse in graph.sparse_initializer:
        yield "a sparse initializer", sparse.values.name


def _in_type(code: int, name: str) -> Iterator[_Finding]:
    if code not in DTYPES:
        yield f"type {type_name(code)}", name
