"""Writes the log out, a row at a time. The same log gives the same bytes."""

import json
from collections import Counter
from collections.abc import Generator
from contextlib import closing
from datetime import datetime
from pathlib import Path

import sqlalchemy as sa

from tuner.store.columns import duel_kernels, in_utc
from tuner.store.exchange.files import write_lines
from tuner.store.exchange.records import (
    FORMAT,
    DeviceRecord,
    DuelRecord,
    KernelRecord,
    Record,
    TrialRecord,
    TuningRecord,
)
from tuner.store.filters import LogFilter
from tuner.store.tables import devices, duels, kernels, trials, tunings


def export_log(engine: sa.Engine, path: Path | str, filter: LogFilter | None = None) -> Counter[str]:
    """Returns how many records of each kind were written."""
    written: Counter[str] = Counter()
    with (
        engine.connect() as connection,
        closing(export_lines(connection, filter or LogFilter(), written)) as lines,
    ):
        write_lines(path, lines)
    return written


def export_lines(
    connection: sa.Connection, filter: LogFilter, written: Counter[str]
) -> Generator[str, None, None]:
    """Counts them in `written`. A bad filter is refused before the first."""
    # One snapshot, or a search that is running could add a trial whose kernel was not written.
    is_sqlite = connection.dialect.name == "sqlite"
    connection.exec_driver_sql("BEGIN" if is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
    conditions = _conditions(connection, filter)
    yield _line({"record": "header", "format": FORMAT})
    for kind, condition in conditions.items():
        name, table = kind.model_fields["record"].default, kind.table
        columns = (table.c[field] for field in kind.model_fields if field != "record")
        query = sa.select(*columns).where(condition).order_by(*table.primary_key)
        with connection.execute(query.execution_options(yield_per=100)) as rows:
            for row in rows.mappings():
                written[name] += 1
                yield _line({"record": name, **row})


def _conditions(connection: sa.Connection, filter: LogFilter) -> dict[type[Record], sa.ColumnElement[bool]]:
    of_trials, of_duels = filter.condition(connection, trials), filter.condition(connection, duels)
    used = sa.union(
        sa.select(trials.c.kernel_key).where(of_trials),
        *(sa.select(key).select_from(duels).where(of_duels) for key in duel_kernels(connection)),
    )
    return {
        DeviceRecord: devices.c.key.in_(filter.device_keys(connection)),
        KernelRecord: kernels.c.key.in_(used),
        TrialRecord: of_trials,
        DuelRecord: of_duels,
        TuningRecord: filter.condition(connection, tunings),
    }


def _line(fields: dict[str, object]) -> str:
    """Escaped to ASCII, so that no control code reaches a terminal."""
    return json.dumps(fields, separators=(",", ":"), default=_timestamp)


def _timestamp(time: datetime) -> str:
    return in_utc(time).isoformat().replace("+00:00", "Z")
