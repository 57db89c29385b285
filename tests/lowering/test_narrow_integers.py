"""Integers of 8 and 16 bits: stored as they are, computed in int32, and judged by ONNX Runtime."""

import runpy

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_array_equal
from onnx import helper, parser

import tuner
from tests.frontends.relax import scripts
from tests.frontends.relay import reading
from tests.graph.checks import assert_same, run_meanings, run_stages
from tests.kernels import on_every_plan
from tests.lowering.test_half import graph_of
from tuner.frontends import read_graph
from tuner.graph.index_checks import index_checks

NARROW = ("uint8", "int8", "uint16", "int16")
FLOATS = np.float32([-1, -1.5, 0.9, 255.9, 256, 300, -129, 70000, 3e9, -3e9, np.nan, np.inf, -np.inf])


def spanning(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    values = np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, endpoint=True)
    values.flat[:2] = limits.min, limits.max
    return values


def cast_to(dtype):
    return f"Cast<to={helper.np_dtype_to_tensor_dtype(np.dtype(dtype))}>"


def judged(lines, **feeds):
    """A graph whose outputs are `lines`, by name, and what ONNX Runtime makes of it."""
    inputs = ", ".join(
        f"{str(x.dtype).removesuffix('32')}{list(x.shape)} {name}" for name, x in feeds.items()
    )
    body = " ".join(f"{name} = {line}" for name, line in lines.items())
    text = f'<ir_version: 9, opset_import: ["": 18]> g ({inputs}) => ({", ".join(lines)}) {{ {body} }}'
    data = parser.parse_model(text).SerializeToString()
    return read_graph(data, name="narrow"), onnxruntime.InferenceSession(data).run(None, feeds)


@pytest.mark.parametrize("dtype", NARROW)
def test_casts_and_arithmetic_agree_with_onnx_runtime(dtype):
    binary = [
        "Add",
        "Sub",
        "Mul",
        "Div",
        "Mod",
        "Equal",
        "Less",
        "GreaterOrEqual",
        "BitwiseAnd",
        "BitwiseXor",
    ]
    lines = [f"{op}(a, b)" for op in binary] + [f"{op}(a)" for op in ("Abs", "Sign", "BitwiseNot")]
    lines += [f"{cast_to(other)}(a)" for other in (*NARROW, "bool", "int64", "float16", "float32")]
    lines += [f"{cast_to(dtype)}({source})" for source in "fi"]
    if "8" in dtype:
        lines += ["Max(a, b)", "ReduceMax(a)", "ReduceMin(a)", "ArgMax<axis=3>(a)"]
        lines += ["MaxPool<kernel_shape=[2,2], pads=[1,1,1,1]>(a)"]
    a, b = spanning(dtype, 1, 2, 5, 9), spanning(dtype, 1, 2, 5, 9, seed=1) | 3
    feeds = {"a": a, "b": b, "f": FLOATS, "i": np.int64([-1, 300, 2**40 + 200, -40000])}
    graph, want = judged({f"y{n}": line for n, line in enumerate(lines)}, **feeds)
    for run in (run_meanings, run_stages):
        assert_same(run(graph, feeds), want, rtol=0, atol=0)


def test_an_image_and_a_mask_on_every_plan():
    lines = {
        "planes": "Transpose<perm=[0,3,1,2]>(x)",
        "floats": f"{cast_to('float32')}(planes)",
        "bytes": f"{cast_to('int8')}(mask)",
        "signed": f"{cast_to('int8')}(planes)",
        "wrapped": "Add(signed, bytes)",
        "squares": "Mul(floats, floats)",
        "shorts": f"{cast_to('int16')}(squares)",
    }
    feeds = {"x": spanning("uint8", 1, 6, 7, 3), "mask": spanning("int8", 6, 7) > 0}
    graph, want = judged(lines, **feeds)
    for got in on_every_plan(graph, **feeds):
        assert_same(got, want, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_an_image_is_interpolated_as_in_onnx_runtime(dtype):
    x = spanning(dtype, 1, 3, 5, 6)
    graph, want = judged(
        {"s": "Constant<value_floats=[1.0,1.0,2.0,4.0]>()", "y": 'Resize<mode="linear">(x,,s)'}, x=x
    )
    assert_same(run_stages(graph, {"x": x}, np.float32)[1:], want[1:])


def test_an_operator_wraps_round_once():
    def define(g, x, w):
        empty = g.add("slice", x, starts=[0], stops=[0])
        product = g.add("dense", x, w, out_dtype="int32")
        return g.add("mean", x, axis=1), g.add("sum", x, axis=1), product, g.add("max", empty, axis=0)

    x, w = spanning("int8", 3, 300) | 64, spanning("int8", 4, 300)
    totals = x.sum(1, np.int32)
    want = np.int8(totals / 300), totals.astype(np.int8), np.int32(x) @ w.T, np.full(300, -128, np.int8)
    for run in (run_meanings, run_stages):
        assert_same(run(graph_of(define, x=x, w=w), {"x": x, "w": w}), want)


def test_relay_and_relax():
    x, table = np.uint8([0, 100, 200, 255]), np.arange(300, dtype=np.float32)
    body = '(clip(%x, a_min=-5f, a_max=300f), add(%x, 100), take(%t, %x, mode="wrap"))'
    got = reading.outputs(reading.read(reading.function(body, x=x, t=table)), x=x, t=table)
    assert_same(got, [x, x + 100, table[x]])
    assert_same(
        scripts.computed('return R.astype(x + R.const(100, "uint8"), "int8")', x=x), [np.int8(x + 100)]
    )
    body = "for i in range(4):\n  Y[i] = T.Cast('float32', X[i] + T.uint8(100))"
    got = reading.outputs(reading.read(scripts.prim_func(body, table[:4], X=x)), X=x)
    assert_same(got, [np.float32(x + 100)])


@pytest.mark.parametrize(("rows", "checked"), [(255, ["i"]), (256, [])])
def test_an_index_is_checked_only_if_its_type_can_leave_the_table(rows, checked):
    def define(g, table, i):
        return [g.add("gather", table, g.add("cast", i, to="int64"), strict=True)]

    graph = graph_of(define, table=np.zeros(rows, np.float32), i=np.uint8([0]))
    assert [check.tensor.name for check in index_checks(graph)] == checked


def test_a_bundle_takes_only_what_fits(tmp_path):
    x = spanning("uint8", 7, 9)
    tuner.build(graph_of(lambda g, x: [g.add("cast", g.add("add", x, 9), to="int8")], x=x), tmp_path)
    model = runpy.run_path(str(tmp_path / "model.py"))["Model"]()
    for given in (x, x.tolist()):
        assert_array_equal(model(given)[0], (x + 9).astype(np.int8), strict=True)
    with pytest.raises(TypeError, match="must be uint8"):
        model(x.astype(int) + 1)
