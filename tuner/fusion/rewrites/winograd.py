"""Winograd: a convolution as one matrix product for each point of a transformed patch.

A stride is first undone: each phase of the image becomes a channel, which meets the same phase of the filter.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from dataclasses import replace as with_fields
from functools import cached_property, lru_cache
from math import ceil, prod

from tuner.fusion.kernel import Kernel
from tuner.fusion.rewrites.derive import constants_of, derive
from tuner.fusion.rewrites.filtering import PAIRS, Algorithm, both_ways
from tuner.fusion.weighted import WeightedSum, weighted_sums
from tuner.graph.expr import Expr, Load, Provisional, case, load, select, within
from tuner.graph.index import Axis, Index, as_index, unflatten
from tuner.graph.node import replace, substitute
from tuner.graph.operators.draft import At
from tuner.graph.reduction import reduce
from tuner.graph.stage import Stage
from tuner.graph.tensor import DType

_LEAST_SAVING = 1.7
_FEWEST_CHANNELS, _FEWEST_FILTERS = 12, 16
"""With less of any, the transforms cost what the products save."""
_PATCHES_A_READ = 8
"""Reading a weight from afar takes as long as using it on so many patches."""
_FEW_CHANNELS = 16
"""So few phases and channels fill no vectors apart, so they are spelt out, and interleaved in registers."""


def winograd_forms(kernel: Kernel) -> Iterator[tuple[str, Kernel]]:
    """The likelier comes first."""
    if winograd_saving(kernel) == 1:
        return
    for number, stage in enumerate(kernel.stages):
        for found in _convolutions(stage):
            for algorithm in found.algorithms:
                steps, result = found.in_patches(algorithm)
                last = with_fields(stage, body=replace(stage.body, {found.result: result}))
                stages = [*kernel.stages[:number], *steps, last, *kernel.stages[number + 1 :]]
                bulk = frozenset(step.output for step in steps)
                yield f"winograd/{algorithm.size}", with_fields(derive(kernel, stages), bulk=bulk)


def winograd_saving(kernel: Kernel) -> float:
    """How many times fewer multiplications its likelier form has, or 1 if it has none.

    It must hold just one weighted sum. In a chain, each task would recompute whole patches as its halo.
    """
    weighted = [wired for wired in kernel.wiring if _weighted_sums_in(wired.formula)]
    if len(weighted) != 1 or _weighted_sums_in((wired := weighted[0]).formula) != 1:
        return 1
    for found in _convolutions(wired.formula):
        operands, constants = dict(zip(wired.formal, wired.operands, strict=True)), constants_of(kernel)
        if operands[found.weight.tensor] in constants and operands[found.data.tensor] not in constants:
            return found.saving(found.algorithms[0])
    return 1


@lru_cache(maxsize=4096)
def _weighted_sums_in(stage: Stage) -> int:
    return len({total.reduce for total in weighted_sums(stage)})


@lru_cache(maxsize=4096)
def _convolutions(stage: Stage) -> list["_Convolution"]:
    matches = (_Convolution.of(stage, total) for total in weighted_sums(stage))
    return [found for found in matches if found and found.algorithms]


@dataclass(frozen=True)
class _Convolution:
    """Dense and undilated, with a square filter and one stride."""

    name: str
    result: Expr
    data: Load
    weight: Load
    batch: tuple[Axis, ...]
    places: tuple[Axis, ...]
    taps: tuple[Axis, ...]
    channel: Axis
    filter: Axis
    stride: int

    @staticmethod
    def of(stage: Stage, total: WeightedSum) -> "_Convolution | None":
        data, rows = total.other, total.rows
        if not isinstance(data, Load) or len(rows) != 1 or rows[0] in data.free:
            return None
        windows = {
            place: (tap, stride)
            for place in stage.axes
            for tap in total.columns
            for stride in (1, 2)
            if [index for index in data.indices if index.free & {place, tap}] == [place * stride + tap]
        }
        taps = tuple(tap for tap, _ in windows.values())
        channels = [axis for axis in total.columns if axis not in taps]
        batch = tuple(axis for axis in stage.axes if axis in data.free and axis not in windows)
        kinds = {(tap.extent, stride) for tap, stride in windows.values()}
        if (len(set(taps)), len(taps), len(kinds), len(channels)) != (2, 2, 1, 1):
            return None
        (_, stride), name, result = kinds.pop(), stage.output.name, total.reduce.results[0]
        return _Convolution(
            name, result, data, total.weight, batch, (*windows,), taps, channels[0], rows[0], stride
        )

    @cached_property
    def algorithms(self) -> list[Algorithm]:
        """Larger patches save more, but have more weights, which a small image hardly reuses."""
        if self._channels < _FEWEST_CHANNELS or self.filter.extent < _FEWEST_FILTERS:
            return []
        offered = (Algorithm(pairs, ceil(self.taps[0].extent / self.stride)) for pairs in PAIRS)
        worthwhile = [each for each in offered if each.size > 1 and self.saving(each) >= _LEAST_SAVING]
        return sorted(worthwhile, key=lambda each: each.reach**2 * (self._patches(each) + _PATCHES_A_READ))

    def saving(self, algorithm: Algorithm) -> float:
        direct = prod(axis.extent for axis in (*self.batch, *self.places, *self.taps))
        return direct / (self._patches(algorithm) * (algorithm.reach * self.stride) ** 2)

    def _patches(self, algorithm: Algorithm) -> int:
        images = prod(axis.extent for axis in self.batch)
        return images * prod(ceil(place.extent / algorithm.size) for place in self.places)

    @property
    def _channels(self) -> int:
        return self.stride**2 * self.channel.extent

    def _phase_of(self, channel: Index) -> tuple[list[Index], Index]:
        """And the channel as written."""
        *phase, written = unflatten(channel, [self.stride, self.stride, self.channel.extent])
        return phase, written

    def in_patches(self, algorithm: Algorithm) -> tuple[list[Stage], Expr]:
        """The stages, all with their channels last, and the load that stands for the sum."""
        size, reach = algorithm.size, algorithm.reach
        batch = tuple(axis.extent for axis in self.batch)
        counts = tuple(ceil(place.extent / size) for place in self.places)
        channels, filters = self._channels, self.filter.extent

        def of_patch(at: At) -> Expr:
            *image, row, column, a, b, channel = at
            square = [
                [
                    load(pixels.output, [*image, row * size + i, column * size + j, channel])
                    for j in range(reach)
                ]
                for i in range(reach)
            ]
            return both_ways(algorithm.of_data, square, (a, b))

        def product(at: At) -> Expr:
            a, b, *patch, filter_ = at
            channel = Axis("k0", channels)
            data = load(patches.output, [*patch, a, b, channel])
            return reduce("add", [channel], data * load(weights.output, [a, b, filter_, channel]))

        def of_products(at: At) -> Expr:
            *patch, i, j, filter_ = at
            square = [
                [load(sums.output, [a, b, *patch, filter_]) for b in range(reach)] for a in range(reach)
            ]
            # The transforms mix neighbours, so they spread a NaN, and make one of an infinity.
            return Provisional(both_ways(algorithm.of_products, square, (i, j)), DType.FLOAT32)

        def define(role: str, shape: Sequence[int], formula: Callable[[At], Expr]) -> Stage:
            return Stage.define(f"{role}_{self.name}", tuple(shape), formula)

        weights = define("weights", [reach, reach, filters, channels], lambda at: self._weight(algorithm, at))
        pixels = define(
            "pixels", [*batch, *(n * size + algorithm.taps - 1 for n in counts), channels], self._pixel
        )
        patches = define("patches", [*batch, *counts, reach, reach, channels], of_patch)
        sums = define("sums", [reach, reach, *batch, *counts, filters], product)
        results = define("results", [*batch, *counts, size, size, filters], of_products)
        at = *self.batch, *(p // size for p in self.places), *(p % size for p in self.places), self.filter
        return [weights, pixels, patches, sums, results], load(results.output, at)

    def _pixel(self, at: At) -> Expr:
        """Past the edge the last pixels repeat, for outputs or taps that do not exist."""
        *image, row, column, channel = at
        if channel.terms and self.stride > 1 and self._channels <= _FEW_CHANNELS:
            return case(channel, [self._pixel((*at[:-1], as_index(n))) for n in range(self._channels)])
        phase, channel = self._phase_of(channel)
        windows = {}
        for place, tap, step, offset in zip(self.places, self.taps, (row, column), phase, strict=True):
            window = place * self.stride + tap
            windows[window] = (step * self.stride + offset).clamp(*window.bounds)
        others = dict(zip((*self.batch, self.channel), (*image, channel), strict=True))
        return load(self.data.tensor, [windows.get(i) or substitute(i, others) for i in self.data.indices])

    def _weight(self, algorithm: Algorithm, at: At) -> Expr:
        a, b, filter_, channel = at
        (phase, channel), last = self._phase_of(channel), self.taps[0].extent - 1

        def tap(*steps: int) -> Expr:
            place = [offset + step * self.stride for step, offset in zip(steps, phase, strict=True)]
            taps = {axis: index.clamp(0, last) for axis, index in zip(self.taps, place, strict=True)}
            value = substitute(self.weight, {self.filter: filter_, self.channel: channel, **taps})
            return select(within(place[0], 0, last), select(within(place[1], 0, last), value, 0), 0)

        steps = range(algorithm.taps)
        return algorithm.of_taps([algorithm.of_taps([tap(i, j) for j in steps], b) for i in steps], a)
