"""Axes for ratios, sizes and times."""

from collections.abc import Callable, Sequence
from math import ceil, floor, log, log10

_MOST_TICKS = 7


def logarithmic(
    values: Sequence[float], title: str, written: Callable[[float], str], base: int = 2
) -> dict[str, object]:
    """With ticks at powers of `base`. Plotly's own would label 0.5 as 5."""
    least, most = min(values, default=1) / 1.15, max(values, default=1) * 1.15
    low, high = floor(log(least, base)), ceil(log(most, base))
    if high - low < 3:  # fewer than two ticks would lie within the values
        least, most = base**low, base**high
    step = ceil((high - low) / _MOST_TICKS)
    ticks = [float(base**power) for power in range(low, high + 1) if power % step == 0]
    margin = 0.02 * log10(most / least)
    return {
        "type": "log",
        "title": {"text": title},
        "range": [log10(least) - margin, log10(most) + margin],
        "tickvals": ticks,
        "ticktext": list(map(written, ticks)),
    }


def times(ratio: float) -> str:
    return f"{ratio:.3g}\N{MULTIPLICATION SIGN}"


def milliseconds(ms: float) -> str:
    return f"{ms:g} ms" if ms >= 1 else f"{1000 * ms:g} µs"
