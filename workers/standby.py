"""A process for the next attempt, started ahead of its job so that no job waits for imports."""

import os
import signal
import subprocess
import tempfile
import threading
from contextlib import suppress

from workers import lifeline

_CHECK_SECONDS = 0.25


class Standby:
    def __init__(self, worker_id: str) -> None:
        # Removed from here, since a process that is killed cannot tidy up.
        self._scratch = tempfile.TemporaryDirectory(prefix="fusetune-job-", ignore_cleanup_errors=True)
        self._process = lifeline.spawn("workers.attempt", worker_id, TMPDIR=self._scratch.name)

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def run(self, job_id: str, stop: threading.Event) -> int | None:
        """The process's exit status, or None if `stop` came first."""
        lifeline.tell(self._process, job_id)
        while not stop.is_set():
            with suppress(subprocess.TimeoutExpired):
                return self._process.wait(_CHECK_SECONDS)
        return None

    def close(self) -> None:
        """Ends the process and whatever it started."""
        with self._scratch, self._process, suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
