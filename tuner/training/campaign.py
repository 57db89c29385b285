"""Measures a graph for the cost model: good and bad schedules, and both sides of a few edges."""

import random
from collections.abc import Iterator, Sequence
from itertools import combinations, islice
from math import inf

from tuner.cost.trees import Trees
from tuner.fusion.constraints import Constraints
from tuner.fusion.dataflow import Dataflow, Edge
from tuner.fusion.fused import is_fusable
from tuner.fusion.kernel import Call, Kernel
from tuner.fusion.partition import Partition
from tuner.fusion.plan import Plan
from tuner.measure.measurer import Measurer
from tuner.schedule.neighbours import neighbours
from tuner.schedule.space import Draft
from tuner.search.assembly import Assembly, distinct
from tuner.search.budget import Budget
from tuner.search.comparison import compare
from tuner.search.contest import Contest
from tuner.search.duels import duels_of
from tuner.search.forms import family_of, first_of_each
from tuner.search.kernel_tuner import KernelTuner
from tuner.search.legality import LEGAL_WORK_LIMIT
from tuner.search.ranking import Ranking
from tuner.search.site import Site
from tuner.search.trials import Candidate, Trials

_NEIGHBOURS = (7, 4)
"""How many are drafted for each step of a climb."""
_SLOWEST_MS = 60
_SMALL_CODE, _MOST_CODE = 100, 600
"""In instructions. Compiling takes most of the time, so small kernels get more trials."""
_EXTRA_FOR_SMALL_CODE = 2
_DUEL_SECONDS = 0.04
_CLOSE = 1.25
"""A start that is expected to take up to so many times as long as the likeliest may well be quicker."""


