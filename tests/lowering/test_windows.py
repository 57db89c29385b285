"""Lanes that lie unevenly, but close together, are read with two loads and a permutation."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.fusion.rewriting import Case, normal
from tests.kernels import DEVICES, program_of_call, run
from tuner.codegen.c import print_model
from tuner.graph.index import Axis
from tuner.loops.schedule import Schedule
from tuner.lowering.lanes import lane_axis, rise_across_lanes


def test_the_rise_bounds_every_index_that_never_falls():
    lane, step = lane_axis(16), Axis("step", 9)
    place = 16 * step + lane
    indices = (place - 3).clamp(0, 99), (2 * place).clamp(5, 99), place // 7, 3 * (place // 7) + step
    assert list(map(rise_across_lanes, indices)) == [15, 30, 3, 9]
    assert rise_across_lanes(place % 7) == rise_across_lanes((99 - place).clamp(0, 50)) == np.inf


@pytest.mark.parametrize("device", DEVICES, ids=lambda device: device.isa)
def test_a_border_is_read_without_leaving_its_tensor(device):
    """Buffers end at a guard page."""

    def define(g, x):
        padded = g.add("pad", x, pads=[[0, 0], [19, 23]], mode="edge")
        return padded, g.add("slice", padded, starts=[0, 1], stops=[3, 79], steps=[1, 2])

    case = Case(define, {"x": normal(3, 37)})
    axes = tuple(f"i{n}" for n in (1, 2))
    program = program_of_call(case.call, Schedule(vectors=axes, peel=False), device)
    source = print_model(program)["model.c"]
    assert "ft_gather_window" in source and "ft_gather_vf32" not in source
    want = np.pad(case.feeds["x"], [(0, 0), (19, 23)], "edge")
    for got, expected in zip(run(program, case.feeds, device), (want, want[:, 1::2]), strict=True):
        assert_array_equal(got, expected)
