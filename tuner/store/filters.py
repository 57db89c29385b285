"""Which rows of the log a query or an export is about."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal, Self

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError, field_validator

from tuner.errors import InputError
from tuner.measure.statistics import NEGLIGIBLE
from tuner.store.columns import Instant, KindName, Status, duel_kernels
from tuner.store.tables import devices, duels, trials

DuelVerdict = Literal["fuse", "split", "tie"]
_KeyStart = Annotated[str, StringConstraints(pattern=r"^[0-9a-fA-F]{1,32}$", to_lower=True)]

DUEL_VERDICT = sa.case(  # as `Ratio` judges
    ((duels.c.low <= 1) & (duels.c.high >= 1), "tie"),
    ((duels.c.low >= 1 - NEGLIGIBLE) & (duels.c.high <= 1 + NEGLIGIBLE), "tie"),
    (duels.c.speedup > 1, "fuse"),
    else_="split",
)


class LogFilter(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    target: Literal["cpu", "cuda"] | None = None
    device: str | None = None
    """A name, so it covers every thread count and compiler."""
    since: Instant | None = None

    @field_validator("since", mode="before")
    @classmethod
    def _from_iso(cls, value: object) -> object:
        """Pydantic would take `2025` or `20250301` for seconds since 1970."""
        try:
            return datetime.fromisoformat(value) if isinstance(value, str) else value
        except ValueError:
            raise ValueError(f"{value!r} is no time like 2025-03-01 or 2025-03-01T14:30") from None

    @classmethod
    def of(cls, **values: object) -> Self:
        """From options, of which those that are None were not given."""
        try:
            return cls.model_validate({name: value for name, value in values.items() if value is not None})
        except ValidationError as error:
            problem = error.errors()[0]
            misplaced = problem["type"] == "extra_forbidden"
            cause = "it does not apply to this table" if misplaced else problem["msg"]
            raise InputError(f"option {problem['loc'][0]}: {cause.removeprefix('Value error, ')}") from None

    def device_keys(self, connection: sa.Connection) -> list[str]:
        """A name that the log lacks is an error, so that a misspelling does not pass for an empty log."""
        known = connection.execute(sa.select(devices.c.key, devices.c.name, devices.c.target)).all()
        if self.device is not None and self.device not in (names := {row.name for row in known}):
            listed = ", ".join(map(repr, sorted(names))) or "none"
            raise InputError(f"the log has no device named {self.device!r}; it knows {listed}")
        return [r.key for r in known if self.device in (None, r.name) and self.target in (None, r.target)]

    def condition(self, connection: sa.Connection, table: sa.Table) -> sa.ColumnElement[bool]:
        """For trials, duels or tunings."""
        found: sa.ColumnElement[bool] = table.c.device_key.in_(self.device_keys(connection))
        if self.since and self.since > datetime.min.replace(tzinfo=UTC):
            # SQLite compares times as text, in which its own `:07` comes before our `:07.000000`.
            found &= table.c.created_at > self.since - timedelta(microseconds=1)
        return found


class _KeyFilter(LogFilter):
    graph: _KeyStart | None = None
    kernel: _KeyStart | None = None

    def condition(self, connection: sa.Connection, table: sa.Table) -> sa.ColumnElement[bool]:
        found = super().condition(connection, table)
        return found & table.c.graph_key.startswith(self.graph) if self.graph else found


class TrialFilter(_KeyFilter):
    status: Status | None = None

    def condition(self, connection: sa.Connection, table: sa.Table) -> sa.ColumnElement[bool]:
        found = super().condition(connection, table)
        if self.kernel:
            found &= trials.c.kernel_key.startswith(self.kernel)
        if self.status:
            found &= trials.c.status == self.status
        return found


class DuelFilter(_KeyFilter):
    operator: str | None = None
    """The type of the producer or of the consumer."""
    kinds: tuple[KindName | None, KindName | None] = (None, None)
    verdict: DuelVerdict | None = None

    @field_validator("kinds", mode="before")
    @classmethod
    def _from_pair(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        if len(kinds := [kind.strip() for kind in value.split(",")]) != 2:
            raise ValueError(
                "give the producer's and the consumer's, as in injective,commReduce or injective,*"
            )
        return [None if kind in ("*", "") else kind for kind in kinds]

    def condition(self, connection: sa.Connection, table: sa.Table) -> sa.ColumnElement[bool]:
        found = super().condition(connection, table)
        if self.kernel:
            sides = duel_kernels(connection)
            found &= sa.or_(*(sa.exists().where(key.startswith(self.kernel)) for key in sides))
        if self.operator is not None:
            found &= (duels.c.producer == self.operator) | (duels.c.consumer == self.operator)
        for column, kind in zip((duels.c.producer_kind, duels.c.consumer_kind), self.kinds, strict=True):
            if kind:
                found &= column == kind
        return found & (DUEL_VERDICT == self.verdict) if self.verdict else found  # noqa: SIM300