class Campaign:
    def __init__(
        self, flow: Dataflow, site: Site, measurer: Measurer, guide: Trees | None, *, is_brisk: bool = False
    ) -> None:
        """`guide` picks the schedules to try, if no cost model is in use.

        If it `is_brisk`, only two starts of a kernel are tried, and so a second gives more duels.
        """
        self.flow, self.planner, self._is_brisk = flow, site.planner(Constraints(flow), writes=True), is_brisk
        self.costs = self.planner.costs
        self.history, own = self.costs.history, self.costs.estimator.ranking
        self.ranking = own if own.guide else Ranking(own.device, guide, rewrites=True)
        self.trials = Trials(Assembly(self.costs), measurer, Budget(inf))
        self._tuner = KernelTuner(self.trials, self.ranking)
        self.speedups: list[float] = []
        """Of the duels that were logged."""
        self._chance, self._tuned = random.Random(flow.key), set[Kernel]()

    def run(self) -> None:
        """For a drawn graph."""
        self.measure(self._contests())

    def measure(self, contests: Sequence[tuple[Edge, Contest]]) -> None:
        """Tunes their kernels a little, unless the log has done so, and logs a duel for each."""
        contests = [(e, contest) for e, contest in contests if all(map(self._is_affordable, contest.calls))]
        calls = distinct(call for _, contest in contests for call in contest.calls)
        fresh = [c for c in calls if c.kernel not in self._tuned and len(self.history.trials(c.kernel)) < 2]
        self._tuned.update(call.kernel for call in fresh)
        for drafts in (self._leaders,) if self._is_brisk else (self._starts, self._variants):
            self.trials.run(
                Candidate(call, draft, _SLOWEST_MS)
                for call in fresh
                for draft in drafts(call)
                if draft.schedule not in self.history.trials(call.kernel)
            )
        self.trials.run(self._tuner.exchanges((contest for _, contest in contests), inf, _SLOWEST_MS))
        for edge, contest in contests:
            speedup = self.costs.is_tried(contest.calls) and compare(contest, self.trials, _DUEL_SECONDS)
            if speedup and self.history.comparisons[contest.key].is_fact:
                self.history.log.add_duels(duels_of({edge: [contest]}, self.costs))
                self.speedups.append(speedup.value)

    def _contests(self) -> list[tuple[Edge, Contest]]:
        """Two or three edges stay open, and the others are fused. Each open one is tried in every setting."""
        edges = sorted(self.flow.edges, key=self._interest)
        open_edges = edges[: self._chance.choice([2, 2, 2, 3])]
        base = Partition(Plan.unfused(self.flow))
        for edge in edges[len(open_edges) :]:
            move = base.merging(edge)
            if not any(map(move.new.fuses, open_edges)) and _is_fusable(move.new):
                base.apply(move)
        contests: dict[tuple[Call, ...], tuple[Edge, Contest]] = {}
        for count in range(len(open_edges)):
            for fused_edges in combinations(open_edges, count):
                split = Partition(base.plan)
                for edge in fused_edges:
                    split.apply(split.merging(edge))
                for edge in (edge for edge in open_edges if not split.fuses(edge)):
                    contest = Contest.over(edge, split.merging(edge))
                    if _is_fusable(contest.fused) and not contest.is_empty:
                        contests.setdefault(tuple(contest.calls), (edge, contest))
        return list(contests.values())

    def _interest(self, edge: Edge) -> float:
        """Lower comes first. Little is learned from two pointwise operators, or from a view."""
        ends = [self.flow.graph.operations[number] for number in (edge.first, edge.second)]
        is_view = all(stage.viewed for stage in ends[0].stages)
        return self._chance.expovariate(0.02 if is_view else 1 + sum(min(end.kind, 3) for end in ends))

    def _is_affordable(self, call: Call) -> bool:
        return any(
            draft.recomputation <= LEGAL_WORK_LIMIT and draft.estimate.ms < _SLOWEST_MS
            for draft in self.ranking.space(call.kernel).starts
        )

    def _leaders(self, call: Call) -> list[Draft]:
        """The likeliest start, and the next if that may well be quicker."""
        (least, first), *others = self.ranking.starts(call.kernel)
        return [first, *(draft for ms, draft in others[:1] if ms < _CLOSE * least and _is_bearable(draft))]

    def _starts(self, call: Call) -> list[Draft]:
        """The likeliest, that of another form or else the next likeliest, and now and then any other."""
        ranked = self._ranked(self.ranking.space(call.kernel).starts)
        leaders = first_of_each(ranked, lambda draft: family_of(draft.schedule))
        first, *others = first_of_each([*leaders[:2], *ranked], lambda draft: draft.schedule)
        is_wanted = others[1:] and self._chance.random() < 0.6
        others[1:] = [self._chance.choice(others[1:])] if is_wanted else []
        return [first, *filter(_is_bearable, others)]

    def _variants(self, call: Call) -> Iterator[Draft]:
        """Two steps of a climb from the best start, and some at random, which show what a search should avoid."""
        space, seen = self.ranking.space(call.kernel), set(self.history.trials(call.kernel))
        for trial in self.history.passed(call.kernel)[:1]:
            parent, passed_over = space.replay(trial.schedule), list[Draft]()
            for count in _NEIGHBOURS:
                found = islice(neighbours(space, parent, self._chance, seen), count)
                if ranked := self._ranked([*passed_over, *filter(_is_bearable, found)]):
                    parent, *passed_over = ranked
                    yield parent
            count = 1 + _EXTRA_FOR_SMALL_CODE * (parent.workload.code_size < _SMALL_CODE)
            yield from self._chance.sample(passed_over, min(len(passed_over), count))

    def _ranked(self, drafts: Sequence[Draft]) -> list[Draft]:
        return [draft for _, draft in self.ranking.ranked(drafts)]


def _is_bearable(draft: Draft) -> bool:
    return draft.estimate.ms < _SLOWEST_MS and draft.workload.code_size <= _MOST_CODE


def _is_fusable(plan: Plan) -> bool:
    return all(is_fusable(plan.flow, group) for group in plan.groups)
