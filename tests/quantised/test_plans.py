"""Where a quantised model's kernels end."""

import numpy as np

from tests.kernels import one_group, planner_of
from tests.quantised.models import Model


def test_the_tensor_between_two_kernels_is_the_narrow_one():
    m = Model()
    x = m.qdq(m.input(m.floats(1, 16, 56, 56)), 0.05, np.uint8(128))
    y = m.qdq(m.node("Conv", x, m.weight(64, 16, 1, 1, axis=0)), 0.1, np.uint8(120))
    m.node("MaxPool", y, kernel_shape=[2, 2], strides=[2, 2])
    planner = planner_of(m.graph())

    def between(plan):
        return {str(tensor.dtype) for call in plan.calls[:-1] for tensor in call.outputs}

    ruled = planner.baselines["tvm-reduce"]
    assert between(ruled) == {"uint8", "float32"}
    assert between(planner._after_compound_moves(ruled)) == {"uint8"}


def test_no_kernel_holds_more_quantised_sums_in_a_row_than_can_be_checked():
    for layers in (2, 3):
        m = Model()
        x = m.input(m.floats(4, 32))
        for _ in range(layers):
            x = m.dynamic_layer(x, 32, 32)
        planner = planner_of(m.graph())
        (whole,) = one_group(planner.flow).groups
        assert planner.legality.could_be_a_kernel(whole) == (layers == 2)
    assert len(planner.baselines["fused"].calls) > 1
