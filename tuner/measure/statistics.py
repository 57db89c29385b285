"""What interleaved timings show, with no assumption about the shape of the noise."""

from collections.abc import Sequence
from math import exp, hypot, log
from statistics import median

import numpy as np
from pydantic import BaseModel
from scipy.special import bdtr

FEWEST_ROUNDS = 7
"""Fewer than six cannot give a 95% interval at all."""
NEGLIGIBLE = 0.03
SURE = 0.95
"""A prediction names a side once its chance passes this."""
_JUST_OVER_ONE = 1.001


class Ratio(BaseModel):
    """With its 95% interval."""

    value: float
    low: float
    high: float

    @property
    def is_tie(self) -> bool:
        return self.low <= 1 <= self.high or (self.low >= 1 - NEGLIGIBLE and self.high <= 1 + NEGLIGIBLE)

    @property
    def is_above_one(self) -> bool:
        return self.value > 1 and not self.is_tie

    @property
    def is_below_one(self) -> bool:
        return self.value < 1 and not self.is_tie

    @property
    def chance_above_one(self) -> float:
        """Errors have heavy tails, so their logarithms are taken to follow Laplace's distribution."""
        middle, reach = log(self.value), abs(log((self.low if self.value > 1 else self.high) / self.value))
        wrong_side = 0.5 * 20 ** -(abs(middle) / reach) if reach else 0.5 * (middle == 0)
        return 1 - wrong_side if middle > 0 else wrong_side

    def decided(self) -> "Ratio":
        """For a prediction: with an interval that stops short of 1, if the chance of one side is `SURE`."""
        if self.chance_above_one > SURE:
            return Ratio(value=self.value, low=max(self.low, min(_JUST_OVER_ONE, self.value)), high=self.high)
        if self.chance_above_one < 1 - SURE:
            high = min(self.high, max(1 / _JUST_OVER_ONE, self.value))
            return Ratio(value=self.value, low=self.low, high=high)
        return self

    def scaled(self, factor: float) -> "Ratio":
        return Ratio(value=factor * self.value, low=factor * self.low, high=factor * self.high)

    def widened(self, down: float, up: float) -> "Ratio":
        """By independent errors, each given as how far its own interval reaches, in logarithms."""
        below, above = (
            exp(hypot(log(self.low / self.value), down)),
            exp(hypot(log(self.high / self.value), up)),
        )
        return Ratio(value=self.value, low=self.value / below, high=self.value * above)


EVEN = Ratio(value=1, low=1, high=1)


def paired_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> Ratio:
    """The median ratio within rounds, which cancels slow drift. The interval is the sign test's."""
    ratios = sorted(above / below for above, below in zip(numerators, denominators, strict=True))
    if len(ratios) < 6:
        raise ValueError(f"{len(ratios)} rounds give no 95% interval")
    rank = int(np.count_nonzero(bdtr(np.arange(len(ratios)), len(ratios), 0.5) <= 0.025)) - 1
    return Ratio(value=median(ratios), low=ratios[rank], high=ratios[-1 - rank])


def relative_time(times: Sequence[float], anchor: Sequence[float]) -> float:
    return median(time / other for time, other in zip(times, anchor, strict=True))
