"""The choices for a kernel that is a product of matrices: its block of outputs, its warps and its buffers."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import ceil
from typing import Any

from tuner.fusion.kernel import Kernel
from tuner.loops.schedule import Schedule, Unschedulable, WarpTiling
from tuner.lowering.fragments.masks import has_constant_mask
from tuner.lowering.fragments.matrices import Matrices
from tuner.lowering.fragments.spans import FRAGMENT, MOST_COLUMNS
from tuner.lowering.fragments.units import HALVES, tensor_cores_for
from tuner.lowering.fragments.windows import most_parts
from tuner.schedule.choices import Chooser, Forced, T
from tuner.target.device import WARP, Device

_BLOCKS = ((128, 128), (128, 64), (64, 64), (32, 32))
"""To start from. Large ones reuse their operands most, and small ones fill a GPU from a small matrix."""
_ON_TENSOR_CORES = ((128, 256), *_BLOCKS)
_WHOLE_ROWS = ((128, 256), (64, 256), (16, 256), (64, 64))
_IN_GROUPS, _WHOLE_ROWS_IN_GROUPS = ((128, 256), (128, 128), (64, 128), (64, 64)), ((128, 256), (64, 256))
_GROUP_ROWS = 4 * FRAGMENT
_WITH_QUICK_TF32 = 80, 90, 100, 103
"""The tensor cores of these take tf32 at over seven times the rate of their multiply-adds."""
_MOST_SUMS = 128 * WARP
"""For one warp. A thread has 255 registers."""
_USUAL_SUMS = 64 * WARP
_FEWEST_STEPS = 4
"""In a part of a split reduction, so that its pipeline fills."""


class WarpRules:
    def __init__(self, matrices: Matrices, kernel: Kernel, device: Device, *, rewrites: bool) -> None:
        """Without `rewrites`, float32 products are not taken apart for the tensor cores."""
        assert device.limits is not None
        self.matrices, self.device, self.limits = matrices, device, device.limits
        splits = rewrites and not kernel.sensitive and device.capability in _WITH_QUICK_TF32
        self._exact = tensor_cores_for(matrices, device)
        self._tensor_cores = tensor_cores_for(matrices, device, splits=splits)
        self._is_masked = has_constant_mask(matrices, {tensor.name for tensor in kernel.constants})

    def starts(self) -> list[Forced]:
        matrices = self.matrices

        def fitted(blocks: Sequence[tuple[int, int]], **others: object) -> Iterator[Forced]:
            grain = _GROUP_ROWS if others.get("in_groups") else FRAGMENT
            sizes = (
                (_fit(r, matrices.row.extent, grain), _fit(c, matrices.column.extent)) for r, c in blocks
            )
            for rows, columns in dict.fromkeys(sizes):
                yield {"in_fragments": True, "rows": rows, "columns": columns, **others}

        whole = matrices.has_whole_rows
        in_groups = fitted(_WHOLE_ROWS_IN_GROUPS if whole else _IN_GROUPS, in_groups=True)
        usual = _WHOLE_ROWS if whole else _ON_TENSOR_CORES if self._exact else _BLOCKS
        return [
            *(in_groups if self._has_groups else ()),
            *fitted(usual),
            *(fitted(usual[:2], tensor_cores=self._exact) if self._exact != self._tensor_cores else ()),
        ]

    @property
    def _has_groups(self) -> bool:
        is_half = not HALVES.isdisjoint(self._tensor_cores)
        return self.device.has_warpgroups and is_half and 2 * self.matrices.row.extent > _GROUP_ROWS

    def choose(self, choose: Chooser) -> Schedule:
        """Raises Unschedulable."""
        matrices = self.matrices

        def pick(name: str, options: list[T], default: T, *, structural: bool = False) -> T:
            return choose(name, options, default, partial(_recall, name=name), structural=structural)

        none: tuple[str, ...] = ()
        tensor_cores = pick("tensor_cores", [self._exact, none], self._tensor_cores, structural=True)
        in_groups = pick(
            "in_groups", [self._has_groups and not HALVES.isdisjoint(tensor_cores)], False, structural=True
        )
        sides = (
            ("rows", matrices.row, _GROUP_ROWS if in_groups else FRAGMENT),
            ("columns", matrices.column, FRAGMENT),
        )
        rows, columns = (
            pick(name, _sizes(axis.extent, grain), _fit(64, axis.extent, grain), structural=True)
            for name, axis, grain in sides
        )
        grids = self._warp_grids(rows, columns, in_groups)
        down, across = pick("warp_grid", grids, grids[0])
        is_half = not HALVES.isdisjoint(tensor_cores)
        # A step is unrolled, so on wide rows a long one takes the compiler many seconds.
        is_long = is_half or (matrices.has_whole_rows and columns <= 128)
        terms = pick("terms", [16, 32, 64], 64 if in_groups else 32 if is_long else 16)
        is_shallow = matrices.has_whole_rows or self.device.capability < 80
        buffers = pick("buffers", [1, 2, 3, 4], 2 if is_shallow else 4 if in_groups else 3)
        tiling = WarpTiling(
            rows=rows,
            columns=columns,
            terms=terms,
            warps_down=down,
            warps_across=across,
            buffers=buffers,
            tensor_cores=tensor_cores,
            swizzled=pick("swizzled", [in_groups], True),
            in_groups=in_groups,
            skips=pick("skips", [False], self._is_masked),
        )
        return Schedule(
            sharing="grid",
            warps=tiling,
            team=tiling.threads,
            block_threads=tiling.threads,
            most_blocks=self.limits.blocks,
            parts=1 if tiling.skips else self._choose_parts(choose, tiling),
        )

    def _warp_grids(self, rows: int, columns: int, in_groups: bool) -> list[tuple[int, int]]:
        """The default comes first: four warps or more, each with a share that is about square and fits registers."""
        grids = [
            (down, across)
            for down in ((4, 8) if in_groups else (1, 2, 4, 8))
            for across in ((1,) if in_groups else (1, 2, 4, 8))
            if rows % (down * FRAGMENT) == columns % (across * FRAGMENT) == 0
            and rows * columns <= _MOST_SUMS * down * across
            and down * across * WARP <= min(self.limits.threads_per_block, 256)
        ]
        if not grids:
            raise Unschedulable("the block's sums do not fit in registers")

        def rank(grid: tuple[int, int]) -> tuple[float, ...]:
            down, across = grid
            if in_groups or self.matrices.has_whole_rows:
                return across, -down
            wanted = max(rows * columns / _USUAL_SUMS, 4)
            return abs(down * across - wanted), rows / down + columns / across, down

        return sorted(grids, key=rank)

    def _choose_parts(self, choose: Chooser, tiling: WarpTiling) -> int:
        """By default, enough to give each multiprocessor a block."""
        matrices, most = self.matrices, most_parts(self.matrices, tiling)
        blocks = ceil(matrices.row.extent / tiling.rows) * ceil(matrices.column.extent / tiling.columns)
        tasks = matrices.batch.extent * blocks
        counts = [
            n for n in (1, 2, 4, 8, 16, 32) if n == 1 or (n <= most and n * tasks <= 8 * self.device.threads)
        ]
        filling = (n for n in counts if n * _FEWEST_STEPS <= most and n * tasks <= self.device.threads)
        return choose.field("parts", counts, max(filling, default=1))


def _recall(base: Schedule, name: str) -> Any:
    if base.warps and name == "warp_grid":
        return base.warps.warps_down, base.warps.warps_across
    return getattr(base.warps, name, None)


def _sizes(extent: int, grain: int) -> list[int]:
    return list(
        dict.fromkeys(_fit(size, extent, grain) for size in (16, 32, 64, 128, MOST_COLUMNS) if size >= grain)
    )


def _fit(size: int, extent: int, grain: int = FRAGMENT) -> int:
    return min(size, ceil(extent / grain) * grain)
