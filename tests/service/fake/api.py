"""Stands in for `tuner.api`. A graph is a JSON object that scripts what happens to it.

`refuse`, `too_large` and `fail` are messages to raise; `bug` raises a ValueError; `signal` kills the
process; `gate` is a file that the search waits for. The report's one note echoes what was received.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

from tuner.errors import InputError, TuningError, UnavailableError
from tuner.options import Options
from tuner.report import Progress, Report


def load_graph(source, *, name=None, format=None, dims=None, const=(), constants=None):
    try:
        script = json.loads(_text(source))
    except ValueError as error:
        raise InputError(f"not a graph: {error}") from None
    if "refuse" in script:
        raise InputError(script["refuse"])
    name = name or (source.stem if isinstance(source, Path) else "graph")
    received = {"format": format, "dims": dims, "const": list(const), "constants": _text(constants)}
    return SimpleNamespace(name=name, script=script, received=received, operations=())


def check_request(graph, inputs, options, *, tuning):
    if "too_large" in graph.script:
        raise InputError(graph.script["too_large"])


def tune(graph, *, inputs=None, export=None, progress=None, explain=None, **options):
    check_request(graph, inputs, options, tuning=True)
    progress(Progress("timing [b]\x1b[2J", elapsed=1, budget=options["budget"], trials=7, best_ms=2.2))
    if "gate" in graph.script:
        _wait_at(Path(graph.script["gate"]))
    if "signal" in graph.script:
        os.kill(os.getpid(), graph.script["signal"])
    if "fail" in graph.script:
        raise TuningError(graph.script["fail"])
    if "bug" in graph.script:
        raise ValueError("a bug")
    return _answer("tune", graph, options, export, inputs=_text(inputs))


def predict(graph, *, inputs=None, **options):
    return _answer("predict", graph, options, None)


def build(graph, export, *, inputs=None, explain=None, **options):
    return _answer("build", graph, options, export)


def _text(file):
    try:
        return file and (file if isinstance(file, bytes) else file.read_bytes()).decode()
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None


def _wait_at(gate):
    """Keeps a child running meanwhile, as a search keeps a compiler."""
    compiler = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"])
    gate.with_suffix(".reached").touch()
    while not gate.exists():
        time.sleep(0.02)
    compiler.kill()


def _answer(call, graph, options, export, **received):
    if options["target"] == "cuda" and (call == "tune" or not options["arch"]):
        raise UnavailableError("no CUDA device")
    if export is not None:
        Path(export).mkdir(parents=True, exist_ok=True)
        Path(export, "model.c").write_text(f"/* {call} {options['plan']} */")
    received |= graph.received | {"call": call} | Options.of(**options).model_dump()
    plan = {"kernels": 1, "ms": 2.2, "source": "measured", "groups": [["rows", "total"]]}
    return Report(
        graph={"name": graph.name, "hash": "9f2c"},
        device={"target": options["target"], "name": "Fake", "threads": 2},
        plans={"best": plan},
        fusions=[],
        trials={},
        model=None,
        notes=[json.dumps(received, sort_keys=True)],
    )
