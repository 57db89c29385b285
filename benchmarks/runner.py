"""The process of one system: loads it, then answers each line of input with a timed turn, as JSON."""

import os
import sys
from pathlib import Path

from pydantic import BaseModel

from benchmarks.accuracy import relative_error
from benchmarks.builder import Array
from benchmarks.clocks import median_seconds
from benchmarks.folder import Folder
from benchmarks.rows import BASELINES, MODELS, ROWS
from benchmarks.systems import SYSTEMS, Run, System
from benchmarks.workload import Sizes, Target, Workload


class Assignment(BaseModel):
    row: str
    target: Target
    ragged: bool
    sizes: Sizes
    folder: Path
    system: str
    form: str

    @staticmethod
    def of(workload: Workload, folder: Folder, system: str, form: str) -> "Assignment":
        return Assignment(
            row=workload.name,
            target=workload.target,
            ragged=workload.ragged,
            sizes=workload.sizes,
            folder=folder.path,
            system=system,
            form=form,
        )

    @property
    def workload(self) -> Workload:
        return (ROWS | BASELINES | MODELS)[self.row].workload(self.ragged, self.target, self.sizes)


class Turn(BaseModel, ser_json_inf_nan="constants"):
    ms: float
    error: float


def serve(assignment: Assignment) -> None:
    # Whatever a runtime prints must not be taken for a reply.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    folder, workload = Folder(assignment.folder), assignment.workload
    system = SYSTEMS[workload.target][assignment.system]
    run = system.load(workload, folder, assignment.form)
    answer = folder.answer()
    for _ in sys.stdin:
        print(_take_turn(system, run, answer, workload.target).model_dump_json(), file=replies, flush=True)


def _take_turn(system: System, run: Run, answer: list[Array], target: Target) -> Turn:
    seconds = median_seconds(run, target)
    return Turn(ms=seconds * 1e3, error=relative_error([system.to_host(output) for output in run()], answer))


if __name__ == "__main__":
    serve(Assignment.model_validate_json(sys.argv[1]))
