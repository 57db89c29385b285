"""`python -m benchmarks`: tunes each graph, then times its bundle against the peers."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.contest import run_contest
from benchmarks.folder import Folder
from benchmarks.machine import describe_machine
from benchmarks.markdown import as_markdown
from benchmarks.results import Results, RowResult, Tuning
from benchmarks.rows import ROWS
from benchmarks.systems import OURS, SYSTEMS
from benchmarks.tuning import earlier_tuning, tune


def main() -> int:
    arguments = _parse_arguments()
    with tempfile.TemporaryDirectory(prefix="fusetune-bench-") as scratch:
        results = _measure(arguments, arguments.work or Path(scratch))
    print(as_markdown(results))
    if arguments.json:
        arguments.json.parent.mkdir(parents=True, exist_ok=True)
        arguments.json.write_text(results.model_dump_json(indent=2) + "\n")
    return 0 if all(OURS in row.fastest_ms() for row in results.rows) else 1


def _measure(arguments: argparse.Namespace, work: Path) -> Results:
    workloads = {name: ROWS[name].workload(arguments.ragged) for name in arguments.names or ROWS}
    folders = {name: Folder.create(work, workload) for name, workload in workloads.items()}

    # All tuning comes first, while no peer's process exists.
    tunings: dict[str, Tuning | None] = {}
    for name, folder in folders.items():
        if arguments.reuse:
            tunings[name] = earlier_tuning(folder)
        else:
            print(f"Tuning {name}", file=sys.stderr)
            tunings[name] = tune(folder, arguments.budget)

    rows = []
    for name, workload in workloads.items():
        print(f"Timing {name}", file=sys.stderr)
        timings = run_contest(workload, folders[name], SYSTEMS, arguments.rounds)
        rows.append(RowResult(name=name, sizes=workload.sizes, tuning=tunings[name], timings=timings))
    return Results(machine=describe_machine(), rounds=arguments.rounds, ragged=arguments.ragged, rows=rows)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description="Tunes each graph, then times its bundle against the peers."
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(ROWS)}")
    parser.add_argument("--budget", type=float, default=30, help="seconds of tuning per graph (default: 30)")
    parser.add_argument("--ragged", action="store_true", help="use sizes that no vector width divides")
    parser.add_argument("--rounds", type=int, default=5, help="turns per system (default: 5)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure and report here")
    parser.add_argument("--work", type=Path, metavar="DIR", help="keep graphs, bundles and caches here")
    parser.add_argument("--reuse", action="store_true", help="time the bundles in --work without tuning")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in ROWS]:
        parser.error(f"no graph is named {', '.join(unknown)}; choose from {', '.join(ROWS)}")
    if arguments.rounds < 1 or not arguments.budget > 0:
        parser.error("--rounds and --budget must be positive")
    if arguments.reuse and not arguments.work:
        parser.error("--reuse needs --work")
    return arguments


if __name__ == "__main__":
    sys.exit(main())
