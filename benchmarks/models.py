"""Tunes whole ONNX models, and races the bundles of their plans with ONNX Runtime and OpenVINO.

python -m benchmarks.models resnet18.onnx minilm.onnx:batch_size=1,sequence_length=128 densenet121 --budget 120

A name that is no file is a model from the `onnx` package, with random weights.
"""

import argparse
import os
import runpy
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx

import tuner
from benchmarks.accuracy import relative_error
from benchmarks.builder import Array
from benchmarks.clocks import median_seconds, raced_in_turns
from benchmarks.floor import floor_ms, probed_host
from benchmarks.machine import allowed_cores
from benchmarks.shipped import with_random_weights
from tuner.graph.graph import Graph
from tuner.options import PlanName, Runtime
from tuner.report import Report
from tuner.runtimes.bound_model import write_bound_model
from tuner.runtimes.contestant import Contestant
from tuner.runtimes.loading import aligned, imported

PLANS: tuple[PlanName, ...] = ("tvm", "tvm-reduce", "best")
PEERS: dict[Runtime, str] = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
MOST_ERROR = 1e-4
_OUR_LOAD = "numpy", "runpy.run_path(sys.argv[1])['Model']()"
_THEIR_LOAD = "onnxruntime", "onnxruntime.InferenceSession(sys.argv[1])"
_TURN_SECONDS, _LIMIT_SECONDS, _LOADS = 0.4, 600, 3


@dataclass(frozen=True)
class Outcome:
    """Of one model."""

    name: str
    report: Report
    seconds: float
    ms: dict[str, float]
    """Of each plan, and of each peer that is right."""
    floor_ms: float
    load_ms: Sequence[float]
    """Of the best plan's bundle, and of a session of ONNX Runtime."""
    error: float

    @property
    def ratio(self) -> float | None:
        """None if no peer is right."""
        return min((self.ms[peer] / self.ms["best"] for peer in PEERS if peer in self.ms), default=None)

    def against_peers(self) -> dict[str, str]:
        peers = {name: f"{self.ms[peer]:.2f}" if peer in self.ms else "wrong" for peer, name in PEERS.items()}
        return {
            "fusetune": f"{self.ms['best']:.2f}",
            **peers,
            "Floor": f"{self.floor_ms:.2f}",
            "Best peer / ours": f"{self.ratio:.2f}x" if self.ratio else "",
            "Load: ours, ONNX Runtime's": ", ".join(f"{ms:.0f}" for ms in self.load_ms),
            "Error": f"{self.error:.0e}",
            "Tune (s)": f"{self.seconds:.0f}",
        }

    def by_plan(self) -> dict[str, str]:
        plans = self.report.plans
        return {f"`{name}`": f"{self.ms[name]:.2f} ({plans[name].kernels})" for name in PLANS} | {
            "Reported": f"{plans['best'].ms:.2f}",
            "At stake, measured": f"{_measured_share(self.report):.0%}",
            "Groups that differ": str(sum(g not in plans["tvm"].groups for g in plans["tvm-reduce"].groups)),
        }


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.models", description=__doc__)
    parser.add_argument("models", nargs="+", metavar="FILE[:DIM=N,...]")
    parser.add_argument("--budget", type=float, default=120)
    options = parser.parse_args(arguments)
    outcomes = []
    for model in options.models:
        outcomes.append(outcome := _measure(model, options.budget))
        # Should the run be cut short, these are left.
        print(outcome.name, outcome.against_peers() | outcome.by_plan(), file=sys.stderr)
    if ratios := [each.ratio for each in outcomes if each.ratio and each.error <= MOST_ERROR]:
        print(f"Geometric mean: {statistics.geometric_mean(ratios):.2f}x, over {len(ratios)} right models")
    for cells in (Outcome.against_peers, Outcome.by_plan):
        columns = list(cells(outcomes[0]))
        print("", table_row(["Model", *columns]), table_row(["---", *["---:"] * len(columns)]), sep="\n")
        print(*(table_row([each.name, *cells(each).values()]) for each in outcomes), sep="\n")
    return int(len(ratios) < len(outcomes))


