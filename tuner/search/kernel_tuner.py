"""Spends trials on the schedules of kernels, in proportion to what rests on each."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import permutations
from typing import NamedTuple

import numpy as np

from tuner.cost.schedule_model import fit_schedules
from tuner.fusion.kernel import Call, Kernel
from tuner.loops.schedule import Unschedulable
from tuner.measure.host import allowed_cores
from tuner.schedule.space import Draft
from tuner.schedule.transfer import carried_over, core_of, reductions_of
from tuner.search.contest import Contest
from tuner.search.proposals import Proposals
from tuner.search.ranking import Ranking
from tuner.search.trials import Candidate, Trials

_RIVALS_SHARE = 0.45
"""Of the trials, at most, for kernels that the plan does not run."""
_MISFIT = 1.25
"""How much worse a transferred schedule may look to the roofline than where it came from."""
_FEWEST_TO_LEARN, _GROWTH_TO_RELEARN = 16, 1.5


class Stake(NamedTuple):
    call: Call
    weight: float
    is_rival: bool


class KernelTuner:
    def __init__(self, trials: Trials, ranking: Ranking | None = None) -> None:
        self.trials, self.costs, self.history = trials, trials.costs, trials.history
        self.ranking = ranking or self.costs.estimator.ranking
        self._proposals: dict[Kernel, Proposals] = {}
        self._spent: Counter[bool] = Counter()
        """Trials, by whether they were for a rival."""
        self._next_training: float = _FEWEST_TO_LEARN

    def run_batch(self, stakes: Mapping[Kernel, Stake], seconds: float) -> bool:
        """As many as keep the cores busy, and fit in `seconds`. False if nothing is left to try."""
        before = self.trials.budget.trials
        size = min(3 * min(allowed_cores(), 8), max(round(seconds / self.trials.seconds_each), 1))
        self.trials.run(self._batch(stakes, size))
        self._relearn()
        return self.trials.budget.trials > before

    def proposals(self, kernel: Kernel) -> Proposals:
        if kernel not in self._proposals:
            self._proposals[kernel] = Proposals(kernel, self.ranking.space(kernel), self.history)
        return self._proposals[kernel]

    def propose(self, call: Call, donors: Iterable[Call] = ()) -> Draft | None:
        return self.transferred(call, donors) or self.proposals(call.kernel).next(self.ranking)

    def transferred(self, call: Call, donors: Iterable[Call]) -> Draft | None:
        """The best schedule of the most tried kernel round the same products, if that is new here and suits."""
        if not (core := core_of(call.kernel)):
            return None
        alike = [*(donor for donor in donors if core_of(donor.kernel) == core), call]
        donor = max(alike, key=lambda each: len(self.history.passed(each.kernel)))
        if not (draft := self._carried(donor, call)):
            return None
        given = self.ranking.space(donor.kernel).replay(self.history.passed(donor.kernel)[0].schedule)
        growth = self.costs.estimator.ms(call.kernel) / self.costs.estimator.ms(donor.kernel)
        suits = draft.estimate.ms <= _MISFIT * max(growth, 1) * given.estimate.ms
        return self.proposals(call.kernel).adopt(draft) if suits else None

    def exchanges(
        self, contests: Iterable[Contest], seconds: float, slowest_ms: float
    ) -> Iterator[Candidate]:
        """Neither side may win by a schedule that the other could have had too."""
        for contest in (each for each in contests if self.costs.is_tried(each.calls)):
            for side, other in permutations([contest.fused_calls, contest.split_calls]):
                for call in side:
                    own = self.trials.seconds_for([call])
                    if own < seconds and (draft := self.matched(call, other)):
                        seconds -= own
                        yield Candidate(call, draft, min(self.costs.ms([call]), slowest_ms))

    def matched(self, call: Call, rivals: Iterable[Call]) -> Draft | None:
        """The best schedule of a rival with the same reductions that runs quicker, if that is new here."""
        alike = (each for each in rivals if reductions_of(each.kernel) == reductions_of(call.kernel) != ())
        draft = self._carried(min([call, *alike], key=lambda each: self.costs.ms([each])), call)
        return draft and self.proposals(call.kernel).adopt(draft)

    def _carried(self, donor: Call, call: Call) -> Draft | None:
        if donor.kernel != call.kernel and (passed := self.history.passed(donor.kernel)):
            with suppress(Unschedulable):
                self.ranking.space(donor.kernel).replay(passed[0].schedule)  # it may be another version's
                return self.ranking.space(call.kernel).replay(carried_over(passed[0].schedule, donor, call))
        return None

    def _batch(self, stakes: Mapping[Kernel, Stake], size: int) -> Iterator[Candidate]:
        taken: Counter[Kernel] = Counter()
        open_kernels, donors = list(stakes), [stake.call for stake in stakes.values()]

        def claim(kernel: Kernel) -> tuple[bool, float]:
            is_due = not stakes[kernel].is_rival or self._spent[True] <= _RIVALS_SHARE * self._spent.total()
            return is_due, stakes[kernel].weight / (1 + len(self.history.trials(kernel)) + taken[kernel])

        while open_kernels and taken.total() < size:
            call, _, is_rival = stakes[kernel := max(open_kernels, key=claim)]
            for _ in range(min(2, size)):  # in pairs, as each kernel in a batch costs a run of its best too
                if (draft := self.propose(call, donors)) is None:
                    open_kernels.remove(kernel)
                    break
                taken[kernel] += 1
                self._spent[is_rival] += 1
                yield Candidate(call, draft, self.costs.ms([call]))

    def _relearn(self) -> None:
        """With no cost model, this search's own trials rank the next ones."""
        if not self.costs.estimator.model and len(timed := self.trials.timed) >= self._next_training:
            keys, features, ms = zip(*timed, strict=True)
            kernel_of = np.unique(keys, return_inverse=True)[1]
            guide = fit_schedules(np.array(features, np.float32), np.log2(ms), kernel_of)
            self.ranking = Ranking(self.ranking.device, guide, rewrites=self.ranking.rewrites)
            self._next_training = _GROWTH_TO_RELEARN * len(timed)
