"""Tunes whole ONNX models, checks their bundles against ONNX Runtime, and tabulates the plans' times.

python -m benchmarks.models resnet18.onnx minilm.onnx:batch_size=1,sequence_length=128 densenet121 --budget 120

A name that is no file is a model from the `onnx` package, with random weights.
"""

import argparse
import os
import runpy
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

import tuner
from benchmarks.accuracy import relative_error
from benchmarks.shipped import with_random_weights
from tuner.report import PlanSummary

PLANS = ("unfused", "tvm", "tvm-reduce", "best")
MOST_ERROR = 1e-4


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.models", description=__doc__)
    parser.add_argument("models", nargs="+", metavar="FILE[:DIM=N,...]")
    parser.add_argument("--budget", type=float, default=120)
    options = parser.parse_args(arguments)
    print(_row(["Model", *(f"`{plan}`" for plan in PLANS), "Groups that differ", "Error", "Tune (s)"]))
    print(_row(["---", *["---:"] * (len(PLANS) + 3)]))
    errors = [_measure(model, options.budget) for model in options.models]
    return int(not all(error <= MOST_ERROR for error in errors))


def _measure(model: str, budget: float) -> float:
    file, _, sizes = model.partition(":")
    dims = {name: int(size) for name, _, size in (each.partition("=") for each in sizes.split(",") if each)}
    with TemporaryDirectory() as folder:
        os.environ.update(FUSETUNE_HOME=folder, FUSETUNE_DATABASE_URL="")
        if not Path(file).exists():
            onnx.save(with_random_weights(file), file := f"{folder}/{file}.onnx")
        bundle, start = Path(folder, "bundle"), time.perf_counter()
        report = tuner.tune(tuner.load_graph(file, dims=dims), budget=budget, export=bundle)
        seconds, error = time.perf_counter() - start, _error(file, bundle)
    plans = {str(name): plan for name, plan in report.plans.items()}
    changed = sum(group not in plans["tvm"].groups for group in plans["tvm-reduce"].groups)
    cells = [_cell(plans[name]) for name in PLANS]
    print(_row([Path(file).stem, *cells, str(changed), f"{error:.0e}", f"{seconds:.0f}"]), flush=True)
    return error


def _error(file: str, bundle: Path) -> float:
    """Integer inputs are 0 or 1, which suits tokens, masks and segments alike."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    model, random = runpy.run_path(str(bundle / "model.py"))["Model"](), np.random.default_rng(0)
    inputs = {
        each["name"]: np.asarray(
            random.integers(2, size=each["shape"])
            if "int" in each["dtype"]
            else random.normal(size=each["shape"]),
            each["dtype"],
        )
        for each in model.manifest["inputs"]
    }
    return relative_error(model(*inputs.values()), onnxruntime.InferenceSession(file).run(None, inputs))


def _cell(plan: PlanSummary) -> str:
    return f"{plan.ms:.2f}{'' if plan.source == 'measured' else ', estimated'} ({plan.kernels})"


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    raise SystemExit(main())
