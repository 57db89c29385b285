"""Folding: a constant scale after a sum of products, as in a batch norm, moves into the constant weight.

`a * sum(x * w) + b` becomes `sum(x * (w * a)) + b`, where `w * a` and `b` are stages of constants alone.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from tuner.fusion.kernel import Kernel
from tuner.fusion.rewrites.derive import constants_of, derive
from tuner.fusion.rewrites.tabulate import tabulate
from tuner.fusion.weighted import WeightedSum, weighted_sums
from tuner.graph.expr import Apply, Expr, Load
from tuner.graph.index import Axis, Index, flatten, unflatten
from tuner.graph.node import find, postorder, replace, substitute
from tuner.graph.stage import Stage
from tuner.graph.tensor import Tensor


def folded_forms(kernel: Kernel) -> Iterator[tuple[str, Kernel]]:
    folded = kernel
    for stage in kernel.stages:
        if len(stage.reductions) == 1:
            folded = _fold(folded, stage)
    if folded is not kernel:
        yield "fold", folded


@dataclass(frozen=True)
class _Affine:
    """`part` of the formula of `stage`, as the sum with another weight, plus a bias. Both use the sum's axes."""

    stage: Stage
    part: Expr
    weight: Expr
    bias: Expr | None = None


def _fold(kernel: Kernel, product: Stage) -> Kernel:
    constants = constants_of(kernel)
    for total in weighted_sums(product):
        if total.weight.tensor in constants and not _is_constant(total.other, constants):
            affine = _Affine(product, total.reduce.results[0], total.weight)
            while longer := _extended(affine, kernel, product, total.rows, constants):
                affine = longer
            if _scales(affine.weight):
                stages, last = list(kernel.stages), kernel.stages.index(affine.stage)
                stages[last : last + 1] = _folded_stages(affine, product, total)
                return derive(kernel, stages)
    return kernel


def _extended(
    affine: _Affine, kernel: Kernel, product: Stage, rows: Sequence[Axis], constants: Collection[Tensor]
) -> _Affine | None:
    """With one more operation taken in, if the result is still affine and its scale varies along `rows` alone."""
    if not (use := _sole_use(kernel, affine.stage, affine.part)):
        return None
    stage, operation, position = use
    others = [arg for number, arg in enumerate(operation.args) if number != position]
    if not all(_is_constant(other, constants) for other in others):
        return None
    weight, bias = affine.weight, affine.bias
    match operation.op, position, [substitute(other, _same_element(stage, product)) for other in others]:
        case "add", _, [term]:
            bias = term if bias is None else bias + term
        case "sub", 0, [term]:
            bias = -term if bias is None else bias - term
        case "sub", 1, [term]:
            weight, bias = -weight, term if bias is None else term - bias
        case "neg", _, _:
            weight, bias = -weight, bias and -bias
        case "mul", _, [factor] if factor.free <= set(rows):
            weight, bias = weight * factor, bias and bias * factor
        case "div", 0, [divisor] if divisor.free <= set(rows):
            weight, bias = weight / divisor, bias and bias / divisor
        case _:
            return None
    return _Affine(stage, operation, weight, bias)


def _sole_use(kernel: Kernel, stage: Stage, value: Expr) -> tuple[Stage, Apply, int] | None:
    """The only operation that needs `value`, and as which operand. It may stand in a later stage."""
    while value is stage.body:
        reads = [(s, each) for s in kernel.stages for each in s.loads if each.tensor == stage.output]
        if stage.output in kernel.outputs or len(reads) != 1:
            return None
        ((stage, value),) = reads
        if stage.reductions or not Stage(stage.output, stage.axes, value).viewed:
            return None
    match [part for part in postorder([stage.body]) for child in part.children if child is value]:
        case [Apply() as operation]:
            return stage, operation, operation.args.index(value)
    return None


def _folded_stages(affine: _Affine, product: Stage, total: WeightedSum) -> list[Stage]:
    """What takes the place of the chain's last stage. The weight keeps its order in memory."""
    last = affine.stage
    stored = sorted([*total.rows, *total.columns], key=total.weight.offset.coefficient, reverse=True)
    stages: list[Stage] = []
    weight = tabulate(stages, f"weight_{last.output.name}", stored, affine.weight)
    value = replace(total.reduce.results[0], {total.weight: weight})
    if affine.bias is not None:
        axes = [axis for axis in product.axes if axis in affine.bias.free]
        value += tabulate(stages, f"bias_{last.output.name}", axes, affine.bias)
    body = replace(last.body, {affine.part: substitute(value, _same_element(product, last))})
    return [*stages, Stage(last.output, last.axes, body)]


def _same_element(stage: Stage, other: Stage) -> dict[Axis, Index]:
    """The axes of `stage` in terms of `other`'s, where one's output is a reshape of the other's."""
    axes = [axis for axis in other.axes if axis.extent > 1]
    offset = flatten(axes, [axis.extent for axis in axes])
    return dict(zip(stage.axes, unflatten(offset, stage.output.shape), strict=True))


def _scales(weight: Expr) -> bool:
    """A change of sign alone saves nothing."""
    return any(operation.op in ("mul", "div") for operation in find(Apply, weight))


def _is_constant(value: Expr, constants: Collection[Tensor]) -> bool:
    return all(each.tensor in constants for each in find(Load, value))
