import sqlite3
from contextlib import closing
from pathlib import Path

from tests.store.exports import COUNTS
from tuner.store.database import connect
from tuner.store.exchange import export_log, import_log


def rows_by_table(database):
    database.row_factory = sqlite3.Row
    names = database.execute(
        "SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'alembic_version'"
    )
    return {name: list(map(dict, database.execute(f"SELECT * FROM {name}"))) for (name,) in names.fetchall()}


def test_a_database_at_revision_0002_is_upgraded_whole(tmp_path, engine):
    with closing(sqlite3.connect(tmp_path / "old.db")) as database:
        database.executescript((Path(__file__).parent / "data/revision_0002.sql").read_text())
        before = rows_by_table(database)
    upgraded = connect(f"sqlite:///{tmp_path / 'old.db'}")
    with closing(sqlite3.connect(tmp_path / "old.db")) as database:
        after = rows_by_table(database)
        assert database.execute("PRAGMA foreign_key_check").fetchall() == []
    assert len(before) == 8 and all(before.values())
    for name, rows in before.items():
        assert [{column: row[column] for column in rows[0]} for row in after[name]] == rows
    assert after["duels"] == [] and after["trials"][0]["graph_key"] is None
    assert after["models"][0]["origin"] == "trained"
    export_log(upgraded, tmp_path / "out")
    assert import_log(engine, tmp_path / "out").added == dict.fromkeys(COUNTS.keys() - {"duel"}, 1)
