"""What was measured, what of it counts, and the ratios."""

import statistics
from typing import Any, Self

from pydantic import BaseModel, computed_field

from benchmarks.accuracy import TOLERANCES
from benchmarks.folder import Folder
from benchmarks.gpu import Gpu
from benchmarks.machine import Machine
from benchmarks.systems import COMPILED, OURS
from benchmarks.workload import Row, Target, Workload


class Timing(BaseModel, ser_json_inf_nan="strings"):
    """One system on one form of a graph."""

    system: str
    form: str
    tolerance: float = TOLERANCES["float32"]
    rounds_ms: list[float] = []
    error: float | None = None
    missing: str | None = None
    failure: str | None = None

    @property
    def problem(self) -> tuple[str, str] | None:
        """Why this timing does not count: in a word, and in full."""
        if self.missing:
            return "missing", self.missing
        if self.failure or self.error is None or not self.rounds_ms:
            return "failed", self.failure or "it took no turn"
        if not self.error <= self.tolerance:
            return "wrong", f"relative error {self.error:.1e} is beyond {self.tolerance:.0e}"
        return None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ms(self) -> float | None:
        return None if self.problem else statistics.median(self.rounds_ms)


class Tuning(BaseModel):
    budget: float
    seconds: float
    report: dict[str, Any] | None = None
    failure: str | None = None


class RowResult(BaseModel):
    name: str
    sizes: tuple[int, ...]
    tuning: Tuning | None
    timings: list[Timing]
    traffic_bytes: int | None = None
    """Of the inputs, weights and outputs, where they are what bounds the time."""
    floor_ms: float | None = None
    """On a CPU."""
    peak_mib: dict[str, float] = {}
    """For a whole model, by system."""
    is_one_product: bool = False

    @classmethod
    def of(
        cls, row: Row, workload: Workload, folder: Folder, tuning: Tuning | None, timings: list[Timing]
    ) -> Self:
        result = cls(
            name=row.name,
            sizes=workload.sizes,
            tuning=tuning,
            timings=timings,
            is_one_product=row.is_one_product,
        )
        if workload.target == "cuda" and row.memory_bound:
            graph = workload.graph
            written = sum(output.size for output in folder.answer()) * graph.dtype.itemsize
            result.traffic_bytes = written + sum(
                value.nbytes for value in (graph.inputs | graph.weights).values()
            )
        return result

    def fastest_ms(self) -> dict[str, float]:
        """Each system's best form, of those that count."""
        fastest: dict[str, float] = {}
        for timing in self.timings:
            if (ms := timing.ms) is not None:
                fastest[timing.system] = min(ms, fastest.get(timing.system, ms))
        return fastest

    @computed_field  # type: ignore[prop-decorator]
    @property
    def best_peer(self) -> str | None:
        peers = {system: ms for system, ms in self.fastest_ms().items() if system != OURS}
        return min(peers, key=peers.__getitem__, default=None)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ratio(self) -> float | None:
        """Best peer / ours: above 1, ours is faster."""
        return self.ratio_to(self.best_peer) if self.best_peer else None

    def ratio_to(self, peer: str) -> float | None:
        ms = self.fastest_ms()
        return ms[peer] / ms[OURS] if peer in ms and OURS in ms else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def gb_per_s(self) -> float | None:
        """Ours."""
        ms = self.fastest_ms().get(OURS)
        return self.traffic_bytes / ms / 1e6 if self.traffic_bytes and ms else None


class Results(BaseModel):
    target: Target = "cpu"
    machine: Machine
    gpu: Gpu | None = None
    rounds: int
    ragged: bool
    baselines: bool = False
    """Whether the rows are single operators."""
    rows: list[RowResult]

    def share_of_copy(self, row: RowResult) -> float | None:
        return row.gb_per_s / self.gpu.copy_gb_per_s if row.gb_per_s and self.gpu else None

    @property
    def ratios(self) -> list[float]:
        return [row.ratio for row in self.rows if row.ratio is not None]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def geometric_mean(self) -> float | None:
        return statistics.geometric_mean(self.ratios) if self.ratios else None

    @property
    def compiled_ratios(self) -> list[float]:
        return [ratio for row in self.rows if (ratio := row.ratio_to(COMPILED)) is not None]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def compiled_geometric_mean(self) -> float | None:
        """torch.compile / ours."""
        return statistics.geometric_mean(self.compiled_ratios) if self.compiled_ratios else None
