from datetime import datetime

import pytest
import sqlalchemy as sa

from tests.service.fake import api as fake
from tuner.options import Options
from workers import heartbeat
from workers.job import Submission, Task
from workers.queue import Queue
from workers.store import Claim, find_bundle, find_job
from workers.tables import job_files, jobs, workers

SUBMISSION = Submission(
    Task(name="bag", dims={"N": 4}, options=Options(budget=2)), b"{}", constants=b"\0\xff"
)
REPORT = fake.predict(fake.load_graph(b"{}"), target="cpu")


@pytest.fixture
def queue(tmp_path):
    return Queue(f"sqlite:///{tmp_path / 'jobs.db'}")


def rows(queue, query):
    with queue.engine.connect() as connection:
        return connection.execute(query).all()


def test_a_submission_is_stored_whole_and_queued_as_json(queue):
    job = queue.submit(SUBMISSION)
    assert Claim(queue.engine, job.id, "a").submission() == SUBMISSION
    queued = sa.text("SELECT workflow_uuid, status, serialization, application_version FROM workflow_status")
    assert rows(queue, queued) == [(job.id, "ENQUEUED", "portable_json", "1")]


def test_a_job_that_cannot_be_queued_is_not_stored(queue):
    with queue.engine.begin() as connection:
        connection.exec_driver_sql("DROP TABLE workflow_status")
    with pytest.raises(sa.exc.OperationalError):
        queue.submit(SUBMISSION)
    assert rows(queue, jobs.select()) == rows(queue, job_files.select()) == []


def test_only_the_latest_claim_ends_a_job_and_only_once(queue):
    job_id = queue.submit(SUBMISSION).id
    stale, current = Claim(queue.engine, job_id, "a"), Claim(queue.engine, job_id, "b")
    assert (stale.take(), current.take()) == (1, 2)
    stale.finish(REPORT, b"stale")
    current.finish(REPORT, b"current")
    current.finish(REPORT, b"again")
    current.fail("too late", 4)
    assert stale.take() is None
    assert find_job(queue.engine, job_id).outcome() == REPORT
    assert find_bundle(queue.engine, job_id) == b"current"


def test_workers_that_left_or_fell_silent_are_dead_and_their_jobs_wait_again(queue):
    job_ids = {}
    for worker in ("alive", "left", "silent"):
        heartbeat.beat(queue.engine, worker)
        job_ids[worker] = queue.submit(SUBMISSION).id
        Claim(queue.engine, job_ids[worker], worker).take()
    heartbeat.leave(queue.engine, "left")
    with queue.engine.begin() as connection:
        connection.execute(
            workers.update().where(workers.c.id == "silent").values(seen_at=datetime(2000, 1, 1))
        )
    heartbeat.beat(queue.engine, "alive")

    dead = heartbeat.find_dead(queue.engine)
    assert sorted(dead) == ["left", "silent"]
    heartbeat.forget(queue.engine, dead)
    assert [find_job(queue.engine, job).status for job in job_ids.values()] == ["running", "queued", "queued"]
    assert rows(queue, sa.select(workers.c.id)) == [("alive",)]
