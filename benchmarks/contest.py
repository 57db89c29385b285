"""Times the systems on one row. They take turns, and all but one are stopped: idle thread pools spin."""

import os
import select
import signal
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from benchmarks.folder import Folder
from benchmarks.results import Timing
from benchmarks.runner import Assignment, Turn
from benchmarks.systems import OURS, SYSTEMS
from benchmarks.workload import Workload

TURN_LIMIT_SECONDS = 900  # The first turn includes compilation.

ENVIRONMENT = {
    # Freed memory stays in the heap, so that nobody is timed on page faults.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**36),
    "ORT_DISABLE_TELEMETRY": "1",
    "TORCHINDUCTOR_FREEZING": "1",
}


def run_contest(workload: Workload, folder: Folder, systems: Iterable[str], rounds: int) -> list[Timing]:
    timings = [
        Timing(system=system, form=form, missing=_what_is_missing(system, workload, folder))
        for system in systems
        for form in SYSTEMS[workload.target][system].forms(workload)
    ]
    with ExitStack() as stack:
        entrants = [
            stack.enter_context(_enter(timing, workload, folder)) for timing in timings if not timing.missing
        ]
        # They import and load side by side, but compile and autotune alone.
        for entrant in entrants:
            entrant.warm_up()
        for round_number in range(rounds):
            # Nobody always follows the same rival.
            for entrant in reversed(entrants) if round_number % 2 else entrants:
                entrant.take_turn()
    return timings


def _what_is_missing(system: str, workload: Workload, folder: Folder) -> str | None:
    if system == OURS and not (folder.bundle / "model.py").exists():
        return "no bundle was exported"
    package = SYSTEMS[workload.target][system].package
    return None if find_spec(package) else f"{package} is not installed"


class _Entrant:
    """One runner process, which is stopped except during its turns."""

    def __init__(self, timing: Timing, process: subprocess.Popen[bytes], log: Path) -> None:
        self._timing = timing
        self._process = process
        self._log = log

    def warm_up(self) -> None:
        self._request_turn()

    def take_turn(self) -> None:
        if not self._timing.failure and (turn := self._request_turn()):
            self._timing.rounds_ms.append(turn.ms)

    def send_signal(self, number: signal.Signals) -> None:
        # To the whole group, since a compiler keeps helper processes.
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def _request_turn(self) -> Turn | None:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        self.send_signal(signal.SIGCONT)
        with suppress(BrokenPipeError):  # A dead runner is noticed below.
            requests.write(b"\n")
        if not select.select([replies], [], [], TURN_LIMIT_SECONDS)[0]:
            self._fail(f"no answer in {TURN_LIMIT_SECONDS} s")
            return None
        if not (reply := replies.readline()):
            status = self._process.wait()
            last_line = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
            self._fail(f"exit status {status}: {last_line}")
            return None
        self.send_signal(signal.SIGSTOP)
        turn = Turn.model_validate_json(reply)
        self._timing.error = max(turn.error, self._timing.error or 0)
        return turn

    def _fail(self, cause: str) -> None:
        self._timing.failure = cause
        self.send_signal(signal.SIGKILL)


@contextmanager
def _enter(timing: Timing, workload: Workload, folder: Folder) -> Iterator[_Entrant]:
    assignment = Assignment.of(workload, folder, timing.system, timing.form)
    log = folder.path / f"{timing.system}-{timing.form}.log".lower().replace(" ", "")
    inductor_cache = {"TORCHINDUCTOR_CACHE_DIR": str(folder.path.parent / "inductor")}
    with (
        log.open("w") as errors,
        subprocess.Popen(
            [sys.executable, "-m", "benchmarks.runner", assignment.model_dump_json()],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            cwd=Path(__file__).parent.parent,
            env=os.environ | ENVIRONMENT | inductor_cache,
            # Should the harness be killed, the kernel hangs up on its orphaned, stopped groups.
            process_group=0,
        ) as process,
    ):
        entrant = _Entrant(timing, process, log)
        try:
            yield entrant
        finally:
            entrant.send_signal(signal.SIGKILL)
