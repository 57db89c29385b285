"""Lists of trials and duels, for people and for programs. docs/tuning-log.md describes the fields."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import sqlalchemy as sa
from pydantic import BaseModel

from tuner.store.columns import Instant
from tuner.store.filters import DUEL_VERDICT, DuelFilter, DuelVerdict, LogFilter, TrialFilter
from tuner.store.tables import devices, duels, trials


class LogRow(BaseModel):
    id: int
    created_at: Instant
    device: str
    target: str
    threads: int
    device_key: str
    generator_version: int
    graph_key: str | None


class TrialRow(LogRow):
    kernel_key: str
    status: str
    ms: float | None
    steady_ms: float | None
    schedule: str
    detail: str | None


class DuelRow(LogRow):
    producer: str
    consumer: str
    producer_kind: str
    consumer_kind: str
    how: str
    verdict: DuelVerdict
    speedup: float
    low: float
    high: float
    tvm_fuses: bool
    fused_kernels: list[str]
    split_kernels: list[str]


Row = TypeVar("Row", bound=LogRow, covariant=True)


@dataclass(frozen=True)
class Found(Generic[Row]):
    kind: type[Row]
    rows: Sequence[Row]
    """Newest first."""
    more: bool
    """Whether the limit left any out."""


_DERIVED = {
    "device": devices.c.name,
    "target": devices.c.target,
    "threads": devices.c.description["threads"].as_integer(),
    "verdict": DUEL_VERDICT,
}


def find_trials(engine: sa.Engine, filter: TrialFilter, limit: int | None = None) -> Found[TrialRow]:
    return _find(engine, trials, TrialRow, filter, limit)


def find_duels(engine: sa.Engine, filter: DuelFilter, limit: int | None = None) -> Found[DuelRow]:
    return _find(engine, duels, DuelRow, filter, limit)


def _find(
    engine: sa.Engine, table: sa.Table, kind: type[Row], filter: LogFilter, limit: int | None
) -> Found[Row]:
    columns = (table.c[name] if name in table.c else _DERIVED[name].label(name) for name in kind.model_fields)
    query = (
        sa.select(*columns)
        .join_from(table, devices)
        .order_by(table.c.created_at.desc(), table.c.id.desc())
        .limit(None if limit is None else limit + 1)
    )
    with engine.connect() as connection:
        found = connection.execute(query.where(filter.condition(connection, table))).mappings()
        rows = [kind.model_validate(dict(row)) for row in found]
    return Found(kind, rows[:limit], more=limit is not None and len(rows) > limit)
