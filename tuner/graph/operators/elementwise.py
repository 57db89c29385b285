"""Makes an operator of a formula for one element."""

from collections.abc import Callable, Collection
from functools import partial
from inspect import Parameter, signature

from tuner.graph.expr import Expr, apply
from tuner.graph.operators.draft import Draft
from tuner.graph.operators.registry import OPERATORS, Meaning, Operator
from tuner.graph.operators.rules import broadcast_load, broadcast_shape, check_types
from tuner.graph.stage import Kind
from tuner.graph.tensor import DType, Tensor

ElementFormula = Callable[..., Expr]


def elementwise(
    types: Collection[DType], meaning: Meaning, *, name: str | None = None, kind: Kind | None = None
) -> Callable[[ElementFormula], ElementFormula]:
    """The operands have one of `types` and broadcast together. `meaning` takes the formula's attributes."""

    def register(formula: ElementFormula) -> ElementFormula:
        def define(draft: Draft, *operands: Tensor, **attributes: object) -> Meaning:
            check_types(types, *operands)
            draft.output(
                broadcast_shape(*operands),
                lambda at: formula(*[broadcast_load(operand, at) for operand in operands], **attributes),
            )
            return partial(meaning, **attributes)

        parameters = tuple(signature(formula).parameters.values())
        unary = sum(parameter.kind is not Parameter.KEYWORD_ONLY for parameter in parameters) == 1
        usual_kind = Kind.elemwise if unary else Kind.broadcast
        key = name or formula.__name__.rstrip("_")
        OPERATORS[key] = Operator(key, usual_kind if kind is None else kind, define, parameters)
        return formula

    return register


def unary_primitive(name: str, types: Collection[DType], meaning: Meaning) -> None:
    elementwise(types, meaning, name=name)(lambda x: apply(name, x))


def binary_primitive(name: str, types: Collection[DType], meaning: Meaning, op: str | None = None) -> None:
    elementwise(types, meaning, name=name)(lambda a, b: apply(op or name, a, b))
