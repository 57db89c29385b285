"""A random graph under construction, with sizes as real models have them."""

import random
from collections.abc import Sequence
from math import exp, log, prod
from typing import Literal, TypeVar

import numpy as np

from tuner.graph.builder import GraphBuilder
from tuner.graph.tensor import Scalar, Shape, Tensor

T = TypeVar("T")
Style = Literal["any", "ragged", "losing", "quantised", "float16", "bfloat16"]
"""Of a drawn graph. In one that is `losing`, about two fusions in five lose."""


class Unsuitable(Exception):
    """This step does not apply to this tensor."""


def require(condition: object) -> None:
    if not condition:
        raise Unsuitable


class Drawing:
    def __init__(self, name: str, chance: random.Random, half_odds: float, style: Style = "any") -> None:
        self.builder, self.chance = GraphBuilder(name), chance
        self.dtype = "float16" if self.maybe(half_odds) else "float32"
        if style in ("float16", "bfloat16", "quantised"):
            self.dtype = "float32" if style == "quantised" else style
        self.side_outputs: list[Tensor] = []
        self._is_ragged = self.maybe(0.35) or style == "ragged"
        self._arguments = 0
        self.earlier: list[Tensor] = []
        """What each step so far has started from."""

    def maybe(self, probability: float) -> bool:
        return self.chance.random() < probability

    def pick(self, options: Sequence[T]) -> T:
        return self.chance.choice(options)

    def size(self, low: float, high: float) -> int:
        """Evenly spread in its logarithm. Unless the graph is ragged, a power of two or three times one."""
        drawn = exp(self.chance.uniform(log(low), log(max(low, high))))
        if self._is_ragged and self.maybe(0.8):
            return max(round(drawn), 1)
        round_sizes = (factor << power for power in range(24) for factor in (1, 3))
        return min(round_sizes, key=lambda size: abs(log(size / drawn)) + 0.1 * (size % 3 == 0))

    def add(self, operator: str, /, *operands: Tensor | Scalar, **attributes: object) -> Tensor:
        return self.builder.add(operator, *operands, name=None, **attributes)

    def input(self, *shape: int, dtype: str | None = None) -> Tensor:
        return self.builder.input(self._fresh_name(), shape, dtype or self.dtype)

    def weight(self, *shape: int, dtype: str | None = None) -> Tensor:
        return self.builder.constant(self._fresh_name(), shape=shape, dtype=dtype or self.dtype)

    def number(self, value: float, dtype: str = "float32") -> Tensor:
        return self.builder.constant(self._fresh_name(), value, dtype=dtype)

    def pruned_weight(self, shape: Shape) -> Tensor:
        """A matrix that is mostly zeros, singly or in blocks of rows."""
        values = np.random.default_rng(self.chance.getrandbits(32))
        height, density = self.pick([1, 1, 4, 8, 16]), self.pick([0.02, 0.05, 0.1, 0.2, 0.28])
        rows, columns = shape
        kept = (values.random((-(-rows // height), columns)) < density).repeat(height, 0)[:rows]
        scale = (density * prod(shape[1:])) ** -0.5
        return self.builder.constant(
            self._fresh_name(), kept * values.normal(0, scale, shape), dtype=self.dtype
        )

    def _fresh_name(self) -> str:
        self._arguments += 1
        return f"x{self._arguments}"
