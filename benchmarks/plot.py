"""A small line plot as SVG, for the docs."""

from collections.abc import Mapping, Sequence
from html import escape

_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 500, 40, 260
_COLOURS = ("#1f6fb2", "#c2571a")


def line_plot(curves: Mapping[str, Sequence[float]], across: str, up: str) -> str:
    """Values from 0 to 1, at 1, 2, 3…"""
    last = max(map(len, curves.values()))

    def x(step: int) -> int:
        return round(_LEFT + (_RIGHT - _LEFT) * (step - 1) / max(last - 1, 1))

    def y(value: float) -> int:
        return round(_BOTTOM - (_BOTTOM - _TOP) * value)

    parts = [
        '<rect width="620" height="310" fill="white"/>',
        _text(_LEFT, 22, up),
        _text(_RIGHT + 20, _BOTTOM + 20, across),
    ]
    for value in (0, 0.25, 0.5, 0.75, 1):
        parts += [
            f'<path d="M{_LEFT} {y(value)}H{_RIGHT}" stroke="#ddd"/>',
            _text(_LEFT - 36, y(value) + 4, f"{value:.2f}"),
        ]
    parts += [
        _text(x(step) - 4, _BOTTOM + 20, str(step)) for step in range(1, last + 1) if step.bit_count() == 1
    ]
    for (name, values), colour in zip(curves.items(), _COLOURS, strict=False):
        points = " ".join(f"{x(step)},{y(value)}" for step, value in enumerate(values, 1))
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.append(_text(_RIGHT + 8, y(values[-1]) + 4, name, colour))
    head = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 620 310" font-family="sans-serif" font-size="13">'
    return "\n".join([head, *parts, "</svg>\n"])


def _text(x: int, y: int, content: str, colour: str = "#333") -> str:
    return f'<text x="{x}" y="{y}" fill="{colour}">{escape(content)}</text>'
