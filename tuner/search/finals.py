"""The last part of a budget. The times that picked the winners flatter them, so all is timed afresh, in turn."""

from collections.abc import Sequence
from contextlib import suppress
from statistics import median

from tuner.errors import TuningError
from tuner.fusion.kernel import Call
from tuner.fusion.plan import Plan
from tuner.measure.failure import Failure
from tuner.measure.lab import Executable
from tuner.measure.statistics import FEWEST_ROUNDS, Ratio, paired_ratio, relative_time
from tuner.measure.turns import turn_on
from tuner.search.assembly import Assembly
from tuner.search.contest import Contest
from tuner.search.findings import Findings
from tuner.search.planner import Planner
from tuner.search.trials import Trials

_MOST_ROUNDS = 61
_LONGEST_RACE = 1.0
"""In seconds, unless the fewest rounds take longer."""
_GRACE = 1.0
"""Seconds past the budget in which a step that is already due may still finish."""


class Finals:
    def __init__(self, planner: Planner, trials: Trials, stored: Plan | None) -> None:
        self.planner, self.trials, self.stored = planner, trials, stored
        self.costs, self.clock, self.lab = planner.costs, trials.clock, trials.lab
        self.findings = Findings()
        self.assembly = Assembly(self.costs, self.findings.schedules, trials.record)
        self._abandoned: set[Plan] = set()
        self._played_off: set[str] = set()

    def run(self, best: Plan) -> Findings:
        while True:
            best = self._vetted(best)
            if (quicker := self._duel_every_edge(best)) is None:
                self._time_other_placements(best)
                quicker = self._time_whole_plans(best)
            if quicker is None:
                break
            self._abandoned.add(best)
            best = quicker
        self.findings.best = sorted(map(sorted, best.groups))
        return self.findings

    def _vetted(self, plan: Plan) -> Plan:
        """Always done, whatever the time: no plan is named best that has not been checked."""
        self.clock.report("checking the best plan")
        with turn_on(self.costs.device.target):
            for call in plan.calls:
                self._play_off(call)
            while True:
                try:
                    self.lab.start_compiling(self.assembly.program(plan))
                    self.assembly.checked(plan, self.lab, self.trials.sample.with_hostile)
                    return plan
                except TuningError:
                    if self.planner.works(plan) or not self.planner.works(plan := self.planner.cheapest()):
                        raise

    def _play_off(self, call: Call) -> None:
        """Picks among the kernel's best few trials and its first, which noise may have ranked wrongly."""
        kernel = call.kernel
        if kernel.key in self._played_off:
            return
        self._played_off.add(kernel.key)
        passed = self.costs.passed(kernel)
        earliest = [trial for trial in self.costs.trials(kernel).values() if trial.steady_ms][:1]
        near = [t for t in passed[:3] if (t.steady_ms or 0) < 1.2 * (passed[0].steady_ms or 0)]
        close = list(dict.fromkeys(trial.schedule for trial in (*near, *earliest)))
        seconds = min(0.02 * self.clock.left, 0.3)
        if len(close) < 2 or self._race_seconds([call] * len(close)) > 3 * seconds:
            return
        running = [(s, executable) for s in close if (executable := self.trials.executable(call, s))]
        if running and (times := self._race([[executable] for _, executable in running], seconds)):
            relative = [relative_time(samples, times[0]) for samples in times]
            self.findings.schedules[kernel.key] = running[relative.index(min(relative))][0]

    def _duel_every_edge(self, best: Plan) -> Plan | None:
        """Returns a plan that should replace `best`, as soon as one shows."""
        reserve = self._whole_plan_seconds(best) + 0.03 * self.clock.budget
        contests = []
        for edge in best.flow.edges:
            if self.clock.left > reserve - _GRACE:
                contests += self.planner.close_contests(best, edge)
        contests.sort(
            key=lambda contest: -min(self.costs.ms(contest.fused_calls), self.costs.ms(contest.split_calls))
        )
        for finished, contest in enumerate(contests):
            self.clock.report("timing fused against split")
            spare = self.clock.left - reserve
            with turn_on(self.costs.device.target):
                speedup = self._duel(contest, spare / (len(contests) - finished), spare + _GRACE)
            rival = contest.other_than(best)
            worth_it = speedup and (spare > 0 or not speedup.is_tie) and rival not in self._abandoned
            if speedup and worth_it and self._winner(contest, speedup, best) == rival:
                return rival
        return None

    def _duel(self, contest: Contest, seconds: float, most_seconds: float) -> Ratio | None:
        if contest.is_empty:
            return Ratio(value=1, low=1, high=1)
        calls = [*contest.split_calls, *contest.fused_calls]
        if (known := self.findings.speedups.get(self.findings.contest_key(contest))) is not None:
            return known
        if self._race_seconds(calls) > most_seconds:
            return None
        untried = {call.kernel: call for call in calls if not self.costs.passed(call.kernel)}
        if untried and most_seconds > _GRACE + 0.3 * len(untried):
            drafts = ((call, self.trials.proposals(kernel).next()) for kernel, call in untried.items())
            self.trials.run((call, draft) for call, draft in drafts if draft)
        if not all(self.costs.passed(call.kernel) for call in calls):
            return None
        for call in calls:
            self._play_off(call)
        sides = [self._executables(contest.split_calls), self._executables(contest.fused_calls)]
        if not (all(sides) and (times := self._race(sides, seconds))):
            return None
        speedup = self.findings.speedups[self.findings.contest_key(contest)] = paired_ratio(*times)
        return speedup

    def _winner(self, contest: Contest, speedup: Ratio, best: Plan) -> Plan:
        if speedup.is_tie:
            return best if self.stored else contest.fused
        return contest.fused if speedup.value > 1 else contest.split

    def _time_whole_plans(self, best: Plan) -> Plan | None:
        """As exported. Returns a plan that beats `best`, if one does."""
        self.clock.report("timing whole plans")
        plans: dict[tuple[Call, ...], Plan] = {tuple(best.calls): best}
        for plan in filter(self.planner.works, self.planner.baselines.values()):
            needed = self._race_seconds([call for p in (*plans.values(), plan) for call in p.calls])
            if needed + self._compile_seconds(plan) < self.clock.left + _GRACE:
                plans.setdefault(tuple(plan.calls), plan)
        with turn_on(self.costs.device.target):
            entrants = []
            for plan in plans.values():
                with suppress(TuningError):
                    self.lab.start_compiling(self.assembly.program(plan))
            for calls, plan in list(plans.items()):
                try:
                    entrants.append([self.assembly.checked(plan, self.lab, [self.trials.sample])])
                except TuningError as error:
                    if plan == best:
                        raise
                    self.findings.notes.append(f"a fixed plan could not be timed: {error}")
                    del plans[calls]
            affordable = self._race_seconds(best.calls) < self.clock.left + _GRACE
            times = self._race(entrants, self.clock.left - 0.3) if affordable else None
        if times is None:
            return None
        self.findings.plan_ms.clear()
        for plan, samples in zip(plans.values(), times, strict=True):
            ms = median(times[0]) * relative_time(samples, times[0])
            self.findings.plan_ms[self.findings.side_key(plan.calls)] = ms
        ratios = {
            plan: paired_ratio(samples, times[0]) for plan, samples in zip(plans.values(), times, strict=True)
        }
        quicker = [
            plan for plan, ratio in ratios.items() if ratio.is_below_one and plan not in self._abandoned
        ]
        return min(quicker, key=lambda plan: ratios[plan].value, default=None)

    def _time_other_placements(self, best: Plan) -> None:
        """Races each kernel against itself with a stage inlined in place of tiled, or the reverse."""
        for call in sorted(best.calls, key=lambda call: -self.costs.ms([call])):
            if self.clock.left < 0.5 * self._whole_plan_seconds(best) or not self.costs.passed(call.kernel):
                return
            self.clock.report("timing other placements")
            with turn_on(self.costs.device.target):
                self._time_placements_of(call)

    def _time_placements_of(self, call: Call) -> None:
        kernel, chosen = call.kernel, self.assembly.schedule(call)
        flow = self.planner.flow
        results = {tensor for operation in flow.graph.operations for tensor in operation.outputs}
        named = {
            stage.output.name for stage, t in zip(kernel.stages, call.computes, strict=True) if t in results
        }
        drafts = self.trials.proposals(kernel).other_placements(chosen)
        affordable = {
            n: d for n, d in drafts.items() if n in named and 50 * d.estimate.ms / 1000 < self.clock.left
        }
        stages = list(affordable)[:4]
        self.trials.run(
            (call, affordable[n]) for n in stages if affordable[n].schedule not in self.costs.trials(kernel)
        )
        others = {}
        for name in stages:
            placed = (
                t.schedule
                for t in self.costs.passed(kernel)
                if (name in t.schedule.tiles) != (name in chosen.tiles)
            )
            if (schedule := next(placed, None)) and (executable := self.trials.executable(call, schedule)):
                others[name] = executable
        own = self._executables([call])
        if (
            others
            and own
            and (times := self._race([own, *([other] for other in others.values())], 0.03 * self.clock.left))
        ):
            key, ms = self.findings.side_key([call]), median(times[0])
            self.findings.kernel_ms[key] = ms
            self.findings.other_placements[key] = {
                name: ms * relative_time(samples, times[0])
                for name, samples in zip(others, times[1:], strict=True)
            }

    def _executables(self, calls: Sequence[Call]) -> list[Executable]:
        """Empty if one fails its check."""
        found = [self.trials.executable(call, self.assembly.schedule(call)) for call in calls]
        return [executable for executable in found if executable] if all(found) else []

    def _race(self, entrants: Sequence[Sequence[Executable]], seconds: float) -> list[list[float]] | None:
        rounds = FEWEST_ROUNDS, _MOST_ROUNDS
        try:
            return self.lab.race(
                entrants, self.trials.sample, rounds=rounds, seconds=min(seconds, _LONGEST_RACE)
            )
        except Failure as failure:
            self.findings.notes.append(
                f"one of the final timings failed ({failure}), so its figures are estimates"
            )
            return None

    def _race_seconds(self, calls: Sequence[Call]) -> float:
        """For the fewest rounds, with their warm-ups."""
        return (2 * FEWEST_ROUNDS + 2) * (self.costs.ms(calls) + 1) / 1000

    def _compile_seconds(self, plan: Plan) -> float:
        return 0.1 + 0.05 * len(plan.calls) + 0.01 * len(plan.flow.units)

    def _whole_plan_seconds(self, best: Plan) -> float:
        plans = {tuple(plan.calls): plan for plan in (best, *self.planner.baselines.values())}.values()
        needed = sum(self._race_seconds(plan.calls) + self._compile_seconds(plan) for plan in plans)
        return min(needed + 0.5, 0.15 * self.clock.budget)
