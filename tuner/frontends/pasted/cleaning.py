"""Undoes what terminals, editors and mail do to text."""

import json
import re
from collections.abc import Sequence
from itertools import islice

TYPOGRAPHY_REPLACED = "read typographic quotes, dashes and spaces as plain ones"
QUOTING_REMOVED = "removed the '>' of mail quoting"

_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("\xa0\u2002\u2003\u2007\u2009\u200b\u202f\u3000\ufeff", " ")
    | dict.fromkeys("\u201c\u201d\u201e", '"')
    | dict.fromkeys("\u2018\u2019", "'")
    | dict.fromkeys("\u2013\u2212", "-")
    | {"\u2026": "..."}
)
_COLOUR = re.compile(r"\x1b\[[\d;]*+[mK]")  # as mod.show() writes to a terminal
_LINE_END = re.compile(r"\r*\n|\r")
_QUOTING = re.compile(r"(?: {0,3}>)++ ?")
_TYPE_COMMENT = re.compile(r"/(\*?) (ty=[^;\n]{1,2000}?) (\*?)/(?!\w)")


def plain_lines(data: bytes) -> tuple[list[str], bool]:
    """The lines, and whether any typographic character was replaced. Prose need not be UTF-8."""
    typed = _COLOUR.sub("", data.decode(json.detect_encoding(data), errors="replace"))
    plain = typed.translate(_TYPOGRAPHY)
    return _LINE_END.split(plain), plain != typed


def lines_read(first: int, last: int) -> str:
    """The note for a paste with text around it. The lines count from 0."""
    return f"read lines {first + 1} to {last + 1}, and ignored the text around them"


def with_asterisks(line: str) -> str:
    """Outside a fence, Markdown takes those of Relay's `/* ty=... */` for emphasis. No column moves."""
    if "/ ty=" not in line and " /;" not in line and not line.endswith(" /"):
        return line
    return _TYPE_COMMENT.sub(lambda found: f"/*{' ' * len(found[1])}{found[2]}{' ' * len(found[3])}*/", line)


def quoting_margin(line: str) -> int:
    return quoting.end() if (quoting := _QUOTING.match(line)) else 0


def dump_margins(lines: Sequence[str]) -> list[int]:
    """For a dump that opens on the first line. Where a line goes on with one `>` too many, that is an operator."""
    margins = list(map(quoting_margin, lines))
    depths = [line.count(">", 0, margin) for line, margin in zip(lines, margins, strict=True)]
    following = islice((depths[n] for n in range(1, len(lines)) if lines[n].strip()), 2)
    depth = max(depths[0], min(following, default=0))  # a selection may begin after the first line's quoting
    for n in range(1, len(lines)):
        if depths[n] == depth + 1 and depths[n - 1] <= depth and lines[n - 1][margins[n - 1] :].strip():
            margins[n], depths[n] = lines[n].rindex(">", 0, margins[n]), depth
    return margins
