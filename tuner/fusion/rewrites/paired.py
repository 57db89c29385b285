"""The paired form: Winograd's inner product, for processors whose adders stand idle beside the multipliers.

    a0 b0 + a1 b1  =  (a0 + b1) (a1 + b0)  -  a0 a1  -  b0 b1

The sums of `a0 a1` and of `b0 b1` are taken once for each row and column. So three terms, two of them paired, cost
two multiplications and two additions. Errors are then relative to the squares of both operands. Each row and column
is therefore scaled to one size, and a guard bounds an element's own sum of magnitudes from below.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace as with_fields
from functools import lru_cache
from math import ceil, nan, prod, sqrt

from tuner.fusion.kernel import Kernel
from tuner.fusion.rewrites.derive import constants_of, derive
from tuner.fusion.rewrites.panels import PANEL, in_panel
from tuner.fusion.rewrites.tabulate import tabulate
from tuner.fusion.weighted import WeightedSum, weighted_sums
from tuner.graph.expr import (
    Alternative,
    Expr,
    Load,
    Lookup,
    Position,
    all_of,
    apply,
    cast,
    guarded,
    is_finite,
    load,
    select,
    within,
)
from tuner.graph.index import Axis, Index, as_index
from tuner.graph.node import find, replace, substitute
from tuner.graph.reduction import reduce
from tuner.graph.sizes import Lengths
from tuner.graph.stage import Stage
from tuner.graph.tensor import Tensor

PAIRED, SCALED = "paired", "scaled"
"""The second multiplies as written, but reads the first's copy of the weights. A range's variants then share it."""

_FEWEST_ROWS, _FEWEST_COLUMNS, _FEWEST_ABREAST, _FEWEST_WEIGHTS = 40, 96, 48, 1 << 15
"""With less of any, reading the weights takes as long as multiplying, or scaling the rows costs what pairing saves."""
_MANY_ROWS, _MANY_COLUMNS = 192, 512
"""With few rows, every thread scales them all, which only many columns repay."""

_SIZE = 2.0**32
"""Of a scaled line's root mean square. No line is scaled down, so nothing new underflows."""
_LEAST, _MOST = 2.0**-60, 2.0**30
"""Of the root mean squares that are scaled to that."""
_SMALL_WEIGHT, _LEAST_OVERLAP = 1 / 16, 1 / 32
"""For x and y from 0 to 1, x y >= x + y - 1. So if the shares of a row and a column add up to 1 and this overlap,
the mean magnitude of an element's terms is at least `_LEAST_OVERLAP * _SMALL_WEIGHT * _SIZE**2`."""
_SHARE_OF_ZEROS = 2
"""A line of zeros passes with any other that is finite. Its factor is 0, which makes the result exact."""
_LINE, _CROWDED = 16, 256
"""In elements. Scaled rows start on cache lines, and at no multiple of the second, which would crowd a few sets."""


def paired_forms(kernel: Kernel) -> Iterator[tuple[str, Kernel]]:
    if not any(_sums_in(wired.formula) for wired in kernel.wiring):
        return
    constants, dense = constants_of(kernel), kernel.constants - kernel.structure.keys()
    sums = [
        (stage, total)
        for stage in kernel.stages
        for total in (() if stage.output in kernel.sensitive else _sums_in(stage))
        if total.weight.tensor in dense
        and not constants.issuperset(x.tensor for x in find(Load, total.other))
    ]
    tall = [
        (stage, total) for stage, total in sums if _repays_scaling(total, stage, is_padded=bool(kernel.sizes))
    ]
    if tall:
        yield PAIRED, _Products(kernel).form(sums if kernel.sizes else tall, _Products.paired)
    if sums and kernel.sizes:
        yield SCALED, _Products(kernel).form(sums, _Products.scaled)


def may_be_paired(kernel: Kernel) -> bool:
    """Nearly whether it has that form, and far quicker to tell."""
    return any(
        wired.operands[wired.formal.index(total.weight.tensor)] in kernel.constants
        and _repays_scaling(total, wired.formula, is_padded=bool(kernel.sizes))
        for wired in kernel.wiring
        if wired.output not in kernel.sensitive
        for total in _sums_in(wired.formula)
    )


def has_scaled_weights(rewrites: Sequence[str]) -> bool:
    return PAIRED in rewrites or SCALED in rewrites


