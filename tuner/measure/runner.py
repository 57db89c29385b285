"""The parent's side of the process that runs candidates."""

import json
import select
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from tuner.measure.failure import Failure
from tuner.measure.host import available_memory

_PACKAGE_ROOT = str(Path(__file__).parents[2])
_START_CHILD = (
    "import sys; sys.path.append(sys.argv[1]); from tuner.measure.child import main; main(*sys.argv[2:])"
)


class Runner:
    """A crash or a hang costs one request: the next starts a new child."""

    def __init__(self, harness: Path, threads: int) -> None:
        self._arguments = [_PACKAGE_ROOT, str(harness), str(threads), str(available_memory())]
        self._errors = harness.with_name("stderr")
        self._child: subprocess.Popen[str] | None = None

    def ask(self, verb: str, limit: float, **arguments: object) -> Any:
        child = self._child = self._child or self._start()
        assert child.stdin and child.stdout
        with suppress(BrokenPipeError):  # reading tells why
            print(json.dumps([verb, arguments]), file=child.stdin, flush=True)
        waiting = select.poll()
        waiting.register(child.stdout, select.POLLIN)
        if not waiting.poll(1000 * limit):
            self.stop()
            raise Failure("timeout", f"running took over {limit:.1f} s")
        if answer := child.stdout.readline():
            return json.loads(answer)
        status = child.wait()
        self.stop()
        last_words = self._errors.read_text(errors="replace").strip().rpartition("\n")[2]
        raise Failure(
            "crash", (signal.strsignal(-status) if status < 0 else last_words) or f"exit status {status}"
        )

    def stop(self) -> None:
        if child := self._child:
            self._child = None
            child.kill()
            with suppress(BrokenPipeError):
                child.communicate()

    def _start(self) -> subprocess.Popen[str]:
        # Isolated, so that nothing in the user's working folder is imported.
        command = [sys.executable, "-I", "-S", "-c", _START_CHILD, *self._arguments]
        with self._errors.open("w") as errors:
            pipe = subprocess.PIPE
            return subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=errors, text=True, process_group=0
            )
