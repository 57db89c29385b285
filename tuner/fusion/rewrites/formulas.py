"""Looks through a kernel's stages, so that a rewrite can match formulas whatever operators wrote them."""

from itertools import count

from tuner.fusion.kernel import Kernel
from tuner.graph.expr import Expr, Load
from tuner.graph.index import Axis


class Formulas:
    def __init__(self, kernel: Kernel) -> None:
        self._definitions, self._numbers = kernel.definitions, count()

    def of(self, value: Expr) -> Expr:
        """`value`, or if it is a load of a stage, what computes that element."""
        value = self.source(value)
        return self._element(value) or value

    def source(self, value: Expr) -> Expr:
        """`value`, from before any stages that only move it."""
        while isinstance(moved := self._element(value), Load):
            value = moved
        return value

    def _element(self, value: Expr) -> Expr | None:
        if isinstance(value, Load) and (stage := self._definitions.get(value.tensor)):
            return stage.at(value.indices, lambda extent: Axis(f"inner{next(self._numbers)}", extent))
        return None
