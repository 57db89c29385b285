"""Stands in for `tuner.api`. A graph is a JSON object that scripts what happens to it.

`reading` is a file that reading it waits for, and `leak` the MiB that this keeps;
`refuse`, `too_large`, `fail` and `unexportable` are messages to raise; `bug` raises a ValueError; `signal` kills the
process; `gate` is a file that the search waits for; `ms` is its time; `mib` is the size of its input;
`timings` is a file in which each turn on the device is noted; `trials` is how many to log, half on either side of
the gate. The report's one note echoes what was received.
"""

import json
import os
import subprocess
import time
from collections import namedtuple
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

from tuner.bundle.folder import move_in
from tuner.errors import InputError, TuningError, UnavailableError
from tuner.gate.baseline import parse_baseline
from tuner.gate.rule import judge
from tuner.graph.tensor import DType
from tuner.options import Options
from tuner.report import Progress, Report

Tensor = namedtuple("Tensor", "name bytes dtype", defaults=[DType.FLOAT32])
_leaked = []


def load_graph(
    source, *, name=None, format=None, dims=None, const=(), constants=None, external_data=None, runtime=None
):
    try:
        script = json.loads(_text(source))
    except ValueError as error:
        raise InputError(f"not a graph: {error}") from None
    if "refuse" in script:
        raise InputError(script["refuse"])
    _leaked.append(b"x" * (script.get("leak", 0) << 20))
    if "reading" in script:
        Path(script["reading"]).with_suffix(".reached").write_text(str(os.getpid()))
        while not Path(script["reading"]).exists():
            time.sleep(0.02)
    name = name or (source.stem if isinstance(source, Path) else "graph")
    received = {"format": format, "dims": dims, "const": list(const), "constants": _text(constants)}
    received |= {"data": {name: _text(file) for name, file in external_data.items()}} if external_data else {}
    inputs = [Tensor("x", script.get("mib", 0) << 20)]
    return SimpleNamespace(
        name=name,
        script=script,
        received=received,
        inputs=inputs,
        constants=(),
        operations=(),
        outputs=(),
        is_onnx=False,
        needs_runtime=False,
    )


def check_request(graph, inputs, options, *, tuning, baseline=None, regroup=None):
    if "too_large" in graph.script:
        raise InputError(graph.script["too_large"])


def tune(
    graph,
    *,
    inputs=None,
    export=None,
    progress=None,
    explain=None,
    on_export_error=None,
    job_id=None,
    **options,
):
    check_request(graph, inputs, options, tuning=True)
    progress(Progress("timing [b]\x1b[2J", elapsed=1, budget=options["budget"], trials=7, best_ms=2.2))
    _log_trials(graph.name, graph.script.get("trials", 0) // 2)
    if "gate" in graph.script:
        _wait_at(Path(graph.script["gate"]))
    _log_trials(graph.name, graph.script.get("trials", 0))
    if "timings" in graph.script:
        _take_turns(Path(graph.script["timings"]))
    if "signal" in graph.script:
        os.kill(os.getpid(), graph.script["signal"])
    if "fail" in graph.script:
        raise TuningError(graph.script["fail"])
    if "bug" in graph.script:
        raise ValueError("a bug")
    progress(Progress("writing the bundle", elapsed=2, budget=options["budget"], trials=9, best_ms=2.0))
    if explain:
        explain(SimpleNamespace(model_dump_json=lambda: '{"version": 1}'))
    try:
        return _answer("tune", graph, options, export, inputs=_text(inputs))
    except InputError as error:
        if not on_export_error:
            raise
        on_export_error(error)
        return _answer("tune", graph, options, None, inputs=_text(inputs))


def predict(graph, *, inputs=None, **options):
    return _answer("predict", graph, options, None)


def build(graph, export, *, inputs=None, progress=None, explain=None, **options):
    return _answer("build", graph, options, export)


def _text(file):
    try:
        return file and (file if isinstance(file, bytes) else file.read_bytes()).decode()
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None


def _wait_at(gate):
    """Keeps a child running meanwhile, as a search keeps a compiler."""
    compiler = subprocess.Popen(["sleep", "120"], process_group=0)
    gate.with_suffix(".reached").touch()
    while not gate.exists():
        time.sleep(0.02)
    compiler.kill()


def _log_trials(name, count):
    """Like the search, it skips those that are in the log."""
    if not count:
        return
    from tuner.settings import Settings
    from tuner.store.database import connect

    with connect(Settings().database).connect() as connection:
        logged = connection.exec_driver_sql(
            f"SELECT count(*) FROM fake_trials WHERE name = '{name}'"
        ).scalar()
        for number in range(logged, count):
            connection.exec_driver_sql(f"INSERT INTO fake_trials VALUES ('{name}', {number})")
            connection.commit()


def _take_turns(timings):
    from tuner.measure.turns import turn_on

    for _ in range(10):
        with turn_on("cpu"), timings.open("a", buffering=1) as notes:
            print(os.getpid(), file=notes)
            time.sleep(0.03)
            print(os.getpid(), file=notes)


def _answer(call, graph, options, export, **received):
    if (
        options["target"] == "cuda"
        and (call == "tune" or not options["arch"])
        and "FAKE_GPUS" not in os.environ
    ):
        raise UnavailableError("no CUDA device")
    if export is not None:
        if "unexportable" in graph.script:
            raise InputError(graph.script["unexportable"])
        with TemporaryDirectory() as staging:
            Path(staging, "manifest.json").write_text("{}")
            Path(staging, "model.c").write_text(f"/* {call} {options['plan']} */")
            move_in(Path(staging), Path(export))
        if "bundle_mib" in graph.script:
            os.truncate(Path(export, "model.c"), graph.script["bundle_mib"] << 20)
    chosen = Options.of(**{name: value for name, value in options.items() if name != "baseline"})
    received |= graph.received | {"call": call} | chosen.model_dump()
    ms = graph.script.get("ms", 2.2)
    plan = {"kernels": 1, "ms": ms, "source": "measured", "groups": [["rows", "total"]]}
    report = Report(
        graph={"name": graph.name, "hash": f"9f2c{ms}"},
        device={"target": options["target"], "name": os.environ.get("FAKE_CPU", "Fake"), "threads": 2},
        plans={"best": plan},
        fusions=[],
        trials={},
        model=None,
        notes=[json.dumps(received, sort_keys=True)],
    )
    return compared(report, options)


def compared(report, options):
    options = dict(options)
    if baseline := options.pop("baseline", None):
        before = baseline if isinstance(baseline, Report) else parse_baseline(_text(baseline).encode())
        report.comparison = judge(before, report, Options.of(**options))
    return report
