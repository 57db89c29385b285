"""Times the two sides of a contest in turn, and says how far the result can be trusted."""

from collections.abc import Sequence
from math import hypot, log, sqrt
from statistics import median

from tuner.fusion.kernel import Call
from tuner.measure.failure import Failure
from tuner.measure.statistics import FEWEST_ROUNDS, Ratio, paired_ratio
from tuner.schedule.transfer import core_of
from tuner.search.contest import Contest
from tuner.search.costs import Costs
from tuner.search.history import Comparison
from tuner.search.trials import Trials

_MOST_ROUNDS = 61
_LOPSIDED, _LOPSIDED_ROUNDS = 3, 3
"""A slow side that is so many times slower by its trials needs only so many rounds."""
_SLOW_MS = 20
_LARGE = 1.15
# Half-widths of 95% intervals, in logarithms, of what no number of rounds would average out.
OF_PLACEMENT = 0.04
"""Where the buffers and the code happen to lie, and what else the machine does."""
_OF_THE_EFFECT = 0.2
"""As a share of the speed-up's logarithm: sides that differ much respond differently to the machine's load."""
_OF_ONE_TRIAL = 0.35
"""What another search might gain for a kernel. It shrinks with the root of the kernel's trials."""
_OF_A_SHARED_CORE = 0.15
"""The share of that for a kernel whose products the other side has too, and so would gain as well."""
_OF_A_SHORTFALL = 1.2
"""As a share of its logarithm: a kernel that is slower than its estimate might come down to that, which errs too."""
_OF_A_FORK_MS = 0.001
"""What a kernel on several threads can gain or lose when a host moves the cores nearer or further apart."""


def compare(contest: Contest, trials: Trials, seconds: float) -> Ratio | None:
    """Tells the history, and returns the speed-up. None if a kernel fails. Every kernel must have a trial."""
    costs, history = trials.costs, trials.history
    programs = trials.checked([(call, trials.assembly.schedule(call)) for call in contest.calls])
    if len(passed := [program for program in programs if program]) < len(programs):
        return None
    sides = passed[: len(contest.split_calls)], passed[len(contest.split_calls) :]
    try:
        rounds = _fewest_rounds(contest, costs), _MOST_ROUNDS
        (split, fused), disturbance = trials.race(sides, rounds, seconds)
        if _is_spoilt(split, fused) and trials.budget.left_with_overtime > least_seconds(contest, costs):
            (more_split, more_fused), again = trials.race(sides, rounds, seconds)
            split, fused, disturbance = split + more_split, fused + more_fused, max(disturbance, again)
    except Failure:
        history.abandoned.add(contest.key)
        return None
    timed = paired_ratio(split, fused) if len(split) >= FEWEST_ROUNDS else _range_of(split, fused)
    forks = (_of_forks(side, costs) for side in (contest.split_calls, contest.fused_calls))
    either_way = hypot(OF_PLACEMENT, _OF_THE_EFFECT * log(timed.value), 2 * disturbance, *forks)
    speedup = timed.widened(
        down=hypot(either_way, _untuned(contest.split_calls, contest.fused_calls, costs)),
        up=hypot(either_way, _untuned(contest.fused_calls, contest.split_calls, costs)),
    )
    history.comparisons[contest.key] = Comparison(speedup, costs.basis(contest), is_fact=not disturbance)
    return speedup


def least_seconds(contest: Contest, costs: Costs) -> float:
    """For the fewest rounds, with their warm-ups."""
    split_ms = costs.ms(contest.split_calls)
    if not costs.is_tried(contest.split_calls):
        split_ms = costs.ms(contest.fused_calls) * costs.speedup(contest).value
    sides = split_ms, split_ms / costs.speedup(contest).value
    return (
        0.03 + (_fewest_rounds(contest, costs) + 1) * sum(ms + min(ms, _SLOW_MS) + 2 for ms in sides) / 1000
    )


def _fewest_rounds(contest: Contest, costs: Costs) -> int:
    quick, slow = sorted(map(costs.ms, (contest.fused_calls, contest.split_calls)))
    return _LOPSIDED_ROUNDS if slow > max(_LOPSIDED * quick, _SLOW_MS) else FEWEST_ROUNDS


def _is_spoilt(split: Sequence[float], fused: Sequence[float]) -> bool:
    """Over few rounds, a stall or two can stretch the interval of a large difference until it holds 1."""
    if len(split) < FEWEST_ROUNDS:
        return False
    timed = paired_ratio(split, fused)
    return timed.is_tie and not 1 / _LARGE < timed.value < _LARGE


def _range_of(numerators: Sequence[float], denominators: Sequence[float]) -> Ratio:
    """Too few rounds for the sign test, so the interval reaches twice as far as they do."""
    ratios = [above / below for above, below in zip(numerators, denominators, strict=True)]
    middle = median(ratios)
    return Ratio(value=middle, low=min(ratios) ** 2 / middle, high=max(ratios) ** 2 / middle)


def _of_forks(side: Sequence[Call], costs: Costs) -> float:
    schedules = (costs.history.chosen(call.kernel) for call in side)
    forks = sum(each.sharing != "serial" for each in schedules if each) if costs.device.target == "cpu" else 0
    return log(1 + forks * _OF_A_FORK_MS / costs.ms(side))


def _untuned(side: Sequence[Call], other: Sequence[Call], costs: Costs) -> float:
    """How much quicker a side might be, had its tuning gone otherwise."""
    shared, shortfalls = {core_of(call.kernel) for call in other} - {()}, costs.shortfalls()
    theirs = max(1, *(shortfalls[call.kernel] for call in other))

    def gain(call: Call) -> float:
        trials, is_shared = len(costs.history.trials(call.kernel)), core_of(call.kernel) in shared
        usual = _OF_ONE_TRIAL * (_OF_A_SHARED_CORE if is_shared else 1)
        shortfall = shortfalls[call.kernel] / (theirs if is_shared else 1)
        return max(usual, _OF_A_SHORTFALL * log(shortfall)) / sqrt(trials)

    return hypot(*(gain(call) * costs.ms([call]) for call in side)) / costs.ms(side)
