"""Keeps a worker running beside a server, in another process so that requests cannot hold up a timing."""

import logging
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from workers import lifeline

_CHECK_SECONDS = 1
_STOP_SECONDS = 10

log = logging.getLogger("fusetune.supervisor")


@contextmanager
def supervised_worker() -> Iterator[None]:
    leaving = threading.Event()
    supervisor = threading.Thread(target=_supervise, args=(leaving,), name="supervisor")
    supervisor.start()
    try:
        yield
    finally:
        leaving.set()
        supervisor.join()


def _supervise(leaving: threading.Event) -> None:
    worker = lifeline.spawn("workers.worker")
    while not leaving.wait(_CHECK_SECONDS):
        if worker.poll() is not None:
            log.warning("the worker ended with status %d; starting another", worker.returncode)
            worker = lifeline.spawn("workers.worker")
    worker.terminate()
    try:
        worker.wait(_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        worker.kill()
        worker.wait()
