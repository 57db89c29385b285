"""Trials and finished searches, as facts about one rig and one version of the generator."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from tuner.cost.correction import Misses
from tuner.cost.features import FEATURE_VERSION
from tuner.fusion.kernel import Kernel
from tuner.fusion.serial import dump_kernel
from tuner.loops.schedule import Schedule
from tuner.lowering.lower import GENERATOR_VERSION
from tuner.store.derived import describe_kernel, size_duels
from tuner.store.operators import operators_in
from tuner.store.rows import insert_once
from tuner.store.runs import add_kernels
from tuner.store.tables import duels, kernels, misses, trials, tunings

_KEYS_IN_A_QUERY = 500
_GRAPHS_THAT_CORRECT = 40
_TRIALS = (
    sa.select(*trials.c["kernel_key", "schedule", "status", "detail", "ms", "steady_ms"])
    .filter_by(device_key=sa.bindparam("device_key"), generator_version=sa.bindparam("generator_version"))
    .where(trials.c.kernel_key.in_(sa.bindparam("keys", expanding=True)))
    .order_by(trials.c.created_at, trials.c.id)
)


@dataclass(frozen=True)
class Trial:
    schedule: Schedule
    status: str = "ok"
    """Or the kind of failure."""
    detail: str | None = None
    ms: float | None = None
    """As the clock read."""
    steady_ms: float | None = None
    """With the machine's drift taken out: timed in turn with an earlier trial, and scaled to that one's time."""


@dataclass(frozen=True)
class Duel:
    """Both sides of an edge, each with its best schedules, timed in turn."""

    producer: str
    consumer: str
    """This and `producer` are types of operator, not the user's names."""
    producer_kind: str
    consumer_kind: str
    how: str
    fused_kernels: list[str]
    split_kernels: list[str]
    speedup: float
    low: float
    high: float
    tvm_fuses: bool


@dataclass(frozen=True)
class Tuning:
    inputs_key: str
    budget: float
    findings: str


class TuningLog:
    def __init__(
        self, engine: sa.Engine, rig_key: str, graph_key: str | None = None, run_id: int | None = None
    ) -> None:
        """New trials and duels are filed under `graph_key`, so that a graph can be held out of training whole."""
        self._engine, self._graph_key, self._run_id = engine, graph_key, run_id
        self._scope: dict[str, object] = {"device_key": rig_key, "generator_version": GENERATOR_VERSION}
        self._defined: set[Kernel] = set()
        self._recalled: set[str] = set()

    def trials_of(self, wanted: Sequence[Kernel]) -> dict[str, list[Trial]]:
        """By kernel key, oldest first."""
        found, keys = defaultdict(list), [kernel.key for kernel in wanted]
        with self._engine.connect() as connection:
            for start in range(0, len(keys), _KEYS_IN_A_QUERY):
                chunk = {"keys": keys[start : start + _KEYS_IN_A_QUERY]}
                for key, schedule, *result in connection.execute(_TRIALS, self._scope | chunk):
                    found[key].append(Trial(Schedule.model_validate_json(schedule), *result))
        self._recalled.update(found)
        return found

    def note_reuse(self) -> None:
        """In a run, makes the graph's names find the trials read so far, though other graphs may have made them."""
        if self._run_id and self._graph_key:
            with self._engine.begin() as connection:
                add_kernels(connection, self._graph_key, self._recalled)

    def add_trial(self, kernel: Kernel, trial: Trial, features: Mapping[str, float]) -> None:
        if kernel not in self._defined:
            insert_once(self._engine, kernels, key=kernel.key, definition=dump_kernel(kernel))
            with self._engine.begin() as connection:
                describe_kernel(connection, kernel.key, operators_in(kernel))
            self._defined.add(kernel)
        row = {**vars(trial), "schedule": trial.schedule.text, "kernel_key": kernel.key, "features": features}
        with self._engine.begin() as connection:
            connection.execute(self._insert(trials).values(feature_version=FEATURE_VERSION, **row))

    def add_duels(self, found: Sequence[Duel]) -> None:
        """After the trials of their kernels."""
        if found:
            with self._engine.begin() as connection:
                ids = connection.scalars(
                    self._insert(duels).returning(duels.c.id), list(map(vars, found))
                ).all()
            size_duels(self._engine, ids)

    def dueled(self) -> set[frozenset[str]]:
        """The keys of each duel's kernels."""
        query = sa.select(*duels.c["fused_kernels", "split_kernels"]).filter_by(**self._scope)
        with self._engine.connect() as connection:
            return {frozenset([*fused, *split]) for fused, split in connection.execute(query)}

    def has_measured(self, graph_key: str) -> bool:
        query = sa.select(trials.c.id).filter_by(graph_key=graph_key, **self._scope).limit(1)
        with self._engine.connect() as connection:
            return connection.scalar(query) is not None

    def tunings_of(self, graph_key: str) -> list[Tuning]:
        """Newest first."""
        query = sa.select(tunings).filter_by(graph_key=graph_key, **self._scope)
        query = query.order_by(tunings.c.created_at.desc(), tunings.c.id.desc())
        with self._engine.connect() as connection:
            return [Tuning(row.inputs_key, row.budget, row.findings) for row in connection.execute(query)]

    def add_tuning(self, graph_key: str, tuning: Tuning) -> None:
        with self._engine.begin() as connection:
            connection.execute(sa.insert(tunings).values(graph_key=graph_key, **vars(tuning), **self._scope))

    def set_misses(self, model_id: int, found: Misses) -> None:
        """In place of this graph's earlier ones."""
        own = {"model_id": model_id, "graph_key": self._graph_key, **self._scope}
        with self._engine.begin() as connection:
            connection.execute(sa.delete(misses).filter_by(**own))
            connection.execute(sa.insert(misses).values(content=found.model_dump_json(), **own))

    def misses_elsewhere(self, model_id: int) -> list[Misses]:
        """On the latest other graphs. Without its own, a graph's report stays the same once it is tuned."""
        query = (
            self._misses(model_id).where(misses.c.graph_key != self._graph_key).limit(_GRAPHS_THAT_CORRECT)
        )
        with self._engine.connect() as connection:
            return [Misses.model_validate_json(content) for content in connection.scalars(query)]

    def has_misses(self, model_id: int, graph_key: str) -> bool:
        with self._engine.connect() as connection:
            return connection.scalar(self._misses(model_id).filter_by(graph_key=graph_key)) is not None

    def forget_misses(self) -> None:
        with self._engine.begin() as connection:
            connection.execute(sa.delete(misses).filter_by(**self._scope))

    def _misses(self, model_id: int) -> sa.Select[str]:
        return (
            sa.select(misses.c.content)
            .filter_by(model_id=model_id, **self._scope)
            .order_by(misses.c.id.desc())
        )

    def _insert(self, table: sa.Table) -> sa.Insert:
        return sa.insert(table).values(graph_key=self._graph_key, run_id=self._run_id, **self._scope)
