"""A quantiser's shortened instructions give ONNX's values, to the bit."""

import numpy as np
import pytest

from tests.fusion.rewriting import Case
from tests.kernels import DEVICES, program_of_call, run
from tuner.loops.schedule import Schedule

EXTREMES = [np.nan, np.inf, -np.inf, -0.0, -0.1, 2.0**31 - 128, 2.0**31, 2.0**32, -(2.0**31), 3e38]


@pytest.mark.parametrize("device", DEVICES, ids=lambda device: device.isa)
@pytest.mark.parametrize("zero_point", [0, 131])
def test_ties_extremes_and_the_sign_of_zero(zero_point, device):
    def define(g, x):
        level, again = (g.add("quantize", each, 1.0, zero_point) for each in (x, g.add("neg", x)))
        return level, g.add("dequantize", again, 0.5, zero_point)

    def levels(x):
        return np.nan_to_num(np.clip(np.rint(x) + np.float32(zero_point), 0, 255)).astype(np.uint8)

    x = np.float32([*EXTREMES, *np.arange(-260, 260, 0.5), *EXTREMES])
    call = Case(define, {"x": x}).call
    level, value = run(program_of_call(call, Schedule(vectors=("i0",)), device), {"x": x}, device)
    np.testing.assert_array_equal(level, levels(x))
    assert value.tobytes() == ((levels(-x) - np.float32(zero_point)) * np.float32(0.5)).tobytes()
