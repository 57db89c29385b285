"""The value of an `R.const`: numbers, nested lists, or one of the simplest NumPy calls."""

import ast

import numpy as np

from tuner.errors import InputError
from tuner.frontends.relax.evaluator import Evaluator
from tuner.frontends.relax.scalars import element_type
from tuner.frontends.relax.script import called
from tuner.graph.builder import typed
from tuner.graph.operators.rules import check_rank, checked_shape
from tuner.graph.tensor import Array

_OTHER_TYPES = ("float64", "uint32", "uint64")
_SIGNATURES = {
    "const": ("value", "dtype"),
    "array": ("value", "dtype"),
    "asarray": ("value", "dtype"),
    "zeros": ("shape", "dtype"),
    "ones": ("shape", "dtype"),
    "full": ("shape", "fill_value", "dtype"),
}


def constant_array(evaluator: Evaluator, call: ast.Call, dtype: str | None = None) -> Array:
    """The outermost type that is stated counts. With none, TVM takes float32 or int32."""
    given = dict(zip(_SIGNATURES[called(call)], call.args, strict=False))
    given |= {str(keyword.arg): keyword.value for keyword in call.keywords}
    dtype = dtype or ("dtype" in given and evaluator.value(given["dtype"])) or None
    match given.get("value", given.get("fill_value")):
        case ast.Call() as inner if called(inner) in _SIGNATURES:
            return constant_array(evaluator, inner, dtype)
        case ast.expr() as node:
            numbers = _numbers(evaluator, node)
        case _ if called(call) in ("zeros", "ones"):
            numbers = np.asarray(float(called(call) == "ones"))
        case _:
            raise InputError("a constant needs a value")
    dtype = dtype or {"b": "bool", "i": "int32"}.get(numbers.dtype.kind, "float32")
    array = numbers.astype(dtype) if dtype in _OTHER_TYPES else typed(numbers, element_type(dtype))
    if "shape" not in given:
        return array
    sizes = evaluator.sizes(given["shape"]) or ()
    if array.ndim or not all(isinstance(size, int) for size in sizes):
        raise InputError("a filled constant needs one number and a known shape")
    return np.broadcast_to(array, checked_shape(sizes))  # type: ignore[arg-type]


def _numbers(evaluator: Evaluator, node: ast.expr) -> Array:
    if isinstance(node, ast.List | ast.Tuple):
        items = [_numbers(evaluator, item) for item in node.elts]
        if len({item.shape for item in items}) > 1:
            raise InputError("the values are not rectangular")
        check_rank(items[0].ndim + 1 if items else 1)
        return np.asarray(items)
    if not isinstance(number := evaluator.value(node), int | float):
        raise InputError("the values of a constant must be written out as numbers")
    return np.asarray(number)
