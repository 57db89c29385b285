import numpy as np
import pytest

from tuner.cost.correction import Correction, DuelMiss, KernelMiss, Misses


def of_kernels(*pairs):
    return Correction.of([Misses(kernels=[KernelMiss(terms=t, miss=m) for t, m in pairs], duels=[])])


def of_duels(*measured, doubt=0.1):
    duels = [DuelMiss(terms=[1], predicted=0.1, measured=each, doubts=(doubt, doubt)) for each in measured]
    return Correction.of([Misses(kernels=[], duels=duels)])


def test_with_no_timing_nothing_changes():
    correction, rows = Correction.of([]), np.ones((2, 3))
    assert not correction.for_kernels(rows).any() and not correction.for_contests(rows, rows[:, 0]).any()
    assert correction.of_doubt == 1


def test_it_finds_a_slower_device_and_what_is_slower_still_in_spite_of_a_stall():
    level, memory = of_kernels(*[([1, 0], 3)] * 60, *[([1, 1], 4)] * 30, ([1, 0], 12)).of_kernels
    assert (level, level + memory) == pytest.approx((3, 4), abs=0.15)


def test_a_miss_that_drift_could_explain_counts_only_once_it_recurs():
    graph = Misses(kernels=[KernelMiss(terms=[1], miss=0.25)] * 24, duels=[])
    (once,), (often,) = (Correction.of([graph] * graphs).of_kernels for graphs in (1, 40))
    assert 0 < once < 0.1 and often == pytest.approx(0.25, abs=0.03)


def test_one_duel_moves_little_and_many_move_all_the_way():
    (few,), (many,) = (of_duels(*[0.4] * count).of_contests for count in (1, 1000))
    assert 0 < few < many / 20
    assert many == pytest.approx(np.arcsinh(0.4 / 0.15) - np.arcsinh(0.1 / 0.15), rel=0.05)


def test_intervals_widen_on_a_device_that_the_model_misses_more_often():
    assert of_duels(*[0.6, -0.4] * 20).of_doubt > 1.4 > 1 > of_duels(*[0.1] * 40).of_doubt
