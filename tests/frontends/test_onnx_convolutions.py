"""Transposed convolutions, and windows over three dimensions, against ONNX Runtime."""

import random
from math import prod

import numpy as np
import pytest

from tests.frontends.runtime import model, read_as_the_runtime_does, runs_as_the_runtime_does
from tests.graph.test_operators import result, single
from tuner.errors import InputError


def transposed(rng, rank):
    def some(low, high, count=rank):
        return [rng.randint(low, high) for _ in range(count)]

    groups, depth, each = some(1, 3, 3)
    sizes, taps, strides, dilations = some(4, 6), some(1, 7 - rank), some(1, 4), some(1, rng.choice([1, 4]))
    whole = [
        (n - 1) * s + (k - 1) * d + 1 for n, k, s, d in zip(sizes, taps, strides, dilations, strict=True)
    ]
    wanted = [n + rng.randrange(-3, s) for n, s in zip(whole, strides, strict=True)]
    mode = rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
    padding = rng.choice(
        [
            f"pads={some(0, 1, 2 * rank)}",
            f"pads={[rng.randrange(n // 2) for n in whole * 2]}, output_padding={[s - 1 for s in strides]}",
            f'auto_pad="{mode}", output_padding={[rng.randrange(s) for s in strides]}',
            f'auto_pad="{mode}", output_shape={wanted}',
        ]
    )
    return model(
        f"(float{[2, groups * depth, *sizes]} x, float{[groups * depth, each, *taps]} w, float[{groups * each}] b)"
        f" => (y) {{ y = ConvTranspose<group={groups}, strides={strides}, dilations={dilations}, {padding}>(x, w, b) }}"
    )


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_transposed_convolutions(rank):
    rng = random.Random(rank)
    for _ in range(60 // rank**2):
        read_as_the_runtime_does(transposed(rng, rank))


@pytest.mark.parametrize(("taps", "stride"), [(16, 8), (3, 2), (2, 2), (2, 5)])
def test_no_phase_has_a_tap_that_the_weight_lacks(taps, stride):
    x, w = np.ones((1, 3, 9), np.float32), np.ones((3, 1, taps), np.float32)
    graph, _ = single("conv1d_transpose", x, w, strides=stride)
    products = [stage for each in graph.operations for stage in each.stages if stage.reductions]
    terms = [
        each.output.shape[-1] * prod(loop.span for loop in each.reductions[0].loops) for each in products
    ]
    assert sum(terms) == w.size
    x[0, 0, 4] = np.inf
    got = result("conv1d_transpose", x, w, strides=stride)
    assert np.flatnonzero(~np.isfinite(got)).tolist() == [*range(4 * stride, 4 * stride + taps)]


def test_transposed_convolutions_in_other_layouts_and_types():
    rng = np.random.default_rng(0)
    x, w = rng.integers(-9, 9, (2, 4, 3, 5), np.int8), rng.integers(-9, 9, (4, 3, 3, 2), np.int8)
    attributes = {"strides": [2, 3], "padding": [1, 0, -3, 2], "groups": 2}
    want = result("conv2d_transpose", x.astype(np.float32), w.astype(np.float32), **attributes)
    attributes |= {"data_layout": "NHWC", "kernel_layout": "HWOI", "out_layout": "CWNH", "out_dtype": "int32"}
    got = result("conv2d_transpose", x.transpose(0, 2, 3, 1), w.transpose(2, 3, 1, 0), **attributes)
    assert got.tolist() == want.transpose(1, 3, 0, 2).tolist()
    with pytest.raises(InputError, match="leaves nothing of dimension H"):
        result("conv2d_transpose", x, w, padding=[3, 0])


VOLUMES = """(float[1,3,5,6,7] x, float[16,3,2,3,3] w, float[16] b) => (y, z) {
    c = Conv<pads=[1,0,1,0,1,1], strides=[1,2,1]>(x, w, b)
    y = MaxPool<kernel_shape=[2,2,3], strides=[2,1,2], ceil_mode=1>(c)
    z = AveragePool<kernel_shape=[3,2,2], pads=[1,1,0,1,0,1]>(c) }"""
DECODER = """(float[1,4,5,6] x, float[4,16,3,4] w, float[16,1,2,2] v) => (y) {
    t = ConvTranspose<strides=[2,2], pads=[1,1,0,1]>(x, w)
    r = Relu(t)
    y = ConvTranspose<strides=[2,2], group=2>(r, v) }"""


@pytest.mark.parametrize("text", [VOLUMES, DECODER], ids=["volumes", "decoder"])
class TestLayers:
    def test_stages(self, text):
        read_as_the_runtime_does(model(text))

    @pytest.mark.long
    def test_kernels(self, text):
        runs_as_the_runtime_does(model(text))


def test_phases_with_unequal_taps_are_each_an_operation():
    made = model("(float[1,2,4,4] x, float[2,3,3,3] w) => (y) { y = ConvTranspose<strides = [2, 2]>(x, w) }")
    operations = read_as_the_runtime_does(made, atol=1e-5).operations
    assert [sum(len(stage.reductions) for stage in each.stages) for each in operations] == [1, 1, 1, 1, 0]
