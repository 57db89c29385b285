"""The search: it holds a measured plan from the start, and spends the budget on a challenger and on verdicts."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial

from tuner.errors import TuningError
from tuner.fusion.kernel import Kernel
from tuner.fusion.plan import Plan
from tuner.measure.failure import OutOfTime
from tuner.measure.host import allowed_cores
from tuner.measure.measurer import Measurer
from tuner.search.agenda import Agenda
from tuner.search.assembly import Assembly, distinct
from tuner.search.budget import Budget
from tuner.search.comparison import compare, least_seconds
from tuner.search.contest import Contest
from tuner.search.duels import duels_of
from tuner.search.holder import Holder
from tuner.search.kernel_tuner import KernelTuner
from tuner.search.misses import record_misses
from tuner.search.planner import Planner
from tuner.search.play_off import play_off
from tuner.search.trials import Candidate, Trials

_FIRST_TUNING = 0.15
"""Of the spare time, before any comparison. In a model, comparisons are worth more than further schedules."""
_PLAY_OFFS = 0.15
"""Of the time for tuning."""
_LONGEST_COMPARISON = 0.2
"""In seconds, unless the fewest rounds take longer."""
_FAR_SHORT = 1.5
_NOTICEABLE = 0.02
"""Of the plan's time."""
_MOST_DISTURBED = 0.2
"""Of the races, in a search whose result is a fact."""


