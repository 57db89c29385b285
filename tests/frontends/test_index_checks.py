"""Indices outside their tables, from each format to the checks of a program."""

import json

import numpy as np
import onnxruntime
import pytest
from onnx import numpy_helper, parser

import tuner
from tests.frontends.relax import scripts
from tests.frontends.relay import reading
from tests.kernels import on_every_plan, planner_of, program_of
from tuner.errors import InputError
from tuner.frontends import read_graph
from tuner.graph.index_checks import check_known_indices, index_checks

TABLE = np.arange(120, dtype=np.float32).reshape(10, 4, 3)


def model_of(inputs, body, **weights):
    header = '<ir_version: 9, opset_import: ["": 18]>'
    model = parser.parse_model(f"{header} g ({inputs}) => (y) {{ {body} }}")
    weights["t"] = TABLE
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    return model.SerializeToString()


def read(inputs, body, **weights):
    return read_graph(model_of(inputs, body, **weights), name="indices")


def described(checks):
    return [(each.tensor.name, each.low, each.high, each.operator, each.inputs) for each in checks]


@pytest.mark.parametrize(
    ("body", "good", "bad"),
    [
        ("y = Gather(t, i)", [9, -10], [0, 10]),
        ("y = Gather<axis=1>(t, i)", -4, -5),
        ("y = Gather(t, i)", [9] * 5000, [9] * 4999 + [10]),
        ("j = Add(i, i) y = Gather(t, j)", [4] * 5000, [4] * 4999 + [5]),
        ("y = GatherElements<axis=2>(t, i)", [[[2, -3]]], [[[3, 0]]]),
        ("y = GatherND(t, i)", [[9, 3], [-10, -4]], [[0, 4], [0, 0]]),
        ("y = GatherND(t, i)", [[0, 0]] * 3000, [[0, 0]] * 2999 + [[1, -5]]),
        ("s = Shape(t) y = Gather(s, i)", 2, 3),
        ("s = Shape(t) y = GatherND(s, i)", [-3], [3]),
    ],
)
def test_constant_indices_are_refused_when_read(body, good, bad):
    read("", body, i=np.array(good))
    with pytest.raises(InputError, match=r"node 'y'.* index -?\d+ .*outside the table"):
        read("", body, i=np.array(bad))


def test_given_inputs_are_refused_by_name():
    graph = read("float[2] x", "j = Cast<to=7>(x) y = Gather(t, j)")
    with pytest.raises(InputError, match=r"index 10 in 'j' .* from -10 to 9; it is computed from 'x'"):
        tuner.tune(graph, inputs={"x": np.float32([1, 10.5])})


@pytest.mark.parametrize(
    ("inputs", "moves", "checked"),
    [
        ("int64[2,3] i", "j = Identity(i)", "i"),
        ("int32[2,3] i", "a = Transpose(i) b = Cast<to=7>(a) j = Flatten<axis=0>(b)", "i"),
        ("int64[1,3] i", "s = Constant<value_ints=[2,2,3]>() j = Expand(i, s)", "i"),
        ("int64[2,3] i", "a = Cast<to=6>(i) j = Flatten<axis=0>(a)", "a"),
        ("int64[2,3] i", "j, rest = Split<num_outputs=2>(i)", "j"),
        ("int64[3,3] i", 'j = Einsum<equation="ii->i">(i)', "j"),
    ],
)
def test_a_check_is_traced_back_while_the_values_are_the_same(inputs, moves, checked):
    graph = read(f"{inputs}, float[1] other", f"{moves} y = Gather(t, j)")
    assert described(index_checks(graph)) == [(checked, -10, 9, "y", ("i",))]


def test_computed_indices_are_in_memory_in_every_plan():
    body = "j = Add(i, k) m = Neg(c) a = Gather(t, j) b = Gather(t, m) y = Add(a, b)"
    graph = read("int64[5000] i, int64[1] k", body, c=np.arange(5000) % 10)
    planner = planner_of(graph)
    for plan in planner.baselines.values():
        program = program_of(plan, planner.costs.device)
        assert described(program.index_checks) == [("j", -10, 9, "a", ("i", "k")), ("m", -10, 9, "b", ())]
        for check, launches in zip(program.index_checks, (program.run, program.at_load), strict=True):
            assert any(check.tensor in launch.outputs for launch in launches)
            assert check.tensor in program.workspace.offsets


@pytest.mark.parametrize(("batch_dims", "shape"), [(0, [7, 2]), (1, [10, 5, 2])])
def test_gather_nd_checks_each_component_and_agrees_with_onnx_runtime(batch_dims, shape):
    data = model_of(f"int64{shape} i", f"y = GatherND<batch_dims={batch_dims}>(t, i)")
    graph, sizes = read_graph(data, name="nd"), np.array(TABLE.shape[batch_dims:][:2])
    assert [(each.low, each.high) for each in index_checks(graph)] == [(-size, size - 1) for size in sizes]
    i = np.random.default_rng(0).integers(-sizes, sizes, shape)
    (want,) = onnxruntime.InferenceSession(data).run(None, {"i": i})
    for (got,) in on_every_plan(graph, i=i):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize(
    ("write", "body", "required"),
    [
        (reading.function, "take(%t, %i, axis=0)", []),
        (reading.function, 'take(%t, %i, axis=0, mode="wrap")', []),
        (reading.function, 'take(%t, %i, mode="fast")', [(0, 119)]),
        (reading.function, "gather(%t, %i, axis=1)", [(-4, 3)]),
        (reading.function, "adv_index((%t, %i))", [(-10, 9)]),
        (scripts.function, "return R.take(t, i, axis=0)", [(-10, 9)]),
        (scripts.function, 'return R.take(t, i, axis=0, mode="clip")', []),
        (scripts.function, 'return R.take(t, i, axis=0, mode="wrap")', []),
        (scripts.function, "return R.gather_elements(t, i, axis=2)", [(-3, 2)]),
        (scripts.function, "return R.index_tensor(t, (i,))", [(-10, 9)]),
    ],
)
def test_tvm_requires_indices_in_range_unless_it_clips_or_wraps(write, body, required):
    graph = reading.read(write(body, t=TABLE, i=np.zeros((2, 2, 2), np.int64)))
    assert [(each.low, each.high) for each in index_checks(graph)] == required


@pytest.mark.parametrize(
    ("element", "required"),
    [
        ("V[N[i]]", [(0, 9)]),
        ("V[T.Cast('int64', N[i])]", [(0, 9)]),
        ("V[T.min(T.max(N[i], 0), 9)]", []),
        ("T.if_then_else(N[i] < 10, V[N[i]], T.float32(0))", []),
    ],
)
def test_a_prim_func_requires_the_indices_that_it_does_not_guard(element, required):
    body, arrays = (
        f"for i in range(4):\n  Y[i] = {element}",
        {"V": TABLE[:, 0, 0], "N": np.zeros(4, np.int32)},
    )
    graph = reading.read(scripts.prim_func(body, np.zeros(4, np.float32), **arrays))
    assert [(each.low, each.high) for each in index_checks(graph)] == required


def test_json_clamps_unless_it_is_strict():
    def check(**attributes):
        document = {
            "format": 1,
            "inputs": [{"name": "t", "shape": [10]}, {"name": "i", "shape": [1], "dtype": "int64"}],
            "nodes": [{"name": "y", "op": "gather", "inputs": ["t", "i"], **attributes}],
            "outputs": ["y"],
        }
        check_known_indices(read_graph(json.dumps(document).encode(), name="json"), {"i": np.array([10])})

    check()
    with pytest.raises(InputError, match="index 10 in 'i'"):
        check(strict=True)
