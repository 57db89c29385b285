"""All that is known by measuring: trials, failures, comparisons and the times of plans. Nothing else changes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from hashlib import sha256

from tuner.fusion.dataflow import Dataflow
from tuner.fusion.kernel import Call, Kernel
from tuner.fusion.plan import Plan
from tuner.fusion.rewrites.rounded import less_rounding
from tuner.loops.schedule import Schedule
from tuner.measure.failure import MAY_PASS_NEXT_TIME
from tuner.measure.statistics import Ratio
from tuner.search.findings import Findings
from tuner.search.forms import leaning
from tuner.store.log import Trial, TuningLog


@dataclass(frozen=True)
class Comparison:
    """Of the two sides of a contest, timed in turn."""

    speedup: Ratio
    basis: float | None = None
    """The speed-up that the kernels' best trials gave at the time. None where they can no longer change."""
    is_fact: bool = True
    is_logged: bool = False


class History:
    def __init__(
        self,
        log: TuningLog,
        findings: Findings | None = None,
        *,
        reads: bool = True,
        writes: bool = False,
        rewrites: bool = True,
    ) -> None:
        """`reads` and `writes` are about the log's trials. Without `rewrites`, those of rewritten forms are ignored."""
        self.log, self.writes, self._reads, self._rewrites = log, writes, reads, rewrites
        self.findings = findings or Findings()
        self.comparisons = {
            key: Comparison(each, is_logged=True) for key, each in self.findings.speedups.items()
        }
        """By the keys of contests."""
        self.abandoned: set[str] = set()
        """The keys of contests that could not be timed."""
        self.reused = self.passes = self.failures = 0
        self._trials: dict[Kernel, dict[Schedule, Trial]] = {}

    def recall(self, kernels: Iterable[Kernel]) -> None:
        """Asks the log for many at once."""
        missing = [kernel for kernel in dict.fromkeys(kernels) if kernel not in self._trials]
        logged = self.log.trials_of(missing) if self._reads and missing else {}
        for kernel in missing:
            self._trials[kernel] = {
                trial.schedule: trial
                for trial in logged.get(kernel.key, ())
                if trial.status not in MAY_PASS_NEXT_TIME
                and (
                    self._rewrites
                    or not (less_rounding(trial.schedule.rewrites) or trial.schedule.splits_floats)
                )
            }
            self.reused += len(self._trials[kernel])

    def trials(self, kernel: Kernel) -> Mapping[Schedule, Trial]:
        """The latest of each schedule."""
        if kernel not in self._trials:
            self.recall([kernel])
        return self._trials[kernel]

    def passed(self, kernel: Kernel) -> list[Trial]:
        """That of the chosen schedule first, and then the quickest."""
        timed = [trial for trial in self.trials(kernel).values() if trial.steady_ms]
        chosen = self.findings.schedules.get(kernel.key)
        return sorted(timed, key=lambda trial: (trial.schedule != chosen, _rank(trial)))

    def timed(self) -> list[Kernel]:
        """Of those that have been asked about."""
        return [kernel for kernel, own in self._trials.items() if own and self.passed(kernel)]

    def has_failed(self, kernel: Kernel, schedule: Schedule) -> bool:
        return (trial := self.trials(kernel).get(schedule)) is not None and trial.status != "ok"

    def tell(
        self, kernel: Kernel, trial: Trial, features: Mapping[str, float] = {}, *, is_fact: bool = True
    ) -> None:
        """A fact that beats the kernel's chosen schedule takes its place. Only a fact is logged."""
        leaders = self.passed(kernel)[:1]
        if trial.steady_ms and all(is_fact and _rank(trial) < _rank(leader) for leader in leaders):
            self.choose(kernel, trial.schedule)
        self._trials[kernel][trial.schedule] = trial
        self.passes += trial.status == "ok"
        self.failures += trial.status != "ok"
        if self.writes and is_fact:
            self.log.add_trial(kernel, trial, features)

    def chosen(self, kernel: Kernel) -> Schedule | None:
        """A choice stands until that schedule fails."""
        schedule = self.findings.schedules.get(kernel.key)
        return None if schedule is None or self.has_failed(kernel, schedule) else schedule

    def choose(self, kernel: Kernel, schedule: Schedule) -> None:
        self.findings.schedules[kernel.key] = schedule

    def code_key(self, calls: Iterable[Call]) -> str:
        """Covers the chosen schedules, so that a time is never reported for code other than was timed."""
        chosen = ((call.kernel.key, self.chosen(call.kernel)) for call in calls)
        timed = sorted(key + (schedule.text if schedule else "?") for key, schedule in chosen)
        return sha256(repr(timed).encode()).hexdigest()[:16]

    def plan_ms(self, plan: Plan) -> float | None:
        return self.findings.plan_ms.get(self.code_key(plan.calls)) if self.findings.plan_ms else None

    def best_plan(self, flow: Dataflow) -> Plan | None:
        return None if self.findings.best is None else Plan.of(flow, map(frozenset, self.findings.best))


def _rank(trial: Trial) -> float:
    return leaning(trial.schedule, trial.steady_ms or 0)
