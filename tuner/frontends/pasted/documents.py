"""Finds a JSON graph or ONNX text in a mail or a post. Both have parsers that take nothing but the document."""

import re
from typing import Literal, NamedTuple

from tuner.frontends.limits import check_bytes
from tuner.frontends.pasted.cleaning import (
    QUOTING_REMOVED,
    TYPOGRAPHY_REPLACED,
    lines_read,
    plain_lines,
    quoting_margin,
)

Kind = Literal["json", "onnx"]

_GAP = r"[\s>]*+"
"""Between two tokens: blanks, and the quoting of a new line."""
_MARKS: dict[Kind, re.Pattern[str]] = {
    "json": re.compile(rf"""["']format["']{_GAP}:{_GAP}\d"""),
    "onnx": re.compile(rf"(?:<{_GAP})?\bir_version\s*+:\s*+\d"),
}
"""What every such document has, and no TVM dump."""
_FENCE = re.compile(r"(?:```++|~~~++)[\w-]*+|\[/?code\]")
_OBJECT = re.compile(rf"""\{{{_GAP}["'/#]""")
_COMMENT = re.compile(r"[\s>]*+(//|/\*)")


class Document(NamedTuple):
    kind: Kind
    data: bytes
    """Whatever stood around it is blank, so its lines and columns are those that the user sees."""
    notes: tuple[str, ...]


def find_document(data: bytes, wanted: str | None) -> Document | None:
    check_bytes(len(data), text=True)
    lines, was_typeset = plain_lines(data)
    text = "\n".join(lines)
    marks = [
        (found, kind)
        for kind, mark in _MARKS.items()
        if wanted in (None, kind) and (found := mark.search(text))
    ]
    if not marks:
        return None
    mark, kind = min(marks, key=lambda each: each[0].start())
    fences = [found.span() for found in _FENCE.finditer(text)]
    opened = max((end for _, end in fences if end <= mark.start()), default=0)
    closed = min((start for start, _ in fences if start >= mark.end()), default=len(text))
    start = mark.start()
    if kind == "json":
        if not (brace := _OBJECT.search(text, opened, mark.end())):
            return None
        comment = _COMMENT.match(text, opened)  # it is kept, for the parser to name
        start = comment.start(1) if comment else brace.start()
    stop = text.rfind("}", start, closed) + 1 or closed

    line_start = text.rfind("\n", 0, start) + 1
    first, depth = text.count("\n", 0, start), _quoting_depth(text[line_start:start])
    # ONNX's header may close with a `>` at the start of a line, so no more than the first line's are taken.
    body = (
        re.sub(rf"(?<=\n)(?: {{0,3}}>){{1,{depth}}}", _blanked, text[start:stop])
        if depth
        else text[start:stop]
    )
    notes = [TYPOGRAPHY_REPLACED] * was_typeset + [QUOTING_REMOVED] * bool(depth)
    if (text[:start] + text[stop:]).strip("> \t\n"):
        notes.append(lines_read(first, first + body.count("\n")))
    return Document(kind, ("\n" * first + " " * (start - line_start) + body).encode(), tuple(notes))


def _quoting_depth(line: str) -> int:
    return line.count(">", 0, quoting_margin(line))


def _blanked(found: re.Match[str]) -> str:
    return " " * len(found[0])
