"""The stored cost models of one target, and the trials that train them."""

from dataclasses import replace

import sqlalchemy as sa

from tuner.cost.features import FEATURE_VERSION
from tuner.cost.model import FEWEST_EXAMPLES, CostModel, Example, held_out_spread
from tuner.store.tables import devices, models, trials

MOST_EXAMPLES = 4000
"""The newest trials train a model, so that training fits inside a tuning budget."""


class ModelStore:
    def __init__(self, engine: sa.Engine, target: str) -> None:
        self._engine = engine
        self._scope = {"target": target, "feature_version": FEATURE_VERSION}
        self._usable = (
            sa.select(trials.c.id, trials.c.kernel_key, trials.c.features, trials.c.steady_ms)
            .where(trials.c.status == "ok", trials.c.feature_version == FEATURE_VERSION)
            .join(devices)
            .where(devices.c.target == target)
        )

    def current(self) -> CostModel | None:
        query = sa.select(models).filter_by(**self._scope).order_by(models.c.id.desc()).limit(1)
        with self._engine.connect() as connection:
            row = connection.execute(query).first()
        return CostModel(row.content, row.trained_on, row.scores["spread"], row.id) if row else None

    def examples(self) -> tuple[list[Example], int]:
        """From every device of the target, with the id of the newest."""
        with self._engine.connect() as connection:
            rows = connection.execute(self._usable.order_by(trials.c.id.desc()).limit(MOST_EXAMPLES)).all()
        return [Example(row.kernel_key, row.features, row.steady_ms) for row in rows], rows[
            0
        ].id if rows else 0

    def refresh(self) -> CostModel | None:
        """Trains and stores a new model if the log has grown by a tenth since the current one."""
        current = self.current()
        seen = sa.select(sa.func.coalesce(sa.func.max(models.c.last_trial_id), 0)).filter_by(**self._scope)
        unseen = self._usable.where(trials.c.id > seen.scalar_subquery()).subquery()
        with self._engine.connect() as connection:
            growth = connection.execute(sa.select(sa.func.count()).select_from(unseen)).scalar_one()
        if growth < max(FEWEST_EXAMPLES, current.trained_on // 10 if current else 0):
            return current
        examples, last_trial_id = self.examples()
        model = replace(CostModel.train(examples), spread=held_out_spread(examples))
        insert = sa.insert(models).values(
            trained_on=model.trained_on,
            last_trial_id=last_trial_id,
            scores={"spread": model.spread},
            content=model.content,
            **self._scope,
        )
        with self._engine.begin() as connection:
            return replace(model, id=connection.execute(insert.returning(models.c.id)).scalar_one())
