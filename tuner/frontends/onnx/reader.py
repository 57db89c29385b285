"""From the bytes of an ONNX model to a Graph."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import onnx

from tuner.errors import InputError
from tuner.frontends.bindings import Bindings, SymbolicShape
from tuner.frontends.onnx.converters import CONVERTERS
from tuner.frontends.onnx.node import Node
from tuner.frontends.onnx.protos import DTYPES, array_of, declared_shape, opset_of, parse_model, type_name
from tuner.frontends.onnx.scope import Scope
from tuner.frontends.onnx.support import check_supported
from tuner.frontends.order import Wiring, dependency_order
from tuner.graph.builder import GraphBuilder, blaming, some
from tuner.graph.graph import Graph
from tuner.graph.tensor import Tensor


def read_onnx(data: bytes, name: str, bindings: Bindings, folder: Path | None) -> Graph:
    model = parse_model(data)
    graph, opset = model.graph, opset_of(model)
    scope = Scope(GraphBuilder(name), _all_names(graph), folder)
    names = _node_names(graph, scope)
    check_supported(graph, names, opset)
    _declare_inputs(graph, scope, bindings)
    _declare_initializers(graph, scope, bindings)
    bindings.account(scope.builder)

    wirings = [
        Wiring(name, [*filter(None, node.input)], [*filter(None, node.output)])
        for node, name in zip(graph.node, names, strict=True)
    ]
    for position in dependency_order(wirings, scope.tensors, [info.name for info in graph.output]):
        proto = graph.node[position]
        with blaming(f"node {names[position]!r} ({proto.op_type})"):
            node = Node(proto, names[position], opset, scope)
            CONVERTERS[proto.op_type](node)
            if node.unread:
                raise InputError(f"attribute {some([*node.unread])} is not supported")

    for info in graph.output:
        _check_output(info, scope.tensors[info.name], bindings.dims)
    result = scope.builder.finish(*[scope.tensors[info.name] for info in graph.output])
    if twice := [tensor.name for tensor in result.constants if tensor.name in scope.consulted]:
        note = f"replacing these constants would not reach the places where they were folded: {some(twice)}"
        return replace(result, notes=(*result.notes, note))
    return result


def _all_names(graph: onnx.GraphProto) -> Iterator[str]:
    yield from (each.name for each in (*graph.input, *graph.initializer, *graph.node))
    yield from (output for node in graph.node for output in node.output)


def _node_names(graph: onnx.GraphProto, scope: Scope) -> list[str]:
    """A node goes by its name, or else its first output's. ONNX lets names repeat, and a report cannot."""
    names: dict[str, None] = {}
    renamed: list[str] = []
    for node in graph.node:
        name = node.name or next(filter(None, node.output), node.op_type)
        if name in names:
            renamed.append(name := scope.fresh_name(name))
        names[name] = None
    if renamed:
        scope.builder.note(f"nodes with a repeated name were renamed: {some(renamed)}")
    return list(names)


def _declare_inputs(graph: onnx.GraphProto, scope: Scope, bindings: Bindings) -> None:
    initializers = {tensor.name for tensor in graph.initializer}  # older models list these as inputs too
    inputs: list[tuple[onnx.ValueInfoProto, SymbolicShape]] = []
    for info in graph.input:
        if info.name not in initializers:
            if (shape := declared_shape(info)) is None:
                raise InputError(f"input {info.name!r} has no declared shape")
            inputs.append((info, shape))
    bindings.require_dims((info.name, shape) for info, shape in inputs)
    for info, symbolic in inputs:
        tensor = bindings.input(scope.builder, info.name, symbolic, DTYPES[info.type.tensor_type.elem_type])
        scope.enter(tensor, bindings.value(tensor.name, tensor.shape, tensor.dtype))


def _declare_initializers(graph: onnx.GraphProto, scope: Scope, bindings: Bindings) -> None:
    for tensor in graph.initializer:
        if tensor.data_type in DTYPES:  # any other is unused
            value = bindings.value(tensor.name, tensor.dims, DTYPES[tensor.data_type])
            with blaming(f"initializer {tensor.name!r}"):
                value = array_of(tensor, scope.folder) if value is None else value
            scope.constant(tensor.name, value)


def _check_output(info: onnx.ValueInfoProto, tensor: Tensor, dims: Mapping[str, int]) -> None:
    code = info.type.tensor_type.elem_type
    if code and DTYPES.get(code) is not tensor.dtype:
        raise InputError(f"output {info.name!r} is declared as {type_name(code)}, but is {tensor.dtype}")
    if (symbolic := declared_shape(info)) is not None:
        shape = [dims.get(size, size) if isinstance(size, str) else size for size in symbolic]
        pairs = zip(shape, tensor.shape, strict=False)
        if len(shape) != tensor.rank or any(isinstance(a, int) and a != b for a, b in pairs):
            raise InputError(
                f"output {info.name!r} is declared with shape {shape}, but has {list(tensor.shape)}"
            )
