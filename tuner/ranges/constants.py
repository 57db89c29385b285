"""The constants that a frontend computes from sizes, such as positions."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tuner.graph.expr import Expr, Position, cast, const, select, within
from tuner.graph.index import Index, combine
from tuner.graph.sizes import Size, Sizes
from tuner.graph.tensor import Array, DType
from tuner.ranges.fitting import FEWEST_READINGS, Fitter, NoFormula
from tuner.ranges.formulas import RunTime

Element = Callable[[RunTime, Sequence[Index]], Expr]
_LONGEST_LIST = 8


def formula_of(values: Mapping[Sizes, Array], dtype: DType, fitter: Fitter) -> Element | None:
    """None if each value is the start of the largest, so that the one at a capacity serves. Raises NoFormula."""
    largest = max(values.values(), key=lambda value: value.size)
    if all(_is_start_of(value, largest) for value in values.values()):
        return None
    for kind in (_list, _ramp, _triangle):  # any two numbers are a ramp, whose step may have no formula
        if found := kind(values, largest, dtype, fitter):
            return found
    raise NoFormula("it reads a constant that is computed from a size, and is no ramp or triangle")


def _is_start_of(value: Array, largest: Array) -> bool:
    start = largest[tuple(map(slice, value.shape))] if value.ndim == largest.ndim else largest
    return value is largest or (start.shape == value.shape and start.tobytes() == value.tobytes())


def _are_whole(values: Mapping[Sizes, Array], dtype: DType) -> bool:
    exact = 2 ** (dtype.float_limits.nmant + 1) if dtype.is_float else 2**62
    with np.errstate(invalid="ignore"):
        return dtype is not DType.BOOL and all(
            ((v % 1 == 0) & (abs(v) < exact)).all() for v in values.values()
        )


def _ramp(values: Mapping[Sizes, Array], largest: Array, dtype: DType, fitter: Fitter) -> Element | None:
    """Whole numbers that rise evenly along each axis. The start and the steps may depend on the sizes."""
    if not _are_whole(values, dtype):
        return None
    starts = {sizes: int(value.flat[0]) for sizes, value in values.items()}
    steps = {
        sizes: [int(np.diff(value.astype(np.int64), axis=d).flat[:1].sum()) for d in range(value.ndim)]
        for sizes, value in values.items()
    }
    if not all(
        (v == starts[s] + np.tensordot(steps[s], np.indices(v.shape), 1)).all() for s, v in values.items()
    ):
        return None

    def step_along(axis: int) -> Size:
        seen = {sizes: steps[sizes][axis] for sizes, value in values.items() if value.shape[axis] > 1}
        if 0 < len(seen) < min(FEWEST_READINGS, len(values)):
            fitter.ask(fitter.others)
        return fitter.number(seen) if seen else Size.of(0)

    start, along = fitter.number(starts), [step_along(axis) for axis in range(largest.ndim)]

    def element(run_time: RunTime, at: Sequence[Index]) -> Expr:
        fixed = [run_time.fixed(step) for step in along]
        value = Position(
            combine((i, n or 0) for i, n in zip(at, fixed, strict=True)), DType.INT64
        ) + run_time.value(start)
        for index, step, n in zip(at, along, fixed, strict=True):
            if n is None:
                value += Position(index, DType.INT64) * run_time.value(step)
        return cast(value, dtype)

    return element


def _list(values: Mapping[Sizes, Array], largest: Array, dtype: DType, fitter: Fitter) -> Element | None:
    """A few whole numbers, such as a shape."""
    if {value.shape for value in values.values()} != {(largest.size,)} or largest.size > _LONGEST_LIST:
        return None
    if not _are_whole(values, dtype):
        return None
    sizes = [fitter.number({s: int(value[n]) for s, value in values.items()}) for n in range(largest.size)]

    def element(run_time: RunTime, at: Sequence[Index]) -> Expr:
        value = run_time.value(sizes[0])
        for number, size in enumerate(sizes):
            value = select(within(at[0], number, number), run_time.value(size), value)
        return cast(value, dtype)

    return element


def _triangle(values: Mapping[Sizes, Array], largest: Array, dtype: DType, fitter: Fitter) -> Element | None:
    """One value up to a diagonal of the last two axes and another beyond it, as in a causal mask after a cache."""
    if largest.ndim < 2:
        return None
    matrix = largest[(0,) * (largest.ndim - 2)]
    below, above = matrix[-1, 0], matrix[0, -1]
    widths = {sizes: int((value[(0,) * (value.ndim - 1)] == below).sum()) for sizes, value in values.items()}
    for sizes, value in values.items():
        is_below = np.tri(value.shape[-2], value.shape[-1], widths[sizes] - 1, bool)
        if np.any(value != np.where(is_below, below, above)):
            return None
    width = fitter.number(widths)
    return lambda run_time, at: select(
        run_time.is_below(at[-1] - at[-2], width), const(below.item(), dtype), const(above.item(), dtype)
    )
