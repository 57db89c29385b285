"""The algebra of minimal filtering: `m` outputs of `r` taps from `m + r - 1` products.

The data and the filter are transformed to the points 0, some pairs ±p, and infinity, and multiplied there.
"""

from collections.abc import Callable, Iterable, Sequence
from math import prod

from numpy.polynomial.polynomial import polyfromroots

from tuner.graph.expr import Expr, apply, case, const
from tuner.graph.index import Index
from tuner.graph.tensor import DType

PAIRS = ((1.0,), (0.625, 1.5))
"""For four points, and for six. Unlike the textbook's 1 and 2, these keep their powers alike in size."""


class Algorithm:
    """F(size, taps), in one dimension."""

    def __init__(self, pairs: Sequence[float], taps: int) -> None:
        self._pairs, self.taps = pairs, taps
        self.reach = 2 * len(pairs) + 2
        self.size = self.reach - taps + 1

    def of_data(self, data: Sequence[Expr]) -> list[Expr]:
        """Each point weighs the data by the polynomial whose roots are the other finite points."""
        whole = polyfromroots([p * p for p in self._pairs])
        points = [_combination(whole, data[0::2])]
        for p in self._pairs:
            rest = polyfromroots([q * q for q in self._pairs if q != p])
            even, odd = _combination(rest, data[2::2]), _combination(rest, data[1:-1:2])
            points += [_combination([sign * p, 1], [odd, even]) for sign in (1, -1)]
        return [*points, _combination(whole, data[1::2])]

    def of_taps(self, taps: Sequence[Expr], point: Index) -> Expr:
        """The filter's polynomial at the point, over that point's weight in an interpolation."""
        finite = [0, *(sign * p for p in self._pairs for sign in (1, -1))]
        terms = []
        for power, tap in enumerate(taps):
            factors = [x**power / prod(x - other for other in finite if other != x) for x in finite]
            factors.append(power == self.taps - 1)
            terms.append(tap * case(point, [const(factor, DType.FLOAT32) for factor in factors]))
        return sum(terms[1:], terms[0])

    def of_products(self, points: Sequence[Expr]) -> list[Expr]:
        """Output k weighs each point by its k-th power."""
        pairs = list(zip(points[1:-1:2], points[2:-1:2], strict=True))
        by_parity = [plus + minus for plus, minus in pairs], [plus - minus for plus, minus in pairs]
        first, *middle, last = (
            _combination([p**k for p in self._pairs], by_parity[k % 2]) for k in range(self.size)
        )
        return [first + points[0], *middle, last + points[-1]]


def _combination(factors: Iterable[float], values: Sequence[Expr]) -> Expr:
    (last, total), *others = reversed(list(zip(map(float, factors), values, strict=True)))
    total = total if last == 1 else total * last
    for factor, value in others:
        if abs(factor) == 1:
            total = total + value if factor == 1 else total - value
        else:
            total = apply("fma", value, factor, total)
    return total


def both_ways(
    transform: Callable[[Sequence[Expr]], list[Expr]], square: Sequence[Sequence[Expr]], at: Sequence[Index]
) -> Expr:
    """One element of the square, transformed along its rows and then its columns."""
    return case(at[0], transform([case(at[1], transform(row)) for row in square]))
