"""Takes jobs from the queue, one at a time, and takes over those of workers that died."""

import logging
import os
import signal
import threading
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import get_args

from dbos import DBOS, DBOSPortableJSONSerializer
from sqlalchemy.exc import OperationalError

from tuner.errors import TuningError
from tuner.options import Options
from tuner.settings import Settings
from tuner.store.database import connect
from workers import heartbeat, lifeline, logs
from workers.queue import APPLICATION, APPLICATION_VERSION, WORKFLOW, queue_name
from workers.standby import Standby
from workers.store import Claim
from workers.trainer import Trainer

TARGETS: tuple[str, ...] = get_args(Options.model_fields["target"].annotation)
MAX_ATTEMPTS = 3
_POLL_SECONDS = 0.5

log = logging.getLogger("fusetune.worker")


class Worker:
    """DBOS is a singleton, so a process runs one of these, once."""

    def __init__(self, targets: Sequence[str] = TARGETS) -> None:
        self._id = uuid.uuid4().hex
        self._url = Settings().database
        self._engine = connect(self._url)
        self._queues = [queue_name(target) for target in targets]
        # DBOS limits concurrency per queue, and a worker may listen to several.
        self._busy = threading.Lock()
        self._stopping = threading.Event()
        self._standby = Standby(self._id)
        self._trainer = Trainer(self._engine, targets)

    def run(self) -> None:
        """Works until SIGINT or SIGTERM, then returns any unfinished job to the queue."""
        for stop_signal in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop_signal, signal.default_int_handler)
        try:
            heartbeat.beat(self._engine, self._id)
            self._launch()
            log.info("worker %s is taking jobs", self._id)
            self._keep_watch()
        except KeyboardInterrupt:
            pass
        finally:
            self._stop()

    def _launch(self) -> None:
        DBOS(
            config={
                "name": APPLICATION,
                "application_version": APPLICATION_VERSION,
                "executor_id": self._id,
                "system_database_url": self._url,
                "serializer": DBOSPortableJSONSerializer(),
                "log_level": "WARNING",
            }
        )

        @DBOS.step(
            name="attempt",
            retries_allowed=True,
            should_retry=lambda error: isinstance(error, OperationalError),
            max_attempts=1000,
            max_interval_seconds=10,
        )
        def attempt(job_id: str) -> None:
            with self._busy:
                self._trainer.give_way()
                self._take(Claim(self._engine, job_id, self._id))

        # `_take` limits attempts: DBOS would count orderly restarts too, and give the job no reason.
        @DBOS.workflow(name=WORKFLOW, max_recovery_attempts=None)
        def job(job_id: str) -> None:
            attempt(job_id)

        DBOS.listen_queues(self._queues)
        DBOS.launch()
        for queue in self._queues:
            DBOS.register_queue(queue, worker_concurrency=1, polling_interval_sec=_POLL_SECONDS)

    def _take(self, claim: Claim) -> None:
        number = claim.take()
        if number is None:
            return
        if number > MAX_ATTEMPTS:
            message = (
                f"gave up after {MAX_ATTEMPTS} attempts: each time, the worker died or lost the database"
            )
            claim.fail(message, TuningError.exit_status)
            return
        log.info("job %s started", claim.job_id)
        status = self._run_attempt(claim)
        if status is None:
            claim.give_back()
            log.info("job %s is left for another worker", claim.job_id)
            # DBOS records any Exception as the workflow's end; this leaves it pending, to be recovered.
            raise SystemExit
        # Takes effect only if the attempt recorded no outcome of its own.
        claim.fail(_explain_exit(status), TuningError.exit_status)
        log.info("job %s ended", claim.job_id)

    def _run_attempt(self, claim: Claim) -> int | None:
        """The exit status of the attempt's process, or None if it had to be cut short."""
        if not self._standby.is_alive():
            self._renew_standby()
        try:
            return self._standby.run(claim.job_id, self._stopping)
        finally:
            self._renew_standby()

    def _renew_standby(self) -> None:
        self._standby.close()
        self._standby = Standby(self._id)

    def _keep_watch(self) -> None:
        judge_from = time.monotonic()
        while True:
            try:
                heartbeat.beat(self._engine, self._id)
                if time.monotonic() >= judge_from and (dead := heartbeat.find_dead(self._engine)):
                    DBOS.recover_workflows(dead)
                    heartbeat.forget(self._engine, dead)
                self._trainer.tend(self._busy)
            except OperationalError as error:
                log.warning("the database is unavailable: %s", error.orig)
                # After an outage every worker looks dead, until it has had time to beat again.
                judge_from = time.monotonic() + heartbeat.DEAD_AFTER_SECONDS
            time.sleep(heartbeat.BEAT_SECONDS)

    def _stop(self) -> None:
        for stop_signal in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop_signal, signal.SIG_IGN)
        # In this order, so that no new job is dequeued in place of the one given back.
        DBOS.destroy()
        self._stopping.set()
        with self._busy, suppress(OperationalError):
            self._standby.close()
            self._trainer.give_way()
            heartbeat.leave(self._engine, self._id)


def _explain_exit(status: int) -> str:
    if status == -signal.SIGKILL:
        return "the job's process was killed, perhaps for want of memory"
    if status < 0:
        return f"the job's process crashed: {signal.strsignal(-status)}"
    return "the job ended with an internal error; the worker's log has the details"


if __name__ == "__main__":
    logs.log_to_stderr()
    lifeline.when_parent_ends(lambda: os.kill(os.getpid(), signal.SIGTERM))
    Worker().run()
