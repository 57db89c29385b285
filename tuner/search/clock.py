"""A budget of wall-clock time, and the progress made within it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from tuner.measure.turns import turn_on
from tuner.report import OnProgress, Progress

_RESERVE = 0.07


class Clock:
    def __init__(self, budget: float, on_progress: OnProgress | None = None) -> None:
        self.budget, self._on_progress = budget, on_progress
        self._start = time.monotonic()
        self.trials = 0
        self.best_ms: float | None = None

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    @property
    def reserve(self) -> float:
        """The last seconds of the budget, for the report and the bundle."""
        return _RESERVE * self.budget

    @property
    def left(self) -> float:
        """For measuring."""
        return (1 - _RESERVE) * self.budget - self.elapsed

    @contextmanager
    def turn(self, target: str, activity: str) -> Iterator[None]:
        """Has the device to itself. Waiting for it is free, or the log would claim a budget that was not spent."""
        spent, since = self.elapsed, time.monotonic()
        self.report(activity)
        with turn_on(target, lambda: self.report("waiting for another fusetune on this device", spent)):
            self._start += time.monotonic() - since
            yield

    def report(self, activity: str, elapsed: float | None = None) -> None:
        if self._on_progress:
            spent = self.elapsed if elapsed is None else elapsed
            self._on_progress(Progress(activity, spent, self.budget, self.trials, self.best_ms))
