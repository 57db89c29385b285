"""How far a cost model missed on a device, by which it is corrected there, and an index for listing models."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.create_table(
        "misses",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("device_key", sa.String(32), nullable=False),
        sa.Column("generator_version", sa.Integer, nullable=False),
        sa.Column("model_id", sa.Integer, nullable=False),
        sa.Column("graph_key", sa.String(32), nullable=False),
        sa.Column("content", sa.Text, nullable=False),
    )
    op.create_index("ix_misses_device_key_model_id_id", "misses", ["device_key", "model_id", "id"])
    op.create_index("ix_models_by_target", "models", ["target", "id", "origin", "status", "created_at"])
