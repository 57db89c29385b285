"""The table of tokens."""

import sqlalchemy as sa

from tuner.store.database import metadata

tokens = sa.Table(
    "tokens",
    metadata,
    sa.Column("name", sa.String(64), primary_key=True),
    sa.Column("scope", sa.String(16), nullable=False),
    sa.Column("digest", sa.String(64), nullable=False, unique=True, doc="SHA-256 of the secret"),
    sa.Column("created_at", sa.DateTime(timezone=True), nullable=False, default=sa.func.now()),
)
