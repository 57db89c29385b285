"""A schedule as a sequence of named choices, so that a search can change one and redo the rest."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from tuner.lowering.schedule import Schedule

T = TypeVar("T")


@dataclass(frozen=True)
class Choice:
    name: str
    value: object
    options: tuple[object, ...]
    structural: bool
    """Whether later choices lose their meaning when this one changes."""


@dataclass
class Chooser:
    """Takes `forced` values first, then what `base` chose for as long as that still applies, then defaults."""

    base: Schedule | None = None
    forced: Mapping[str, object] = field(default_factory=dict)
    made: list[Choice] = field(default_factory=list)

    def __call__(
        self,
        name: str,
        options: Sequence[T],
        default: T,
        recall: Callable[[Schedule], T],
        *,
        structural: bool = False,
    ) -> T:
        options = list(dict.fromkeys([default, *options]))
        wanted = self.forced.get(name, recall(self.base) if self.base else default)
        value = next((option for option in options if option == wanted), default)
        if structural and name in self.forced:
            self.base = None
        self.made.append(Choice(name, value, tuple(options), structural))
        return value
