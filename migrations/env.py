"""Runs revisions on the caller's connection, inside the caller's lock and transaction."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"],
    # Lends its naming convention to the constraints that revisions create.
    target_metadata=context.config.attributes["metadata"],
)
with context.begin_transaction():
    context.run_migrations()
