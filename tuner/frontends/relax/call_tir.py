"""A call of a `prim_func` becomes one operation. Calls with the same shapes share one reading of it."""

import ast
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from tuner.errors import InputError, UnsupportedError
from tuner.frontends.recipes.arithmetic import TVM_BINARY
from tuner.frontends.relax.assembly import Assembly
from tuner.frontends.relax.omitted import Omitted
from tuner.frontends.relax.operators import UNARY
from tuner.frontends.relax.scalars import element_type
from tuner.frontends.relax.script import PlacedError, Script
from tuner.frontends.relax.tir.prim_func import PrimFunc
from tuner.frontends.relax.types import TensorType, Type
from tuner.graph.operators.registry import OPERATORS
from tuner.graph.operators.rules import checked_shape
from tuner.graph.staged import STAGED, Staged
from tuner.graph.tensor import Scalar, Tensor

_OUR_NAMES = UNARY | TVM_BINARY | {"take": "gather", "concatenate": "concat", "strided_slice": "slice"}


class TirCalls:
    def __init__(self, script: Script, settings: Mapping[str, Any], assembly: Assembly) -> None:
        self._script, self._settings, self._assembly = script, settings, assembly
        self._readings: dict[tuple[object, ...], Staged | str] = {}

    def call(self, function: ast.FunctionDef, arguments: Sequence[Any], declared: Type, name: str) -> Any:
        """`arguments` holds the operands and any numbers. `declared` is the type of the results."""
        results = list(map(_result, declared if isinstance(declared, tuple) else [declared]))
        numbers = [each for each in arguments if isinstance(each, int | float)]
        operands = [self._assembly.known(each) for each in arguments if not isinstance(each, int | float)]
        if not all(isinstance(each, Tensor | Omitted) for each in operands):
            raise InputError("the arguments of a prim_func must be tensors and numbers")
        if any(isinstance(each, Omitted) for each in operands):
            tensors = [each if isinstance(each, Tensor) else None for each in (*operands, *results)]
            types = PrimFunc(self._script, function, self._settings).buffer_types(tensors, numbers)
            operands = list(map(self._assembly.typed, operands, types))
        if shapeless := [each for each in operands if isinstance(each, Omitted)]:
            self._assembly.ask_for(shapeless, self._script.place(function))
            self._assembly.require_shapes()

        buffers = [*operands, *results]
        key = (function, len(operands), repr(numbers), *[(each.shape, each.dtype) for each in buffers])
        if key not in self._readings:
            self._readings[key] = self._read(function, buffers, numbers, len(operands))
        if isinstance(reading := self._readings[key], str):
            return self._assembly.foreign(name, reading, tuple(operands), declared)
        outputs = self.include(function, reading, operands, name)
        return outputs if isinstance(declared, tuple) else outputs[0]

    def _read(
        self, function: ast.FunctionDef, buffers: Sequence[Tensor], numbers: Sequence[Scalar], inputs: int
    ) -> Staged | str:
        """Its stages, or else what we lack for them."""
        try:
            reading = PrimFunc(self._script, function, self._settings)
            return reading.staged(buffers, numbers, range(inputs, len(buffers)))
        except PlacedError as error:
            if not isinstance(error.__cause__, UnsupportedError):
                raise
            return f"prim_func {function.name!r} ({error})"

    def include(
        self, function: ast.FunctionDef, staged: Staged, operands: Sequence[Tensor], name: str
    ) -> tuple[Tensor, ...]:
        for _ in staged.stages:
            self._assembly.count_step()
        results = self._assembly.output_names(name, len(staged.outputs))
        return self._assembly.include(
            staged.operation(name, _operator(function.name, staged), operands, results)
        )


def _result(declared: Type) -> Tensor:
    if not isinstance(declared, TensorType) or declared.shape is None or not declared.dtype:
        raise InputError(
            "out_sinfo or out_ty must give each result's type, and a shape that follows from the inputs"
        )
    return Tensor("result", checked_shape(declared.shape), element_type(declared.dtype))


def _operator(function: str, staged: Staged) -> str:
    """LegalizeOps names a function after its operator, so that patterns such as `matmul,add` can still match."""
    stem = function.removeprefix("tir_")
    stem = stem if stem in OPERATORS else stem.rstrip("0123456789")
    operator = OPERATORS.get(_OUR_NAMES.get(stem, stem))
    if operator and len(staged.outputs) == 1 and staged.inputs:
        with suppress(InputError):  # TVM writes a scalar operand into the function
            operator.check_operand_count(2 if stem in TVM_BINARY else len(staged.inputs))
            return operator.name
    return STAGED
