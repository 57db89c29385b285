"""double, uint32 and uint64: moved and cast exactly, never computed in, and judged by ONNX Runtime."""

import runpy
from contextlib import suppress
from itertools import product

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_array_equal
from onnx import helper, numpy_helper, parser

import tuner
from tests.emulated import NEONS
from tests.graph.checks import run_meanings, run_stages
from tests.kernels import DEVICES, GPUS, planner_of, program_of, run
from tests.lowering.test_half import graph_of
from tests.lowering.test_narrow_integers import cast_to
from tuner.errors import InputError
from tuner.frontends import read_graph
from tuner.graph.builder import GraphBuilder
from tuner.graph.expr import Apply
from tuner.graph.foreign import lacks
from tuner.graph.node import find
from tuner.graph.operators.registry import OPERATORS
from tuner.graph.reduction import Reduce
from tuner.graph.tensor import CARRIED

EDGES = {  # each is changed by a detour through a narrower type, or by a lost sign
    "float64": [0, -0.0, 0.1, -2.9, 1e-300, 1 - 2**-40, 2**24 + 1, 1 + 2**-24 + 2**-50, 2**31 - 0.5],
    "uint32": [0, 1, 300, 2**16, 2**24 + 1, 2**31, 2**31 + 2**7 + 1, 2**32 - 256, 2**32 - 1],
    "uint64": [0, 1, 300, 2**32, 2**53 + 1, 2**60 + 2**36 + 1, 2**63, 2**63 + 2**39 + 1, 2**64 - 1],
    "int64": [0, 1, -1, 2**24 + 1, 2**32 + 5, 2**53 + 1, -(2**40) - 1, -(2**63), 2**63 - 1],
    "float32": [0, -0.0, 0.1, 0.9, 1, 255.5, 2**24, 2**31, 3e9],
}


def judged(lines, feeds, **weights):
    """A graph whose outputs are the `lines` that are named y-something, and what ONNX Runtime makes of it."""
    body = " ".join(f"{name} = {line}" for name, line in lines.items())
    outputs = ", ".join(name for name in lines if name.startswith("y"))
    model = parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> g () => ({outputs}) {{ {body} }}')
    for name, x in feeds.items():
        code = helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, code, x.shape))
    model.graph.initializer.extend(numpy_helper.from_array(np.array(x), name) for name, x in weights.items())
    data = model.SerializeToString()
    return read_graph(data, name="carried"), onnxruntime.InferenceSession(data).run(None, feeds)


def assert_identical(got, want):
    for number, (mine, theirs) in enumerate(zip(got, want, strict=True)):
        assert_array_equal(np.asarray(mine, theirs.dtype).reshape(theirs.shape), theirs, f"output {number}")


@pytest.mark.parametrize("source", EDGES)
def test_casts_agree_with_onnx_runtime(source):
    others = ["float32", "int64", "int32", "int8", "uint16", "bool"] if source in CARRIED else []
    lines = {f"y_{to}": f"{cast_to(to)}(x)" for to in (*CARRIED, *others)}
    feeds = {"x": np.array(EDGES[source], source)}
    graph, want = judged(lines, feeds)
    assert [tensor.dtype.numpy for tensor in graph.outputs] == [each.dtype for each in want]
    # The standard leaves open what a negative float is as an unsigned integer.
    kept = feeds["x"] >= 0 if source == "float64" else slice(None)
    for got in (run_meanings(graph, feeds), run_stages(graph, feeds)):
        assert_identical([each[kept] for each in got], [each[kept] for each in want])


