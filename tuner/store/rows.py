"""Writing rows that several processes may write at once."""

from contextlib import suppress

import sqlalchemy as sa


def insert_once(engine: sa.Engine, table: sa.Table, **values: object) -> None:
    """For a table whose key determines the row, so that whoever came first wrote the same."""
    with suppress(sa.exc.IntegrityError), engine.begin() as connection:
        connection.execute(sa.insert(table).values(values))
