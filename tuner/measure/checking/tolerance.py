"""When a computed array counts as right."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tuner.graph.tensor import Array, DType, computable, holds_halves

RELATIVE_L2 = 1e-4
PER_ELEMENT = 1e-3
MARGIN = 4
"""How many times the reference's own error under rounding a kernel may have."""
_SMALLEST_NORMAL = float(np.finfo(np.float32).tiny)
_CHUNK = 1 << 15


@dataclass(frozen=True)
class Slack:
    """How far rounding alone moves each element of a result that is ill-conditioned or has met half types."""

    want: Array
    distance: Array
    undecided: Array
    """Rounding changes a bool or an integer here, or whether a float is finite."""

    @staticmethod
    def between(want: Array, rounded: Sequence[Array]) -> "Slack":
        """`rounded` holds the reference again, in lower precision or with disturbed intermediates."""
        want = computable(want)
        distance, undecided = np.zeros(want.shape), np.zeros(want.shape, bool)
        for other in map(computable, rounded):
            finite = np.isfinite(want) & np.isfinite(other) & (want.dtype.kind == "f")
            undecided |= ~finite & ~_same(other, want)
            distance = np.maximum(
                distance,
                np.abs(np.subtract(other, want, where=finite, out=np.zeros(want.shape), dtype=float)),
            )
        return Slack(want, distance, undecided)

    @cached_property
    def typical(self) -> float:
        """The root mean square of the distances."""
        return float(np.sqrt(np.mean(np.square(self.distance))))

    @cached_property
    def allowance(self) -> Array:
        """A few runs may barely move an element by luck, so it also gets what is usual for elements of its size.

        Those of other sizes, such as masked ones, and a few that move far, excuse nothing.
        """
        size = np.abs(self.want, dtype=float)
        in_absolute_terms = self._usual(np.frexp(1 + size)[1] // 4, quantile=0.5)
        in_relative_terms = self._usual(np.frexp(size)[1], quantile=0.9)
        return np.asarray(MARGIN * (self.distance + np.maximum(in_absolute_terms, in_relative_terms)))

    def _usual(self, classes: Array, quantile: float) -> Array:
        """For each element, the root mean square distance in its class, unless a few outliers make that."""
        usual = np.zeros(self.distance.shape)
        for members in (classes == each for each in np.unique(classes)):
            alike = self.distance[members]
            usual[members] = min(np.sqrt(np.mean(np.square(alike))), 4 * np.quantile(alike, quantile))
        return usual

    def halved(self) -> "Slack":
        return Slack(self.want, self.distance / 2, self.undecided)

    def __or__(self, other: "Slack") -> "Slack":
        return Slack(self.want, np.maximum(self.distance, other.distance), self.undecided | other.undecided)


def mismatch(got: Array, want: Array, slack: Slack | None = None) -> str | None:
    """What is wrong with `got`, if anything. Both are flat, and of the type that is stored."""
    if want.dtype == bool:  # a byte that is neither 0 nor 1 was never written
        got, want = got.view(np.uint8), want.view(np.uint8)
    error_squared = want_squared = 0.0
    with np.errstate(all="ignore"):
        for part in _chunks(want.size):
            mine, theirs = computable(got[part]), computable(want[part])
            if theirs.dtype.kind == "f":
                size = np.abs(theirs, dtype=float)
                error = np.abs(np.subtract(mine, theirs, dtype=float))
                allowed = PER_ELEMENT * (1 + size)
                if holds_halves(want):  # the next value either way is no error
                    error = np.maximum(error - _spacing(size, want), 0)
                if slack:
                    allowed += slack.allowance[part]
                judged = np.isfinite(size) if slack is None else np.isfinite(size) & ~slack.undecided[part]
                right = (error <= allowed) & judged
                if not judged.all():
                    error, size = error[judged], size[judged]
                error_squared += float(np.square(error).sum())
                want_squared += float(np.square(size).sum())
            else:
                right = mine == theirs
            if not right.all():
                right |= _same(mine, theirs) if slack is None else _same(mine, theirs) | slack.undecided[part]
                if not right.all():
                    at = int(np.argmin(right))
                    return f"element {part.start + at} is {mine[at]}, not {theirs[at]}"
    floor = want.size**0.5 * (_SMALLEST_NORMAL + (MARGIN * slack.typical if slack else 0))
    if error_squared**0.5 > RELATIVE_L2 * want_squared**0.5 + floor:
        return f"the relative L2 error is {(error_squared / max(want_squared, 1e-300)) ** 0.5:.2g}"
    return None


def relative_error(got: Array, want: Array) -> float:
    """The L2 distance over the size of `want`, where both are finite."""
    got, want, squares = np.ravel(got), np.ravel(want), np.zeros(2)
    for part in _chunks(want.size):
        mine, theirs = (np.asarray(computable(each[part]), float) for each in (got, want))
        if not (finite := np.isfinite(mine) & np.isfinite(theirs)).all():
            mine, theirs = mine[finite], theirs[finite]
        squares += np.square(mine - theirs).sum(), np.square(theirs).sum()
    distance, size = np.sqrt(squares).tolist()
    return float(distance / max(size, _SMALLEST_NORMAL))


def outside_bounds(got: Array, want: Array, bounds: Array) -> str | None:
    """The first element that is further from its exact value than its own bound allows, if that is finite."""
    got, want, bounds = (computable(each).ravel() for each in (got, want, bounds))
    right = _same(got, want) | ~np.isfinite(bounds)
    if want.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            right |= np.abs(got - want) <= bounds
    if right.all():
        return None
    at = np.argmin(right)
    return f"an element is {got[at]}, not {want[at]} give or take {bounds[at]:.2g}"


def _spacing(size: Array, halves: Array) -> Array:
    """One unit in the last place of a half of this size."""
    limits = DType(halves.dtype.name).float_limits
    _, exponent = np.frexp(np.maximum(size, float(limits.smallest_normal)))
    return np.asarray(np.ldexp(float(limits.eps), exponent - 1))


def _same(one: Array, other: Array) -> Array:
    return np.asarray((one == other) | ((one != one) & (other != other)))


def _chunks(size: int) -> Iterator[slice]:
    """Small enough that the temporaries stay in cache."""
    return (slice(start, start + _CHUNK) for start in range(0, size, _CHUNK))
