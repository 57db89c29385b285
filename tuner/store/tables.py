"""The schema of the tuning log. docs/tuning-log.md describes it."""

from datetime import datetime

import sqlalchemy as sa

from tuner.store.database import metadata


def _created_at() -> sa.Column[datetime]:
    return sa.Column("created_at", sa.DateTime(timezone=True), nullable=False, default=sa.func.now())


devices = sa.Table(
    "devices",
    metadata,
    sa.Column("key", sa.String(32), primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("target", sa.String(16), nullable=False),
    sa.Column("compiler", sa.Text, nullable=False),
    sa.Column("command", sa.Text, nullable=False),
    sa.Column("description", sa.JSON, nullable=False),
    _created_at(),
)

kernels = sa.Table(
    "kernels",
    metadata,
    sa.Column("key", sa.String(32), primary_key=True),
    sa.Column("definition", sa.Text, nullable=False),
)

trials = sa.Table(
    "trials",
    metadata,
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
    sa.Column("graph_key", sa.String(32), index=True),
    sa.Index(None, "kernel_key", "device_key"),
)

duels = sa.Table(
    "duels",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("device_key", sa.String(32), sa.ForeignKey("devices.key"), nullable=False),
    sa.Column("graph_key", sa.String(32), nullable=False, index=True),
    sa.Column("generator_version", sa.Integer, nullable=False),
    sa.Column("producer", sa.Text, nullable=False),
    sa.Column("consumer", sa.Text, nullable=False),
    sa.Column("producer_kind", sa.String(16), nullable=False),
    sa.Column("consumer_kind", sa.String(16), nullable=False),
    sa.Column("how", sa.String(16), nullable=False),
    sa.Column("fused_kernels", sa.JSON, nullable=False),
    sa.Column("split_kernels", sa.JSON, nullable=False),
    sa.Column("speedup", sa.Double, nullable=False),
    sa.Column("low", sa.Double, nullable=False),
    sa.Column("high", sa.Double, nullable=False),
    sa.Column("tvm_fuses", sa.Boolean, nullable=False),
    _created_at(),
)

tunings = sa.Table(
    "tunings",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("device_key", sa.String(32), sa.ForeignKey("devices.key"), nullable=False),
    sa.Column("graph_key", sa.String(32), nullable=False),
    sa.Column("generator_version", sa.Integer, nullable=False),
    sa.Column("inputs_key", sa.String(32), nullable=False),
    sa.Column("budget", sa.Double, nullable=False),
    sa.Column("findings", sa.Text, nullable=False),
    _created_at(),
    sa.Index(None, "graph_key", "device_key"),
)

models = sa.Table(
    "models",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("target", sa.String(16), nullable=False),
    sa.Column("feature_version", sa.Integer, nullable=False),
    sa.Column("trained_on", sa.Integer, nullable=False),
    sa.Column("last_trial_id", sa.Integer, nullable=False),
    sa.Column("scores", sa.JSON, nullable=False),
    sa.Column("content", sa.LargeBinary, nullable=False),
    _created_at(),
    sa.Column("kernel_content", sa.LargeBinary),
    sa.Column("doubt_content", sa.LargeBinary),
    sa.Column("origin", sa.String(64), nullable=False, server_default="trained"),
    sa.Column("status", sa.String(16), nullable=False, server_default="spare"),
)
