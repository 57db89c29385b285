"""The stored cost models, and which of them is in use for a target."""

from dataclasses import replace
from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel

from tuner.cost.features import FEATURE_VERSION
from tuner.cost.model import CostModel
from tuner.cost.scores import Scores
from tuner.cost.trees import Trees
from tuner.errors import InputError
from tuner.store.starter import PARTS, starter_for
from tuner.store.tables import models, trials

Status = Literal["current", "pinned", "spare"]
"""A pinned model is in use, and stays so whatever is trained."""

_INDEXED = models.c["id", "origin", "status", "created_at"]
"""SQLite would read through megabytes of trees to reach these in the table."""
_LEADING = models.c["id", "target", "feature_version", "trained_on", "last_trial_id", "scores"]
_loaded: dict[str, tuple[object, CostModel]] = {}
"""The latest of each target, as parsing its trees takes longer than a prediction."""


class ModelRow(BaseModel):
    id: int
    target: str
    origin: str
    status: Status
    feature_version: int
    trained_on: int
    last_trial_id: int
    scores: dict[str, Any]
    created_at: datetime

    @property
    def is_readable(self) -> bool:
        return self.feature_version == FEATURE_VERSION

    @property
    def held_out(self) -> Scores | None:
        return Scores.model_validate(self.scores["held_out"]) if self.is_readable else None

    @property
    def is_starter(self) -> bool:
        return self.origin.startswith("starter")


class ModelStore:
    def __init__(self, engine: sa.Engine, target: str) -> None:
        self.engine, self.target = engine, target

    def rows(self) -> list[ModelRow]:
        """Newest first. This release's starter is added if it is missing."""
        rows, starter = _rows(self.engine, models.c.target == self.target), starter_for(self.target)
        if starter and all(row.origin != starter.origin for row in rows):
            holder = _in_use(rows)
            card = starter.card.model_dump(include={"trained_on", "scores"})
            takes_over = holder is None or (holder.is_starter and holder.status != "pinned")
            self._insert(takes_over, origin=starter.origin, last_trial_id=0, **card, **starter.contents())
            return _rows(self.engine, models.c.target == self.target)
        return rows

    def in_use(self) -> ModelRow | None:
        return _in_use(self.rows())

    def current(self) -> CostModel | None:
        return self.load(row) if (row := self.in_use()) else None

    def load(self, row: ModelRow) -> CostModel:
        _require_readable(row)
        stamp = row.origin if row.is_starter else (self.engine.url, row.id, row.created_at, row.scores)
        if (known := _loaded.get(self.target)) is None or known[0] != stamp:
            with self.engine.connect() as connection:
                contents = connection.execute(sa.select(*models.c[*PARTS]).filter_by(id=row.id)).one()
            schedules, kernels, contests, doubt = map(Trees, contents)
            inward, outward = row.scores["reach"]
            known = _loaded[self.target] = (
                stamp,
                CostModel(schedules, kernels, contests, doubt, (inward, outward), row.trained_on),
            )
        return replace(known[1], id=row.id)

    def last_trial_id(self) -> int:
        with self.engine.connect() as connection:
            return connection.scalar(sa.select(sa.func.max(trials.c.id))) or 0

    def add(self, model: CostModel, scores: Scores, last_trial_id: int, *, takes_over: bool) -> ModelRow:
        values = {"trained_on": model.trained_on, "scores": scores_of(model, scores), **contents_of(model)}
        number = self._insert(takes_over, origin="trained", last_trial_id=last_trial_id, **values)
        assert number is not None
        return find_model(self.engine, number)

    def use(self, row: ModelRow, status: Status) -> None:
        _require_readable(row)
        with self.engine.begin() as connection:
            self._put_in_use(connection, row.id, status)

    def _insert(self, takes_over: bool, **values: object) -> int | None:
        """None if another process has just added this starter."""
        values |= {"target": self.target, "feature_version": FEATURE_VERSION}
        with self.engine.begin() as connection:
            # Writers take turns: SQLite's at their first write, and PostgreSQL's here.
            if connection.dialect.name == "postgresql":
                connection.exec_driver_sql("LOCK TABLE models IN EXCLUSIVE MODE")
            number: int = connection.execute(
                sa.insert(models).values(values).returning(models.c.id)
            ).scalar_one()
            others = (
                sa.select(sa.func.count())
                .select_from(models)
                .where(models.c.id != number, models.c.target == self.target)
            )
            if values["origin"] != "trained" and connection.scalar(others.filter_by(origin=values["origin"])):
                connection.rollback()
                return None
            pins = others.filter_by(status="pinned", feature_version=FEATURE_VERSION)
            if takes_over and not connection.scalar(pins):
                self._put_in_use(connection, number, "current")
        return number

    def _put_in_use(self, connection: sa.Connection, number: int, status: Status) -> None:
        changed = sa.update(models).filter_by(target=self.target)
        changed = changed.where(sa.or_(models.c.id == number, models.c.status != "spare"))
        connection.execute(changed.values(status=sa.case((models.c.id == number, status), else_="spare")))


def find_model(engine: sa.Engine, number: int) -> ModelRow:
    if not (rows := _rows(engine, models.c.id == number)):
        raise InputError(f"the log has no model {number}; `fusetune model list` shows those that it has")
    return rows[0]


def contents_of(model: CostModel) -> dict[str, bytes]:
    return {column: getattr(model, part).content for column, part in PARTS.items()}


def scores_of(model: CostModel, scores: Scores) -> dict[str, object]:
    return {"reach": list(model.reach), "held_out": scores.model_dump()}


def _rows(engine: sa.Engine, condition: sa.ColumnElement[bool]) -> list[ModelRow]:
    with engine.connect() as connection:
        rows = connection.execute(sa.select(*_INDEXED).where(condition).order_by(models.c.id.desc())).all()
        rest = {row.id: row._asdict() for row in connection.execute(sa.select(*_LEADING).where(condition))}
    return [ModelRow.model_validate(row._asdict() | rest[row.id]) for row in rows]


def _in_use(rows: list[ModelRow]) -> ModelRow | None:
    return next((row for row in rows if row.is_readable and row.status != "spare"), None)


def _require_readable(row: ModelRow) -> None:
    if not row.is_readable:
        raise InputError(
            f"model {row.id} has feature version {row.feature_version}, and this fusetune {FEATURE_VERSION}; "
            "`fusetune model train` makes a new one from the log"
        )