def everything():
    """Each cast that the headers have, and each way to move. Rows of 18 end in part of a vector."""
    feeds = {name: np.array(values * 2, name) for name, values in EDGES.items()}
    feeds = {f"x_{name}": x for name, x in feeds.items()} | {
        "large": np.abs(feeds["float64"]) * 2.0**33 + 0.5,
        "square": np.arange(2**32 - 16 * 18, 2**32, dtype=np.uint32).reshape(16, 18),
        "ids": np.uint32(np.arange(18) * 7 % 18),
    }
    chains = [
        ("x_float64", "float32", "float64"),
        ("x_float64", "int32", "float64"),
        ("large", "uint64", "float64"),
        ("x_uint64", "float32", "float64"),
        ("x_uint64", "uint32", "float64"),
        ("x_int64", "uint64", "float64"),
    ]
    lines = {}
    for number, (x, middle, end) in enumerate(chains):
        lines |= {f"m{number}": f"{cast_to(middle)}({x})", f"c{number}": f"{cast_to(end)}(m{number})"}
    lines |= {
        "mask": f"{cast_to('bool')}(x_float64)",
        "at": f"{cast_to('int64')}(ids)",
        "gathered": "Gather(table, at)",
        "chosen": "Where(mask, gathered, tenth)",
        "backward": "Slice(x_float64, last, first, axis, last)",
        "y_joined": "Concat<axis=0>(c0, c1, c2, c3, c4, c5, chosen, backward)",
        "y_turned": "Transpose(square)",
        "y_padded": "Pad(x_uint64, pads, largest)",
    }
    weights = {"table": np.arange(18) / 7, "tenth": 0.1, "pads": [2, 1], "largest": np.uint64(2**64 - 1)}
    graph, want = judged(lines, feeds, **weights, last=[-1], first=[-99], axis=[0])
    assert not graph.notes
    return graph, graph.values | feeds, want


@pytest.mark.parametrize("device", [*DEVICES, *NEONS, *GPUS[:1]], ids=lambda device: device.isa)
def test_kernels_agree_with_onnx_runtime(device):
    graph, feeds, want = everything()
    assert_identical(run(program_of(planner_of(graph).baselines["fused"], device), feeds, device), want)


@pytest.mark.parametrize("device", [DEVICES[0], *GPUS[:1]], ids=lambda device: device.isa)
def test_a_half_is_rounded_once(device):
    """ONNX Runtime rounds to float32 first, which makes ties of these."""
    signs, nudges = np.array([1, -1, 1, -1]), np.array([1, 1, -1, 0]) * 2.0**-40
    feeds = {"a": signs * (1 + 2**-11 + nudges), "b": signs * (1 + 2**-8 + nudges)}
    graph = graph_of(
        lambda g, a, b: [g.add("cast", a, to="float16"), g.add("cast", b, to="bfloat16")], **feeds
    )
    want = [signs * (1 + unit * (nudges > 0)) for unit in (2**-10, 2**-7)]
    kernels = run(program_of(planner_of(graph).cheapest(), device), feeds, device)
    for got in (run_meanings(graph, feeds), run_stages(graph, feeds), kernels):
        assert_identical(got, want)


def test_no_operator_computes_on_them():
    moving = set()
    for (name, definition), dtype, count in product(OPERATORS.items(), CARRIED, (1, 2, 3)):
        builder = GraphBuilder("one")
        with suppress(InputError):
            builder.add_many(definition.name, *[builder.input("x", (2, 2), dtype)] * count)
            bodies = [stage.body for stage in builder.operations[0].stages]
            assert {step.op for step in find(Apply, *bodies)} <= {"select"}, name
            assert not find(Reduce, *bodies), name
            moving.add(name)
    assert {"transpose", "concat", "trilu"} <= moving


def test_arithmetic_stays_foreign():
    lines = {"d": "Mul(x, x)", "e": "Equal(u, u)", "y": f"{cast_to('float32')}(d)", "y2": "Not(e)"}
    graph, _ = judged(lines, {"x": np.ones(4), "u": np.ones(4, np.uint32)})
    assert lacks(graph.operations) == {"type double": ["d"], "type uint32": ["e"]}


def test_the_checker_judges_a_bundle(tmp_path):
    lines = {
        "at": f"{cast_to('int64')}(ids)",
        "rows": "Gather(x, at)",
        "floats": f"{cast_to('float32')}(rows)",
        "sums": "Add(floats, floats)",
        "y": f"{cast_to('float64')}(sums)",
    }
    feeds = {"x": np.array(EDGES["float64"]), "ids": np.uint32([8, 2, 7, 6])}
    feeds["x"][8] = 1e300
    graph, want = judged(lines, feeds)
    assert not tuner.build(graph, tmp_path, inputs=feeds).notes
    model = runpy.run_path(str(tmp_path / "model.py"))["Model"]()
    assert_array_equal(model(**feeds)[0], want[0], strict=True)
    with pytest.raises(TypeError, match="must be uint32"):
        model(feeds["x"], [-1, 0, 0, 0])
    with pytest.raises(ValueError, match="'ids'"):
        model(feeds["x"], np.uint32([2**32 - 1, 0, 0, 0]))
