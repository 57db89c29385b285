"""One measurement at a time on a device, across processes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import gettempdir

from filelock import FileLock


@contextmanager
def turn_on(target: str) -> Iterator[None]:
    """Whoever waits holds the gate, so a process that has just had its turn cannot jump the queue."""
    gate, device = (
        FileLock(Path(gettempdir()) / f"fusetune-{os.getuid()}-{target}.{n}") for n in ("gate", "lock")
    )
    with gate.acquire(poll_interval=0.01):
        held = device.acquire(poll_interval=0.01)
    with held:
        yield
