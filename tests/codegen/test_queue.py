"""The shares of a dynamic loop take each of its steps once, in whatever order they come."""

import ctypes
import random
from pathlib import Path

import pytest

from tests.kernels import DEVICE, compiler
from tuner.measure.cpu.compiler import flags_for

SOURCE = """
#include "ft_program.h"
static ft_queue queue;
static int64_t emptied[64];
__attribute__((visibility("default"))) void reset(void) {
    queue = (ft_queue){0};
    for (int n = 0; n < 64; n++) emptied[n] = 0;
}
__attribute__((visibility("default"))) int take(int start, int stop, int index, int count) {
    return (int)ft_take(&queue, start, stop, (ft_share){NULL, index, count}, &emptied[index]);
}
"""


@pytest.fixture(scope="module")
def queue(tmp_path_factory):
    folder = Path(tmp_path_factory.mktemp("queue"))
    return ctypes.CDLL(compiler().build(folder, {"queue.c": SOURCE}, flags_for(DEVICE)))


@pytest.mark.parametrize("shares", [1, 2, 3, 16, 17, 40])
@pytest.mark.parametrize("steps", [0, 1, 7, 100])
def test_each_step_is_taken_once(queue, shares, steps):
    queue.reset()
    rng, working, taken = random.Random(shares + steps), list(range(shares)), []
    while working:
        share = rng.choice(working)
        if (step := queue.take(5, 5 + steps, share, shares)) == 5 + steps:
            working.remove(share)
        else:
            taken.append(step)
    assert sorted(taken) == list(range(5, 5 + steps))


def test_a_share_takes_its_own_steps_and_then_the_last_of_another(queue):
    queue.reset()
    assert queue.take(0, 8, 0, 2) == 0
    assert [queue.take(0, 8, 1, 2) for _ in range(8)] == [4, 5, 6, 7, 3, 2, 1, 8]
