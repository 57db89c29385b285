"""Retrains the cost models while a worker is idle, in a process that gives way to any job or search."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

import sqlalchemy as sa

from tuner.errors import InputError
from tuner.measure.turns import is_awaited, turn_on
from tuner.settings import Settings
from tuner.store.database import connect
from tuner.store.models import ModelStore
from tuner.store.retraining import is_due, retrain
from workers import lifeline, logs

_POLL_SECONDS = 0.1
_LOOK_SECONDS = 30
"""Other workers and imports add to the log too."""

log = logging.getLogger("fusetune.trainer")


class Trainer:
    def __init__(self, engine: sa.Engine, targets: Sequence[str]) -> None:
        self._stores = [ModelStore(engine, target) for target in targets]
        self._process: subprocess.Popen[bytes] | None = None
        self._guard = threading.Lock()
        self._next_look = 0.0
        self._tried: dict[str, int] = {}
        """For each target, the log's last trial when a training was left to finish."""

    def tend(self, busy: threading.Lock) -> None:
        """To be called now and then. Starts a training if one is due, and no job holds `busy`."""
        with self._guard:
            if busy.locked() or time.monotonic() < self._next_look:
                return
            if self._process and self._process.poll() is None:
                return
            self._end_process()
            self._next_look = time.monotonic() + _LOOK_SECONDS
            for store in self._stores:
                if is_due(store) and self._tried.get(store.target) != (last := store.last_trial_id()):
                    self._tried[store.target] = last
                    self._process = lifeline.spawn("workers.trainer", store.target)
                    return

    def give_way(self) -> None:
        with self._guard:
            self._end_process()
            self._next_look = 0

    def _end_process(self) -> None:
        """A training that was cut short starts again when the worker is next idle."""
        if self._process:
            with self._process:
                self._process.kill()
            if self._process.returncode == -signal.SIGKILL:
                self._tried.clear()
            self._process = None


def _die_when_awaited() -> None:
    while not is_awaited("cpu"):
        time.sleep(_POLL_SECONDS)
    os.kill(os.getpid(), signal.SIGKILL)


def _train(target: str) -> None:
    store = ModelStore(connect(Settings().database), target)
    # Training would disturb timings on this machine, and another of its workers may just have trained.
    with turn_on("cpu"), suppress(InputError):
        threading.Thread(target=_die_when_awaited, daemon=True).start()
        if is_due(store):
            model = retrain(store).model
            log.info("model %d is trained on %d trials, and is %s", model.id, model.trained_on, model.status)


if __name__ == "__main__":
    logs.log_to_stderr()
    lifeline.when_parent_ends(lambda: os.kill(os.getpid(), signal.SIGKILL))
    _train(sys.argv[1])
