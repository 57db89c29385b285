"""`python -m benchmarks.overhead`: what a bundle's call costs, and how quickly small graphs get their trials."""

import os
import runpy
import subprocess
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import psutil

import tuner
from benchmarks.builder import GraphBuilder
from benchmarks.clocks import median_seconds
from benchmarks.rows import ROWS
from tuner.graph.graph import Graph

_CALLS = 10_000_000
_CALLER = f"""#include "model.h"
int main(void) {{
    static _Alignas(64) float x[16], y[16], sum[16];
    model *const m = model_create(2, 0);
    for (long n = 0; n < {_CALLS}; n++) model_run(m, (const void *[]){{x, y}}, (void *[]){{sum}});
}}
"""
_SMALL = {"add_layernorm": (64, 256), "transpose_sum": (32, 32, 16), "mlp": (16, 64, 128)}
_BUDGET = 15


def main() -> None:
    with TemporaryDirectory() as name:
        os.environ.update(FUSETUNE_HOME=name, FUSETUNE_DATABASE_URL="")
        _time_calls(Path(name))
        for row, sizes in _SMALL.items():
            graph = _loaded(ROWS[row].workload(False, sizes=sizes).graph, Path(name))
            start = time.perf_counter()
            trials = tuner.tune(graph, budget=_BUDGET).trials.measured
            print(f"{row} {sizes}: {trials / (time.perf_counter() - start):.1f} trials a second")


def _time_calls(folder: Path) -> None:
    """Of a kernel so small that all of its time counts as overhead."""
    g, bundle = GraphBuilder("tiny"), folder / "bundle"
    g.node("sum", "Add", *(g.input(name, np.zeros(16, np.float32)) for name in "xy"))
    tuner.build(_loaded(g, folder), bundle)
    threads = psutil.Process().num_threads()
    call = partial(runpy.run_path(str(bundle / "model.py"))["Model"](), *g.inputs.values())
    print(f"From Python: {1e6 * median_seconds(call, 'cpu'):.1f} µs")
    print(f"Threads started: {psutil.Process().num_threads() - threads}")
    (bundle / "caller.c").write_text(_CALLER)
    subprocess.run(["cc", "-O2", "caller.c", "./libmodel.so", "-o", "caller"], cwd=bundle, check=True)
    start = time.perf_counter()
    subprocess.run(["./caller"], cwd=bundle, check=True)
    print(f"From C: {1e6 * (time.perf_counter() - start) / _CALLS:.3f} µs")


def _loaded(graph: GraphBuilder, folder: Path) -> Graph:
    onnx.save(graph.model(), path := folder / f"{graph.name}.onnx")
    return tuner.load_graph(path)


if __name__ == "__main__":
    main()
