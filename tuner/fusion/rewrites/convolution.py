"""Recognises a convolution by its formula, and undoes its stride.

Each phase of the image becomes a channel, which meets the same phase of the filter.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

from tuner.fusion.weighted import WeightedSum
from tuner.graph.expr import Expr, Load, case, load, select, within
from tuner.graph.index import Axis, Index, as_index, flatten, unflatten
from tuner.graph.node import substitute
from tuner.graph.operators.draft import At
from tuner.graph.reduction import reduce
from tuner.graph.stage import Stage, axes_over
from tuner.graph.tensor import Tensor

_FEW_CHANNELS = 16
"""So few phases and channels fill no vectors apart, so they are spelt out, and interleaved in registers."""


@dataclass(frozen=True)
class Convolution:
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
    def of(stage: Stage, total: WeightedSum) -> "Convolution | None":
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
        return Convolution(
            name, result, data, total.weight, batch, (*windows,), taps, channels[0], rows[0], stride
        )

    @property
    def channels(self) -> int:
        """Of all phases."""
        return self.stride**2 * self.channel.extent

    @property
    def most_taps(self) -> int:
        """Along one side of a phase's filter."""
        return ceil(self.taps[0].extent / self.stride)

    @property
    def fewest_taps(self) -> int:
        return self.taps[0].extent // self.stride

    def pixel(self, at: At) -> Expr:
        """With the channels last. Past the edge the last pixels repeat, for outputs or taps that do not exist."""
        *image, row, column, channel = at
        if channel.terms and self.stride > 1 and self.channels <= _FEW_CHANNELS:
            return case(channel, [self.pixel((*at[:-1], as_index(n))) for n in range(self.channels)])
        *phase, channel = unflatten(channel, self._phases)
        windows = {}
        for place, tap, step, offset in zip(self.places, self.taps, (row, column), phase, strict=True):
            window = place * self.stride + tap
            windows[window] = (step * self.stride + offset).clamp(*window.bounds)
        others = dict(zip((*self.batch, self.channel), (*image, channel), strict=True))
        return load(self.data.tensor, [windows.get(i) or substitute(i, others) for i in self.data.indices])

    def tap(self, filter_: Index, channel: Index, *steps: int) -> Expr:
        """Of a phase's filter. It is 0 past the end of the filter as written."""
        (*phase, channel), last = unflatten(channel, self._phases), self.taps[0].extent - 1
        place = [offset + step * self.stride for step, offset in zip(steps, phase, strict=True)]
        value = self._weight_at(filter_, channel, [index.clamp(0, last) for index in place])
        return select(within(place[0], 0, last), select(within(place[1], 0, last), value, 0), 0)

    def as_written(self, pixels: Tensor, at: At) -> Expr:
        """One output, from a tensor that holds each `pixel`."""
        *image, row, column, filter_ = at
        *taps, channel = axes = axes_over("k", tuple(axis.extent for axis in (*self.taps, self.channel)))
        place = [start + tap // self.stride for start, tap in zip((row, column), taps, strict=True)]
        phase = flatten([*(tap % self.stride for tap in taps), channel], self._phases)
        term = load(pixels, [*image, *place, phase]) * self._weight_at(filter_, channel, taps)
        return reduce("add", axes, term)

    @property
    def _phases(self) -> tuple[int, ...]:
        return self.stride, self.stride, self.channel.extent

    def _weight_at(self, filter_: Index, channel: Index, taps: Sequence[Index]) -> Expr:
        place = dict(zip(self.taps, taps, strict=True))
        return substitute(self.weight, {self.filter: filter_, self.channel: channel, **place})
