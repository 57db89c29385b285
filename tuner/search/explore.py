"""The first part of a budget: trials for the kernels that the verdicts will rest on."""

from collections import Counter
from collections.abc import Iterator

from tuner.cost.model import FEWEST_EXAMPLES, CostModel
from tuner.fusion.kernel import Call, Kernel
from tuner.fusion.plan import Plan
from tuner.lowering.space import Draft
from tuner.measure.host import allowed_cores
from tuner.search.planner import Planner
from tuner.search.trials import Trials
from tuner.store.models import ModelStore

_BOOKKEEPING_SHARE = 0.05
"""Of the time, for each of retraining and replanning."""
_BASELINE_STAKE = 0.3
"""The other plans are reported too, so their kernels must not be left weak."""


class Exploration:
    def __init__(self, planner: Planner, trials: Trials, models: ModelStore, start: Plan | None) -> None:
        self.planner, self.trials, self.models = planner, trials, models
        self.costs, self.clock = planner.costs, trials.clock
        self.best = start
        self._stakes: dict[Kernel, tuple[float, Call]] = {}
        self._next_plan = self._next_training = 0.0

    def run(self, until: float) -> Plan:
        """Measures until the clock reads `until`, or nothing is left to try. Returns the plan that looks best."""
        batch_seconds = 0.0
        self._replan(until)
        while self.clock.elapsed + batch_seconds / 2 < until:
            with self.clock.turn(self.costs.device.target, "trying schedules"):
                before, trials_before = self.clock.elapsed, self.clock.trials
                self.trials.run(self._batch(until))
                batch_seconds = self.clock.elapsed - before
                self._retrain(until)
                if self.clock.trials == trials_before or self.clock.elapsed >= self._next_plan:
                    stakes = self._stakes.keys()
                    self._replan(until)
                    if self.clock.trials == trials_before and self._stakes.keys() <= stakes:
                        break
        return self._replan(until + 0.05 * self.clock.budget)

    def _batch(self, until: float) -> Iterator[tuple[Call, Draft]]:
        """Both sides of a contest have the same stake, and so get the same number of trials."""
        taken: Counter[Kernel] = Counter()
        open_kernels = list(self._stakes)

        def claim(kernel: Kernel) -> tuple[bool, float]:
            tried = len(self.costs.trials(kernel)) + taken[kernel]
            return tried == 0, self._stakes[kernel][0] / (1 + tried)

        while open_kernels and taken.total() < 3 * min(allowed_cores(), 8) and self.clock.elapsed < until:
            kernel = max(open_kernels, key=claim)
            # In pairs, as each kernel in a batch costs a run of its best schedule too.
            for _ in range(2 if self.costs.passed(kernel) else 1):
                if (draft := self.trials.proposals(kernel).next()) is None:
                    open_kernels.remove(kernel)
                    break
                taken[kernel] += 1
                yield self._stakes[kernel][1], draft

    def _replan(self, until: float) -> Plan:
        before = self.clock.elapsed
        climb_until = min(until, before + 0.1 * self.clock.budget)
        best = self.best = self.planner.cheapest(self.best, lambda: self.clock.elapsed > climb_until)
        total = self.costs.ms(best.calls)
        self._stakes = {}
        for call in best.calls:
            self._stake([call], (self.costs.ms([call]) / total) ** 0.5)
        for edge in best.flow.edges:
            for contest in self.planner.contests(best, edge)[:1] if self.clock.elapsed < until else ():
                stake = (
                    self.costs.ms(contest.fused_calls if best == contest.fused else contest.split_calls)
                    / (total or 1)
                ) ** 0.5
                self._stake(contest.fused_calls, stake)
                self._stake(contest.split_calls, stake)
        for plan in self.planner.baselines.values():
            self._stake(plan.calls, _BASELINE_STAKE)
        if all(self.costs.passed(call.kernel) for call in best.calls):
            self.clock.best_ms = total
        self._next_plan = self.clock.elapsed + (self.clock.elapsed - before) / _BOOKKEEPING_SHARE * bool(
            self.clock.trials
        )
        return best

    def _stake(self, side: list[Call], stake: float) -> None:
        """A side's kernels divide its stake by their times."""
        total = self.costs.ms(side)
        for call in side:
            share = stake * self.costs.ms([call]) / total
            if share > self._stakes.get(call.kernel, (-1, call))[0]:
                self._stakes[call.kernel] = share, call

    def _retrain(self, until: float) -> None:
        before = self.clock.elapsed
        if self._next_training <= before < until and self.trials.measured >= 2 * FEWEST_EXAMPLES:
            self.costs.use_model(CostModel.train(self.models.examples()[0]))
            self._next_training = self.clock.elapsed + (self.clock.elapsed - before) / _BOOKKEEPING_SHARE
