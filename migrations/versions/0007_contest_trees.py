"""A cost model also has trees that judge both sides of a fusion at once."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("models", sa.Column("contest_content", sa.LargeBinary))
