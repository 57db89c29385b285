"""Tells the log how far the cost model was from what a search measured."""

from collections.abc import Iterable

from tuner.search.contest import Contest
from tuner.search.trials import Trials

_MOST = 24
"""Kernels, and duels, of one graph. Its timings share the machine's state, so more would say little more."""


def record_misses(contests: Iterable[Contest], trials: Trials) -> None:
    """Disturbed timings are left out."""
    costs = trials.costs
    history, estimator = costs.history, costs.estimator
    if not (estimator.model and estimator.model.id):
        return
    best = {kernel: history.passed(kernel)[0] for kernel in history.timed()}
    times = {
        kernel: each.steady_ms or 0 for kernel, each in best.items() if trials.is_fact(kernel, each.schedule)
    }
    speedups = {
        each.sides: costs.speedup(each).value
        for each in contests
        if costs.is_measured(each) and history.comparisons[each.key].is_fact
    }
    heaviest = sorted(times.items(), key=lambda pair: -pair[1])
    if misses := estimator.misses(dict(heaviest[:_MOST]), dict(list(speedups.items())[:_MOST])):
        history.log.set_misses(estimator.model.id, misses)
