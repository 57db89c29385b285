"""Measures a real model's kernels and edges as they run there: with its layouts, its values and its cold weights."""

from __future__ import annotations

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import zip_longest
from math import exp, inf, log
from pathlib import Path
from statistics import median

import tuner
from benchmarks.collection.journal import PlanKernel, WholePlan
from tuner.dims import Dim, label, parse_dims
from tuner.errors import InputError
from tuner.fusion.dataflow import Dataflow, Edge
from tuner.fusion.partition import Partition
from tuner.fusion.plan import Plan
from tuner.measure.measurer import LabMeasurer
from tuner.measure.statistics import FEWEST_ROUNDS
from tuner.options import Options, Precision
from tuner.search.assembly import distinct
from tuner.search.contest import Contest
from tuner.search.trials import Candidate
from tuner.training.campaign import Campaign

_AT_A_TIME = 8
"""Contests, whose kernels are compiled together."""


@dataclass(frozen=True)
class Model:
    family: str
    file: Path
    dims: Mapping[str, Dim]
    precision: Precision

    @staticmethod
    def parse(text: str) -> Model:
        """From `FAMILY:FILE[:DIM=N,DIM=LOW..HIGH[:PRECISION]]`."""
        family, file, dims, precision, *_ = *text.split(":", 3), "", "", ""
        if not (family and Path(file).is_file()):
            raise InputError(f"expected FAMILY:FILE[:DIMS[:PRECISION]] with a file that exists, not {text!r}")
        chosen = Options.of(precision=precision or "float32").precision
        return Model(family, Path(file), parse_dims(filter(None, dims.split(","))), chosen)

    def drawn(self, seed: int) -> tuple[str, Dataflow]:
        """With a size from each range, evenly spread in its logarithm. The text names it."""
        chance = random.Random(seed)
        dims = {
            name: size
            if isinstance(size, int)
            else round(exp(chance.uniform(*(log(end + 1) for end in size)))) - 1
            for name, size in self.dims.items()
        }
        flow = Dataflow(tuner.load_graph(self.file, dims=dims), self.precision)
        return f"{self.file.stem} {label(dims)}".strip(), flow


def measure_edges(campaign: Campaign, plan: Plan, has_time: Callable[[], bool]) -> None:
    contests = _contests(campaign, plan)
    for first in range(0, len(contests), _AT_A_TIME):
        campaign.measure(contests[first : first + _AT_A_TIME])
        if not has_time():
            break


def time_whole(campaign: Campaign, measurer: LabMeasurer, plan: Plan) -> WholePlan | None:
    """Each of its kernels has a trial too. None if the timing was disturbed."""
    trials, calls = campaign.trials, distinct(plan.calls)
    measurer.expect(len(calls), lambda: inf)
    program = trials.assembly.checked(plan, measurer.check)
    race = trials.race([[program]], (FEWEST_ROUNDS, 31), 1)
    ms, chosen = median(race.times[0]), campaign.history.chosen
    trials.run(
        Candidate(call, draft, ms)
        for call in calls
        for _, draft in campaign.ranking.starts(call.kernel)
        if draft.schedule == chosen(call.kernel) and not campaign.history.trials(call.kernel)
    )
    measurer.expect(0, lambda: inf)  # so that small candidates share a run of the compiler again
    kernels = [
        PlanKernel(key=kernel.key, count=count, least_ms=campaign.costs.least_ms(kernel))
        for kernel, count in Counter(call.kernel for call in plan.calls).items()
    ]
    return None if race.disturbance else WholePlan(ms=ms, kernels=kernels)


def _contests(campaign: Campaign, plan: Plan) -> list[tuple[Edge, Contest]]:
    """Those of a report's rows that are yet to be timed, with each pair of operators in turn.

    The order owes nothing to what the model expects, or the edges that judge it would be its own choice.
    """
    flow, by_types, seen = campaign.flow, defaultdict(list), campaign.history.log.dueled()
    rows = [(edge, own[0]) for edge, own in campaign.planner.contests(Partition(plan)).items() if own]
    random.Random(flow.key).shuffle(rows)
    for edge, contest in rows:
        if not contest.is_empty and (keys := frozenset(c.kernel.key for c in contest.calls)) not in seen:
            seen.add(keys)
            types = (flow.graph.operations[number].operator for number in (edge.first, edge.second))
            by_types[*types].append((edge, contest))
    return [row for turn in zip_longest(*by_types.values()) for row in turn if row]
