import shutil

import pytest

from tuner.store.database import connect, metadata


@pytest.fixture(scope="session")
def migrated(tmp_path_factory):
    path = tmp_path_factory.mktemp("migrated") / "log.db"
    connect(f"sqlite:///{path}").dispose()
    return path


@pytest.fixture(scope="session")
def migrated_postgresql(postgres):
    return connect(postgres.new_database())


@pytest.fixture
def new_log(migrated, tmp_path):
    engines = []

    def make():
        engines.append(connect(f"sqlite:///{shutil.copy(migrated, tmp_path / f'{len(engines)}.db')}"))
        return engines[-1]

    yield make
    for engine in engines:
        engine.dispose()


@pytest.fixture(params=["sqlite", "postgresql"])
def engine(request, new_log):
    """An empty log of each kind. Emptying a database is much quicker than making one."""
    if request.param == "sqlite":
        return new_log()
    engine = request.getfixturevalue("migrated_postgresql")
    with engine.begin() as connection:
        connection.exec_driver_sql(f"TRUNCATE {', '.join(metadata.tables)} RESTART IDENTITY CASCADE")
    return engine
