"""What a recipe needs of the reader that follows it."""

from collections.abc import Sequence
from typing import Protocol

from tuner.frontends.folding import Folding
from tuner.graph.tensor import Array, DType, Scalar, Tensor

Operand = Tensor | Scalar


class Steps(Protocol):
    folding: Folding

    def step(self, operator: str, x: Tensor, /, *others: Operand, **attributes: object) -> Tensor:
        """Applies one of our operators."""

    def table(self, role: str, values: Array) -> Tensor:
        """A constant that the recipe needs."""

    def emit(self, operator: str, x: Tensor, /, *others: Operand, **attributes: object) -> Tensor:
        """The step that ends a recipe. In ONNX, where steps are operations, it takes the node's name."""
        return self.step(operator, x, *others, **attributes)

    def as_type(self, x: Tensor, dtype: DType) -> Tensor:
        return x if x.dtype is dtype else self.step("cast", x, to=dtype)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x if x.shape == tuple(shape) else self.step("reshape", x, shape=shape)
