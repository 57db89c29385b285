"""The tables of jobs and workers. DBOS keeps the queue beside them, in tables of its own."""

import sqlalchemy as sa

from tuner.store.database import metadata

jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("id", sa.String(32), primary_key=True, doc="Also the id of its DBOS workflow"),
    sa.Column("status", sa.String(16), nullable=False, index=True),
    sa.Column("task", sa.JSON, nullable=False),
    sa.Column("worker_id", sa.String(32), doc="The only worker whose results are accepted"),
    sa.Column("attempts", sa.Integer, nullable=False, default=0),
    sa.Column("progress", sa.JSON),
    sa.Column("report", sa.JSON),
    sa.Column("error", sa.JSON, doc="A string; as JSON, since it quotes names that TEXT may refuse"),
    sa.Column("exit_status", sa.Integer),
    sa.Column("created_at", sa.DateTime(timezone=True), nullable=False, default=sa.func.now()),
    sa.Column("finished_at", sa.DateTime(timezone=True)),
)

job_files = sa.Table(
    "job_files",
    metadata,
    sa.Column("job_id", sa.String(32), sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("role", sa.String(16), primary_key=True, doc="graph, constants, inputs or bundle"),
    sa.Column("content", sa.LargeBinary, nullable=False),
)

workers = sa.Table(
    "workers",
    metadata,
    sa.Column("id", sa.String(32), primary_key=True, doc="Also its DBOS executor id; new at each start"),
    sa.Column("host", sa.Text, nullable=False),
    sa.Column("pid", sa.Integer, nullable=False),
    sa.Column("seen_at", sa.DateTime(timezone=True), doc="By the database's clock; NULL once it has left"),
)
