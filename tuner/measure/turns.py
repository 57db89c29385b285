"""One measurement at a time on a device, across processes."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import gettempdir

from filelock import BaseFileLock, FileLock, Timeout


@contextmanager
def turn_on(target: str, still_waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Whoever waits holds the gate, so a process that has just had its turn cannot jump the queue."""

    def acquire(name: str) -> AbstractContextManager[object]:
        lock = _lock(target, name)
        while True:
            try:
                return lock.acquire(timeout=1, poll_interval=0.01)
            except Timeout:
                still_waiting()

    with acquire("gate"):
        held = acquire("lock")
    with held:
        yield


def is_awaited(target: str) -> bool:
    """Whether another process waits for its turn."""
    try:
        with _lock(target, "gate").acquire(blocking=False):
            return False
    except Timeout:
        return True


def _lock(target: str, name: str) -> BaseFileLock:
    return FileLock(Path(gettempdir()) / f"fusetune-{os.getuid()}-{target}.{name}")
