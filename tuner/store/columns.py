"""What the log's columns hold, where their SQL types leave that open."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import sqlalchemy as sa
from pydantic import AfterValidator

from tuner.graph.stage import Kind
from tuner.measure.failure import FailureKind
from tuner.store.tables import duels


def in_utc(time: datetime) -> datetime:
    """SQLite keeps no zone, and its clock is UTC."""
    try:
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError("the time is out of range") from None


def check_kind(name: str) -> str:
    if name not in Kind.__members__:
        raise ValueError(f"a kind is one of {', '.join(Kind.__members__)}")
    return name


def check_printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError("it holds a control character")
    return text


LARGEST_ID = 2**31 - 1
Instant = Annotated[datetime, AfterValidator(in_utc)]
KindName = Annotated[str, AfterValidator(check_kind)]
Status = Literal["ok", FailureKind]


def duel_kernels(connection: sa.Connection) -> list[sa.ColumnElement[Any]]:
    """For each side of a duel, a column with a row for each of its kernels' keys."""
    each = sa.func.json_each if connection.dialect.name == "sqlite" else sa.func.json_array_elements_text
    sides = duels.c.fused_kernels, duels.c.split_kernels
    return [each(side).table_valued("value", joins_implicitly=True).c.value for side in sides]
