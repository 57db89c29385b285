"""How numbers are written. Whatever was not measured starts with a tilde."""

import math

from tuner.report import Source


def duration(ms: float, source: Source) -> str:
    value, unit = (ms / 1e3, "s") if ms >= 1e3 else (ms, "ms") if ms >= 0.1 else (ms * 1e3, "us")
    return f"{_mark(source)}{_three_digits(value)} {unit}"


def ratio(value: float, source: Source) -> str:
    return f"{_mark(source)}{_three_digits(value)}x"


def interval(low: float, high: float, source: Source) -> str:
    return f"{_mark(source)}{_three_digits(low)}-{_three_digits(high)}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _mark(source: Source) -> str:
    return "" if source == "measured" else "~"


def _three_digits(value: float) -> str:
    """At most two decimals, unless the value would vanish."""
    if not 0.01 <= value < math.inf:
        return f"{value:.1g}"
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f}"
