"""One use of a Relax operator, as its converter sees it. However many steps it takes, it is one operation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from inspect import signature
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import ConfigDict, Strict, ValidationError, validate_call

from tuner.errors import InputError
from tuner.frontends.folding import Folding
from tuner.frontends.recipes.steps import Operand, Steps
from tuner.frontends.relax.scalars import element_type
from tuner.graph.builder import typed
from tuner.graph.composite import Composite
from tuner.graph.graph import Operation
from tuner.graph.operators.registry import OPERATORS
from tuner.graph.operators.rules import checked_shape
from tuner.graph.tensor import Array, DType, Scalar, Tensor

Convert = TypeVar("Convert", bound=Callable[..., Any])
"""Gives the results of its last step, operands, or the values of constants: one, or a tuple."""

Ints = tuple[int, ...]
Axes = int | Ints
Flag = Annotated[bool, Strict(False)]
"""Printed as `True` or as `1`."""


class Call(Steps):
    def __init__(self, name: str, folding: Folding, declare: Callable[[str, Array], Tensor]) -> None:
        self.notes: list[str] = []
        self.folding = folding
        self._composite, self._declare = Composite(name), declare
        self.follow = self._composite.follow

    @property
    def results(self) -> tuple[Tensor, ...]:
        """Of the last step, if there is one."""
        return self._composite.steps[-1].outputs if self._composite.steps else ()

    def step(self, operator: str, /, *operands: Operand, **attributes: object) -> Tensor:
        return self.steps(operator, *operands, **attributes)[0]

    def steps(self, operator: str, /, *operands: Operand, **attributes: object) -> tuple[Tensor, ...]:
        """A number takes the type of the tensors beside it."""
        types = (each.dtype for each in operands if isinstance(each, Tensor) and each.dtype is not DType.BOOL)
        natural = DType.FLOAT32 if any(isinstance(each, float) for each in operands) else DType.INT64
        shared = OPERATORS[operator].numbers or next(types, natural)
        tensors = [
            each
            if isinstance(each, Tensor)
            else self._composite.filled(each, DType.BOOL if isinstance(each, bool) else shared)
            for each in operands
        ]
        return self._composite.step_to_many(operator, *tensors, **attributes)

    def table(self, role: str, values: Array) -> Tensor:
        return self._declare(f"{self._composite.name}.{role}", values)

    def cast(self, x: Tensor, dtype: str | None) -> Tensor:
        return x if dtype is None else self.as_type(x, element_type(dtype))

    def operation(self, outputs: Sequence[str]) -> Operation:
        """It has the type and the kind of its weightiest step."""
        steps = self._composite.steps
        working = [step for step in steps if not all(stage.viewed for stage in step.stages)] or steps
        chief = max(reversed(working), key=lambda step: step.kind)
        return self._composite.operation(chief.operator, chief.kind, outputs)


def filled(shape: Sequence[int], value: Scalar, dtype: str) -> Array:
    return np.broadcast_to(typed(value, element_type(dtype)), checked_shape(shape))


@dataclass(frozen=True)
class Converter:
    """A function of a `Call` and the operator's arguments, which are checked against its annotations."""

    convert: Callable[..., Any]

    @cached_property
    def _checked(self) -> Callable[..., Any]:
        return validate_call(config=ConfigDict(strict=True, arbitrary_types_allowed=True))(self.convert)

    def arguments(self, operands: Sequence[Any], attributes: Mapping[str, Any]) -> dict[str, Any]:
        """By name, with the defaults."""
        try:
            bound = signature(self.convert).bind(None, *operands, **attributes)
        except TypeError as error:
            raise InputError(str(error)) from None
        bound.apply_defaults()
        return bound.arguments

    def __call__(self, call: Call, operands: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
        try:
            return call.follow(partial(self._checked, call), *operands, **attributes)
        except ValidationError as error:
            names, problem = list(self.arguments(operands, attributes)), error.errors()[0]
            where = problem["loc"][0]
            name = names[min(where, len(names) - 1)] if isinstance(where, int) else where
            raise InputError(f"argument {name!r}: {problem['msg']}") from None


CONVERTERS: dict[str, Converter] = {}
"""By Relax's name, without `R.`"""


def converter(*names: str) -> Callable[[Convert], Convert]:
    """Registers a function under `names`, or else its own."""

    def register(convert: Convert) -> Convert:
        CONVERTERS.update(dict.fromkeys(names or [convert.__name__], Converter(convert)))
        return convert

    return register
