"""A stage as a formula and the tensors that it is applied to, so that many kernels can share the formula."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

from tuner.fusion.layouts import Order, in_order
from tuner.graph.expr import Expr, Load
from tuner.graph.node import Node, rewrite, substitute
from tuner.graph.stage import Stage, axes_over
from tuner.graph.tensor import Tensor


@dataclass(frozen=True)
class Wired:
    formula: Stage
    formal: tuple[Tensor, ...]
    """The formula's inputs."""
    operands: tuple[Tensor, ...]
    """What stands for each."""
    output: Tensor

    @staticmethod
    def of(stage: Stage) -> Wired:
        return Wired(stage, stage.inputs, stage.inputs, stage.output)

    @staticmethod
    def anonymous(stage: Stage, layouts: Mapping[Tensor, Order] = {}) -> Wired:
        """The formula holds no names, and its tensors are row-major: `layouts` permutes their shapes."""
        orders = tuple([layouts.get(tensor) for tensor in (*stage.inputs, stage.output)])
        return Wired(*_anonymous(stage, orders), stage.inputs, stage.output)

    @cached_property
    def stage(self) -> Stage:
        given = dict(zip(self.formal, self.operands, strict=True))
        return Stage(self.output, self.formula.axes, _reading(self.formula, given, {}))


@lru_cache(maxsize=1 << 15)
def _anonymous(stage: Stage, orders: tuple[Order | None, ...]) -> tuple[Stage, tuple[Tensor, ...]]:
    tensors = *stage.inputs, stage.output
    layouts = {tensor: order for tensor, order in zip(tensors, orders, strict=True) if order}
    *operands, output = (
        Tensor(f"x{number}", in_order(tensor, layouts).shape, tensor.dtype)
        for number, tensor in enumerate(tensors)
    )
    body = _reading(stage, dict(zip(stage.inputs, operands, strict=True)), layouts)
    axes = axes_over("i", output.shape)
    order = layouts.get(stage.output, range(output.rank))
    moved = {stage.axes[n]: axis for n, axis in zip(order, axes, strict=True) if stage.axes[n] is not axis}
    return Stage(output, axes, substitute(body, moved)), tuple(operands)


def _reading(stage: Stage, others: Mapping[Tensor, Tensor], layouts: Mapping[Tensor, Order]) -> Expr:
    def redirected(part: Node) -> Node:
        if not isinstance(part, Load):
            return part
        order = layouts.get(part.tensor, range(part.tensor.rank))
        return Load(others[part.tensor], tuple([part.indices[n] for n in order]), part.dtype)

    is_same = not layouts and all(old == new for old, new in others.items())
    return stage.body if is_same else rewrite(stage.body, redirected)
