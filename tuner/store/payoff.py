"""The duels between two kinds of operator, with their sizes, for seeing when such a fusion pays off."""

from collections import Counter, defaultdict
from typing import NamedTuple

import sqlalchemy as sa

from tuner.store.derived import size_duels
from tuner.store.filters import DUEL_VERDICT, DuelFilter
from tuner.store.tables import duels

MOST_DUELS = 3000
_SIZED_AT_ONCE = 300


class Outcome(NamedTuple):
    id: int
    producer: str
    consumer: str
    how: str
    speedup: float
    tvm_fuses: bool
    split_bytes: float | None
    recomputation: float | None
    graph_key: str
    verdict: str


def verdicts_by_kinds(engine: sa.Engine, filter: DuelFilter) -> dict[tuple[str, str], Counter[str]]:
    """Of all the duels that match."""
    judged = sa.select(duels.c.producer_kind, duels.c.consumer_kind, DUEL_VERDICT.label("verdict"))
    found: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    with engine.connect() as connection:
        rows = judged.where(filter.condition(connection, duels)).subquery()
        for producer, consumer, verdict, count in connection.execute(
            sa.select(rows, sa.func.count()).group_by(*rows.c)
        ):
            found[producer, consumer][verdict] = count
    return dict(found)


def outcomes(engine: sa.Engine, filter: DuelFilter) -> list[Outcome]:
    """Of the `MOST_DUELS` that were logged last. Each call sizes some more of those from before an upgrade."""

    def latest() -> list[Outcome]:
        query = sa.select(*duels.c[Outcome._fields[:-1]], DUEL_VERDICT).order_by(duels.c.id.desc())
        with engine.connect() as connection:
            rows = connection.execute(query.where(filter.condition(connection, duels)).limit(MOST_DUELS))
            return list(map(Outcome._make, rows))

    found = latest()
    if unsized := [each.id for each in found if each.split_bytes is None]:
        size_duels(engine, unsized[:_SIZED_AT_ONCE])
        return latest()
    return found
