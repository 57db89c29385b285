"""What is believed of kernels and fusions: measurements where the history has them, and otherwise estimates."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from math import log
from statistics import median

from tuner.fusion.dataflow import Dataflow
from tuner.fusion.kernel import Call, Kernel
from tuner.fusion.plan import Grouping, Plan
from tuner.loops.schedule import Schedule, Unschedulable
from tuner.measure.statistics import EVEN, NEGLIGIBLE, Ratio
from tuner.search.contest import Contest, differences
from tuner.search.estimator import Estimator
from tuner.search.history import History
from tuner.target.device import Device


@dataclass(frozen=True)
class Costs:
    flow: Dataflow
    estimator: Estimator
    history: History

    @property
    def device(self) -> Device:
        return self.estimator.device

    def prepare(self, calls: Iterable[Call], contests: Iterable[Contest] = ()) -> None:
        """Looks up in bulk what will be asked next."""
        sides = dict.fromkeys(contest.sides for contest in contests if not contest.is_empty)
        kernels = [*(call.kernel for call in calls), *(k for fused, split in sides for k in fused + split)]
        self.history.recall(kernels)
        self.estimator.prepare(kernels, sides)

    def ms(self, calls: Iterable[Call]) -> float:
        return sum(self._kernel_ms(call.kernel) for call in calls)

    def is_tried(self, calls: Iterable[Call]) -> bool:
        return all(self.history.passed(call.kernel) for call in calls)

    def speedup(self, contest: Contest) -> Ratio:
        """From a comparison, or else from trials. Those were not timed in turn, so they keep the estimate's width."""
        if contest.is_empty:
            return EVEN
        if comparison := self.history.comparisons.get(contest.key):
            return comparison.speedup.scaled(1 if self.is_measured(contest) else self._change_in(contest))
        estimate = self.estimator.speedup(contest.sides)
        tried = [call for call in contest.calls if self.history.trials(call.kernel)]
        if tried and (self.is_tried(contest.calls) or any(map(self._refutes_its_estimate, tried))):
            return estimate.scaled(self.basis(contest) / estimate.value)
        return estimate

    def shortfalls(self) -> dict[Kernel, float]:
        """Each timed kernel's time over its estimate, relative to the usual. A high one may mean a poor schedule."""
        self.estimator.prepare(timed := self.history.timed())
        gaps = {kernel: self._kernel_ms(kernel) / self._estimated_ms(kernel) for kernel in timed}
        usual = median(gaps.values() or [1])
        return {kernel: gap / usual for kernel, gap in gaps.items()}

    def is_measured(self, contest: Contest) -> bool:
        """Whether its sides were timed in turn, and tuning has hardly changed them since."""
        return contest.key in self.history.comparisons and abs(log(self._change_in(contest))) < NEGLIGIBLE

    def deciding(self, contests: Sequence[Contest]) -> Contest:
        """Of the rivals for one edge, closest first: the closest that was timed, or else the first."""
        return next((each for each in contests if each.is_empty or self.is_measured(each)), contests[0])

    def basis(self, contest: Contest) -> float:
        """The speed-up that the times of its kernels add up to."""
        return self.ms(contest.split_calls) / self.ms(contest.fused_calls)

    def slowdown(self, contest: Contest, plan: Grouping) -> float:
        """The time of the side that `plan` lacks, over that of its own."""
        speedup = self.speedup(contest).value
        return speedup if contest.is_fused_in(plan) else 1 / speedup

    def extra_ms(self, contest: Contest, plan: Grouping) -> float:
        """What taking the other side would add to `plan`."""
        return self.ms(contest.calls_from(plan)[0]) * (self.slowdown(contest, plan) - 1)

    def plan_ms(self, plan: Plan, beside: Plan) -> float:
        """From the contests between the two, so that plans and verdicts never disagree."""
        self.prepare(beside.calls, contests := differences(beside, plan))
        return self.ms(beside.calls) + sum(self.extra_ms(contest, beside) for contest in contests)

    def schedules(self, kernel: Kernel, climb: int = 0) -> Iterator[Schedule]:
        """Most promising first, down to a last resort. None has failed. `climb` is as for `Ranking.climbed`."""
        history, ranking = self.history, self.estimator.ranking
        yield from filter(None, [history.chosen(kernel)])
        yield from (trial.schedule for trial in history.passed(kernel))
        starts = [draft for _, draft in ranking.starts(kernel)]
        for draft in starts and [ranking.climbed(kernel, climb), *starts]:
            if not history.has_failed(kernel, draft.schedule):
                yield draft.schedule
        with suppress(Unschedulable):
            if not history.has_failed(kernel, plainest := ranking.space(kernel).plainest().schedule):
                yield plainest

    def works(self, calls: Iterable[Call]) -> bool:
        """False if every schedule that could stand in for a failed one has failed too."""
        tried = (call.kernel for call in calls if self.history.trials(call.kernel))
        return all(next(self.schedules(kernel), None) for kernel in tried)

    def least_ms(self, kernel: Kernel) -> float:
        """To read its weights in this graph. No estimate is less."""
        weights = sum(tensor.bytes for tensor in kernel.weights if tensor not in kernel.structure)
        return weights * self._ms_per_byte_of_weights

    def _change_in(self, contest: Contest) -> float:
        then = self.history.comparisons[contest.key].basis
        return self.basis(contest) / then if then else 1

    def _refutes_its_estimate(self, call: Call) -> bool:
        """Then the estimate would make any untried rival look quicker than that can be."""
        return 2 * self._kernel_ms(call.kernel) < self._estimated_ms(call.kernel)

    def _kernel_ms(self, kernel: Kernel) -> float:
        if self.history.trials(kernel) and (passed := self.history.passed(kernel)):
            return passed[0].steady_ms or 0
        return self._estimated_ms(kernel)

    def _estimated_ms(self, kernel: Kernel) -> float:
        return max(self.estimator.ms(kernel), self.least_ms(kernel))

    @cached_property
    def _ms_per_byte_of_weights(self) -> float:
        """The estimator sees one kernel, and cannot know that the others push its weights out of the cache."""
        device = self.device
        is_cached = self.flow.weight_bytes <= max(device.l2_bytes, device.l3_bytes)
        return 0 if is_cached else 1 / (1000 * device.roofline.memory_bytes_per_us * device.threads)
