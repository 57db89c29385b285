"""Which schedule of a kernel to measure next."""

import random
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from tuner.fusion.kernel import Kernel
from tuner.loops.schedule import Schedule, Unschedulable
from tuner.schedule.neighbours import is_quick_to_compile, neighbours
from tuner.schedule.space import Draft, Space
from tuner.schedule.transfer import in_form
from tuner.search.forms import family_of, first_of_each, folds
from tuner.search.history import History
from tuner.search.ranking import Ranking

_DRAFTS_PER_TRIAL = 8
_BULK_DRAFT = 4
"""The draft of a form in bulk takes as long as so many others."""
_DOUBT = 0.04
"""Noise on the logarithm of each prediction, so that choices the model cannot tell apart all get tried."""
_STALENESS = 1.08
"""For each trial of the same kind of change. Where the model errs, it errs alike on all of a kind."""
_HOPELESS = {"analytic": 3, "predicted": 1.4}
"""A start estimated this many times slower than the best one is never measured."""
_HOPELESS_ALGEBRA = {"analytic": 10, "predicted": 4}
"""The same, for the best start of a family of rewrites."""


@dataclass(frozen=True)
class _Candidate:
    draft: Draft
    parent: Draft
    luck: float

    @property
    def change(self) -> str:
        """The kind of choice in which it first differs from its parent, such as `unroll`."""
        pairs = zip(self.draft.choices, self.parent.choices, strict=False)
        return next((own.name.partition(".")[0] for own, old in pairs if own.value != old.value), "")


class Proposals:
    """Climbs from the best trials, one choice at a time, in the order that the cost model expects to pay."""

    def __init__(self, kernel: Kernel, space: Space, history: History) -> None:
        self.kernel, self.space, self.history = kernel, space, history
        self._random = random.Random(kernel.key)
        self._neighbours: dict[Schedule, Iterator[Draft]] = {}
        self._drafted: set[Schedule] = set()
        self._pool: dict[Schedule, _Candidate] = {}
        self._proposed: set[Schedule] = set()
        self._changes: Counter[str] = Counter()

    def next(self, ranking: Ranking) -> Draft | None:
        draft = self._next_start(ranking) or self._best_of_pool(ranking)
        return draft and self.adopt(draft)

    def adopt(self, draft: Draft) -> Draft | None:
        """Takes it as proposed, unless it has been before."""
        if not self._is_new(draft.schedule):
            return None
        self._proposed.add(draft.schedule)
        return draft

    def draft_of(self, schedule: Schedule) -> Draft:
        """Of a schedule that was chosen with no trial, and so is a start, or else the last resort."""
        return next(
            (start for start in self.space.starts if start.schedule == schedule), None
        ) or self.space.replay(schedule)

    def other_placements(self, schedule: Schedule) -> dict[str, Draft]:
        """For each stage that could be placed otherwise: inlined if `schedule` tiles it, and the reverse."""
        draft, found = self.space.replay(schedule), {}
        stages = {f"tile.{stage.output.name}": stage.output.name for stage in self.kernel.stages}
        for choice in draft.choices:
            if choice.name in stages:
                depths = [depth for depth in choice.options if (depth is None) != (choice.value is None)]
                others = list(self.space.drafts(({choice.name: depth} for depth in depths), draft.schedule))
                if others:
                    found[stages[choice.name]] = min(others, key=lambda other: other.estimate.ms)
        return found

    def other_forms(self, schedule: Schedule) -> list[Draft]:
        """`schedule` with the fold made or undone. The loops stay the same, so the two then differ in that alone."""
        rest = tuple(name for name in schedule.rewrites if name != "fold")
        twin = rest if folds(schedule) else ("fold", *rest)
        if any(draft.schedule.rewrites == twin for draft in self.space.starts):
            with suppress(Unschedulable):
                return [self.space.replay(in_form(schedule, self.kernel, twin, self.kernel))]
        return []

    def _is_new(self, schedule: Schedule) -> bool:
        return schedule not in self._proposed and schedule not in self.history.trials(self.kernel)

    def _next_start(self, ranking: Ranking) -> Draft | None:
        ranked, source = ranking.starts(self.kernel), "predicted" if ranking.guide else "analytic"
        pending = self._proposed - self.history.trials(self.kernel).keys()
        desperate = not self.history.passed(self.kernel) and not pending
        if desperate:
            starts = [draft for _, draft in ranked]
            with suppress(Unschedulable):
                starts.append(self.space.plainest())
        else:
            hopeful = [draft for ms, draft in ranked if ms < _HOPELESS[source] * ranked[0][0]]
            plausible = (draft for ms, draft in ranked if ms < _HOPELESS_ALGEBRA[source] * ranked[0][0])
            families = first_of_each(plausible, lambda draft: family_of(draft.schedule))
            unlike = first_of_each(
                hopeful,
                lambda draft: (draft.schedule.rewrites, draft.schedule.vectors[:1], draft.schedule.units),
            )
            # The estimates are least to be trusted between algebras, so each is timed before any is refined.
            starts = [*unlike[:3], *hopeful[:2], *families, *unlike, *hopeful[:3]]
        return next((draft for draft in starts if self._is_new(draft.schedule)), None)

    def _best_of_pool(self, ranking: Ranking) -> Draft | None:
        self._draft_neighbours()
        candidates = [candidate for schedule, candidate in self._pool.items() if self._is_new(schedule)]
        if not candidates:
            return None
        parents = list({c.parent.schedule: c.parent for c in candidates}.values())
        # The model's error on a parent is mostly its error on the children too.
        trials = self.history.trials(self.kernel)
        correction = {
            parent.schedule: (trials[parent.schedule].steady_ms or float("inf")) / ms
            for parent, ms in zip(parents, ranking.predict(parents), strict=True)
        }
        expected = [
            ms
            * candidate.luck
            * correction[candidate.parent.schedule]
            * _STALENESS ** self._changes[candidate.change]
            for candidate, ms in zip(candidates, ranking.predict([c.draft for c in candidates]), strict=True)
        ]
        chosen = candidates[expected.index(min(expected))]
        self._changes[chosen.change] += 1
        return chosen.draft

    def _draft_neighbours(self) -> None:
        wanted = _DRAFTS_PER_TRIAL
        for trial in self.history.passed(self.kernel)[:3]:
            parent = self.space.replay(trial.schedule)
            if parent.schedule != trial.schedule:  # logged under other heuristics
                continue
            if trial.schedule not in self._neighbours:
                self._drafted.update(self.history.trials(self.kernel))
                self._neighbours[trial.schedule] = neighbours(self.space, parent, self._random, self._drafted)
            while wanted > 0 and (draft := next(self._neighbours[trial.schedule], None)):
                wanted -= _BULK_DRAFT if draft.kernel.bulk else 1
                if is_quick_to_compile(draft, parent):
                    self._pool[draft.schedule] = _Candidate(
                        draft, parent, self._random.lognormvariate(0, _DOUBT)
                    )
