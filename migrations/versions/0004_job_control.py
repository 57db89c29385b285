"""What listing, routing, sharing and pruning jobs need."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    _extend_jobs()
    _describe_stored_jobs()
    op.add_column("workers", sa.Column("started_at", sa.DateTime(timezone=True)))
    op.add_column("workers", sa.Column("equipment", sa.JSON, nullable=False, server_default="{}"))
    op.add_column("workers", sa.Column("patience", sa.Double, nullable=False, server_default="15"))
    op.add_column("workers", sa.Column("draining", sa.Boolean, nullable=False, server_default=sa.false()))
    op.create_table(
        "idempotency_keys",
        sa.Column("key", sa.String(64), primary_key=True),
        sa.Column("request", sa.String(64), nullable=False),
        sa.Column("job_id", sa.String(32), sa.ForeignKey("jobs.id", ondelete="CASCADE"), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False, index=True),
    )


def _extend_jobs() -> None:
    columns: list[sa.Column[Any]] = [
        sa.Column("started_at", sa.DateTime(timezone=True)),
        sa.Column("pruned_at", sa.DateTime(timezone=True)),
        sa.Column("kind", sa.String(16), nullable=False, server_default="tune"),
        sa.Column("name", sa.Text),
        sa.Column("target", sa.String(16), nullable=False, server_default="cpu"),
        sa.Column("device", sa.Text),
        sa.Column("priority", sa.Integer, nullable=False, server_default="0"),
        sa.Column("demand", sa.JSON),
        sa.Column("offers", sa.Integer, nullable=False, server_default="0"),
        sa.Column("fingerprint", sa.String(64)),
        sa.Column("shared", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("curve", sa.JSON),
    ]
    for column in columns:
        op.add_column("jobs", column)
    op.drop_index("ix_jobs_status", "jobs")
    listings = [[column, "created_at", "id"] for column in ("status", "name", "target", "device")]
    for indexed in (*listings, ["created_at", "id"], ["fingerprint"], ["pruned_at", "finished_at"]):
        op.create_index(f"ix_jobs_{'_'.join(indexed)}", "jobs", indexed)


def _describe_stored_jobs() -> None:
    texts = (sa.column(name, sa.Text) for name in ("id", "kind", "name", "target", "device"))
    jobs = sa.table("jobs", *texts, *(sa.column(name, sa.JSON) for name in ("task", "report", "demand")))
    connection = op.get_bind()
    for job_id in connection.scalars(sa.select(jobs.c.id)).all():
        this = jobs.c.id == job_id
        task, report = connection.execute(sa.select(jobs.c.task, jobs.c.report).where(this)).one()
        kind, options = task.get("kind", "tune"), task.get("options", {})
        target, device, arch = options.get("target", "cpu"), options.get("device"), options.get("arch")
        in_person = kind == "tune" or not (device or arch)
        described = {
            "kind": kind,
            "name": _label(task.get("name") or "graph"),
            "target": target,
            "device": _label((report or {}).get("device", {}).get("name", device)),
            "demand": {"target": target, "device": device, "arch": arch, "in_person": in_person},
        }
        connection.execute(jobs.update().where(this).values(described))


def _label(text: str | None) -> str | None:
    return text and text[:200].replace("\0", "\ufffd").encode(errors="replace").decode()
