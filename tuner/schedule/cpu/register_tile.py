"""Which grid of accumulators suits a contraction, by counting the issue slots of each."""

from collections import Counter
from dataclasses import dataclass
from functools import cache, lru_cache
from math import ceil, inf, log2, prod

from tuner.analysis.workload import is_contiguous
from tuner.fusion.rewrites.panels import PANEL
from tuner.graph.expr import Apply, Load, Lookup
from tuner.graph.index import Axis, Mod
from tuner.graph.node import find, postorder
from tuner.graph.reduction import Loop
from tuner.loops.contraction import Contraction, is_windowed
from tuner.loops.op_costs import cost_of, is_worth_transposing
from tuner.loops.sites import copies, vector_loop
from tuner.target.device import Device

_ROWS_FOR_ALL_WEIGHTS = 64
"""A thread with so many uses each weight for as long as memory takes to deliver the next."""
_COLUMNS_FOR_ALL_ROWS = 512
"""Beside so many, scaling a row takes no time to speak of."""
_LATENCY = 8
"""Issue slots that pass before an accumulator can take its next term, on a core with two multipliers."""
_LOAD_SHARE = 0.15
"""Of a slot, for a load that overlaps the arithmetic."""
_MISS = 14
"""Slots, for a store whose line is not in the first cache."""
_CACHE_WAY = 4096
"""Rows at a multiple of this many bytes share one set of the first cache."""
_WAYS = 6
"""Of such a set, less what the other operand takes."""


@dataclass(frozen=True)
class RegisterTile:
    """`columns` vectors along one axis, by `rows` steps of another."""

    vector: Axis | None
    columns: int
    row_axis: Axis | None
    rows: int
    slots: float
    most_rows: int
    """That the registers have room for, beside so many columns."""

    def unroll_of(self, axis: Axis) -> int:
        return self.columns if axis is self.vector else self.rows if axis is self.row_axis else 1


@lru_cache(maxsize=1024)
def register_tiles(contraction: Contraction, device: Device) -> dict[str | None, RegisterTile]:
    """The best one for each axis that can run along the lanes, by its name. Quickest first."""
    free = frozenset[Axis]().union(*(product.free for product in contraction.products))
    periods = contraction.range_periods
    vectors: list[Axis | None] = [None]
    if vector_loop(contraction.outer, free) is None:
        vectors += [a for a in contraction.axes if a in free and periods.get(a, 0) % device.lanes == 0]
    row_axes = [a for a in reversed(contraction.axes) if contraction.shared_along(a) or a in periods]
    best = []
    for vector in vectors:
        counts = (
            _Count(contraction, device, vector, rows)
            for rows in (*row_axes, None)
            if not rows or rows is not vector
        )
        best.append(min((count.best() for count in counts), key=lambda tile: tile.slots))
    return {
        tile.vector.name if tile.vector else None: tile for tile in sorted(best, key=lambda tile: tile.slots)
    }


def divides_paired_rows(contraction: Contraction, threads: int) -> bool:
    """Whether each thread should scale its own rows and read all the weights, and not the other way round."""
    weights = [read for read in contraction.operands if read.tensor in contraction.constants]
    columns = prod(a.extent for a in contraction.axes if any(a in read.free for read in weights))
    rows = prod(axis.extent for axis in contraction.axes) // columns
    return rows >= _ROWS_FOR_ALL_WEIGHTS * threads and columns < max(
        _COLUMNS_FOR_ALL_ROWS * threads, 4 * rows
    )


