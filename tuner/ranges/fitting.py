"""Finds the formula of a number from its values at a few sizes."""

import random
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, combinations, combinations_with_replacement
from math import gcd

from tuner.graph.sizes import Bounds, Quotient, Size, Sizes

FEWEST_READINGS = 4
"""That a formula is fitted to. Two fix a line, and the others test it."""
_LONGEST_STRIDE = 512
_COMPARED_AT = 200
"""Sizes at which formulas that fit are compared with each other."""


class NoFormula(Exception):
    """A number, a formula or a constant varies in a way that cannot be followed."""


class Undecided(Exception):
    """Reading the graph at `sizes` would tell more."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        self.node: str | None = None
        """The one that asks."""


class Fitter:
    """Numbers are multiples, sums, differences, products or strided counts of dimensions and known lengths."""

    def __init__(self, bounds: Sequence[Bounds], read: Collection[Sizes]) -> None:
        """`read` are the sizes of all readings. It asks for none of them again."""
        self._bounds, self._read = bounds, read
        self._known = dict.fromkeys(Size.dimension(n) for n, (low, high) in enumerate(bounds) if low < high)
        self._fitted: dict[tuple[tuple[Sizes, int], ...], Size] = {}
        chance = random.Random(0)
        self.others: list[Sizes] = [
            tuple(chance.randint(*each) for each in bounds) for _ in range(_COMPARED_AT)
        ]

    def length(self, values: dict[Sizes, int]) -> Size:
        """Of an axis. Later numbers may be made of it."""
        if not (size := self.number(values)).is_fixed:
            self._known[size] = None
        return size

    def number(self, values: dict[Sizes, int]) -> Size:
        """Raises NoFormula, or Undecided if a formula of the simplest kind that fits is not yet certain."""
        if len(set(values.values())) == 1:
            return Size.of(next(iter(values.values())))
        if (key := tuple(values.items())) not in self._fitted:
            self._fitted[key] = self._fit(values)
        return self._fitted[key]

    def _fit(self, values: dict[Sizes, int]) -> Size:
        for bases in (iter(self._known), self._pairs(), self._triples(), self._strided(values)):
            if fitting := [size for base in bases if (size := _as_multiple(base, values))]:
                self._require_agreement(fitting)
                self._require_ends_of_stride(fitting[0])
                return fitting[0]
        shown = ", ".join(map(str, values.values()))
        raise NoFormula(f"it has a number that follows no simple formula of the sizes ({shown})")

    def _require_agreement(self, fitting: Sequence[Size]) -> None:
        """Strided counts may differ at a few sizes only, but then they do beside a first or a last step."""
        steps = (sizes for size in fitting for each in _quotients(size) for sizes in self._beside_steps(each))
        first, *rivals = fitting
        if rivals:
            self.ask(s for s in chain(self.others, steps) if any(r.at(s) != first.at(s) for r in rivals))

    def _require_ends_of_stride(self, size: Size) -> None:
        """The least remainder and the greatest fix the steps, and show whatever else depends on it, as padding may."""
        for each in _quotients(size):
            seen = {each.dividend.at(sizes) % each.divisor for sizes in self._read}
            self.ask(s for s in self._beside_steps(each) if each.dividend.at(s) % each.divisor not in seen)

    def ask(self, telling: Iterable[Sizes]) -> None:
        """Raises Undecided for the first that has not been read."""
        for sizes in telling:
            if sizes not in self._read:
                raise Undecided(sizes)

    def _beside_steps(self, quotient: Quotient) -> Iterator[Sizes]:
        """Along each dimension, with the others at their lowest: both sides of its first step and of its last."""
        count, lowest = quotient.dividend // quotient.divisor, tuple(low for low, _ in self._bounds)
        for dimension in sorted(count.dimensions):
            low, high = self._bounds[dimension]
            for line in (range(low, high + 1), range(high, low - 1, -1)):
                yield from _beside_first_step(count, lowest, dimension, line)

    def _pairs(self) -> Iterator[Size]:
        for one, other in combinations_with_replacement(self._known, 2):
            yield one + other
            yield one * other
            if not one.dimensions & other.dimensions:  # otherwise it might both rise and fall
                yield one + other * -1

    def _triples(self) -> Iterator[Size]:
        """As when a batch of images is flattened."""
        for one, two, three in combinations(self._known, 3):
            if not (one.dimensions & two.dimensions or (one.dimensions | two.dimensions) & three.dimensions):
                yield one * two * three

    def _strided(self, values: dict[Sizes, int]) -> Iterator[Size]:
        """As a convolution counts its windows. A remainder is positive, so the dividend is."""
        for length in self._known:
            lengths = {length.at(sizes): value for sizes, value in values.items()}
            (low, first), (high, last) = min(lengths.items()), max(lengths.items())
            unit = gcd(*(value - first for value in lengths.values()))
            for stride in range(2, min(high - low + 1, _LONGEST_STRIDE) + 1):
                # Each step adds a divisor of the unit, which rules out most strides at once.
                counts = (high - low) // stride, (high - low) // stride + 1
                if any(n and (last - first) % n == 0 and unit * n % (last - first or 1) == 0 for n in counts):
                    for offset in range(stride):
                        if _slope([((n + offset) // stride, value) for n, value in lengths.items()]):
                            yield (length + offset) // stride


def moved(start: Sizes, dimension: int, size: int) -> Sizes:
    return *start[:dimension], size, *start[dimension + 1 :]


def _quotients(size: Size) -> list[Quotient]:
    return [factor for factors, _ in size.terms for factor in factors if isinstance(factor, Quotient)]


def _beside_first_step(count: Size, start: Sizes, dimension: int, line: range) -> list[Sizes]:
    first = count.at(moved(start, dimension, line[0]))
    step = bisect_left(line, True, key=lambda size: count.at(moved(start, dimension, size)) != first)
    return [moved(start, dimension, size) for size in line[step - 1 : step + 1]]


def _as_multiple(base: Size, values: dict[Sizes, int]) -> Size | None:
    points = [(base.at(sizes), value) for sizes, value in values.items()]
    return base * slope + (points[0][1] - slope * points[0][0]) if (slope := _slope(points)) else None


def _slope(points: Sequence[tuple[int, int]]) -> int:
    """That of the line through all the points, if there is one and it is whole. Otherwise 0."""
    (x0, y0), (x1, y1) = min(points), max(points)
    slope = (y1 - y0) // (x1 - x0) if x1 > x0 else 0
    return slope if all(y - y0 == slope * (x - x0) for x, y in points) else 0
