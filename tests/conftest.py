import os

import pytest


@pytest.fixture(autouse=True)
def empty_log(monkeypatch, tmp_path_factory):
    """No test sees the user's log, or another test's."""
    monkeypatch.setenv("FUSETUNE_HOME", str(tmp_path_factory.mktemp("home")))
    # Tests time nothing that matters, so they need not queue for the device behind each other.
    monkeypatch.setattr("tuner.measure.turns.gettempdir", lambda: os.environ["FUSETUNE_HOME"])
    for name in ("FUSETUNE_DATABASE_URL", "FUSETUNE_SERVER"):
        monkeypatch.delenv(name, raising=False)