class _Count:
    """For one choice of the two axes."""

    def __init__(
        self, contraction: Contraction, device: Device, vector: Axis | None, rows: Axis | None
    ) -> None:
        self.contraction, self.device, self.vector, self.rows = contraction, device, vector, rows
        self.steps = ceil(vector.extent / device.lanes) if vector else 1
        self.others = prod(axis.extent for axis in contraction.axes if axis not in (vector, rows))
        self.weights = {read: self._weight(read) for read in contraction.operands}
        terms = [term for product in contraction.products for term in product.terms]
        self.arithmetic = max(sum(map(cost_of, postorder(terms))) / len(contraction.products), 1)
        self.is_paired = any(each.op == "dot_paired" for each in find(Apply, *terms))
        # Three operands and the sums of a pair; one operand, its sum with the other, and a 1; or one operand.
        is_max_plus = any(each.reducer.name in ("max", "min") for each in contraction.products)
        self.passing = 5 if self.is_paired else 3 if is_max_plus else 1
        remainders = find(Mod, *(read for read in self.weights if read.tensor in contraction.constants))
        self.panel = PANEL * any(each.index is vector and each.divisor == PANEL for each in remainders)
        self.products = [self._spread(product.free) for product in contraction.products]
        self.operands = [self._spread(read.free) for read in self.weights]
        self.crowded = [self._is_crowded(read) for read in self.weights]
        self.transposing = sum(
            log2(device.lanes) * read.tensor.elements / device.lanes
            for read in self.weights
            if self._needs_a_copy(read) and not contraction.outer
        )
        streamed = (r for r in self.weights if r.tensor in contraction.constants and not find(Lookup, r))
        own = sum(read.tensor.bytes for read in streamed if vector in read.free)
        data = sum(read.tensor.bytes for read in self.weights)
        self.divides_columns = not contraction.outer and own > 0.75 * data
        self.stores = cache(self._stores)
        self.tile_slots = cache(self._tile_slots)

    def best(self) -> RegisterTile:
        heights = range(1, min(self.rows.extent if self.rows else 1, 16) + 1)
        # Each pass over gathered rows looks them up again.
        widest = 16 if any(find(Lookup, read) and self.vector in read.indices for read in self.weights) else 8
        grids = [(columns, rows) for columns in range(1, min(self.steps, widest) + 1) for rows in heights]
        slots, (columns, rows) = min((self._slots(*grid), grid) for grid in grids)
        most = max((n for n in heights if self.tile_slots(columns, n) < inf), default=rows)
        return RegisterTile(self.vector, columns, self.rows, rows, slots, most)

    def _slots(self, columns: int, rows: int) -> float:
        """Of the whole nest. Each accumulator, and each kind of tail, is more code to compile."""
        if self.tile_slots(columns, rows) == inf:
            return inf
        pieces = [
            across * down * self.tile_slots(width, height)
            for across, width in _pieces(self.steps, columns)
            for down, height in _pieces(self.rows.extent if self.rows else 1, rows)
        ]
        return (
            self.others
            * sum(pieces)
            * self._imbalance(columns, rows)
            * (1 + 0.005 * len(pieces) + 0.001 * columns * rows)
            + self.transposing
        )

    def _imbalance(self, columns: int, rows: int) -> float:
        """Threads take whole tiles: of columns where the weights are most of the data, or of many paired rows."""
        threads, steps, size = self.device.threads, self.steps, columns
        if self.is_paired and self.rows and divides_paired_rows(self.contraction, threads):
            steps, size = self.rows.extent, rows
        elif not self.divides_columns or steps < 4 * threads:
            return 1
        return min(ceil(ceil(steps / size) / threads) * size, steps) * threads / steps

    def _tile_slots(self, columns: int, rows: int) -> float:
        # Rows or columns with ranges of their own run one after the other.
        periods = self.contraction.range_periods
        together = min(rows, periods.get(self.rows, rows)) if self.rows else 1
        abreast = (
            min(columns, periods[self.vector] // self.device.lanes) if self.vector in periods else columns
        )
        return rows / together * columns / abreast * self._loop_slots(
            abreast, together
        ) + columns * self.stores(rows)

    def _spread(self, axes: frozenset[Axis]) -> tuple[int, bool, bool]:
        """Of a value: its copies for the outer loops, and whether each column and each row has its own."""
        return copies(self.contraction.outer, axes), self.vector in axes, self.rows in axes

    def _loop_slots(self, columns: int, rows: int) -> float:
        accumulators = sum(n * columns**across * rows**down for n, across, down in self.products)
        loads = [n * columns**across * rows**down for n, across, down in self.operands]
        held = Counter[str]()
        for read, count in zip(self.weights, loads, strict=True):
            held[read.tensor.name] += count
        if (
            accumulators + sum(loads) - max(held.values()) + self.passing > self.device.registers
            and columns * rows > 1
        ):
            return inf
        if self.panel % (columns * self.device.lanes):
            return inf
        each = zip(loads, self.weights.values(), self.crowded, strict=True)
        moves = sum(n * weight * (1 + (is_crowded and rows > _WAYS)) for n, weight, is_crowded in each)
        step = max(accumulators * self.arithmetic, moves / 2, _LATENCY) + _LOAD_SHARE * (moves + 2)
        return self.contraction.terms * step + _LATENCY

    def _stores(self, rows: int) -> float:
        """For one column."""
        written, lanes = self.contraction.written, self.device.lanes
        if written is None or self.vector is None or is_contiguous(written, Loop.over(self.vector)):
            return rows
        if (
            self.rows
            and written.stride(self.rows) == 1
            and is_worth_transposing(rows, self.vector.extent, lanes)
        ):
            # Lines in one set are gone before the next tile comes to fill them.
            store = _MISS if written.coefficient(self.vector) * 4 % _CACHE_WAY == 0 else 2
            return (min(rows + 2, lanes) * log2(lanes) + store * lanes) * ceil(rows / lanes)
        return 2 * rows * min(lanes, self.vector.extent)

    def _weight(self, read: Load) -> float:
        """Of one load, where a broadcast is 1."""
        if self.vector is None or self.vector not in read.free:
            return 1
        if read.tensor in self.contraction.constants:
            return 2
        match [index.stride(self.vector) for index in read.indices if self.vector in index.free]:
            case [1]:
                return 3.5 if is_windowed(read) else 2  # a window straddles cache lines
            case [2] if read.offset.stride(self.vector) == 2:
                return 8
        return 2 if is_contiguous(read.offset, Loop.over(self.vector)) else 2 * self.device.lanes

    def _needs_a_copy(self, read: Load) -> bool:
        is_given = read.tensor not in self.contraction.constants
        return is_given and self.vector is not None and not is_contiguous(read.offset, Loop.over(self.vector))

    def _is_crowded(self, read: Load) -> bool:
        if self.rows is None or read.tensor in self.contraction.constants:
            return False
        apart = (read.offset.stride(self.rows) or 0) * read.dtype.size
        return apart != 0 and apart % _CACHE_WAY == 0


def _pieces(steps: int, width: int) -> list[tuple[int, int]]:
    """How many of each width."""
    return [(count, size) for count, size in ((steps // width, width), (1, steps % width)) if count and size]
