"""Where a TVMScript dump ends, and where the Python before it begins."""

import re
from collections.abc import Sequence
from typing import Literal

from tuner.frontends.pasted.prose import is_remark

SIGNATURE = re.compile(r"\s*+def\s++\w++\s*+\(\s*+(?:\w++\s*+:|\)\s*+->)\s*+(?:R|relax|T|Ts|tirx?)\.")
"""A function with TVM's types. Forums take `@R` for a mention, so its decorator may be lost."""

_CLASS = re.compile(r"\s*+class\s++\w++(?:\(\))?:\s*+$")
_OF_A_MODULE = re.compile(r"\s*+(?:@(?:R|relax|T|Ts|tirx?)\.|I\.module_)")
_MODULE = re.compile(r"\s*+@(?:\w++\.)*ir_module\b")
_BODY = re.compile(r"\s*+(return\b|\w++\[.*\]\s*+=|[)\]])")
_BREAK = re.compile(r"([-+*/%=<>&|,]|\b(and|or|in|for|with|turn))\n|.\n([-+*/%=<>!&|]{1,2}|and|or|in)(\s|$)")
"""Where mail has broken a statement. Cut short there, it could mean something else."""
_STATEMENT = re.compile(
    r"""\s*+( $ | [#@)\]}"'] | \.\.\. | [\w.]++[(\[] | [\w., ]++(:[^=]*+)?=
    | (def|class|if|elif|else|for|with|try|except|import|from|assert|pass)\b )""",
    re.VERBOSE,
)
_WHOLE_STATEMENT = re.compile(
    r"""(def|class|if|elif|else|for|while|with|try|except|finally)\b.*:.*
    | ( | "" | @[\w.]++.* | import\s++[\w.]++((,|\s++as\s).*)? | from\s++\S++\s++import\s.*
      | [\w(][\w.,()\[\] ]*+(:[^=]*+|[-+*/%]*+)=.* | [\w.]++[(\[].*[)\]]
      | (return|assert|raise|del|global|pass|break|continue)\b.* )(?<![,:])""",
    re.VERBOSE,
)
_STRING_OR_COMMENT = re.compile(r"""("{3}.*?"{3}|"[^"]*+"|'[^']*+')|#.*""")


def undecorated(lines: Sequence[str], number: int) -> Literal["class", "def"] | None:
    """What opens on this line, if it is a module or a function of TVMScript by more than its decorator."""
    is_class = bool(_CLASS.match(lines[number]))
    if not (is_class or lines[number].lstrip().startswith("def ")):
        return None
    following = " ".join(line[:200] for line in lines[number + is_class : number + 5])
    if SIGNATURE.match(following) or _OF_A_MODULE.match(following):
        return "class" if is_class else "def"
    return None


def script_dump(lines: list[str]) -> tuple[str, bool]:
    """Up to the next module or the prose that follows, and whether it has a body.

    Indentation may be lost, so it says nothing.
    """
    if fenced := next((number for number, line in enumerate(lines) if line.rstrip().endswith("```")), 0):
        lines = [*lines[:fenced], lines[fenced].rstrip().rstrip("`")]
    lines = [lines[0].replace("```", ""), *lines[1:]]
    is_module = "ir_module" in lines[0] or undecorated(lines, 0) == "class"
    defined = set(re.findall(r"^\s*+def\s++(\w++)", lines[0]))
    for number, line in enumerate(lines[1:], 1):
        header = re.match(r"\s*+def\s++(\w++)", line)
        if _MODULE.match(line) or (defined and undecorated(lines, number) == "class"):
            lines = lines[:number]
            break
        if header and header[1] in defined and not is_module:
            lines = lines[: number - lines[number - 1].lstrip().startswith("@")]
            break
        defined.update(header.groups() if header else ())
    body_end = max((number for number, line in enumerate(lines) if _BODY.match(line)), default=None)
    if body_end is None:
        return "\n".join(lines), False
    depth = 0
    for number, line in enumerate(lines[body_end:], body_end):
        joint = f"{lines[number - 1].rstrip()[-4:]}\n{line.lstrip()[:4]}"
        is_wrapped = _BREAK.search(joint) and not is_remark(line)
        if number > body_end and depth <= 0 and not (is_wrapped or _STATEMENT.match(line)):
            return "\n".join(lines[:number]), True
        depth = max(depth, 0) + _opened(line)
    return "\n".join(lines), True


def preamble(lines: Sequence[str]) -> list[str]:
    """The whole Python statements that `lines` end with. Decorators are blank, so that none opens the dump."""
    start, depth, in_docstring = len(lines), 0, False
    pieces: list[str] = []
    for number in reversed(range(len(lines))):
        if lines[number].count('"""') % 2:
            in_docstring = not in_docstring
            code = "" if in_docstring else lines[number].partition('"""')[0] + '""'
        else:
            code = "" if in_docstring else lines[number]
        pieces.append(_STRING_OR_COMMENT.sub(lambda found: '""' if found[1] else "", code))
        depth += _opened(pieces[-1])
        if depth < 0 or in_docstring:
            continue
        if depth > 0 or not _WHOLE_STATEMENT.fullmatch(" ".join(reversed(pieces)).strip()):
            break
        start, pieces = number, []
    return ["" if re.fullmatch(r"\s*+@[\w.]++(\(.*\))?\s*+", line) else line for line in lines[start:]]


def _opened(line: str) -> int:
    return sum(map(line.count, "([{")) - sum(map(line.count, ")]}"))
