"""From the bytes of an ONNX model to a Graph."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from math import prod
from typing import NamedTuple

import onnx
from onnx import helper

from tuner.errors import InputError, NeedsRuntimeError
from tuner.frontends.bindings import Bindings, SymbolicShape
from tuner.frontends.folder import Folder
from tuner.frontends.onnx.groups import inline_groups
from tuner.frontends.onnx.packed import PACKED, declare_packed
from tuner.frontends.onnx.parsing import parse_model
from tuner.frontends.onnx.protos import (
    DEFAULT_DOMAINS,
    DTYPES,
    OLDEST_OPSET,
    all_names,
    all_nodes,
    array_of,
    declared_shape,
    densified,
    lack_in_type,
    name_of,
    opsets_of,
    reads,
    type_name,
)
from tuner.frontends.onnx.scope import SMALL, Opaque, Scope
from tuner.frontends.onnx.translation import Trace, Translation
from tuner.frontends.onnx.vocabulary import check_spelling
from tuner.graph.builder import GraphBuilder, blaming, listing, some
from tuner.graph.foreign import lacks
from tuner.graph.graph import Graph
from tuner.graph.operators.rules import WIDE_INTEGERS, checked_shape
from tuner.graph.tensor import COMPUTED, Array

_WEIGHTED = ("BatchNormalization", "Conv", "ConvTranspose", "GRU", "Gemm", "LSTM", "MatMul", "RNN")
_UNROLLED = ("GRU", "LSTM", "RNN")
"""No kernel holds all their steps, so they are left out of a group that the model puts them in."""
_STALE_OUTPUTS_SHOWN = 8


class Reading(NamedTuple):
    graph: Graph
    model: onnx.ModelProto
    """With the nodes of its groups in place of their calls."""
    traces: Sequence[Trace]
    """Of the model's nodes, in dependency order."""
    consulted: Set[str]
    """The tensors whose values have shaped the graph."""


def read_onnx(data: bytes, name: str, bindings: Bindings, folder: Folder | None) -> Graph:
    try:
        return trace_onnx(data, name, bindings, folder, with_weights=True).graph
    except NeedsRuntimeError as error:
        if _has_custom_operators(parse_model(data)):  # no stock runtime could help
            raise InputError(str(error)) from None
        raise


def _has_custom_operators(model: onnx.ModelProto) -> bool:
    known = {*DEFAULT_DOMAINS, *(function.domain for function in model.functions)}
    domains = {node.domain for node in all_nodes(model.graph.node)} - known
    return not all(domain.startswith(("ai.onnx.", "com.microsoft")) for domain in domains)


def trace_onnx(
    data: bytes, name: str, bindings: Bindings, folder: Folder | None, *, with_weights: bool
) -> Reading:
    """Without weights, only the constants that can decide the graph's form get their values."""
    model = parse_model(data)
    check_spelling(model, data)
    groups = inline_groups(model)
    graph = model.graph
    needs_no_opset = graph.node and not any(node.domain in DEFAULT_DOMAINS for node in graph.node)
    opsets = opsets_of(model.opset_import, {"": OLDEST_OPSET} if needs_no_opset else {})
    scope = Scope(GraphBuilder(name), all_names(graph), folder)
    scope.weights.update(each for node in graph.node if node.op_type in _WEIGHTED for each in node.input[1:])
    scope.unfolded.update(bindings.unfolded)
    scope.is_hosted = bindings.is_hosted
    scope.unread.update(_unread(graph))
    translation = Translation(model, scope, bindings)
    nodes = list(zip(_node_names(graph, scope), graph.node, strict=True))
    initializers = _initializers(graph, scope)
    _declare_inputs(graph, initializers.keys() | _of_constant_nodes(graph), scope, bindings)
    _declare_initializers(initializers.values(), scope, bindings, with_weights)
    bindings.require_values_used()
    traces = translation.run(nodes, [info.name for info in graph.output], opsets)
    operations = {trace.name: trace.operations for trace in traces}
    for group in groups:
        members = (name for name, node in map(nodes.__getitem__, group) if node.op_type not in _UNROLLED)
        scope.builder.group([each for name in members for each in operations[name]])
    bindings.account(scope.builder)

    _check_outputs(graph, scope)
    result = scope.builder.finish(
        *[scope.tensors[info.name] for info in graph.output], is_hosted=bindings.is_hosted
    )
    _check_signature(result, scope)
    notes = (*result.notes, *_notes_on_constants(result, scope))
    return Reading(replace(result, notes=notes, is_onnx=True), model, traces, scope.consulted)


def _unread(graph: onnx.GraphProto) -> set[str]:
    read = {name for node in graph.node for name in reads(node)} | {info.name for info in graph.output}
    return {name for node in graph.node for name in node.output} - read


def _node_names(graph: onnx.GraphProto, scope: Scope) -> list[str]:
    """A node goes by its name, or else its first output's. ONNX lets names repeat, and a report cannot."""
    names: dict[str, None] = {}
    renamed: list[str] = []
    for node in graph.node:
        name = name_of(node)
        if name in names:
            renamed.append(name := scope.fresh_name(name))
        names[name] = None
    if renamed:
        scope.builder.note(f"nodes with a repeated name were renamed: {some(renamed)}")
    return list(names)


def _of_constant_nodes(graph: onnx.GraphProto) -> set[str]:
    return {name for node in graph.node if node.op_type == "Constant" for name in node.output}


