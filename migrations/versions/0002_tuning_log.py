"""The tuning log: devices, kernels, trials, finished searches and cost models."""

from datetime import datetime

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def _created_at() -> sa.Column[datetime]:
    return sa.Column("created_at", sa.DateTime(timezone=True), nullable=False)


def upgrade() -> None:
    op.create_table(
        "devices",
        sa.Column("key", sa.String(32), primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("target", sa.String(16), nullable=False),
        sa.Column("compiler", sa.Text, nullable=False),
        sa.Column("command", sa.Text, nullable=False),
        sa.Column("description", sa.JSON, nullable=False),
        _created_at(),
    )
    op.create_table(
        "kernels",
        sa.Column("key", sa.String(32), primary_key=True),
        sa.Column("definition", sa.Text, nullable=False),
    )
    op.create_table(
        "trials",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("device_key", sa.String(32), sa.ForeignKey("devices.key"), nullable=False),
        sa.Column("kernel_key", sa.String(32), sa.ForeignKey("kernels.key"), nullable=False),
        sa.Column("generator_version", sa.Integer, nullable=False),
        sa.Column("schedule", sa.Text, nullable=False),
        sa.Column("status", sa.String(16), nullable=False),
        sa.Column("detail", sa.Text),
        sa.Column("ms", sa.Double),
        sa.Column("steady_ms", sa.Double),
        sa.Column("feature_version", sa.Integer, nullable=False),
        sa.Column("features", sa.JSON, nullable=False),
        _created_at(),
    )
    op.create_index("ix_trials_kernel_key_device_key", "trials", ["kernel_key", "device_key"])
    op.create_table(
        "tunings",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("device_key", sa.String(32), sa.ForeignKey("devices.key"), nullable=False),
        sa.Column("graph_key", sa.String(32), nullable=False),
        sa.Column("generator_version", sa.Integer, nullable=False),
        sa.Column("inputs_key", sa.String(32), nullable=False),
        sa.Column("budget", sa.Double, nullable=False),
        sa.Column("findings", sa.Text, nullable=False),
        _created_at(),
    )
    op.create_index("ix_tunings_graph_key_device_key", "tunings", ["graph_key", "device_key"])
    op.create_table(
        "models",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("target", sa.String(16), nullable=False),
        sa.Column("feature_version", sa.Integer, nullable=False),
        sa.Column("trained_on", sa.Integer, nullable=False),
        sa.Column("last_trial_id", sa.Integer, nullable=False),
        sa.Column("scores", sa.JSON, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
        _created_at(),
    )
