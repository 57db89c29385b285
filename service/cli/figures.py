"""How numbers are written. Whatever was not measured starts with a tilde."""

import math
from typing import Literal

from tuner.report import DeviceSummary, Source


def marked(value: float, source: Source | Literal["nominal"]) -> str:
    return f"{'' if source == 'measured' else '~'}{_three_digits(value)}"


def duration(ms: float, source: Source) -> str:
    value, unit = (ms / 1e3, "s") if ms >= 1e3 else (ms, "ms") if ms >= 0.1 else (ms * 1e3, "us")
    return f"{marked(value, source)} {unit}"


def ratio(value: float, source: Source) -> str:
    return f"{marked(value, source)}x"


def interval(low: float, high: float, source: Source) -> str:
    return f"{marked(low, source)}-{_three_digits(high)}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def processors(target: str, number: int) -> str:
    return count(number, "multiprocessor" if target == "cuda" else "thread")


def device(summary: DeviceSummary) -> str:
    return f"{summary.name} ({summary.isa or summary.target}, {processors(summary.target, summary.threads)})"


def _three_digits(value: float) -> str:
    """At most two decimals, unless the value would vanish."""
    if not 0.01 <= value < math.inf:
        return f"{value:.1g}"
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f}"
