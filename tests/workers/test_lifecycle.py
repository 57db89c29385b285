"""Servers and workers that are stopped or killed in the middle of a job."""

import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from tests.service.harness import PATIENCE, Gate, Installation, eventually, has_ended
from tuner.store.database import connect
from workers.store import find_job
from workers.tables import jobs, workers


@pytest.fixture
def installation(tmp_path):
    with Installation(tmp_path, fake=True) as installation:
        yield installation


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "gate")


def execute(installation, statement):
    with connect(installation.database).begin() as connection:
        connection.execute(statement)


def skip_the_wait_for_missed_beats(installation):
    execute(installation, workers.update().values(seen_at=datetime(2000, 1, 1)))


def test_however_serve_ends_it_leaves_no_child_and_its_job_survives(installation, gate):
    server = installation.serve()
    job_id = server.submit(gate.graph)
    for ending in (signal.SIGTERM, signal.SIGINT, signal.SIGKILL):
        gate.wait_until_reached()
        children = server.descendants()
        assert len(children) == 3, "a worker, an attempt and its compiler"
        server.process.send_signal(ending)
        assert server.process.wait(PATIENCE) == (-ending if ending == signal.SIGKILL else 0)
        eventually(lambda children=children: all(map(has_ended, children)))
        assert find_job(connect(installation.database), job_id).status == "queued"
        assert "Traceback" not in server.log.read_text()
        server = installation.serve()
    gate.open()
    assert server.job(job_id)["status"] == "done"


def test_serve_replaces_a_killed_worker_and_the_job_goes_on(installation, gate):
    server = installation.serve()
    job_id = server.submit(gate.graph)
    gate.wait_until_reached()
    worker, *its_children = server.descendants()
    worker.kill()
    eventually(lambda: all(map(has_ended, its_children)))
    skip_the_wait_for_missed_beats(installation)
    gate.open()
    assert server.job(job_id)["status"] == "done"


def test_workers_take_only_their_target_and_give_up_on_a_job_that_kills_them(installation):
    server = installation.serve("--no-worker")
    for_cuda, deadly, sound = server.submit({}, target="cuda"), server.submit({}), server.submit({})
    execute(installation, jobs.update().where(jobs.c.id == deadly).values(attempts=3))
    assert not server.descendants()

    worker = installation.start("worker", "--target", "cpu")
    assert "gave up after 3 attempts" in server.job(deadly)["error"]
    assert server.job(sound)["status"] == "done"

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(server.job, for_cuda)
        worker.process.terminate()
        assert worker.process.wait(PATIENCE) == 0
        assert server.job(for_cuda, wait=0.5)["status"] == "queued"
        server.process.terminate()
        assert waiting.result()["status"] == "queued", "a stopping server answers those who wait"
