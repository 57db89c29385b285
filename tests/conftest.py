import pytest


@pytest.fixture(autouse=True)
def empty_log(monkeypatch, tmp_path_factory):
    """No test sees the user's log, or another test's."""
    monkeypatch.setenv("FUSETUNE_HOME", str(tmp_path_factory.mktemp("home")))
    for name in ("FUSETUNE_DATABASE_URL", "FUSETUNE_SERVER"):
        monkeypatch.delenv(name, raising=False)
