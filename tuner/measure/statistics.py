"""What interleaved timings show, with no assumption about the shape of the noise."""

from collections.abc import Sequence
from math import comb
from statistics import median

from pydantic import BaseModel

FEWEST_ROUNDS = 7
"""Fewer than six cannot give a 95% interval at all."""
NEGLIGIBLE = 0.03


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


def paired_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> Ratio:
    """The median ratio within rounds, which cancels slow drift. The interval is the sign test's."""
    ratios = sorted(above / below for above, below in zip(numerators, denominators, strict=True))
    rounds = len(ratios)
    if rounds < 6:
        raise ValueError(f"{rounds} rounds give no 95% interval")
    rank, tail = 0, 1
    while (tail := tail + comb(rounds, rank + 1)) <= 0.025 * 2**rounds:
        rank += 1
    return Ratio(value=median(ratios), low=ratios[rank], high=ratios[-1 - rank])


def relative_time(times: Sequence[float], anchor: Sequence[float]) -> float:
    return median(time / other for time, other in zip(times, anchor, strict=True))
