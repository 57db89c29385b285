"""Where a Relay dump ends."""

import re
from collections.abc import Sequence
from itertools import islice

from tuner.frontends.pasted.prose import is_remark

_TOKEN = re.compile(
    r"""(?P<comment> /\*.*?(?:\*/|\Z) | //[^\n]*+ ) | "[^"]*+" | \#\[version[^\]\n]*+\]
    | (?P<definition> def\s++@[\w.]++ ) | %[^\s,;()\[\]{}=]*+ | @?[\w.]++ | \S""",
    re.VERBOSE | re.DOTALL,
)
_SEQUEL = re.compile(
    r"""def\s++@ | type\s++\w++\s*+[{\[] | extern\s++type | \#\[metadata | attributes\s*+\{
    | ; | =(?!==) | else\b | \.\d | (?P<call> \(\s*+% ) | (?P<infix> [-+*/<>!]=?\s*+(?:[%(\d]|[\w.]++\() )""",
    re.VERBOSE,
)
_RESULT = re.compile(r"[\w.]++\(|[%(]")
_HEADER = r"""(?:\bv|\#\[version\s*+=\s*+")0\.0\.(\d)\b"""


def stated_version(before: Sequence[str], dump: str) -> int | None:
    """A header opens the dump, or stands just before it: on the same line, or outside its fence."""
    nearest = " ".join(reversed([*islice((line for line in reversed(before) if line.strip()), 2)]))
    found = re.match(rf"\s*+{_HEADER}", dump) or re.search(
        rf"""{_HEADER}["\]\s]*+(?:[`~]++\w*+\s*+)?$""", nearest
    )
    return int(found[1]) if found else None


def relay_dump(text: str) -> tuple[str, bool]:
    """Up to the end of the module or expression that `text` starts with, and whether that end was found."""
    text = text.replace("\\n", "  ")  # as a Python prompt shows a string
    defined: set[str] = set()
    depth = 0
    previous = ""
    is_expression = is_in_result = may_end = False
    for token in _TOKEN.finditer(text):
        if token["comment"]:
            continue
        word, at = token[0], token.start()
        if depth == 0:
            name = token["definition"] and word.partition("@")[2]
            if may_end and (name in defined or (name and is_expression) or not _goes_on(text, at, previous)):
                return text[:at], True
            if name:
                defined.add(name)
            is_expression |= not defined and word in ("fn", ";")
            if word in ("=", "fn") or name:
                is_in_result = False
            elif previous == ";":
                is_in_result = bool(_RESULT.match(text, at))
        depth += (word in "([{") - (word in ")]}")
        if depth == 0:
            previous = word
        may_end = depth == 0 and (word == "}" or (is_in_result and word[0] in ")%0123456789"))
    return text, may_end


def _goes_on(text: str, at: int, previous: str) -> bool:
    sequel = _SEQUEL.match(text, at)
    if not sequel or (sequel["infix"] and (previous == "}" or text.endswith("\n\n", 0, at))):
        return False
    return not (sequel.lastgroup and is_remark(text[at : at + 200].partition("\n")[0]))
