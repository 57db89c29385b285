import gc
import os
import signal
from pathlib import Path
from tempfile import mkdtemp

import pytest


def pytest_configure():
    """Before NumPy is imported and any child is started."""
    # Idle threads would spin on the core that the other half of the suite needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # The two halves of the suite disturb each other, and no test depends on a time.
    os.environ["FUSETUNE_MAX_DISTURBANCE"] = "1"
    # Every fresh home would be calibrated, and predictions would follow the clock.
    os.environ["FUSETUNE_ADAPT"] = "0"
    # Or each child would compile the project again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # A shell starts a background job with SIGINT ignored, and the processes that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The tuner's caches hold millions of objects by the end, and each full collection visits them all.
    gc.set_threshold(50_000, 20, 20)
    _describe_every_host_alike()


def _describe_every_host_alike():
    """Schedules and searches follow a machine's caches and cores, and no test's outcome may."""
    from tuner.measure import host

    host._caches = lambda: (32 << 10, 1 << 20, 16 << 20)
    host.allowed_cores = lambda: 2


@pytest.fixture(scope="session", autouse=True)
def reused_work():
    from tests.reuse import reuse_builds, reuse_cubins, reuse_rooflines  # which imports NumPy

    with pytest.MonkeyPatch.context() as patch:
        reuse_builds(patch)
        reuse_cubins(patch)
        reuse_rooflines(patch)
        yield


@pytest.fixture(scope="session")
def homes(tmp_path_factory):
    return tmp_path_factory.mktemp("homes")


@pytest.fixture(autouse=True)
def empty_log(monkeypatch, homes):
    """No test sees the user's log, or another test's."""
    from tests.reuse import copied_log

    home = mkdtemp(dir=homes)  # pytest would list all the earlier folders, to number this one
    monkeypatch.setenv("FUSETUNE_HOME", home)
    # Tests time nothing that matters, so they need not queue for the device behind each other.
    monkeypatch.setenv("FUSETUNE_LOCK_DIR", os.environ["FUSETUNE_HOME"])
    for name in ("FUSETUNE_DATABASE_URL", "FUSETUNE_SERVER", "FUSETUNE_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    with copied_log(monkeypatch, Path(home)):
        yield


@pytest.fixture
def without_guards(monkeypatch):
    """Kernels never take a fallback, so the checker has real faults to find."""
    from tuner.graph.expr import const
    from tuner.graph.tensor import DType
    from tuner.lowering.lower import lower

    lower.cache_clear()
    monkeypatch.setattr("tuner.lowering.values.Values.any_of", lambda *_: const(False, DType.BOOL))
    yield
    lower.cache_clear()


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
