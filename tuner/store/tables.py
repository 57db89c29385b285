"""The schema of the tuning log. docs/tuning-log.md describes it."""

from datetime import datetime

import sqlalchemy as sa

from tuner.store.database import metadata


def _created_at() -> sa.Column[datetime]:
    return sa.Column("created_at", sa.DateTime(timezone=True), nullable=False, default=sa.func.now())


def _covering(name: str, *leading: str) -> sa.Index:
    """Holds all that trials are filtered and sorted by, so no plan reads their long rows to pass over them."""
    listed = "created_at", "steady_ms", "id", "status", "device_key", "kernel_key", "graph_key"
    return sa.Index(f"ix_trials_by_{name}", *dict.fromkeys((*leading, *listed)))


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
    sa.Column("is_described", sa.Boolean, index=True, doc="NULL until its operators are listed"),
)

kernel_operators = sa.Table(
    "kernel_operators",
    metadata,
    sa.Column("operator", sa.String(32), primary_key=True),
    sa.Column("kernel_key", sa.String(32), sa.ForeignKey("kernels.key"), primary_key=True, index=True),
    sqlite_with_rowid=False,
)

runs = sa.Table(
    "runs",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("graph_key", sa.String(32), nullable=False),
    sa.Column("job_id", sa.String(32), index=True),
    _created_at(),
    sa.Index(None, "name", "graph_key"),
    sa.Index(None, "graph_key", "created_at", "id"),
)

graph_kernels = sa.Table(
    "graph_kernels",
    metadata,
    sa.Column("graph_key", sa.String(32), primary_key=True),
    sa.Column("kernel_key", sa.String(32), primary_key=True, index=True),
    sqlite_with_rowid=False,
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
    sa.Column("graph_key", sa.String(32)),
    sa.Column("run_id", sa.Integer, doc="NULL unless `tune` measured it with this log"),
    sa.Index("ix_trials_by_run", "run_id", "device_key", "status", "id"),
    _covering("date", "created_at", "id"),
    _covering("time", "steady_ms", "id"),
    _covering("outcome_and_date", "device_key", "status", "created_at", "id"),
    _covering("outcome_and_time", "device_key", "status", "steady_ms", "id"),
    _covering("kernel", "kernel_key", "device_key"),
    _covering("graph", "graph_key"),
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
    sa.Column("split_bytes", sa.Double, doc="NULL until it is worked out; 0 if a split kernel is missing"),
    sa.Column("recomputation", sa.Double, doc="NULL if a kernel has no passing trial"),
    sa.Column("run_id", sa.Integer, index=True),
    sa.Index(None, "created_at", "id"),
    sa.Index(None, "producer_kind", "consumer_kind", "device_key", "id"),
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
    sa.Column("contest_content", sa.LargeBinary),
    sa.Index("ix_models_by_target", "target", "id", "origin", "status", "created_at"),
)

misses = sa.Table(
    "misses",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("device_key", sa.String(32), nullable=False),
    sa.Column("generator_version", sa.Integer, nullable=False),
    sa.Column("model_id", sa.Integer, nullable=False),
    sa.Column("graph_key", sa.String(32), nullable=False),
    sa.Column("content", sa.Text, nullable=False),
    sa.Index(None, "device_key", "model_id", "id"),
)
