"""Alembic revisions, named versions/NNNN_subject.py. `tuner.store.database.connect` applies them."""
