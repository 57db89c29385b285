"""Decodes ONNX's messages: the model, types, shapes and tensor values."""

from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import numpy_helper

from tuner.errors import InputError
from tuner.graph.operators.rules import checked_shape
from tuner.graph.tensor import Array, DType

DTYPES: dict[int, DType] = {
    onnx.TensorProto.FLOAT: DType.FLOAT32,
    onnx.TensorProto.FLOAT16: DType.FLOAT16,
    onnx.TensorProto.BFLOAT16: DType.BFLOAT16,
    onnx.TensorProto.INT32: DType.INT32,
    onnx.TensorProto.INT64: DType.INT64,
    onnx.TensorProto.BOOL: DType.BOOL,
}

DEFAULT_DOMAINS = ("", "ai.onnx")
OLDEST_OPSET = 7  # before it, operands did not broadcast as in NumPy


def parse_model(data: bytes) -> onnx.ModelProto:
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(data)
    except DecodeError:
        raise InputError("the file is not a binary ONNX model or a JSON graph, or it is cut short") from None
    if not model.HasField("graph"):
        raise InputError("the file is not a binary ONNX model or a JSON graph: it holds no graph")
    for text in _texts(model.graph):
        if isinstance(text, bytes):  # how protobuf hands over a string that it cannot decode
            raise InputError(f"the name {text!r} is not valid UTF-8")
    return model


def _texts(graph: onnx.GraphProto) -> Iterator[str | bytes]:
    for node in graph.node:
        yield from (node.name, node.op_type, node.domain, *node.input, *node.output)
        yield from (attribute.name for attribute in node.attribute)
    for info in (*graph.input, *graph.output):
        yield info.name
        yield from (size.dim_param for size in info.type.tensor_type.shape.dim)
    yield from (tensor.name for tensor in graph.initializer)


def opset_of(model: onnx.ModelProto) -> int:
    versions = {entry.version for entry in model.opset_import if entry.domain in DEFAULT_DOMAINS}
    if len(versions) != 1:
        raise InputError("the ONNX model does not state one opset; the file may be cut short")
    opset: int = versions.pop()
    newest = onnx.defs.onnx_opset_version()
    if not OLDEST_OPSET <= opset <= newest:
        raise InputError(f"ONNX opset {opset} is not supported; use {OLDEST_OPSET} to {newest}")
    return opset


def type_name(code: int) -> str:
    if code in DTYPES:
        return DTYPES[code]
    known = code in onnx.TensorProto.DataType.values()
    return onnx.TensorProto.DataType.Name(code).lower() if known else f"number {code}"


def declared_shape(info: onnx.ValueInfoProto) -> list[int | str] | None:
    """A dimension with neither a size nor a name is called `tensor.position`."""
    if not info.type.tensor_type.HasField("shape"):
        return None
    return [
        size.dim_value
        if size.HasField("dim_value") and size.dim_value >= 0
        else size.dim_param or f"{info.name}.{d}"
        for d, size in enumerate(info.type.tensor_type.shape.dim)
    ]


def array_of(tensor: onnx.TensorProto, folder: Path | None) -> Array:
    shape = checked_shape(tensor.dims)
    if tensor.data_location == onnx.TensorProto.EXTERNAL and folder is None:
        raise InputError("its values lie in another file, which is not at hand; save the model as one file")
    try:
        # onnx refuses a location that leaves the folder.
        array = numpy_helper.to_array(tensor, str(folder or ""))
    except (ValueError, TypeError, OSError, RuntimeError, onnx.checker.ValidationError) as error:
        raise InputError(f"cannot read values of shape {list(shape)}: {error}") from None
    return array
