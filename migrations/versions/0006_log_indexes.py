"""What lists of a large log need: indexes that cover their filters, kernels' operators and duels' sizes."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_LISTED = "created_at", "steady_ms", "id", "status", "device_key", "kernel_key", "graph_key"
_LEADING = {
    "date": ("created_at", "id"),
    "time": ("steady_ms", "id"),
    "outcome_and_date": ("device_key", "status", "created_at", "id"),
    "outcome_and_time": ("device_key", "status", "steady_ms", "id"),
    "kernel": ("kernel_key", "device_key"),
    "graph": ("graph_key",),
}


def upgrade() -> None:
    op.drop_index("ix_trials_kernel_key_device_key")
    op.drop_index("ix_trials_graph_key")
    for name, leading in _LEADING.items():
        op.create_index(f"ix_trials_by_{name}", "trials", list(dict.fromkeys((*leading, *_LISTED))))

    op.add_column("kernels", sa.Column("is_described", sa.Boolean))
    op.create_index("ix_kernels_is_described", "kernels", ["is_described"])
    op.create_table(
        "kernel_operators",
        sa.Column("operator", sa.String(32), primary_key=True),
        sa.Column("kernel_key", sa.String(32), sa.ForeignKey("kernels.key"), primary_key=True, index=True),
        sqlite_with_rowid=False,
    )

    op.add_column("duels", sa.Column("split_bytes", sa.Double))
    op.add_column("duels", sa.Column("recomputation", sa.Double))
    for columns in (["created_at", "id"], ["producer_kind", "consumer_kind", "device_key", "id"]):
        op.create_index(f"ix_duels_{'_'.join(columns)}", "duels", columns)
