"""How pages write numbers and times. As on the command line, whatever was not measured starts with a tilde."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from markupsafe import Markup

from fusetune.service.cli import figures
from fusetune.service.digest import odds_text, shape_text
from tuner.measure.memory import format_bytes
from tuner.report import Source


def duration(ms: float, source: Source = "measured") -> str:
    text = figures.duration(abs(ms), source).replace(" us", " µs")
    if ms >= 0:
        return text
    return text.replace("~", "~ \N{MINUS SIGN}") if source != "measured" else f"\N{MINUS SIGN}{text}"


def ratio(value: float, source: Source = "measured") -> str:
    return f"{figures.marked(value, source)}\N{MULTIPLICATION SIGN}"


def interval(ends: tuple[float, float], source: Source = "measured") -> str:
    return f"{figures.marked(ends[0], source)}\N{EN DASH}{figures.marked(ends[1], 'measured')}"


def number(value: float, source: Source = "measured") -> str:
    return f"{value:,}" if isinstance(value, int) else figures.marked(value, source)


def shape(sizes: Sequence[int] | None) -> str:
    return shape_text(sizes).replace("x", "\N{MULTIPLICATION SIGN}")


def percent(share: float) -> str:
    return f"{share:.0%}" if share == 0 or share >= 0.005 else "<1%"


def moment(when: datetime) -> Markup:
    """In UTC, which the browser replaces by its own zone. SQLite's times are in UTC, but do not say so."""
    utc = when.astimezone(UTC) if when.tzinfo else when.replace(tzinfo=UTC)
    return Markup('<time datetime="{}">{}</time>').format(utc.isoformat(), f"{utc:%Y-%m-%d %H:%M} UTC")


def choice(value: object) -> str:
    """Of a schedule."""
    if isinstance(value, dict):
        return ", ".join(f"{name}={each}" for name, each in value.items())
    return ", ".join(value) if isinstance(value, list) else str(value)


FILTERS: dict[str, Callable[..., str | None]] = {
    "duration": duration,
    "ratio": ratio,
    "interval": interval,
    "number": number,
    "shape": shape,
    "percent": percent,
    "odds": odds_text,
    "choice": choice,
    "moment": moment,
    "bytes": format_bytes,
    "counted": figures.count,
}