def _initializers(graph: onnx.GraphProto, scope: Scope) -> dict[str, onnx.TensorProto]:
    """Tools that edit models leave some twice, or beside a Constant node. As in ONNX Runtime, the last counts."""
    tensors = [*graph.initializer]
    tensors += [densified(each, scope.folder, scope.folding) for each in graph.sparse_initializer]
    replaced = _of_constant_nodes(graph)
    counts = Counter(tensor.name for tensor in tensors if tensor.name)
    if twice := [name for name, count in counts.items() if count > 1 or name in replaced]:
        scope.builder.note(f"took the last value of constants that are defined twice: {some(twice)}")
    return {tensor.name: tensor for tensor in tensors if tensor.name and tensor.name not in replaced}


def _declare_inputs(graph: onnx.GraphProto, constants: Set[str], scope: Scope, bindings: Bindings) -> None:
    """Older models list their constants as inputs too."""
    inputs: list[tuple[onnx.ValueInfoProto, SymbolicShape]] = []
    for info in graph.input:
        if info.name not in constants:
            shape: SymbolicShape | None = declared_shape(info.type)
            if shape is None and not lack_in_type(info.type):
                shape = bindings.places(info.name)
            inputs.append((info, shape or []))
    bindings.require_dims([(info.name, shape) for info, shape in inputs])
    for info, symbolic in inputs:
        code = info.type.tensor_type.elem_type
        if code in PACKED and declared_shape(info.type) is not None:
            size = declare_packed(info.name, code, checked_shape(bindings.shape(info.name, symbolic)), scope)
            scope.enter(bindings.packed_input(scope.builder, info.name, size))
        elif lack := lack_in_type(info.type):
            bound = (
                helper.make_tensor_type_proto(code, checked_shape(bindings.shape(info.name, symbolic)))
                if symbolic
                else info.type
            )
            empty = scope.stand_in(info.name, Opaque(bound, lack))
            bindings.ignore_value(info.name)
            scope.enter(scope.builder.input(empty.name, empty.shape, empty.dtype))
        else:
            tensor = bindings.input(scope.builder, info.name, symbolic, DTYPES[code])
            scope.enter(tensor, bindings.value(tensor.name, tensor.shape, tensor.dtype))


def _declare_initializers(
    tensors: Iterable[onnx.TensorProto], scope: Scope, bindings: Bindings, with_weights: bool
) -> None:
    for tensor in tensors:
        if DTYPES.get(tensor.data_type) in COMPUTED:
            value = bindings.value(tensor.name, tensor.dims, DTYPES[tensor.data_type])
            if (
                not with_weights
                and prod(tensor.dims) > SMALL
                and DTYPES[tensor.data_type] not in WIDE_INTEGERS
            ):
                scope.enter(
                    scope.builder.constant(tensor.name, shape=tensor.dims, dtype=DTYPES[tensor.data_type])
                )
                continue
            with blaming(f"initializer {tensor.name!r}"):
                value = array_of(tensor, scope.folder) if value is None else value
            scope.constant(tensor.name, value)
        else:
            scope.other_constant(
                tensor.name, tensor.data_type, tensor.dims, _other_value(tensor, scope, bindings)
            )


def _other_value(tensor: onnx.TensorProto, scope: Scope, bindings: Bindings) -> Array | None:
    """Of an initializer on whose type no kernel computes. Foreign nodes do without it."""
    value = bindings.other_value(tensor.name, tensor.dims)
    with suppress(InputError, KeyError):
        value = array_of(tensor, scope.folder) if value is None else value
        scope.folding.allow(2 * value.nbytes)  # to move it, and to cast it
        return value.astype(helper.tensor_dtype_to_np_dtype(tensor.data_type), copy=False)
    return None


def _check_outputs(graph: onnx.GraphProto, scope: Scope) -> None:
    """Exporters leave the sizes at which they traced a model, and runtimes only warn of those."""
    stale = []
    for info in graph.output:
        if info.name in scope.opaque:
            continue
        tensor, code = scope.tensors[info.name], info.type.tensor_type.elem_type
        if code and DTYPES.get(code) is not tensor.dtype:
            raise InputError(f"output {info.name!r} is declared as {type_name(code)}, but is {tensor.dtype}")
        if (shape := declared_shape(info.type)) is not None:
            pairs = zip(shape, tensor.shape, strict=False)
            if len(shape) != tensor.rank or any(isinstance(a, int) and a != b for a, b in pairs):
                stale.append(
                    f"output {info.name!r} is declared with shape {shape}, but has {list(tensor.shape)}"
                )
    for note in stale[:_STALE_OUTPUTS_SHOWN]:
        scope.builder.note(note)


def _check_signature(graph: Graph, scope: Scope) -> None:
    """A graph with no foreign operation can be exported, so its bundle must take and give all that it does."""
    places: dict[str, list[str]] = {}
    for tensor in dict.fromkeys((*graph.inputs, *graph.outputs)):
        if tensor.name in scope.opaque and tensor.name not in scope.packed:
            places.setdefault(scope.opaque[tensor.name].lack, []).append(tensor.name)
    if places and not lacks(graph.operations):
        raise InputError(f"not supported: {listing(places)}")


def _notes_on_constants(graph: Graph, scope: Scope) -> Iterator[str]:
    if twice := [tensor.name for tensor in graph.constants if tensor.name in scope.consulted]:
        yield f"replacing these constants would not reach the places where they were folded: {some(twice)}"
    if uniform := [name for name, value in graph.values.items() if value.size > 1 and not any(value.strides)]:
        yield f"these weights hold one number throughout, so checks cannot tell channels apart: {some(uniform)}"
