"""Pages that start after the last row seen, so that none is missed or repeated while others are added."""

import operator
from base64 import urlsafe_b64decode, urlsafe_b64encode
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

import sqlalchemy as sa
from pydantic import Field, FiniteFloat, TypeAdapter

from tuner.errors import InputError
from tuner.store.columns import LARGEST_ID, in_utc

_CURSOR = TypeAdapter(tuple[str, FiniteFloat | str | None, Annotated[int, Field(ge=0, le=LARGEST_ID)]])
"""The order's name, and the last row's value and id."""


@dataclass(frozen=True)
class Order:
    """By a column of times or numbers, and then by id. Rows with no value come last, in either direction."""

    column: sa.Column[Any]
    descending: bool

    def page(
        self, connection: sa.Connection, condition: sa.ColumnElement[bool], limit: int, cursor: str | None
    ) -> tuple[list[int], str | None]:
        """The ids, and the cursor of the next page if there is one."""
        number, value = self.column.table.c.id, self._as_stored(connection)
        beyond, direction = (operator.lt, sa.desc) if self.descending else (operator.gt, sa.asc)
        valued, unvalued = value.is_not(None), value.is_(None)
        stretches = [valued, unvalued] if self.column.nullable else [sa.true()]
        if cursor is not None:
            last, last_id = self._read(cursor, value)
            if last is None:
                stretches = [unvalued & beyond(number, last_id)]
            else:
                stretches[0] = beyond(sa.tuple_(value, number), (last, last_id))
        query = sa.select(value, number).where(condition).order_by(direction(value), direction(number))
        rows: list[Any] = []
        for stretch in stretches:
            if len(rows) <= limit:
                rows += connection.execute(query.where(stretch).limit(limit + 1 - len(rows)))
        return [row.id for row in rows[:limit]], self._write(*rows[limit - 1]) if len(rows) > limit else None

    @property
    def _name(self) -> str:
        return f"{'-' * self.descending}{self.column}"

    @property
    def _is_by_date(self) -> bool:
        return isinstance(self.column.type, sa.DateTime)

    def _as_stored(self, connection: sa.Connection) -> sa.ColumnElement[Any]:
        """SQLite orders times as text, in which its clock's `:07` is not an imported `:07.000000`."""
        is_text = self._is_by_date and connection.dialect.name == "sqlite"
        return sa.type_coerce(self.column, sa.String) if is_text else self.column

    def _write(self, value: datetime | float | str | None, number: int) -> str:
        plain = value.isoformat() if isinstance(value, datetime) else value
        return urlsafe_b64encode(_CURSOR.dump_json((self._name, plain, number))).decode().rstrip("=")

    def _read(self, cursor: str, column: sa.ColumnElement[Any]) -> tuple[object, int]:
        try:
            name, value, number = _CURSOR.validate_json(urlsafe_b64decode(f"{cursor}=="))
            if name == self._name and isinstance(value, str) == self._is_by_date:
                if isinstance(value, str):
                    time = in_utc(datetime.fromisoformat(value))
                    return time if isinstance(column.type, sa.DateTime) else value, number
                return value, number
        except ValueError:
            pass
        raise InputError("cursor: it is not the `next` of a page of this list in this order")
