"""Folds nodes on constants of types that fusetune lacks, such as the doubles in an exporter's shape arithmetic."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tuner.errors import InputError
from tuner.frontends.onnx.converters import CONVERTERS
from tuner.frontends.onnx.inference import infer
from tuner.frontends.onnx.protos import DEFAULT_DOMAINS, DTYPES, Opsets, array_of, declared_shape
from tuner.frontends.onnx.scope import Opaque, Scope
from tuner.frontends.onnx.widening import Named, between_casts
from tuner.graph.operators.rules import checked_shape
from tuner.graph.tensor import Array, DType

_SLOW = ("AveragePool", "Conv", "Einsum", "LRN", "MaxPool", "Resize", "Upsample")
"""Their work can be far more than their tensors' sizes, and ONNX's evaluator does much of it in Python."""


def fold(node: onnx.NodeProto, opsets: Opsets, scope: Scope) -> bool:
    """Makes its results constants, if its operands are known. Says whether it did."""
    if node.domain not in DEFAULT_DOMAINS or node.op_type not in CONVERTERS or node.op_type in _SLOW:
        return False
    operands = {name: _value(node, name, scope) for name in filter(None, node.input)}
    if any(value is None for value in operands.values()) or not (types := infer(node, opsets, scope)):
        return False
    for name in filter(None, node.output):
        declared = types.get(name, onnx.TypeProto())
        shape, code = declared_shape(declared), declared.tensor_type.elem_type
        sizes = [size for size in shape or () if isinstance(size, int)]
        if sizes != shape or code == onnx.TensorProto.STRING:
            return False
        scope.folding.reserve(prod(checked_shape(sizes)) * helper.tensor_dtype_to_np_dtype(code).itemsize)

    for name, value in zip(filter(None, node.output), _results(node, opsets, operands, scope), strict=True):
        code = types[name].tensor_type.elem_type
        value = np.asarray(value, helper.tensor_dtype_to_np_dtype(code))
        if code in DTYPES:
            scope.constant(name, value, folded=True)
        else:
            scope.opaque_constant(name, code, value.shape, value)
    return True


def with_float_exponent(name: str, node: onnx.NodeProto, scope: Scope) -> Sequence[Named]:
    """`Pow` alone may mix types, so a constant exponent of any type can be cast."""
    match node.op_type, [scope.opaque.get(each) for each in node.input]:
        case "Pow", [None, Opaque(value=np.ndarray())] if node.domain in DEFAULT_DOMAINS:
            return between_casts(name, node, scope, {node.input[1]: DType.FLOAT32}, {})
    return []


def _value(node: onnx.NodeProto, name: str, scope: Scope) -> Array | None:
    if name in scope.opaque:
        return scope.opaque[name].value
    if node.op_type == "CastLike" and name != node.input[0]:  # only its type counts
        return np.zeros((), scope.tensors[name].dtype.numpy)
    return None if scope.peek(tensor := scope.tensors[name]) is None else scope.literal(tensor)


def _results(node: onnx.NodeProto, opsets: Opsets, operands: dict[str, Any], scope: Scope) -> Any:
    from onnx.reference import ReferenceEvaluator  # slow to import, and seldom needed

    for attribute in node.attribute:
        if attribute.HasField("t"):  # the evaluator would look for external data in the working directory
            attribute.t.CopyFrom(numpy_helper.from_array(array_of(attribute.t, scope.folder)))
    try:
        with np.errstate(all="ignore"):
            return ReferenceEvaluator(node, {"": opsets[""]}).run([*filter(None, node.output)], operands)
    except (ArithmeticError, AssertionError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"cannot compute it from its constant operands: {error}") from None
