"""What a collection knows beyond the log: which graph was what, and how long each took."""

from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel

from tuner.store.exchange.files import read_lines, write_lines

REAL = "real"
_BESIDE_A_STARTER = "visits.jsonl.xz"


class PlanKernel(BaseModel):
    key: str
    count: int
    least_ms: float
    """As `Costs.least_ms`."""


class WholePlan(BaseModel):
    """The plan that `predict` chose, with the likeliest schedules, timed as a bundle runs."""

    ms: float
    kernels: list[PlanKernel]


class Visit(BaseModel):
    """Of one graph, on one device."""

    kind: str
    """`REAL`, or the style of a drawn graph."""
    name: str
    family: str | None = None
    graph_key: str = ""
    device_key: str = ""
    seconds: float = 0
    trials: int = 0
    speedups: list[float] = []
    plan: WholePlan | None = None
    problem: str | None = None


class Journal:
    """A line for each visit that has ended."""

    def __init__(self, path: Path) -> None:
        lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
        self._path, self.visits = path, list(map(Visit.model_validate_json, lines))

    def add(self, visit: Visit) -> None:
        self.visits.append(visit)
        with self._path.open("a", encoding="utf-8") as file:
            file.write(visit.model_dump_json() + "\n")


def visits_of(starter: Path) -> list[Visit]:
    """Those that gave the data in this folder. Without them, a model's family could not be held out."""
    path = starter / _BESIDE_A_STARTER
    return [Visit.model_validate_json(line) for _, line in read_lines(path)] if path.exists() else []


def write_visits(starter: Path, visits: Iterable[Visit]) -> None:
    write_lines(starter / _BESIDE_A_STARTER, (visit.model_dump_json() for visit in visits))
