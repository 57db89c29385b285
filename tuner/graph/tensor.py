"""Element types and tensors."""

from dataclasses import dataclass
from enum import StrEnum
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Scalar = bool | int | float
Shape = tuple[int, ...]


class DType(StrEnum):
    FLOAT32 = "float32"
    INT32 = "int32"
    INT64 = "int64"
    BOOL = "bool"

    @property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(self.value)

    @property
    def size(self) -> int:
        return self.numpy.itemsize

    @property
    def is_float(self) -> bool:
        return self is DType.FLOAT32

    def round(self, value: Scalar) -> Scalar:
        """The value of this type that stands for `value`."""
        with np.errstate(over="ignore"):
            rounded: Scalar = self.numpy.type(value).item()
        return rounded


@dataclass(frozen=True)
class Tensor:
    """A dense, row-major array."""

    name: str
    shape: Shape
    dtype: DType
    fill: Scalar | None = None
    """The value of every element, if the graph spells it out. Such a tensor takes no memory."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def elements(self) -> int:
        return prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.elements * self.dtype.size

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}{list(self.shape)}"
