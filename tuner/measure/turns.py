"""One measurement at a time on a device, across processes, users, and containers that share a home."""

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from tuner.settings import Settings

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


@contextmanager
def turn_on(target: str, still_waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Whoever waits holds the gate, so a process that has just had its turn cannot jump the queue."""

    def acquire(stem: Path, name: str) -> AbstractContextManager[object]:
        lock = _lock(stem, name)
        while True:
            try:
                return lock.acquire(timeout=1, poll_interval=0.01)
            except Timeout:
                still_waiting()

    with ExitStack() as held:
        for stem in _stems(target):
            with acquire(stem, "gate"):
                held.enter_context(acquire(stem, "lock"))
        yield


def is_awaited(target: str) -> bool:
    """Whether another process waits for its turn."""
    try:
        for stem in _stems(target):
            with _lock(stem, "gate").acquire(blocking=False):
                pass
    except Timeout:
        return True
    return False


def _stems(target: str) -> list[Path]:
    """The machine's folder comes first, for all alike. It is not TMPDIR, which differs from job to job."""
    folders = Path(os.environ.get("FUSETUNE_LOCK_DIR") or "/tmp"), Settings().home.expanduser() / "locks"
    for folder in folders:
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
    usable = dict.fromkeys(folder.resolve() for folder in folders if os.access(folder, os.W_OK))
    return [folder / f"fusetune-{_machine()}-{target}" for folder in usable]


@cache
def _machine() -> str:
    """The same in all of a machine's containers, and different on machines that share a home over a network."""
    return _BOOT_ID.read_text()[:8] if _BOOT_ID.exists() else socket.gethostname()


def _lock(stem: Path, name: str) -> BaseFileLock:
    return FileLock(f"{stem}.{name}", mode=0o666)
