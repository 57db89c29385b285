"""An operator on halves gives its float32 result rounded once, however many of our operators it becomes."""

import numpy as np
import pytest
from onnx import helper, parser

from tests.frontends.relax import scripts
from tests.frontends.relay import reading
from tests.graph.checks import run_meanings, run_stages
from tests.kernels import on_every_plan
from tuner.frontends import read_graph
from tuner.graph.rounding import rounds_twice
from tuner.graph.tensor import DType

HALVES = pytest.mark.parametrize("half", [DType.FLOAT16, DType.BFLOAT16])
SHAPES = {"x": (2, 4, 6, 6), "y": (2, 4, 6, 6), "z": (2, 4, 6, 6), "c": (4,), "w": (4, 4, 3, 3)}
SHAPES |= {"m": (6, 6), "v": (6,), "angles": (2, 6, 3), "mean": (2, 4, 6, 1)}

ONNX = [
    "LpNormalization<p=1>(x)",
    "LpNormalization<p=2, axis=1>(x)",
    "GeGLU(x, y)",
    "SwiGLU(x, y)",
    "Gemm<alpha=0.001, beta=0.3>(m, m, v)",
    "Conv<pads=[1,1,1,1]>(x, w, c)",
    "Sum(x, y, z)",
    "Mean(x, y, z)",
    "ReduceL2(x)",
    "ReduceLogSumExp(x)",
    "GlobalAveragePool(x)",
    "LRN<size=3>(x)",
    "InstanceNormalization(x, c, c)",
    "GroupNormalization<num_groups=2>(x, c, c)",
    "LayerNormalization(x, v, v)",
    "RMSNormalization(x, v)",
    "MeanVarianceNormalization(x)",
    'Einsum<equation="ij,jk,k->i">(m, m, v)',
    'Resize<mode="linear">(x, , scales)',
    "Attention(x, y, z)",
    "Attention<is_causal=1, softcap=3.0>(x, y, z, m)",
    "RotaryEmbedding(x, angles, angles)",
    "NegativeLogLikelihoodLoss(x, labels, c)",
    "SoftmaxCrossEntropyLoss(x, labels)",
]
RELAY = [
    "log2(%x)",
    "log10(%x)",
    "round(%x)",
    "floor_divide(%x, %y)",
    "trunc_divide(%x, %y)",
    "variance(%x, %mean, axis=[3])",
    "nn.l2_normalize(%x, eps=1e-12f, axis=[1])",
    "nn.group_norm(%x, %c, %c, num_groups=2)",
    "image.resize2d(%x, size=[7, 11])",
]
RELAX = [
    "R.ewise_fma(x, y, z)",
    "R.floor_divide(x, y)",
    "R.floor_divide(0.3, y)",
    "R.linear(m, m, v)",
    "R.variance(x, axis=[3])",
    "R.std(x)",
    "R.nn.softplus(x, beta=0.3)",
    "R.nn.attention(x, y, z)",
    "R.image.resize2d(x, [7, 11])",
]


def onnx_graph(line, **feeds):
    text = f"""<ir_version: 10, opset_import: ["": {29 if "GLU" in line else 23}]> g () => (out)
        <float[4] scales = {{1, 1, 1.7, 2.3}}, int64[2,6,6] labels = {{{"0,3,1,2," * 17}1,1,1,1}}>
        {{ out = {line} }}"""
    model = parser.parse_model(text)
    for name, value in feeds.items():
        code = helper.np_dtype_to_tensor_dtype(value.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, code, value.shape))
    return read_graph(model.SerializeToString(), name="once")


def relay_graph(line, **feeds):
    return reading.read(reading.function(line, **feeds))


def relax_graph(line, **feeds):
    return reading.read(scripts.function(f"return {line}", **feeds))


def drawn(half, size):
    """At size 1 the intermediates lose bits, at 300 their squares overflow float16, and at 20000 their sums."""
    random = np.random.default_rng(0)
    return {name: (random.uniform(-2, 3, shape) * size).astype(half.numpy) for name, shape in SHAPES.items()}


def as_floats(feeds):
    return {name: value.astype(np.float32) for name, value in feeds.items()}


@HALVES
@pytest.mark.parametrize(
    ("read", "line"),
    [
        (read, line)
        for read, lines in ((onnx_graph, ONNX), (relay_graph, RELAY), (relax_graph, RELAX))
        for line in lines
    ],
)
def test_the_result_is_that_of_float32_rounded_once(read, line, half):
    narrow, wide = read(line, **drawn(half, 1)), read(line, **as_floats(drawn(half, 1)))
    assert narrow.outputs[0].dtype is half and narrow.notes == wide.notes
    for size in (1, 300, 20000):
        feeds = drawn(half, size)
        for run in (run_meanings, run_stages):
            with np.errstate(over="ignore"):
                want = run(wide, as_floats(feeds))[0].astype(np.float32).astype(half.numpy)
            np.testing.assert_array_equal(run(narrow, feeds)[0], want.astype(np.float64))


def test_a_sum_past_65504_on_every_plan():
    x = np.float16([50000, 50000])
    graph = onnx_graph("LpNormalization<p=1>(x)", x=x)
    assert graph.operations[-1].name == "out"
    for (got,) in on_every_plan(graph, x=x):
        np.testing.assert_array_equal(got, np.float16([0.5, 0.5]), strict=True)


def test_an_out_dtype_concerns_the_last_result_alone():
    m, v = np.float16([[300, 0]]), np.float16([-60000])
    assert scripts.computed('return R.linear(m, m, v, out_dtype="float16")', m=m, v=v) == [30000]


def test_narrow_integers_wrap_round_once():
    x, y = np.int8([-128, -127, 127]), np.int8([3, 100, -100])
    assert reading.outputs(relay_graph("floor_divide(%x, %y)", x=x, y=y), x=x, y=y)[0].tolist() == [
        -43,
        -2,
        -2,
    ]
    assert scripts.computed("return R.variance(x)", x=np.uint8([190, 210] * 200)) == [100]


def test_an_operator_that_only_moves_its_result_stays_narrow():
    graph = onnx_graph("GroupNormalization<num_groups=2>(x, c, c)", **drawn(DType.FLOAT16, 1))
    assert {each.outputs[0].dtype for each in graph.operations} == {DType.FLOAT16}
    assert not rounds_twice(graph.operations)
