import numpy as np
import pytest

from tuner.measure.statistics import Ratio, paired_ratio


@pytest.mark.parametrize(("rounds", "rank"), [(6, 1), (7, 1), (9, 2), (15, 4), (25, 8), (61, 23)])
def test_the_interval_has_the_ranks_of_the_sign_test(rounds, rank):
    ratio = paired_ratio(range(1, rounds + 1), [1] * rounds)
    assert (ratio.low, ratio.high) == (rank, rounds + 1 - rank)


def test_too_few_rounds_give_no_interval():
    with pytest.raises(ValueError, match="no 95% interval"):
        paired_ratio([2] * 5, [1] * 5)


def test_the_interval_covers_the_truth_through_drift_and_spikes():
    random = np.random.default_rng(0)
    covered = 0
    for _ in range(1000):
        drift = np.exp(np.cumsum(random.normal(0, 0.1, 21)))
        split, fused = (ms * drift * (1 + random.pareto(5, 21)) for ms in (1.3, 1))
        ratio = paired_ratio(split, fused)
        covered += ratio.low <= 1.3 <= ratio.high
    assert covered >= 950


@pytest.mark.parametrize(
    ("low", "high", "tie"),
    [(0.9, 1.4, True), (1.01, 1.029, True), (0.971, 0.99, True), (1.01, 1.04, False), (0.5, 0.99, False)],
)
def test_ties(low, high, tie):
    assert Ratio(value=(low + high) / 2, low=low, high=high).is_tie == tie
