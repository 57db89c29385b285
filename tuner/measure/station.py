"""What a lab needs of a target."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from tuner.lowering.program import Program
from tuner.measure.runner import Runner
from tuner.target.device import Roofline


@dataclass(frozen=True)
class Build:
    key: str
    """Builds with one key give the same library."""
    run: Callable[[Path, float], Path]
    """Takes a new folder and a limit in seconds, on any thread. Returns the library, or raises Failure."""


class Station(Protocol):
    runner: Runner
    """Its child answers `run` and `race`."""

    def build_of(self, program: Program) -> Build: ...

    def measure_roofline(self) -> Roofline: ...

    def close(self) -> None: ...