@lru_cache(maxsize=4096)
def _sums_in(stage: Stage) -> list[WeightedSum]:
    return [
        total
        for total in weighted_sums(stage)
        if len(total.rows) == 1
        and total.rows[0] not in total.other.free
        and not find(Lookup, total.other)
        and total.rows[0].extent >= _FEWEST_COLUMNS
        and _along(total).extent >= _FEWEST_ABREAST
        and total.weight.tensor.elements >= _FEWEST_WEIGHTS
    ]


def _repays_scaling(total: WeightedSum, stage: Stage, *, is_padded: bool) -> bool:
    """A padded kernel is timed at its capacity, and also serves a quarter of that."""
    is_wide = total.rows[0].extent >= _MANY_COLUMNS and not is_padded
    return prod(axis.extent for axis in _rows(total, stage)) >= (_FEWEST_ROWS if is_wide else _MANY_ROWS)


def _rows(total: WeightedSum, stage: Stage) -> list[Axis]:
    return [axis for axis in stage.axes if axis in total.other.free]


def _along(total: WeightedSum) -> Axis:
    """The loop whose neighbouring terms are paired."""
    return max(total.columns, key=lambda axis: axis.extent)


def _taps(total: WeightedSum) -> list[Axis]:
    return [axis for axis in total.columns if axis is not _along(total)]


class _Products:
    """Collects a form's stages, in order."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._stages: list[Stage] = []
        self._lengths: dict[Tensor, Lengths] = {}
        self._laid_out: set[Tensor] = set()
        self._tables: dict[tuple[tuple[Axis, ...], Expr], Expr] = {}

    def form(
        self,
        sums: Sequence[tuple[Stage, WeightedSum]],
        compute: Callable[["_Products", WeightedSum, Stage], Expr],
    ) -> Kernel:
        for stage in self._kernel.stages:
            new: dict[Expr, Expr] = {
                x.reduce.results[0]: compute(self, x, stage) for own, x in sums if own is stage
            }
            self._stages.append(with_fields(stage, body=replace(stage.body, new)))
        lengths = {**self._kernel.lengths, **self._lengths}
        return with_fields(
            derive(self._kernel, self._stages), lengths=lengths, laid_out=frozenset(self._laid_out)
        )

    def scaled(self, total: WeightedSum, stage: Stage) -> Expr:
        column, unit = self._scaled_weight(total, stage)
        value = reduce("add", total.columns, total.other * column) * unit
        return guarded(
            value, fails=self._unless(is_finite(value), stage), fallback=_as_written(total, column, unit)
        )

    def paired(self, total: WeightedSum, stage: Stage) -> Expr:
        along, taps, rows = _along(total), _taps(total), _rows(total, stage)
        triple = Axis("triple", along.extent // 3)

        def at(line: Expr, place: Index | int) -> Expr:
            return substitute(line, {along: as_index(place)})

        # A row's unit may be computed in several places, so nothing may hang on its last bit.
        row_unit = self._table(rows, _typical(total.other, total) * (1 / _SIZE), stage)
        row, row_cross, row_share = self._scaled_rows(total, stage, row_unit)
        column, column_unit = self._scaled_weight(total, stage)
        cross = reduce("add", [*taps, triple], at(column, 3 * triple) * at(column, 3 * triple + 1))
        share = _share(column, total.columns, column_unit, _SIZE * _SMALL_WEIGHT, total)
        column_cross, column_share = (self._table(total.rows, each, stage) for each in (cross, share))
        wanted = self._table(total.rows, 1 + _LEAST_OVERLAP - column_share, stage)
        column_factor = self._table(total.rows, _factor(column_unit, column_share), stage)

        factors = (at(line, 3 * triple + n) for line in (row, column) for n in range(3))
        mixed = reduce("add", [*taps, triple], apply("dot_paired", *factors, 0))
        for last in range(3 * triple.extent, along.extent):
            mixed += reduce("add", taps, at(row, last) * at(column, last))
        value = apply(
            "fma", (mixed - row_cross - column_cross) * column_factor, _factor(row_unit, row_share), 0
        )
        fails = self._unless(apply("le", wanted, row_share), stage)
        return guarded(value, fails=fails, fallback=_as_written(total, column, column_unit), kind=Alternative)

    def _unless(self, passes: Expr, stage: Stage) -> Expr:
        """Where a guard fails. Padding may hold anything, and is not computed again for that."""
        sizes, lengths = (
            self._kernel.sizes,
            zip(stage.axes, self._kernel.lengths.get(stage.output, ()), strict=False),
        )
        in_use = (apply("lt", Position(a, sizes.dtype), n.formula(sizes)) for a, n in lengths if n and sizes)
        return all_of([*in_use, apply("not", passes)])

    def _scaled_rows(self, total: WeightedSum, stage: Stage, unit: Expr) -> tuple[Expr, Expr, Expr]:
        """The element for each term, and each row's sum of `a0 a1` and its share."""
        along, taps, rows = _along(total), _taps(total), _rows(total, stage)
        width, last = ceil(along.extent / _LINE) * _LINE, along.extent - 1
        slot = Axis("slot", width + _LINE * (width % _CROWDED == 0))
        inside = substitute(total.other, {along: slot.clamp(0, last)}) * (1 / unit)
        row = self._table([*rows, *taps, slot], select(within(slot, 0, last), inside, 0), stage)
        # Whole vectors are quicker to multiply than every third element is to pick out.
        starts_a_pair = all_of([within(slot % 3, 0, 0), within(slot, 0, last - 2)])
        firsts = self._table([slot], cast(starts_a_pair, unit.dtype), stage, is_laid_out=True)
        following = substitute(row, {slot: (slot + 1).clamp(0, slot.extent - 1)})
        cross = reduce("add", [*taps, slot], row * firsts * following)
        share = _share(row, [*taps, slot], unit, _SIZE, total)
        return (
            substitute(row, {slot: along}),
            self._table(rows, cross, stage),
            self._table(rows, share, stage),
        )

    def _scaled_weight(self, total: WeightedSum, stage: Stage) -> tuple[Expr, Expr]:
        """In panels, and each column's unit: a power of two, so that the scaling can be undone exactly."""
        power = _nearest_power_of_two(_typical(total.weight, total)) * (1 / _SIZE)
        unit = self._table(total.rows, select(apply("lt", power, _MOST / _SIZE), power, 1), stage)
        (column,), inner = total.rows, [*_taps(total), _along(total)]
        panel, place = Axis("panel", ceil(column.extent / PANEL)), Axis("place", PANEL)
        value = substitute(
            total.weight * (1 / unit), {column: (panel * PANEL + place).clamp(0, column.extent - 1)}
        )
        (panels,) = find(Load, self._table([panel, *inner, place], value, stage, is_laid_out=True))
        return load(panels.tensor, in_panel(column, inner)), unit

    def _table(self, axes: Sequence[Axis], value: Expr, reader: Stage, *, is_laid_out: bool = False) -> Expr:
        """Products of one operand share its tables."""
        if (key := (tuple(axes), value)) not in self._tables:
            self._tables[key] = tabulate(self._stages, f"scaled{len(self._tables)}", axes, value)
            known = dict(zip(reader.axes, self._kernel.lengths.get(reader.output, ()), strict=False))
            if any(lengths := tuple(map(known.get, axes))):
                self._lengths[self._stages[-1].output] = lengths
            if is_laid_out:
                self._laid_out.add(self._stages[-1].output)
        return self._tables[key]