def _measure(model: str, budget: float) -> Outcome:
    file, _, sizes = model.partition(":")
    dims = {name: int(size) for name, _, size in (each.partition("=") for each in sizes.split(",") if each)}
    with TemporaryDirectory() as folder, ExitStack() as processes:
        os.environ.update(FUSETUNE_HOME=folder, FUSETUNE_DATABASE_URL="")
        if not Path(file).exists():
            onnx.save(with_random_weights(file), file := f"{folder}/{file}.onnx")
        graph, start = tuner.load_graph(file, dims=dims), time.perf_counter()
        report = tuner.tune(graph, budget=budget, export=Path(folder, "best"))
        seconds, plans = time.perf_counter() - start, report.plans
        # Plans with the same groups have the same source, and share a bundle.
        same = {name: next(n for n in PLANS[::-1] if plans[n].groups == plans[name].groups) for name in PLANS}
        for name in set(same.values()) - {"best"}:
            tuner.build(graph, Path(folder, name), plan=name)
        models = {name: runpy.run_path(f"{folder}/{name}/model.py")["Model"]() for name in set(same.values())}
        inputs = made_up_inputs(models["best"].manifest["inputs"])
        runs = {name: partial(each, *inputs.values()) for name, each in models.items()}
        turns: dict[str, Callable[[], float]] = {
            name: partial(median_seconds, run, "cpu") for name, run in runs.items()
        }
        answer = _onnx_runtime(file, inputs)
        turns |= _turns_of_peers(graph, inputs, answer, Path(folder), processes)
        first, *speeds = raced_in_turns(list(turns.values()))
        ms = {name: first / speed for name, speed in zip(turns, [1, *speeds], strict=True)}
        ms |= {name: ms[twin] for name, twin in same.items()}
        floor = floor_ms(graph, probed_host())
        error = max(relative_error(run(), answer) for run in runs.values())
        loads = [_load_ms(_OUR_LOAD, f"{folder}/best/model.py"), _load_ms(_THEIR_LOAD, file)]
    return Outcome(Path(file).stem, report, seconds, ms, floor, loads, error)


def _load_ms(load: tuple[str, str], path: str) -> float:
    """In new processes, once the package is imported."""
    package, call = load
    script = (
        f"import runpy, sys, timeit, {package}; print(timeit.timeit(lambda: held.append({call}), number=1))"
    )
    command = [sys.executable, "-c", f"held = []; {script}", path]  # unloading is not timed
    return 1000 * statistics.median(float(subprocess.check_output(command)) for _ in range(_LOADS))


def _turns_of_peers(
    graph: Graph, inputs: dict[str, Array], answer: list[Array], folder: Path, processes: ExitStack
) -> dict[str, Callable[[], float]]:
    """Of those that give the answer. Each has a process, and the model with its sizes fixed."""
    files = {name: str(folder / f"input{number}.npy") for number, name in enumerate(inputs)}
    for name, value in inputs.items():
        np.save(files[name], value)
    model, turns = str(write_bound_model(graph, {}, folder)), dict[str, Callable[[], float]]()
    for peer in PEERS:
        process = Contestant("tuner.runtimes.child", peer, errors=folder / f"{peer}.log")
        processes.callback(process.stop)
        loaded = process.ask(
            "load", _LIMIT_SECONDS, model=model, inputs=files, threads=allowed_cores(), folder=str(folder)
        )
        if relative_error(list(map(np.load, loaded["outputs"])), answer) <= MOST_ERROR:
            turns[peer] = partial(process.ask, "turn", _LIMIT_SECONDS, seconds=_TURN_SECONDS)
    return turns


def _measured_share(report: Report) -> float:
    """Of the milliseconds that the edges save or lose."""
    at_stake = [(abs(row.saves_ms or 0), row.source) for row in report.fusions]
    return sum(ms for ms, source in at_stake if source == "measured") / (sum(ms for ms, _ in at_stake) or 1)


def made_up_inputs(described: Any) -> dict[str, Array]:
    """For inputs as a manifest lists them. Integers are 0 or 1, which suits tokens, masks and segments alike."""
    random, inputs = np.random.default_rng(0), {}
    for each in described:
        shape = each["shape"]
        values = random.integers(2, size=shape) if "int" in each["dtype"] else random.normal(size=shape)
        inputs[each["name"]] = aligned(np.asarray(values, each["dtype"]))
    return inputs


def _onnx_runtime(file: str, inputs: dict[str, Array]) -> list[Array]:
    onnxruntime = imported("onnxruntime")
    onnxruntime.set_default_logger_severity(3)  # it warns of each initializer that nothing reads
    return list(onnxruntime.InferenceSession(file).run(None, inputs))


def table_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    raise SystemExit(main())
