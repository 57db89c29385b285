"""A large log, made of copies of the starter model's trials and duels, with other keys, dates, times and devices."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from tuner.store.devices import Rig, add_rig, known_rigs
from tuner.store.exchange import import_log
from tuner.store.starter import starter_for
from tuner.store.tables import devices, duels, kernel_operators, kernels, trials

COMMON, RETIRED, UNUSED = "Copy, common", "Copy, retired", "Copy, unused"
"""Devices. The retired one has the oldest tenth of the rows, and the unused one none."""
_SQLITE_SETTINGS = [
    f"PRAGMA {each}"
    for each in (
        "journal_mode = OFF",
        "synchronous = OFF",
        "foreign_keys = OFF",
        "cache_size = -500000",
        "threads = 2",
    )
]
_POSTGRESQL_SETTINGS = ["SET maintenance_work_mem = '512MB'"]


def count(engine: sa.Engine, table: sa.Table) -> int:
    with engine.connect() as connection:
        return connection.execute(sa.select(sa.func.count()).select_from(table)).scalar_one()


def fill(engine: sa.Engine, wanted: int) -> None:
    """Leaves a database that it has filled as it is, and refuses any other that holds trials."""
    if count(engine, trials):
        if all(rig.device.name != UNUSED for rig in known_rigs(engine)):
            raise SystemExit("that database holds other trials; give an empty one")
        return
    starter = starter_for("cpu")
    assert starter is not None
    import_log(engine, starter.data)
    original = known_rigs(engine)[0]
    common, retired, unused = (
        Rig(original.device.model_copy(update={"name": name}), original.compiler, original.command)
        for name in (COMMON, RETIRED, UNUSED)
    )
    add_rig(engine, common)
    add_rig(engine, retired)
    copies = -(-wanted // count(engine, trials)) - 1
    with _in_bulk(engine) as connection:
        originals = {
            table: _set_aside(connection, table) for table in (kernels, kernel_operators, trials, duels)
        }
        for age in range(copies, 0, -1):
            rig = retired if age > 0.9 * copies else common if age % 3 else original
            for table, source in originals.items():
                columns = _copied(connection, source, age, rig)
                connection.execute(sa.insert(table).from_select(list(columns), sa.select(*columns.values())))
    if engine.dialect.name == "postgresql":  # as autovacuum soon would
        with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            for table in (devices, *originals):
                connection.exec_driver_sql(f"VACUUM ANALYZE {table.name}")
    add_rig(engine, unused)


@contextmanager
def _in_bulk(engine: sa.Engine) -> Iterator[sa.Connection]:
    """Indexes and foreign keys are seen to afterwards, which is far quicker. SQLite writes no journal."""
    engine.dispose()
    is_sqlite, tables = engine.dialect.name == "sqlite", (trials, kernel_operators)
    indexes = [index for table in tables for index in table.indexes]
    keys = [] if is_sqlite else [key for table in tables for key in table.foreign_key_constraints]
    with engine.connect() as connection:
        for setting in _SQLITE_SETTINGS if is_sqlite else _POSTGRESQL_SETTINGS:
            connection.exec_driver_sql(setting)
        for index in indexes:
            index.drop(connection)
        for key in keys:
            connection.execute(sa.schema.DropConstraint(key))
        yield connection
        for index in indexes:
            index.create(connection)
        for key in keys:
            connection.execute(sa.schema.AddConstraint(key))
        connection.commit()
    engine.dispose()


def _set_aside(connection: sa.Connection, table: sa.Table) -> sa.TableClause:
    name = f"original_{table.name}"
    connection.exec_driver_sql(f"CREATE TEMPORARY TABLE {name} AS SELECT * FROM {table.name}")
    return sa.table(name, *(sa.column(column.name, column.type) for column in table.c))


def _copied(connection: sa.Connection, source: sa.TableClause, age: int, rig: Rig) -> dict[str, Any]:
    """The columns of the copy that is `age` days old. Of its trials, 1 in 50 is wrong and 1 in 15,000 has crashed."""
    is_sqlite, ending = connection.dialect.name == "sqlite", f"{age:04x}"

    def copied(column: sa.ColumnClause[Any]) -> Any:
        match column.name:
            case "key" | "kernel_key" | "graph_key":
                return sa.func.substr(column, 5, type_=sa.Text) + ending
            case "fused_kernels" | "split_kernels":
                each = (sa.func.json_each if is_sqlite else sa.func.json_array_elements_text)(column)
                key = sa.func.substr(each.table_valued("value").c.value, 5, type_=sa.Text) + ending
                return sa.select(
                    (sa.func.json_group_array if is_sqlite else sa.func.json_agg)(key)
                ).scalar_subquery()
            case "device_key":
                return sa.literal(rig.key)
            case "created_at":
                return sa.func.datetime(column, f"-{age} days") if is_sqlite else column - timedelta(days=age)
            case "status":
                return sa.case(
                    (source.c.id % 15_000 == 0, "crash"), (source.c.id % 50 == 0, "wrong"), else_="ok"
                )
            case "ms" | "steady_ms":
                return sa.case((source.c.id % 50 != 0, column * (1 + age / 100)))
        return column

    return {column.name: copied(column) for column in source.c if column.name != "id"}
