import shutil

import pytest

from tuner.store.database import connect


@pytest.fixture(scope="session")
def migrated(tmp_path_factory):
    path = tmp_path_factory.mktemp("migrated") / "log.db"
    connect(f"sqlite:///{path}").dispose()
    return path


@pytest.fixture
def new_log(migrated, tmp_path):
    engines = []

    def make():
        engines.append(connect(f"sqlite:///{shutil.copy(migrated, tmp_path / f'{len(engines)}.db')}"))
        return engines[-1]

    yield make
    for engine in engines:
        engine.dispose()


@pytest.fixture
def engine(new_log):
    return new_log()
