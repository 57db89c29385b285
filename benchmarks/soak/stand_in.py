"""Stands in for `tuner.api`, so that the CPU goes to the service. Any bytes are a graph, and its bundle holds them.

The report and the bundle both name their attempt, so that a mixture of two attempts would show.
"""

import os
import shutil
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

from tuner.report import OnProgress, Progress, Report

STORING = "storing"
"""A file in the home. An attempt adds its worker's pid, just before it stores its result."""
_STEPS, _STEP_SECONDS = 3, 0.2


@dataclass(frozen=True)
class Graph:
    name: str
    source: Path
    inputs = constants = operations = outputs = ()
    is_onnx, needs_runtime = False, None


def load_graph(source: Path, *, name: str = "graph", **_: object) -> Graph:
    return Graph(name, source)


def check_request(*_: object, **_options: object) -> None:
    pass


def tune(graph: Graph, *, export: Path, progress: OnProgress, **_: object) -> Report:
    for step in range(_STEPS):
        progress(Progress("timing", elapsed=step, budget=_STEPS, trials=step, best_ms=1))
        time.sleep(_STEP_SECONDS)
    attempt = uuid.uuid4().hex
    export.mkdir()
    shutil.copy(graph.source, export / "graph")
    (export / "attempt").write_text(attempt)
    with Path(os.environ["FUSETUNE_HOME"], STORING).open("a") as notes:
        print(os.getppid(), file=notes)
    device = {"target": "cpu", "name": "stand-in", "threads": 1}
    empty: dict[str, object] = {"plans": {}, "fusions": [], "trials": {}, "model": None}
    return Report.model_validate(
        {"graph": {"name": graph.name, "hash": ""}, "device": device, "notes": [attempt], **empty}
    )


build = tune
