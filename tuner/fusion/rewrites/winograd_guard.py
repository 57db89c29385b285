"""Decides at run time whether Winograd's errors in a patch are small beside each output's own sum of magnitudes.

For one filter, with sums over the channels:

    errors of the patch    <=  its roundings times sum(largest tap * largest pixel of the patch)
    any output's own sum   >=                      sum(smallest tap * least sum of a block of pixels)

Blocks are 2x2, and every window holds one. The guard keeps the first within a fixed multiple of the second.
That is one more matrix product, of two points.
"""

from collections.abc import Sequence
from itertools import product

from tuner.fusion.rewrites.convolution import Convolution
from tuner.fusion.rewrites.filtering import Algorithm
from tuner.graph.expr import Expr, apply, case, cast, is_finite, load
from tuner.graph.index import Axis, Index
from tuner.graph.operators.draft import At
from tuner.graph.reduction import reduce
from tuner.graph.tensor import DType, Tensor

_MOST_OVERALL = 1024
"""That multiple. Most of it is the spread of a filter's taps, which a window's sum seldom suffers in full."""
_MOST_FROM_PIXELS = 48
"""The part of it that the pixels may take, even where the taps are all alike."""
_MANY_CHANNELS = 128
"""From so many, the multiple is twice that: deep layers have sparse activations, which loosen the second bound."""
_HEADROOM = 2.0**12
"""On each factor, so that the guard overflows before any transform does."""


def of_filter(convolution: Convolution, at: At) -> Expr:
    """The factors of the two points. Few bits suffice, and a small image spends its time reading weights."""
    point, filter_, channel = at

    def extreme(op: str, taps: int) -> Expr:
        steps = product(range(taps), repeat=2)
        return _tree(op, [apply("abs", convolution.tap(filter_, channel, *step)) for step in steps])

    largest, smallest = extreme("max", convolution.most_taps), extreme("min", convolution.fewest_taps)
    most = _MOST_OVERALL * (2 if convolution.channels >= _MANY_CHANNELS else 1)
    allowed = apply("min", largest * _MOST_FROM_PIXELS, smallest * most)
    return cast(case(point, [-largest, allowed]) * _HEADROOM, DType.BFLOAT16)


def patches_abreast(algorithm: Algorithm) -> int:
    """That share one guard. Two points would add an eighth to a patch of sixteen."""
    return 2 if algorithm.reach == 4 else 1


def of_patches(convolution: Convolution, algorithm: Algorithm, pixels: Tensor, at: At) -> Expr:
    """The two points."""
    *image, row, column, point, channel = at
    taps = convolution.fewest_taps
    apart = 2 if taps > 2 else 1

    def side(cell: Index, size: int, place: Axis, extent: int) -> tuple[list[Index], list[list[Index]]]:
        """All its pixels, and each block's. Those past a ragged edge give way to the last output's."""
        everything = [(cell * size + step).clamp(0, extent - 1) for step in range(size + algorithm.taps - 1)]
        last = place.extent - 1 + max(taps - 3, 0)
        starts = ((cell * size + first).clamp(0, last) for first in range(apart - 1, size + taps - 2, apart))
        return everything, [[start, start + 1] for start in starts]

    def over(op: str, rows: Sequence[Index], columns: Sequence[Index]) -> Expr:
        places = product(rows, columns)
        return _tree(op, [apply("abs", load(pixels, [*image, *place, channel])) for place in places])

    sizes = algorithm.size, algorithm.size * patches_abreast(algorithm)
    everything, blocks = zip(
        *map(side, (row, column), sizes, convolution.places, pixels.shape[-3:]), strict=True
    )
    least = _tree("min", [over("add", *each) for each in product(*blocks)])
    return case(point, [over("max", *everything), least]) * _HEADROOM


def margin(patches: Tensor, filters: Tensor, at: At) -> Expr:
    """From tensors that hold `of_patches` and `of_filter`."""
    *patch, filter_ = at
    point, channel = Axis("k0", 2), Axis("k1", patches.shape[-1])
    term = load(patches, [*patch, point, channel]) * load(filters, [point, filter_, channel])
    return reduce("add", [point, channel], term)


def fails(margin: Expr) -> Expr:
    """Also where a pixel or a weight is not finite."""
    return apply("not", apply("and", apply("le", 0, margin), is_finite(margin)))


def _tree(op: str, values: Sequence[Expr]) -> Expr:
    half = len(values) // 2
    return apply(op, _tree(op, values[:half]), _tree(op, values[half:])) if half else values[0]
