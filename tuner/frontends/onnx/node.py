"""One ONNX node, as its converter sees it."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, SupportsInt, cast

import onnx
from onnx import AttributeProto, helper
from onnx.defs import OpSchema

from tuner.errors import InputError, NeedsRuntimeError, UnsupportedError
from tuner.frontends.onnx.scope import Scope
from tuner.frontends.recipes.steps import Steps
from tuner.graph.operators.rules import INTEGERS, check_types, describe
from tuner.graph.tensor import Array, Scalar, Shape, Tensor


class Node(Steps):
    """Checked against its schema, so a converter may rely on required inputs and on attribute types."""

    def __init__(
        self, proto: onnx.NodeProto, name: str, opset: int, scope: Scope, schema: "Schema | None" = None
    ) -> None:
        """Without a `schema`, it has the standard's."""
        schema = schema or _schema(proto.op_type, opset)
        _check_arity("input", list(proto.input), schema.inputs, schema.min_input, schema.max_input)
        _check_arity("output", list(proto.output), schema.outputs, schema.min_output, schema.max_output)
        self.name = name
        self.opset = opset
        self.scope, self.folding = scope, scope.folding
        self.outputs = [output or scope.fresh_name(f"{name}.unused") for output in proto.output]
        self.wanted_outputs = sum(map(bool, proto.output))
        self._read_outputs = [bool(output) and output not in scope.unread for output in proto.output]
        self.unread = _attributes(proto, schema, opset)
        """Attributes that the converter has not taken. One that is left over is an error."""
        self._inputs = [scope.tensors[input] if input else None for input in proto.input]

    @property
    def operands(self) -> list[Tensor]:
        return [tensor for tensor in self._inputs if tensor is not None]

    def optional(self, position: int) -> Tensor | None:
        return self._inputs[position] if position < len(self._inputs) else None

    def take(self, attribute: str, default: Any = None) -> Any:
        return self.unread.pop(attribute, default)

    def take_all(self) -> dict[str, Any]:
        taken, self.unread = self.unread, {}
        return taken

    def require(self, **attributes: object) -> None:
        """Takes attributes of which only these values, their defaults, are supported."""
        for attribute, default in attributes.items():
            if (value := self.take(attribute, default)) != default:
                raise UnsupportedError(f"{attribute} = {value!r}")

    def is_read(self, output: int) -> bool:
        return output < len(self.outputs) and self._read_outputs[output]

    def stated_size(self, output: int, axis: int) -> int | None:
        """What the model declares for an output, where data decides it."""
        shape = self.scope.stated_shape(self.outputs[output]) if output < len(self.outputs) else ()
        return shape[axis] if axis < len(shape) else None

    def value(self, tensor: Tensor) -> Array:
        """The value of an operand that decides shapes."""
        if self.scope.peek(tensor) is None:
            is_owed = self.scope.builder.is_input(tensor) and not self.scope.is_hosted
            raise (NeedsRuntimeError if is_owed else UnsupportedError)(
                f"{describe(tensor)} decides the shape of the result, so it must be a small constant; "
                "if it is an input, give its value with --constants"
            )
        return self.scope.literal(tensor)

    def integers(self, position: int, attribute: str = "") -> Any:
        """A list that is an input in newer opsets and an attribute in older ones. None if it is absent."""
        if (tensor := self.optional(position)) is None:
            return self.take(attribute)
        check_types(INTEGERS, tensor)
        if tensor.rank > 1:
            raise InputError(f"{describe(tensor)} must be a list of integers")
        return self.value(tensor).ravel().tolist()

    def number(self, tensor: Tensor) -> Tensor | Scalar:
        """A known single element as a number, which formulas can be specialised on."""
        known = tensor.elements == 1 and self.scope.is_literal(tensor)
        return self.scope.literal(tensor).item() if known else tensor

    def table(self, role: str, values: Array) -> Tensor:
        return self.scope.constant(self.scope.fresh_name(f"{self.name}.{role}"), values, folded=True)

    def emit(self, operator: str, /, *operands: Tensor | Scalar, **attributes: object) -> Tensor:
        """The operation that gives this node's outputs."""
        return self.scope.apply(operator, operands, attributes, self.name, self.outputs)[0]

    def result(
        self, output: int, operator: str, /, *operands: Tensor | Scalar, **attributes: object
    ) -> Tensor:
        """The operation that gives one of several outputs. For one that the node leaves out, it is a step."""
        if output >= len(self.outputs):
            return self.step(operator, *operands, **attributes)
        is_first = output == next(filter(self.is_read, range(len(self.outputs))), 0)
        name = self.name if is_first else self.scope.fresh_name(f"{self.name}.{operator}")
        return self.scope.apply(operator, operands, attributes, name, [self.outputs[output]])[0]

    def step(self, operator: str, /, *operands: Tensor | Scalar, **attributes: object) -> Tensor:
        """An operation on the way to the outputs."""
        name = self.scope.fresh_name(f"{self.name}.{operator}")
        return self.scope.apply(operator, operands, attributes, name, [name])[0]


