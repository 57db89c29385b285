"""Times in the database. Only its clock is trusted, since machines disagree."""

from datetime import UTC, datetime

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles


class Moment(sa.TypeDecorator[datetime]):
    """In UTC on the way in and out. SQLite keeps no zone, and a time without one is taken to be UTC."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))

    process_result_value = process_bind_param


class Now(sa.sql.expression.FunctionElement[datetime]):
    """Unlike CURRENT_TIMESTAMP: finer than a second on SQLite, and not the transaction's start on PostgreSQL."""

    type = Moment()
    inherit_cache = True


@compiles(Now, "postgresql")
def _postgresql_now(*_: object, **_options: object) -> str:
    return "clock_timestamp()"


@compiles(Now, "sqlite")
def _sqlite_now(*_: object, **_options: object) -> str:
    return "strftime('%Y-%m-%d %H:%M:%f000', 'now')"


def read_clock(connection: sa.Connection) -> datetime:
    return connection.execute(sa.select(Now())).scalar_one()
