"""Online softmax: a product that a softmax weighs takes in the scores block by block, and divides at the end.

Each block is weighed against its own largest score, so it needs nothing of the others.
"""

from collections.abc import Iterator
from math import inf

from tuner.fusion.kernel import Kernel
from tuner.fusion.rewrites.derive import derive
from tuner.fusion.rewrites.softmax import SoftmaxFinder, SoftmaxSum
from tuner.fusion.rewrites.tabulate import tabulate
from tuner.graph.expr import Expr, apply, cast, const, guarded, select, widen, within
from tuner.graph.index import Axis, as_index
from tuner.graph.node import replace, substitute
from tuner.graph.reduction import Loop, Parameter, Reduce, Reducer, limited, reduce
from tuner.graph.stage import Stage
from tuner.graph.tensor import DType

BLOCK_LIMITS = (32, 64, 128, 512, 2048)
_WIDEST_VECTOR = 16


def online_forms(kernel: Kernel) -> Iterator[tuple[str, Kernel]]:
    """Each is named after its largest block."""
    finder = SoftmaxFinder(kernel)
    sums = {stage: list(finder.sums_in(stage)) for stage in kernel.stages}
    if lengths := [each.key.extent for found in sums.values() for each in found]:
        # Padding is left out in whole blocks, so those have to be short.
        is_padded = any(each.length for found in sums.values() for each in found)
        offered = [limit for limit in BLOCK_LIMITS if not is_padded or limit <= max(max(lengths) // 8, 32)]
        limits = {max(_block_size(keys, limit) for keys in lengths): limit for limit in offered}
        for size, limit in limits.items():
            yield f"online/{size}", derive(kernel, _online_stages(sums, limit))


def _block_size(keys: int, limit: int) -> int:
    """Of the fewest equal blocks that `limit` allows, padded as little as whole vectors allow."""
    blocks = -(-keys // limit)
    return keys if blocks == 1 else -(-keys // (blocks * _WIDEST_VECTOR)) * _WIDEST_VECTOR


def _online_stages(sums: dict[Stage, list[SoftmaxSum]], limit: int) -> list[Stage]:
    stages: list[Stage] = []
    blocked: dict[Expr, _Blocks] = {}  # Products of one softmax share its blocks.
    for stage, found in sums.items():
        results = {}
        for each in found:
            if each.score not in blocked:
                rows = [axis for axis in stage.axes if axis in each.score.free]
                blocked[each.score] = _Blocks(each, rows, limit, len(blocked))
                stages += blocked[each.score].stages
            results[each.result] = blocked[each.score].average(each)
        stages.append(Stage(stage.output, stage.axes, replace(stage.body, results)))
    return stages


class _Blocks:
    """The stages that take a softmax of each block of keys, but for the division."""

    def __init__(self, found: SoftmaxSum, rows: list[Axis], limit: int, number: int) -> None:
        score, key = found.score, found.key
        size = _block_size(key.extent, limit)
        self._key, self._block, self._slot = key, Axis("kb", -(-key.extent // size)), Axis("k", size)
        self._blocks = Loop.over(self._block)
        if found.length:
            self._blocks = limited(self._blocks, as_index(0), (found.length + (size - 1)) // size)
        self.stages: list[Stage] = []
        self._is_whole = size == key.extent
        outer = rows if self._is_whole else [*rows, self._block]

        def stage(role: str, value: Expr, *axes: Axis) -> Expr:
            return tabulate(self.stages, f"{role}{number}", [*outer, *axes], value)

        scores = self._padded(score, -inf)
        scores = scores if self._is_whole else stage("scores", scores, self._slot)
        self._top = stage("top", reduce("max", [self._slot], scores))
        base = self._top if self._is_whole else _base(self._top)
        # The weights add up to at most 1, as the softmax's do, so their sum with the values cannot overflow.
        # No sum of float16 values can, and small weights would lose their bits in that type.
        scale = 1.0 if found.dtype is DType.FLOAT16 else 2.0 ** -key.extent.bit_length()
        self._weights = stage("weights", apply("decay", scores - base, scale), self._slot)
        self._total = stage("total", reduce("add", [self._slot], self._weights))

    def average(self, found: SoftmaxSum) -> Expr:
        """The weights are rounded to their type before the division, where the softmax rounds them after it."""
        # Past the end the weights are 0, but 0 times a repeated infinity would be NaN.
        value, total = self._padded(found.value, 0), self._total
        weighed = reduce("add", [self._slot], widen(cast(self._weights, found.dtype)) * value)
        if not self._is_whole:
            _, total, weighed = Reduce(
                (self._blocks,), _online_softmax(), (self._top, total, weighed)
            ).results
        if not found.nan_is_zero:
            return weighed / total
        # A row's weights are NaN all together, and just where their total is not positive.
        of_zeros = reduce("add", [self._key], found.value * 0)
        return guarded(weighed / total, fails=apply("not", apply("lt", 0, total)), fallback=of_zeros)

    def _padded(self, value: Expr, filler: float) -> Expr:
        if self._is_whole:
            return substitute(value, {self._key: self._slot})
        key, last = self._block * self._slot.extent + self._slot, self._key.extent - 1
        return select(within(key, 0, last), substitute(value, {self._key: key.clamp(0, last)}), filler)


def _online_softmax() -> Reducer:
    """Keeps the largest score so far, and relative to it the sums of the weights and of the weighed values."""
    top, *sums = (Parameter("accumulator", number, DType.FLOAT32) for number in range(3))
    next_top, *next_sums = (Parameter("next", number, DType.FLOAT32) for number in range(3))
    new_top = apply("max", top, next_top)
    scale, next_scale = (apply("exp", each - _base(new_top)) for each in (top, next_top))
    merge = (
        new_top,
        *(mine * scale + theirs * next_scale for mine, theirs in zip(sums, next_sums, strict=True)),
    )
    init = tuple(const(value, DType.FLOAT32) for value in (-inf, 0, 0))
    return Reducer("online_softmax", init, merge, merge)


def _base(top: Expr) -> Expr:
    """What scores are taken relative to. Where all are masked, -inf - -inf would be NaN."""
    return select(apply("eq", top, -inf), 0, top)
