"""A budget of wall-clock time, and the progress made within it."""

import time

from tuner.report import OnProgress, Progress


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
    def left(self) -> float:
        return self.budget - self.elapsed

    def report(self, activity: str) -> None:
        if self._on_progress:
            self._on_progress(Progress(activity, self.elapsed, self.budget, self.trials, self.best_ms))
