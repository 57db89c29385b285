"""How much of a long search's speed is had with no measuring, and with a short search. Each has an empty log.

python -m benchmarks.budgets [NAME...]
"""

import argparse
import runpy
import shutil
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

from benchmarks.accuracy import relative_error
from benchmarks.clocks import raced
from benchmarks.folder import Folder
from benchmarks.rows import ROWS
from benchmarks.tuning import earlier_tuning, tune
from benchmarks.workload import Workload

_MOST_ERROR = 1e-4


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.budgets", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all graphs")
    parser.add_argument("--short", type=float, default=10, metavar="SECONDS")
    parser.add_argument("--long", type=float, default=120, metavar="SECONDS")
    parser.add_argument(
        "--work", type=Path, metavar="DIR", help="keep the bundles here, and reuse those found"
    )
    options = parser.parse_args(arguments)
    titles = f"`tune`, {options.long:g} s (ms)", "`build`", f"`tune`, {options.short:g} s"
    print(f"| Graph | {' | '.join(titles)} | `build` took (s) |\n| --- | ---: | ---: | ---: | ---: |")
    shares = []
    with TemporaryDirectory(prefix="fusetune-bench-") as scratch:
        for name in options.names or ROWS:
            workload = ROWS[name].workload(ragged=False)
            graph = Folder.create(options.work or Path(scratch), workload)
            made = [_made(graph, workload, budget) for budget in (options.long, 0, options.short)]
            ms, *own = raced([run for run, _ in made])
            shares.append(own)
            print(f"| {name} | {ms:.3f} | {own[0]:.2f} | {own[1]:.2f} | {made[1][1]:.1f} |", flush=True)
    means = (f"**{geometric_mean(column):.2f}**" for column in zip(*shares, strict=True))
    print(f"| Geometric mean | | {' | '.join(means)} | |")


def _made(graph: Folder, workload: Workload, budget: float) -> tuple[Callable[[], object], float]:
    """A run of the bundle, and the seconds that it took to make."""
    folder = Folder(graph.path / f"{budget:g}s" / graph.path.name)
    folder.path.mkdir(parents=True, exist_ok=True)
    shutil.copy(graph.graph, folder.graph)
    tuning = earlier_tuning(folder) or tune(folder, budget, "cpu")
    if tuning.failure:
        sys.exit(f"{workload.name}: {tuning.failure}")
    run = partial(runpy.run_path(str(folder.bundle / "model.py"))["Model"](), *workload.graph.inputs.values())
    if not (error := relative_error(run(), graph.answer())) <= _MOST_ERROR:
        sys.exit(f"{workload.name}: the bundle is off by {error:.1e}")
    return run, tuning.seconds


if __name__ == "__main__":
    main()
