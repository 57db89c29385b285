import pytest

from tests.service.harness import Installation


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A real `fusetune serve`, with the fake tuner."""
    with Installation(tmp_path_factory.mktemp("home"), fake=True) as installation:
        yield installation.serve()
