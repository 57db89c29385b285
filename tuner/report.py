"""What the user is told. docs/report.md describes every field."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from tuner.options import PlanName, Precision

Source = Literal["measured", "predicted", "analytic"]
Verdict = Literal["fuse", "split", "tie", "illegal", "unsupported"]
Side = Literal["fuse", "split"]
How = Literal["view", "inline", "epilogue", "tile", "sibling", "fold", "online"]
Outcome = Literal["no slower", "slower", "inconclusive", "not judged"]
_Milliseconds = Annotated[float, Field(ge=1e-12, le=1e12)]

LEFT_OUT = "not supported, so left out of all times, with made-up results"
"""How the note on `unsupported` starts."""
WAITING_FOR_DEVICE = "waiting for another fusetune on this device"
"""The `activity` while another process has its turn at timing."""


class GraphSummary(BaseModel):
    name: str
    hash: str


class DeviceSummary(BaseModel):
    target: str
    name: str
    threads: int
    isa: str | None = None
    id: str | None = None

    def is_like(self, other: "DeviceSummary") -> bool:
        """Whether their times can be compared. A stored report may not say its `isa` or `id`."""
        same = (self.target, self.name, self.threads) == (other.target, other.name, other.threads)
        pairs = (self.isa, other.isa), (self.id, other.id)
        return same and all(mine == theirs or None in (mine, theirs) for mine, theirs in pairs)


class PlanSummary(BaseModel):
    kernels: int
    ms: float
    source: Source
    groups: list[list[str]]
    named: dict[str, list[str]] = {}
    kernels_in_tvm: int | None = None


class KernelSummary(BaseModel):
    operators: list[str]
    count: int
    ms: float
    source: Source
    types: list[str] = []
    shape: tuple[int, ...] | None = None


class Alternative(BaseModel):
    how: How
    ms: float
    source: Source


class SizeRule(BaseModel):
    dims: dict[str, tuple[int, int]]
    verdict: Verdict
    measured_at: list[dict[str, int]] = []
    estimated_at: list[dict[str, int]] = []


class VariantSummary(BaseModel):
    dims: dict[str, tuple[int, int]]
    kernels: int
    ms: float
    source: Source


class Fusion(BaseModel):
    producer: str
    consumer: str
    kinds: tuple[str, str]
    how: How | None
    verdict: Verdict
    speedup: float | None = None
    interval: tuple[float, float] | None = None
    chance: float | None = None
    saves_ms: float | None = None
    source: Source
    reason: str
    also: list[tuple[str, str]] = []
    alternatives: list[Alternative] = []
    requested: Side | None = None
    types: tuple[str, str] | None = None
    shape: tuple[int, ...] | None = None
    in_tvm: Side | None = None
    by_size: list[SizeRule] = []


class Unsupported(BaseModel):
    what: str
    nodes: list[str]
    is_consequence: bool = False


class TrialCounts(BaseModel):
    measured: int = 0
    reused: int = 0
    failed: int = 0


class ModelSummary(BaseModel):
    id: int
    trained_on: int


class RuntimeTiming(BaseModel):
    ms: float
    fusetune_ms: float
    speedup: float
    interval: tuple[float, float]
    error: float | None
    version: str


class RegionRace(BaseModel):
    dims: dict[str, tuple[int, int]]
    at: dict[str, int]
    ms: float
    runtime_ms: float
    speedup: float
    interval: tuple[float, float]
    is_won: bool


class RegionSummary(BaseModel):
    name: str | None
    nodes: list[str]
    count: int
    dims: dict[str, tuple[int, int]]
    is_exported: bool
    reason: str | None
    races: list[RegionRace]


class References(BaseModel):
    product_ms: _Milliseconds
    stream_ms: _Milliseconds
    memory_share: float = Field(ge=0, le=1)


class Calibration(BaseModel):
    parallel: References | None = None
    serial: References | None = None


class Comparison(BaseModel):
    outcome: Outcome
    reason: str
    slowdown: tuple[float, float] | None = None


class Report(BaseModel):
    format: Literal[1] = 1
    graph: GraphSummary
    device: DeviceSummary
    plans: dict[PlanName, PlanSummary]
    fusions: list[Fusion]
    trials: TrialCounts
    model: ModelSummary | None
    notes: list[str]
    unsupported: list[Unsupported] = []
    kernels: list[KernelSummary] = []
    precision: Precision = "float32"
    error: float | None = None
    disturbed: bool = False
    exported: PlanName = "best"
    headroom_ms: float | None = None
    runtimes: dict[str, RuntimeTiming] = {}
    calibration: Calibration | None = None
    recipe: str | None = None
    comparison: Comparison | None = None
    dims: dict[str, tuple[int, int]] = {}
    variants: list[VariantSummary] = []
    runtime: str | None = None
    regions: list[RegionSummary] = []

    @property
    def left_out(self) -> list[Unsupported]:
        """Of all times, and so of any bundle. A `runtime` runs them."""
        return [] if self.runtime else self.unsupported

    @property
    def nodes_left_out(self) -> int:
        return sum(len(each.nodes) for each in self.left_out)

    def is_reusable(self, against: Iterable[str]) -> bool:
        """Whether it may answer a repeat of its request, which named those runtimes."""
        return not self.disturbed and self.runtimes.keys() >= set(against)


def is_close(low: float, high: float) -> bool:
    """Whether a tie with this interval is known to be close. Any other may hide a real gain or loss."""
    return max(1 / low, high) <= 1.1


def rounded(value: float) -> float:
    """To the digits that a report gives."""
    return float(f"{value:.4g}")


@dataclass(frozen=True)
class Progress:
    """Where a running `tune` stands."""

    activity: str
    elapsed: float
    budget: float
    trials: int
    best_ms: float | None

    @property
    def is_waiting(self) -> bool:
        return self.activity == WAITING_FOR_DEVICE


OnProgress = Callable[[Progress], None]
"""Called between steps of a search. An exception that it raises ends the search."""
