"""Which workers are alive. Only the database's clock is trusted, since machines disagree."""

import os
import socket
from datetime import timedelta

import sqlalchemy as sa

from workers.tables import jobs, workers

BEAT_SECONDS = 2
DEAD_AFTER_SECONDS = 15


def beat(engine: sa.Engine, worker_id: str) -> None:
    now = sa.func.now()
    with engine.begin() as connection:
        known = connection.execute(workers.update().where(workers.c.id == worker_id).values(seen_at=now))
        if not known.rowcount:
            row = {"id": worker_id, "host": socket.gethostname(), "pid": os.getpid(), "seen_at": now}
            connection.execute(workers.insert().values(row))


def leave(engine: sa.Engine, worker_id: str) -> None:
    """Lets the next worker take over at once, without waiting for missed beats."""
    with engine.begin() as connection:
        connection.execute(workers.update().where(workers.c.id == worker_id).values(seen_at=None))


def find_dead(engine: sa.Engine) -> list[str]:
    with engine.connect() as connection:
        now = connection.execute(sa.select(sa.func.now())).scalar_one()
        silent = workers.c.seen_at < now - timedelta(seconds=DEAD_AFTER_SECONDS)
        return list(connection.scalars(sa.select(workers.c.id).where(silent | workers.c.seen_at.is_(None))))


def forget(engine: sa.Engine, worker_ids: list[str]) -> None:
    """Removes dead workers, and shows the jobs that nobody has taken from them yet as queued."""
    orphans = jobs.update().where(jobs.c.status == "running", jobs.c.worker_id.in_(worker_ids))
    with engine.begin() as connection:
        connection.execute(orphans.values(status="queued", worker_id=None, progress=None))
        connection.execute(workers.delete().where(workers.c.id.in_(worker_ids)))
