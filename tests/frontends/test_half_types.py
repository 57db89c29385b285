"""float16 and bfloat16 in both formats."""

import json

import numpy as np
import pytest
from onnx import numpy_helper, parser

from tests.graph.checks import assert_same, run_meanings, run_stages
from tuner.errors import InputError
from tuner.frontends import read_graph
from tuner.graph.tensor import DType

HALVES = pytest.mark.parametrize("half", [DType.FLOAT16, DType.BFLOAT16])


def read_onnx(text, opset=18, **weights):
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    return read_graph(model.SerializeToString(), name="half")


def read_json(half, other):
    document = {
        "format": 1,
        "inputs": [{"name": "x", "shape": [2], "dtype": half}],
        "constants": [{"name": "w", "value": [0.1, 3], "dtype": other}],
        "nodes": [{"name": "y", "op": "mul", "inputs": ["x", "w"]}],
        "outputs": ["y"],
    }
    return read_graph(json.dumps(document).encode(), name="half")


def assert_gives(graph, want, **feeds):
    assert graph.outputs[0].dtype.numpy == want.dtype
    for run in (run_meanings, run_stages):
        assert_same(run(graph, feeds), [want], rtol=0, atol=0)


@HALVES
def test_json_constants_are_rounded_and_types_do_not_mix(half):
    x = np.array([7, 0.3], half.numpy)
    assert_gives(read_json(half, half), x * np.array([0.1, 3], half.numpy), x=x)
    with pytest.raises(InputError, match="differ; cast one"):
        read_json(half, "float32")


@HALVES
def test_onnx_initializers_and_folded_scalars(half):
    text = f"g ({half}[2] x) => ({half}[2] y) {{ root = Sqrt(two) scaled = Mul(x, w) y = Div(scaled, root) }}"
    x, w, two = (np.array(value, half.numpy) for value in ([7, 0.3], [0.1, 3], 2))
    graph = read_onnx(text, w=w, two=two)
    assert [operation.operator for operation in graph.operations] == ["mul", "div"]
    assert_gives(graph, x * w / np.sqrt(two), x=x)


@pytest.mark.parametrize("exponent", [np.float32(1.0004), np.float32([1.0004, 1.0004])])
def test_an_onnx_exponent_is_not_rounded_to_the_base_type(exponent):
    x = np.float16([30000, 2])
    graph = read_onnx("g (float16[2] x) => (float16[2] y) { y = Pow(x, e) }", e=np.asarray(exponent))
    assert_gives(graph, np.float16(np.float64(x) ** 1.0004), x=x)


def test_an_old_clip_may_have_a_float32_bound_that_no_half_reaches():
    graph = read_onnx("g (float16[2] x) => (float16[2] y) { y = Clip<min = 0.0, max = 3e38>(x) }", opset=9)
    assert_gives(graph, np.float16([0, 65504]), x=np.float16([-1, 65504]))
