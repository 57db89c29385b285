"""Turns drafts into trials: compiled together, then checked, and timed against their kernel's best so far."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple

from tuner.cost.features import GRAPH_WEIGHTS
from tuner.cost.schedule_features import named_features
from tuner.fusion.kernel import Call, Kernel
from tuner.loops.program import Program
from tuner.loops.schedule import Schedule
from tuner.loops.statements import Routine
from tuner.measure.failure import Failure
from tuner.measure.measurer import Measurer, Race
from tuner.measure.statistics import FEWEST_ROUNDS, paired_ratio, relative_time
from tuner.schedule.space import Draft
from tuner.search.assembly import Assembly
from tuner.search.budget import Budget
from tuner.search.ranking import effort
from tuner.store.log import Trial

_SLOW_MS = 40
"""Candidates this slow are timed for one round."""
_MOST_DRIFT = 2
"""How much slower than at its best the machine is taken to run."""
_PATIENCE = 30
"""Times that of the code that a candidate would replace."""
_LONGEST_COMPILE = 30
_EFFORT_OF_A_TRIAL = 12
"""Checking and timing any kernel takes as long as making so many stages."""
_FIRST_GUESS_SECONDS, _FIRST_GUESS_EFFORT = 0.3, 40


class Candidate(NamedTuple):
    call: Call
    draft: Draft
    rival_ms: float
    """The time of the code that it would replace."""


class _Entry(NamedTuple):
    program: Program
    schedule: Schedule
    draft: Draft | None
    """None for the best so far, unless it is to be timed anew."""
    rival_ms: float


class Trials:
    def __init__(self, assembly: Assembly, measurer: Measurer, budget: Budget) -> None:
        self.assembly, self.measurer, self.budget = assembly, measurer, budget
        self.costs, self.history = assembly.costs, assembly.history
        self.timed: list[tuple[str, list[float], float]] = []
        """Each fact with its kernel's key, its features and its time."""
        self.races = self.disturbed_races = 0
        self._disturbed: dict[tuple[Kernel, Schedule], Draft] = {}
        """The trials that are no facts."""
        self._cold_ms: dict[Routine, float] = {}
        self._seconds, self._count, self._effort = _FIRST_GUESS_SECONDS, 1, _FIRST_GUESS_EFFORT

    @property
    def seconds_each(self) -> float:
        """The wall-clock time that a trial has taken, on average."""
        return self._seconds / self._count

    def is_fact(self, kernel: Kernel, schedule: Schedule) -> bool:
        """Whether that trial was timed on a quiet machine."""
        return (kernel, schedule) not in self._disturbed

    def seconds_for(self, calls: Iterable[Call]) -> float:
        """The same for one trial of each of their kernels, by its size."""
        return _effort_of({call.kernel for call in calls}) * self._seconds / self._effort

    def run(self, batch: Iterable[Candidate], *, is_typical: bool = True) -> None:
        """`batch` may be lazy: the first compile while the next are drafted. Typical ones set the pace."""
        began, before = self.budget.elapsed, self.budget.trials
        entries: dict[Kernel, list[_Entry]] = defaultdict(list)
        for call, draft, rival_ms in batch:
            leaders = [] if entries[call.kernel] else self.history.passed(call.kernel)[:1]
            drafts = {trial.schedule: self._disturbed.get((call.kernel, trial.schedule)) for trial in leaders}
            for schedule, own in (drafts | {draft.schedule: draft}).items():
                if program := self._started(call, schedule):
                    entries[call.kernel].append(_Entry(program, schedule, own, rival_ms))
        for kernel, rivals in entries.items():
            self._time(kernel, [entry for entry in rivals if self._passes(entry.program, entry.rival_ms)])
        if is_typical:
            self._seconds += self.budget.elapsed - began
            self._count += self.budget.trials - before
            self._effort += _effort_of(k for k, own in entries.items() for entry in own if entry.draft)

    def checked(self, calls: Sequence[tuple[Call, Schedule]]) -> list[Program | None]:
        """For schedules that have passed before: each one's program, if it passes here too."""
        programs = [self._started(*each) for each in calls]
        return [
            each if each and self._passes(each, self.costs.ms([each.run[0].call])) else None
            for each in programs
        ]

    def race(
        self,
        entrants: Sequence[Sequence[Program]],
        rounds: tuple[int, int],
        seconds: float,
        *,
        sample_ms: float = 1,
        afresh: bool = False,
    ) -> Race:
        race = self.measurer.race(entrants, rounds, seconds, sample_ms=sample_ms, afresh=afresh)
        self.races += 1
        self.disturbed_races += bool(race.disturbance)
        return race

    def _started(self, call: Call, schedule: Schedule) -> Program | None:
        try:
            self.measurer.start_building(program := self.assembly.alone(call, schedule), _LONGEST_COMPILE)
        except Failure as failure:
            self._fail(call.kernel, schedule, failure)
            return None
        return program

    def _passes(self, program: Program, rival_ms: float) -> bool:
        (launch,) = program.run
        if self.assembly.is_vetted(launch.routine):  # in its plan, and alone under stress
            self._cold_ms.setdefault(launch.routine, self.costs.ms([launch.call]))
        try:
            if launch.routine not in self._cold_ms:
                self._cold_ms[launch.routine] = self.measurer.check(program, 1 + _PATIENCE * rival_ms / 1000)
        except Failure as failure:
            self._fail(launch.call.kernel, launch.routine.schedule, failure)
        return launch.routine in self._cold_ms

    def _time(self, kernel: Kernel, entries: Sequence[_Entry]) -> None:
        """The first sets the scale: it is the best so far, if there is one."""
        if not any(entry.draft for entry in entries):
            return
        try:
            times, ratios, is_fact = self._relative_times([entry.program for entry in entries])
        except Failure as failure:
            for entry in (entry for entry in entries if entry.draft):
                self._fail(kernel, entry.schedule, failure)
            return
        known = self.history.trials(kernel).get(entries[0].schedule)
        scale = times[0] if known is None or (entries[0].draft and is_fact) else known.steady_ms or times[0]
        for entry, ms, ratio in zip(entries, times, ratios, strict=True):
            if entry.draft and (is_fact or (kernel, entry.schedule) not in self._disturbed):
                # On a busy machine, code for one thread would beat all other.
                steady_ms = _steadied(scale, ratio, ms) if is_fact else scale * max(ratio, 1)
                self._pass(kernel, entry.draft, ms, steady_ms, is_fact)

    def _relative_times(self, programs: Sequence[Program]) -> tuple[list[float], list[float], bool]:
        """Their milliseconds, their times over the first one's, and whether those are facts."""
        is_slow = max(self._cold_ms[program.run[0].routine] for program in programs) > _SLOW_MS
        times, disturbance = self._brief_race(programs, 1 if is_slow else 3)
        ratios, is_fact = [relative_time(own, times[0]) for own in times], not disturbance
        # Whoever seems to beat the first must do so again. Otherwise luck alone would keep finding winners.
        if (challengers := [n for n, ratio in enumerate(ratios) if ratio < 1]) and min(times[0]) < _SLOW_MS:
            race = self._brief_race([programs[n] for n in (0, *challengers)], FEWEST_ROUNDS)
            is_fact &= not race.disturbance
            for number, own in zip(challengers, race.times[1:], strict=True):
                again = paired_ratio(own, race.times[0])
                ratios[number] = (
                    again.value if again.high < 1 or again.value < 0.9 else max(again.value, 1.001)
                )
        return list(map(median, times)), ratios, is_fact

    def _brief_race(self, programs: Sequence[Program], rounds: int) -> Race:
        entrants = [[program] for program in programs]
        return self.race(entrants, (rounds, 15), 0.02 * len(entrants), sample_ms=0.3)

    def _pass(self, kernel: Kernel, draft: Draft, ms: float, steady_ms: float, is_fact: bool) -> None:
        features = named_features(draft, self.costs.device)
        logged = features | {GRAPH_WEIGHTS: self.costs.flow.weight_bytes}
        self.history.tell(kernel, Trial(draft.schedule, ms=ms, steady_ms=steady_ms), logged, is_fact=is_fact)
        if is_fact:
            self.timed.append((kernel.key, list(features.values()), steady_ms))
            self._disturbed.pop((kernel, draft.schedule), None)
        else:
            self._disturbed[kernel, draft.schedule] = draft
        self.budget.trials += 1

    def _fail(self, kernel: Kernel, schedule: Schedule, failure: Failure) -> None:
        self.history.tell(kernel, Trial(schedule, failure.kind, failure.detail))
        self.budget.trials += 1


def _effort_of(kernels: Iterable[Kernel]) -> int:
    return sum(_EFFORT_OF_A_TRIAL + effort(kernel) for kernel in kernels)


def _steadied(best_ms: float, ratio: float, ms: float) -> float:
    """Lucky wins would multiply up, over a long search, to a time that no clock has shown. A win stays a win."""
    return max(best_ms * ratio, min(ms / _MOST_DRIFT, 0.995 * best_ms))