def _as_written(total: WeightedSum, column: Expr, unit: Expr) -> Expr:
    return reduce("add", total.columns, total.other * (column * unit))


def _typical(value: Expr, total: WeightedSum) -> Expr:
    """Each line's root mean square, held within bounds, or NaN."""
    square = reduce("add", total.columns, value * value) * (1 / prod(a.extent for a in total.columns))
    return apply("min", apply("max", apply("sqrt", square), _LEAST), _MOST)


def _share(scaled: Expr, axes: Sequence[Axis], unit: Expr, full: float, total: WeightedSum) -> Expr:
    """Each line's mean of `min(|x| / full, 1)`. It is NaN for a line that is too large, or not finite."""
    mass = reduce("add", axes, apply("min", apply("abs", scaled), full))
    share = select(
        apply("eq", mass, 0), _SHARE_OF_ZEROS, mass * (1 / full / prod(a.extent for a in total.columns))
    )
    return select(apply("lt", unit, _MOST / _SIZE / 2), share, nan)


def _factor(unit: Expr, share: Expr) -> Expr:
    return select(apply("eq", share, _SHARE_OF_ZEROS), 0, unit)


def _nearest_power_of_two(x: Expr) -> Expr:
    """Within a factor of √2 of a positive `x`. These are Rump's three operations for a float's leading bit."""
    spread = x * sqrt(2) * (2.0**23 + 1)
    return spread - spread * (1 - 2.0**-24)
