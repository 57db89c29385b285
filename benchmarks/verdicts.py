"""Sets what `predict` says on a new installation beside what `tune` then measures, row by row of the two reports.

python -m benchmarks.verdicts [--graphs N] [--style STYLE] [--budget SECONDS] [FILE[:DIMS[:PRECISION]] ...]
"""

import argparse
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import get_args

import tuner
from benchmarks.collection.real import Model
from tuner.explain.verdicts import Verdicts
from tuner.fusion.constraints import Constraints
from tuner.fusion.dataflow import Dataflow
from tuner.options import Options
from tuner.report import Fusion, Report
from tuner.search.costs import Costs
from tuner.search.estimator import Estimator
from tuner.search.history import History
from tuner.search.planner import Planner
from tuner.search.scale import Scale
from tuner.search.site import Site
from tuner.training.drawing import Style
from tuner.training.graphs import drawn_graph

_FIRST_SEED = 50_000
"""Past the starter's graphs, and short of those that `model collect` draws for a user."""
_CLEAR = 1.1


@dataclass(frozen=True)
class Case:
    """An edge whose sides `tune` timed in turn."""

    measured: float
    model: Fusion
    roofline: Fusion
    tvm_fuses: bool

    @property
    def is_clear(self) -> bool:
        return max(self.measured, 1 / self.measured) > _CLEAR


_FUSES: dict[str, Callable[[Case], bool]] = {
    "The model": lambda case: (case.model.speedup or 0) > 1,
    "The roofline": lambda case: (case.roofline.speedup or 0) > 1,
    "Always fuse": lambda _: True,
    "TVM's rule": lambda case: case.tvm_fuses,
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.verdicts", description=__doc__)
    parser.add_argument(
        "models", nargs="*", metavar="FILE[:DIMS[:PRECISION]]", help="in place of drawn graphs"
    )
    parser.add_argument("--graphs", type=int, default=120, metavar="N")
    parser.add_argument("--style", choices=get_args(Style), default="any")
    parser.add_argument("--budget", type=float, default=5, metavar="SECONDS", help="of each `tune`")
    parser.add_argument("--seed", type=int, default=_FIRST_SEED, help="of the first graph")
    options = parser.parse_intermixed_args(arguments)
    flows = [Model.parse(f"any:{text}").drawn(options.seed)[1] for text in options.models] or [
        Dataflow(drawn_graph(options.seed + number, style=options.style)) for number in range(options.graphs)
    ]
    with TemporaryDirectory() as home:
        os.environ.update(FUSETUNE_HOME=home, FUSETUNE_DATABASE_URL="")
        predicted = [tuner.predict(flow.graph, precision=flow.precision) for flow in flows]
        by_roofline = list(map(_by_roofline, flows))
        tuned = [tuner.tune(flow.graph, precision=flow.precision, budget=options.budget) for flow in flows]
    reports = zip(tuned, predicted, by_roofline, strict=True)
    print(*summary([case for each in reports for case in _cases(*each)]), sep="\n")
    if options.models:
        print("\n| Model | Predicted (ms) | Tuned (ms) |\n|---|---:|---:|")
        for before, after in zip(predicted, tuned, strict=True):
            print(f"| {after.graph.name} | {before.plans['best'].ms:.3g} | {after.plans['best'].ms:.3g} |")


def summary(cases: Sequence[Case]) -> Iterator[str]:
    clear = [case for case in cases if case.is_clear]
    wins, losses = ([case for case in clear if (case.measured > 1) == won] for won in (True, False))
    yield f"{len(cases)} edges were timed. Fusing won by over 10% in {len(wins)}, and lost in {len(losses)}.\n"
    yield "| The quicker side is named by | All | Where fusing wins | Where it loses |"
    yield "|---|---:|---:|---:|"
    for name, fuses in _FUSES.items():
        shares = (_share([fuses(c) == (c.measured > 1) for c in some]) for some in (clear, wins, losses))
        yield f"| {name} | {' | '.join(shares)} |"
    held = [
        bool(c.model.interval and c.model.interval[0] <= c.measured <= c.model.interval[1]) for c in cases
    ]
    right = [(c.model.verdict == "fuse") == (c.measured > 1) for c in clear if c.model.verdict != "tie"]
    split = _share([case.model.verdict == "split" for case in losses])
    yield f"\nThe model's interval held {_share(held)} of all the measurements."
    yield f"Of the {len(clear)} clear cases, {len(right)} got no `tie`, and {_share(right)} of those were right."
    yield f"It called {split} of the losses `split`."


def _cases(tuned: Report, predicted: Report, by_roofline: Report) -> Iterable[Case]:
    """One timing decides an edge in every layer of a model, and counts once."""
    groups, cases = list(map(set, tuned.plans["tvm"].groups)), dict[object, Case]()
    for row, model, roofline in zip(tuned.fusions, predicted.fusions, by_roofline.fusions, strict=True):
        has_two_sides = row.interval != (1, 1)
        if row.source == "measured" and row.speedup and has_two_sides:
            tvm_fuses = any({row.producer, row.consumer} <= group for group in groups)
            cases.setdefault((row.speedup, row.interval), Case(row.speedup, model, roofline, tvm_fuses))
    return cases.values()


def _by_roofline(flow: Dataflow) -> Report:
    site, scale = Site.described(Options()), Scale.of(flow)
    costs = Costs(
        flow, Estimator(site.rig.device, None, drafts=scale.is_drafted), History(site.log, reads=False)
    )
    return Verdicts(Planner(costs, Constraints(flow), scale)).report()


def _share(hits: Sequence[bool]) -> str:
    return f"{sum(hits) / len(hits):.1%}" if hits else "none"


if __name__ == "__main__":
    main()