def check_shape(tensor: Tensor, sizes: Sequence[int | None]) -> Shape:
    """Returns its shape. None stands for any size."""
    if tensor.rank != len(sizes) or any(
        n not in (None, own) for n, own in zip(sizes, tensor.shape, strict=True)
    ):
        wanted = ", ".join("any" if size is None else str(size) for size in sizes)
        raise InputError(f"{describe(tensor)} must have shape [{wanted}]")
    return tensor.shape


class Schema(NamedTuple):
    """Copied once, since each access to ONNX's own builds these anew."""

    inputs: Sequence[OpSchema.FormalParameter]
    outputs: Sequence[OpSchema.FormalParameter]
    attributes: Mapping[str, OpSchema.Attribute]
    min_input: int
    max_input: int
    min_output: int
    max_output: int


@cache
def _schema(operator: str, opset: int) -> Schema:
    schema = onnx.defs.get_schema(operator, opset)
    return Schema(*[getattr(schema, name) for name in Schema._fields])


def _check_arity(
    what: str, names: list[str], formals: Sequence[OpSchema.FormalParameter], fewest: int, most: int
) -> None:
    while len(names) > most and not names[-1]:
        names.pop()
    if not fewest <= len(names) <= most:
        bound = f"at least {fewest}" if len(names) < fewest else f"at most {most}"
        raise InputError(f"the number of {what}s is {len(names)}, and must be {bound}")
    for position, name in enumerate(names):
        formal = formals[min(position, len(formals) - 1)]
        if not name and formal.option != OpSchema.FormalParameterOption.Optional:
            raise InputError(f"{what} {position} ({formal.name}) is missing")


def _attributes(proto: onnx.NodeProto, schema: Schema, opset: int) -> dict[str, Any]:
    formals = schema.attributes
    values: dict[str, Any] = {}
    for attribute in proto.attribute:
        name = attribute.name
        if name.startswith("__"):  # ONNX leaves such names to tools
            continue
        if name not in formals:
            raise InputError(f"unknown attribute {name!r} in opset {opset}")
        if name in values:
            raise InputError(f"attribute {name!r} is given twice")
        wanted = int(cast(SupportsInt, formals[name].type))
        if attribute.type != wanted or attribute.ref_attr_name:
            raise InputError(
                f"attribute {name!r} must be of type {AttributeProto.AttributeType.Name(wanted)}"
            )
        is_text = attribute.type == AttributeProto.STRING
        values[name] = (
            attribute.s.decode(errors="replace") if is_text else helper.get_attribute_value(attribute)
        )
    for name, formal in formals.items():
        if formal.required and name not in values:
            raise InputError(f"attribute {name!r} is missing")
    return values
