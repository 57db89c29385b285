"""`python -m benchmarks`: tunes each graph, then times its bundle against the peers."""

import argparse
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import tuner
from benchmarks.contest import run_contest
from benchmarks.floor import floor_ms, probed_host
from benchmarks.folder import Folder
from benchmarks.footprint import peak_mib
from benchmarks.gpu import COPY_BYTES, Gpu, measure_gpu
from benchmarks.machine import allowed_cores, describe_machine
from benchmarks.markdown import as_markdown
from benchmarks.results import Results, RowResult, Tuning
from benchmarks.rows import BASELINES, CUDA_ROWS, MODELS, ROWS
from benchmarks.systems import ONNX_RUNTIME, OURS, SYSTEMS, rivals
from benchmarks.tuning import earlier_tuning, tune
from benchmarks.workload import Row

BUDGETS = {"cpu": 30, "cuda": 25, "model": 300}
TABLES = {"graph": ROWS, "baseline": BASELINES, "model": MODELS}


def main() -> int:
    arguments = _parse_arguments()
    try:
        gpu = measure_gpu(COPY_BYTES) if arguments.target == "cuda" else None
    except (ImportError, RuntimeError) as error:
        print(f"--target cuda needs an NVIDIA GPU, and the extra cuda12 or cuda13: {error}", file=sys.stderr)
        return 3
    with tempfile.TemporaryDirectory(prefix="fusetune-bench-") as scratch:
        results = _measure(arguments, arguments.work or Path(scratch), gpu)
    print(as_markdown(results))
    if arguments.json:
        arguments.json.parent.mkdir(parents=True, exist_ok=True)
        arguments.json.write_text(results.model_dump_json(indent=2) + "\n")
    return 0 if all(OURS in row.fastest_ms() for row in results.rows) else 1


def _measure(arguments: argparse.Namespace, work: Path, gpu: Gpu | None) -> Results:
    target, baselines = arguments.target, arguments.subject == "baseline"
    budget = arguments.budget or BUDGETS.get(arguments.subject, BUDGETS[target])
    table = _table(arguments)
    workloads = {name: table[name].workload(arguments.ragged, target) for name in arguments.names or table}
    with ThreadPoolExecutor(min(allowed_cores(), 4)) as pool:  # each answer may take gigabytes
        folders = dict(
            zip(workloads, pool.map(partial(Folder.create, work), workloads.values()), strict=True)
        )

    # All tuning comes first, while no peer's process exists.
    tunings: dict[str, Tuning | None] = {}
    for name, folder in folders.items():
        if arguments.reuse:
            tunings[name] = earlier_tuning(folder)
        else:
            print(f"Tuning {name}", file=sys.stderr)
            tunings[name] = tune(folder, budget, target)

    rows, host = [], probed_host() if target == "cpu" else None
    for name, workload in workloads.items():
        print(f"Timing {name}", file=sys.stderr)
        timings = run_contest(workload, folders[name], rivals(target, baselines), arguments.rounds)
        row = RowResult.of(table[name], workload, folders[name], tunings[name], timings)
        if host:
            row.floor_ms = floor_ms(tuner.load_graph(folders[name].graph), host)
        if arguments.subject == "model":
            working = (system for system in (OURS, ONNX_RUNTIME) if system in row.fastest_ms())
            row.peak_mib = {system: peak_mib(workload, folders[name], system) for system in working}
        rows.append(row)
        # Should the run be cut short, these are left.
        print("".join(f"  {system}: {ms:.4f} ms" for system, ms in row.fastest_ms().items()), file=sys.stderr)
    return Results(
        target=target,
        machine=describe_machine(),
        gpu=gpu,
        rounds=arguments.rounds,
        ragged=arguments.ragged,
        baselines=baselines,
        rows=rows,
    )


def _table(arguments: argparse.Namespace) -> dict[str, Row]:
    return (
        CUDA_ROWS if (arguments.subject, arguments.target) == ("graph", "cuda") else TABLES[arguments.subject]
    )


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description="Tunes each graph, then times its bundle against the peers."
    )
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help=f"default: all of {', '.join(CUDA_ROWS)}; those in float16 only for cuda",
    )
    instead = parser.add_mutually_exclusive_group()
    for subject, what in {
        "baseline": "single operators against ONNX Runtime",
        "model": "whole models",
    }.items():
        described = f"time {what} instead: {', '.join(TABLES[subject])}"
        instead.add_argument(
            f"--{subject}s", dest="subject", action="store_const", const=subject, help=described
        )
    parser.set_defaults(subject="graph")
    parser.add_argument("--target", choices=SYSTEMS, default="cpu", help="default: cpu")
    parser.add_argument(
        "--budget", type=float, help="seconds of tuning for each (default: 30; 25 for cuda; 300 for models)"
    )
    parser.add_argument("--ragged", action="store_true", help="use sizes that no vector width divides")
    parser.add_argument("--rounds", type=int, default=5, help="turns per system (default: 5)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure and report here")
    parser.add_argument("--work", type=Path, metavar="DIR", help="keep graphs, bundles and caches here")
    parser.add_argument("--reuse", action="store_true", help="time the bundles in --work without tuning")
    arguments = parser.parse_args()
    subject, table = arguments.subject, _table(arguments)
    if unknown := [name for name in arguments.names if name not in table]:
        parser.error(f"no {subject} is named {', '.join(unknown)}; choose from {', '.join(table)}")
    if subject != "graph" and arguments.target != "cpu":
        parser.error(f"--{subject}s needs --target cpu")
    if arguments.rounds < 1 or not (arguments.budget is None or arguments.budget > 0):
        parser.error("--rounds and --budget must be positive")
    if arguments.reuse and not arguments.work:
        parser.error("--reuse needs --work")
    return arguments


if __name__ == "__main__":
    sys.exit(main())
