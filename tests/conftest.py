import os

import pytest


@pytest.fixture(autouse=True)
def empty_log(monkeypatch, tmp_path_factory):
    """No test sees the user's log, or another test's."""
    monkeypatch.setenv("FUSETUNE_HOME", str(tmp_path_factory.mktemp("home")))
    # Tests time nothing that matters, so they need not queue for the device behind each other.
    monkeypatch.setattr("tuner.measure.turns.gettempdir", lambda: os.environ["FUSETUNE_HOME"])
    for name in ("FUSETUNE_DATABASE_URL", "FUSETUNE_SERVER", "FUSETUNE_TOKEN"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def postgres():
    from tests.postgres import Postgres  # the GPU tests run without its driver

    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'fusetune.db'}"
    return request.getfixturevalue("postgres").new_database()
