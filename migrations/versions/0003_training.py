"""What training needs: each trial's graph, the duels, and which model is in use."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("trials", sa.Column("graph_key", sa.String(32)))
    op.create_index("ix_trials_graph_key", "trials", ["graph_key"])
    op.create_table(
        "duels",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("device_key", sa.String(32), sa.ForeignKey("devices.key"), nullable=False),
        sa.Column("graph_key", sa.String(32), nullable=False),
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
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_index("ix_duels_graph_key", "duels", ["graph_key"])
    op.add_column("models", sa.Column("kernel_content", sa.LargeBinary))
    op.add_column("models", sa.Column("doubt_content", sa.LargeBinary))
    op.add_column("models", sa.Column("origin", sa.String(64), nullable=False, server_default="trained"))
    op.add_column("models", sa.Column("status", sa.String(16), nullable=False, server_default="spare"))
