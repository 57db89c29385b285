"""What a bundle is specialised for: the layouts of a region's tensors, their sizes or ranges, and its numbers."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tuner.pytorch.nodes import formula_of, memory_order

_LEAST_BATCH, _LEAST_LENGTH, _GROWTH = 8, 32, 4
"""Ranges end at one of these times a power of 4, so each is about one variant."""


Ranging = Callable[[int, int], tuple[int, int]]
"""Gives a range around the size of an axis."""


class TensorType(NamedTuple):
    shape: tuple[int | str, ...]
    """Text names a dimension that has a range."""
    dtype: torch.dtype
    order: tuple[int, ...]
    """Its axes in memory, outermost first."""
    is_weight: bool


class Varying(NamedTuple):
    """A number that follows from the dimensions."""

    formula: Any


@dataclass(frozen=True)
class Signature:
    """Its `repr` tells it from any other."""

    operands: tuple[Any, ...]
    """A TensorType, a number, a Varying, or a shape of those two."""
    ranges: dict[str, tuple[int, int]]

    @staticmethod
    def of(
        examples: Sequence[Any], operands: Sequence[Any], weights: Collection[int], ranging: Ranging | None
    ) -> tuple["Signature", dict[str, int]]:
        """For a call with these operands, and the sizes that it has. `examples` are Dynamo's."""
        ties = _ties(examples, operands)
        sizes, ranges = _dimensions(examples, operands, ranging, ties) if ranging else ({}, {})

        def tied(number: Any) -> Any:
            return None if (formula := formula_of(number)) is None else formula.xreplace(ties)

        def described(example: Any, value: Any, is_weight: bool = False) -> Any:
            if isinstance(value, Tensor):
                names = (str(tied(each)) for each in example.shape)
                shape = tuple(
                    name if name in sizes else n for name, n in zip(names, value.shape, strict=True)
                )
                order = tuple(range(value.dim())) if is_weight or not is_dense(value) else memory_order(value)
                return TensorType(shape, value.dtype, order, is_weight)
            if isinstance(value, tuple):
                return tuple(map(described, example, value))
            formula = tied(example)
            follows = formula is not None and all(str(each) in sizes for each in formula.free_symbols)
            return Varying(formula) if follows else value

        types = (
            described(*pair, n in weights) for n, pair in enumerate(zip(examples, operands, strict=True))
        )
        return Signature(tuple(types), ranges), sizes

    @property
    def tensors(self) -> dict[int, TensorType]:
        return {number: each for number, each in enumerate(self.operands) if isinstance(each, TensorType)}

    def name(self, number: int) -> str:
        """Of an operand, in the bundle."""
        return f"{'weight' if self.operands[number].is_weight else 'input'}_{number}"


def is_dense(tensor: Tensor) -> bool:
    """Whether a bundle can read it where it lies."""
    return bool(tensor.permute(memory_order(tensor)).is_contiguous())


def _ties(examples: Sequence[Any], operands: Sequence[Any]) -> dict[Any, Any]:
    """Tensors of one shape in this call share their dimensions. It maps each of the other symbols to the first.

    Dynamo gives each layer's keys and values a length of their own, and no bundle could cover all their combinations.
    """
    firsts: dict[object, Any] = {}
    ties: dict[Any, Any] = {}
    for example, value in zip(examples, operands, strict=True):
        for axis, length in enumerate(example.shape if isinstance(value, Tensor) else ()):
            if (symbol := formula_of(length)) is not None and symbol.is_Symbol:
                first = firsts.setdefault((value.shape, axis), ties.get(symbol, symbol))
                ties.setdefault(symbol, first)
    return ties


def _dimensions(
    examples: Sequence[Any], operands: Sequence[Any], ranging: Ranging, ties: Mapping[Any, Any]
) -> tuple[dict[str, int], dict[str, tuple[int, int]]]:
    """Each formula that Dynamo has for a tensor's length is a dimension, named by its text."""
    sizes, ranges = {}, {}
    for example, value in zip(examples, operands, strict=True):
        for axis, length in enumerate(example.shape if isinstance(value, Tensor) else ()):
            if (formula := formula_of(length)) is not None and (
                name := str(formula.xreplace(ties))
            ) not in sizes:
                size, guarded = value.shape[axis], length.node.shape_env.bound_sympy(formula)
                low, high = ranging(size, axis)
                low, high = (
                    int(max(low, guarded.lower)) if guarded.lower > 2 else low,
                    int(min(high, guarded.upper)),
                )
                if size > 1 and low <= size <= high and low < high:
                    sizes[name], ranges[name] = size, (low, high)
    return sizes, ranges


def wide_range(size: int, axis: int) -> tuple[int, int]:
    """Dynamo traces a size of 1 apart. A batch starts there all the same, so that large items can take turns."""
    low, high = (2, _LEAST_LENGTH) if axis else (1, _LEAST_BATCH)
    while size > high:
        low, high = high + 1 if axis else 1, high * _GROWTH
    return low, high


def narrow_range(size: int, axis: int) -> tuple[int, int]:
    """For a graph that is another at small sizes, as where strides leave one element."""
    high = 1 << (size - 1).bit_length()
    return high // 2 + 1, high