class Search:
    def __init__(self, planner: Planner, measurer: Measurer, budget: Budget) -> None:
        self.planner, self.budget = planner, budget
        self.costs, self.history = planner.costs, planner.costs.history
        self.assembly = Assembly(self.costs)
        self.trials = Trials(self.assembly, measurer, budget)
        self.tuner = KernelTuner(self.trials)
        self.is_fact = True
        """Whether the machine was quiet enough for the result to answer later requests."""
        self.first_plan_seconds = 0.0

    def run(self, start: Plan, *, is_brief: bool = False) -> None:
        """Leaves the best plan, its schedules and the verdicts' speed-ups in the history's findings.

        If it `is_brief`, it ends once it has the verdicts, whatever is left of the budget.
        """
        budget, is_resumed = self.budget, bool(self.history.findings.schedules)
        self._hold(start)
        self._challenger = self.holder.plan
        if budget.reserved and (exported := self.planner.baselines.get(self.planner.exported)):
            with self._turn("building the plan to export"), suppress(TuningError):  # its export will say why
                self.assembly.vetted(exported, self.trials.measurer, budget.report)
        self.first_plan_seconds, budget.has_deadline = budget.elapsed, True
        with suppress(OutOfTime):
            self._explore(is_brief)
        budget.withheld = 0
        with self._turn("timing whole plans"):
            self.holder.race(self._challenger)
        with suppress(OutOfTime):
            self._compare(is_final=True)
        budget.has_deadline = False
        if not self.holder.is_sound:
            self.history.findings.plan_ms = {}
            self._hold(self.holder.plan)
        self._conclude(is_resumed)

    def _hold(self, plan: Plan) -> None:
        with self._turn("building the first plan"):
            self.holder = Holder(self.planner, self.trials, plan)

    def _explore(self, is_brief: bool) -> None:
        """Rounds of tuning and comparing. Each takes half of the time that is left, and the last one all."""
        self._profile(self._challenger)
        self._resume(agenda := Agenda(self.planner, self._challenger))
        seconds = _FIRST_TUNING * self._spare()
        while True:
            before = self._challenger, self.budget.trials
            self._tune(agenda, seconds)
            self._compare()
            if is_brief:
                return
            agenda = Agenda(self.planner, self._challenger)
            comparing = sum(self._seconds_to_compare(each, again=True) for each in agenda.contests.values())
            free = max((spare := self._spare()) - comparing, spare / 2)  # few comparisons lapse in a round
            if free < self.trials.seconds_each or (self._challenger, self.budget.trials) == before:
                return
            seconds = free / 2 if free > max(4 * comparing, 0.2 * self.budget.seconds) else free

    def _profile(self, plan: Plan) -> None:
        """Gives each of the plan's kernels a trial, heaviest first. They are compiled already."""
        untried = [call for call in distinct(plan.calls) if not self.history.passed(call.kernel)]
        with self._turn("timing each kernel"):
            for call in sorted(untried, key=lambda call: -self.costs.ms([call])):
                if self.budget.left_with_overtime > 0:
                    draft = self.tuner.proposals(call.kernel).draft_of(self.assembly.schedule(call))
                    self.trials.run([Candidate(call, draft, self.holder.ms)], is_typical=False)

    def _resume(self, agenda: Agenda) -> None:
        """An earlier search's comparisons stand until this one's tuning changes their kernels."""
        earlier, self.history.comparisons = self.history.comparisons, {}
        for key, contest in agenda.contests.items():
            if key in earlier and self.costs.is_tried(contest.calls):
                self.history.comparisons[key] = replace(earlier[key], basis=self.costs.basis(contest))

    def _tune(self, agenda: Agenda, seconds: float) -> None:
        """Ends with play-offs, heaviest kernel first, unless the comparisons need that time."""
        comparing, began = sum(map(self._seconds_to_compare, self._pending(agenda))), self.budget.elapsed
        for_play_offs = _PLAY_OFFS * seconds * (comparing < self._spare() - seconds)
        while (left := began + seconds - for_play_offs - self.budget.elapsed) > self.trials.seconds_each / 2:
            with self._turn("trying schedules"):
                if not self.tuner.run_batch(agenda.stakes(), left):
                    break
        until = self.budget.elapsed + 2 * for_play_offs
        for call in sorted(distinct(agenda.plan.calls), key=lambda call: -self.costs.ms([call])):
            if self.budget.elapsed < until:
                with self._turn("racing the best schedules again"):
                    play_off(call, self.tuner, min(0.03 * seconds, _LONGEST_COMPARISON))

    def _compare(self, *, is_final: bool = False) -> None:
        """Times the worthiest contests of the challenger, which takes each side that wins, or else of the best."""
        compared: set[str] = set()
        raced = {call.kernel for call in self.holder.plan.calls if is_final}  # their schedules must stay

        def seconds_left() -> float:
            return self.budget.left_with_overtime if is_final else self._spare()

        while (left := seconds_left()) > 0:
            with self._turn("timing fused against split"):
                agenda = Agenda(self.planner, self.holder.plan if is_final else self._challenger)
                pending = [contest for contest in self._pending(agenda) if contest.key not in compared]
                if not (batch := self._batch(agenda, pending, left)):
                    return
                self.trials.run(self._candidates(agenda.plan, batch))
                racing = sum(self._seconds_to_compare(contest, again=True) for contest in batch)
                for more in (self._second_chances, partial(self.tuner.exchanges, slowest_ms=self.holder.ms)):
                    candidates = more(batch, (seconds_left() - racing) / 2)
                    self.trials.run(each for each in candidates if each.call.kernel not in raced)
                for contest in batch:
                    seconds = min(0.2 * left / len(pending), _LONGEST_COMPARISON)
                    if self.costs.is_tried(contest.calls) and compare(contest, self.trials, seconds):
                        compared.add(contest.key)
                    elif self._is_hopeless(contest):
                        self.history.abandoned.add(contest.key)
                if not is_final:
                    self._challenger = self.planner.improved(self._challenger)

    def _pending(self, agenda: Agenda) -> list[Contest]:
        suspects = self._suspects()

        def is_settled(contest: Contest) -> bool:
            is_fact = self.costs.is_measured(contest) and self.history.comparisons[contest.key].is_fact
            is_fair = suspects.isdisjoint(call.kernel for call in contest.calls)
            return (is_fact and is_fair) or contest.key in self.history.abandoned

        return [contest for contest in agenda.contests.values() if not is_settled(contest)]

    def _batch(self, agenda: Agenda, pending: Sequence[Contest], seconds: float) -> list[Contest]:
        """Those worth most for their time, with enough new kernels to keep the cores busy."""
        batch: list[Contest] = []
        new, enough = set[Kernel](), 4 * min(allowed_cores(), 8)
        for contest in sorted(pending, key=lambda each: -agenda.worth(each) / self._seconds_to_compare(each)):
            if (own := self._seconds_to_compare(contest)) <= seconds and len(new) < enough:
                batch.append(contest)
                new.update(call.kernel for call in contest.calls if not self.history.passed(call.kernel))
                seconds -= own
        return batch

    def _candidates(self, plan: Plan, contests: Sequence[Contest]) -> Iterator[Candidate]:
        """A first trial for each kernel that lacks one. A rival must not lose only for having had fewer."""
        seen: set[Kernel] = set()
        for contest in contests:
            own, other = contest.calls_from(plan)
            for call in (call for call in contest.calls if call.kernel not in seen):
                seen.add(call.kernel)
                if not self.history.passed(call.kernel):
                    draft = self.tuner.propose(call, own)
                else:
                    draft = self.tuner.transferred(call, own) if call in other else None
                if draft:
                    yield Candidate(call, draft, min(self.costs.ms(own), self.holder.ms))
                elif not self.history.passed(call.kernel):
                    self.history.abandoned.add(contest.key)

    def _suspects(self) -> set[Kernel]:
        """Those whose only trial fell far short of its estimate. No verdict should rest on that."""
        least_ms, shortfalls = _NOTICEABLE * self.holder.ms, self.costs.shortfalls()
        short = (kernel for kernel, shortfall in shortfalls.items() if shortfall > _FAR_SHORT)
        lone = (kernel for kernel in short if len(self.history.trials(kernel)) == 1)
        return {kernel for kernel in lone if (self.history.passed(kernel)[0].steady_ms or 0) > least_ms}

    def _second_chances(self, contests: Sequence[Contest], seconds: float) -> Iterator[Candidate]:
        """Two more starts for each suspect."""
        suspects = self._suspects()
        for call in distinct(call for contest in contests for call in contest.calls):
            for _ in range(2 * (call.kernel in suspects)):
                seconds -= self.trials.seconds_for([call])
                if seconds > 0 and (draft := self.tuner.propose(call)):
                    yield Candidate(call, draft, min(self.costs.ms([call]), self.holder.ms))

    def _is_hopeless(self, contest: Contest) -> bool:
        """Each further schedule of a kernel that is far too slow would take its whole time limit too."""
        untried = (call.kernel for call in contest.calls if not self.history.passed(call.kernel))
        return any(trial.status == "timeout" for k in untried for trial in self.history.trials(k).values())

    def _seconds_to_compare(self, contest: Contest, *, again: bool = False) -> float:
        new = (call for call in contest.calls if not self.history.passed(call.kernel))
        racing = max(least_seconds(contest, self.costs), _LONGEST_COMPARISON / 2 * again)
        return self.trials.seconds_for(new) + racing

    def _spare(self) -> float:
        """The seconds left beside those for the last race, which no candidate may take."""
        self.budget.withheld, perhaps = self.holder.seconds_to_race(self._challenger)
        return self.budget.left - self.budget.withheld - perhaps

    def _conclude(self, is_resumed: bool) -> None:
        self.holder.restore_schedules()
        history, findings = self.history, self.history.findings
        agenda = Agenda(self.planner, self.holder.plan)
        self.is_fact = (
            self.holder.is_fact and self.trials.disturbed_races <= _MOST_DISTURBED * self.trials.races
        )
        measured = [key for key, contest in agenda.contests.items() if self.costs.is_measured(contest)]
        history.comparisons = {
            key: replace(each, basis=None)
            for key in measured
            if (each := history.comparisons[key]).is_fact or not self.is_fact
        }
        findings.best = sorted(map(sorted, self.holder.plan.groups))
        findings.plan_ms[history.code_key(self.holder.plan.calls)] = self.holder.ms
        findings.speedups = {key: each.speedup for key, each in history.comparisons.items()}
        if history.writes and self.is_fact:
            duels = duels_of(agenda.of_edges, self.costs)
            history.log.add_duels([duel for duel in duels if duel.fused_kernels or not is_resumed])
            record_misses(agenda.contests.values(), self.trials)

    def _turn(self, activity: str) -> AbstractContextManager[None]:
        return self.budget.turn(self.costs.device.target, activity)
