"""Hands jobs to DBOS, which hands each to one worker."""

import uuid

from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions

from tuner.store.database import connect
from workers.job import Job, Submission
from workers.store import add_job

APPLICATION = "fusetune"
# By default DBOS derives the version from the code, and an upgrade would strand unfinished jobs.
APPLICATION_VERSION = "1"
WORKFLOW = "job"
# Lower runs first, so the usual priority leaves room on both sides.
_PRIORITY = 100


def queue_name(target: str) -> str:
    return f"jobs-{target}"


class Queue:
    def __init__(self, database_url: str) -> None:
        self.engine = connect(database_url)
        # Jobs may arrive before any worker has created the queue's tables.
        DBOS.migrate(database_url)
        self._client = DBOSClient(
            system_database_engine=self.engine,
            application_name=APPLICATION,
            serializer=DBOSPortableJSONSerializer(),
            retry_connection_errors=False,
        )

    def submit(self, submission: Submission) -> Job:
        """Stores a job and enqueues it, both or neither."""
        job = Job(id=uuid.uuid4().hex, status="queued")
        options: EnqueueOptions = {
            "workflow_name": WORKFLOW,
            "workflow_id": job.id,
            "queue_name": queue_name(submission.task.options.target),
            "app_version": APPLICATION_VERSION,
            "priority": _PRIORITY,
        }
        with self.engine.begin() as connection:
            add_job(connection, job.id, submission)
            self._client.enqueue_in_transaction(connection, options, job.id)
        return job
