"""The process of one system: loads it, then answers each line of input with a timed turn, as JSON."""

import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from benchmarks.accuracy import relative_error
from benchmarks.builder import Array
from benchmarks.folder import Folder
from benchmarks.rows import ROWS
from benchmarks.systems import SYSTEMS, Run

WARM_UP_SECONDS = 0.1
TURN_SECONDS = 0.3
MIN_CALLS = 3


class Assignment(BaseModel):
    row: str
    ragged: bool
    folder: Path
    system: str
    form: str


class Turn(BaseModel, ser_json_inf_nan="constants"):
    ms: float
    error: float


def serve(assignment: Assignment) -> None:
    # Whatever a runtime prints must not be taken for a reply.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    folder = Folder(assignment.folder)
    workload = ROWS[assignment.row].workload(assignment.ragged)
    run = SYSTEMS[assignment.system].load(workload, folder, assignment.form)
    answer = folder.answer()
    for _ in sys.stdin:
        print(_take_turn(run, answer).model_dump_json(), file=replies, flush=True)


def _take_turn(run: Run, answer: list[Array]) -> Turn:
    _time_calls(run, WARM_UP_SECONDS)
    seconds = statistics.median(_time_calls(run, TURN_SECONDS))
    return Turn(ms=seconds * 1e3, error=relative_error([np.asarray(output) for output in run()], answer))


def _time_calls(run: Run, duration: float) -> list[float]:
    times: list[float] = []
    deadline = time.perf_counter() + duration
    while (start := time.perf_counter()) < deadline or len(times) < MIN_CALLS:
        run()
        times.append(time.perf_counter() - start)
    return times


if __name__ == "__main__":
    serve(Assignment.model_validate_json(sys.argv[1]))
