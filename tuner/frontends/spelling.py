"""Tells an operator that is misspelt from a real one that we lack."""

from collections.abc import Iterable, Mapping
from difflib import SequenceMatcher, get_close_matches

_LONGEST_NAME = 80
_SHORTEST_ABBREVIATION = 6
_ROOM_FOR_TWO_SLIPS = 8
_NO_SLIPS = ("celu", "elu", "gelu", "relu6", "selu", "silu")
"""Activations that are a letter apart. Where a format lacks one, its forks add it."""


class Vocabulary:
    """All operators that a format has, whether or not we do."""

    def __init__(self, names: Iterable[str], prefix: str = "") -> None:
        """`prefix` is what the text has before each name."""
        self._names, self._prefix = frozenset(names), prefix
        self._by_stem = {_stem(name): name for name in sorted(self._names)}

    def misspelling(self, name: str) -> str | None:
        """The message for a name that is not the format's, but nearly. One far from all may be a user's own."""
        if name in self._names or len(name) > _LONGEST_NAME or not (likely := self._likely(name)):
            return None
        return f"there is no operator {self._prefix + name!r}; did you mean {self._prefix + likely!r}?"

    def _likely(self, name: str) -> str | None:
        stem = _stem(name)
        if stem in self._by_stem:
            return self._by_stem[stem]
        if stem in _NO_SLIPS:
            return None
        near = [
            *[
                (_slips(stem, each), self._by_stem[each])
                for each in get_close_matches(stem, self._by_stem, 8)
            ],
            *[(_slips(name, each), each) for each in get_close_matches(name, self._names, 1)],
        ]
        slips, likely = min(near, key=lambda pair: pair[0], default=(_LONGEST_NAME, None))
        if slips <= 1 + (len(stem) >= _ROOM_FOR_TWO_SLIPS):
            return likely
        longer = (full for each, full in self._by_stem.items() if each.startswith(stem))
        return min(longer, key=len, default=None) if len(stem) >= _SHORTEST_ABBREVIATION else None


def qualified(names: Mapping[str, str]) -> list[str]:
    """From each namespace's names, separated by blanks."""
    return [f"{space}.{name}".lstrip(".") for space, listed in names.items() for name in listed.split()]


def _stem(name: str) -> str:
    """Without what people most often get wrong: case, underscores, and whether it is in TVM's `nn`."""
    return name.lower().removeprefix("nn.").replace("_", "")


def _slips(typed: str, meant: str) -> float:
    """How many letters were added, dropped or changed. One that only moved counts a little less."""
    edits = SequenceMatcher(None, typed, meant).get_opcodes()
    letters = sum(max(stop - start, end - begin) for tag, start, stop, begin, end in edits if tag != "equal")
    return 0.45 * letters if sorted(typed) == sorted(meant) else letters
