"""What ONNX's node tests leave out: older opsets, shape arithmetic, names, external data and bad files."""

import random
import re
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser
from scipy.special import softmax

from tests.graph.checks import assert_same, run_meanings, run_stages
from tuner.errors import InputError
from tuner.frontends import read_graph
from tuner.graph.expr import Apply
from tuner.graph.node import find

X = np.random.default_rng(0).standard_normal((2, 3, 4)).astype(np.float32)

EXPORTED = """g (float[batch, 3, 4] x) => (float[batch, 12] y)
<int64 zero = {0}, int64[1] first = {0}, int64[1] rest = {-1},
 float[4] w = {1, 2, 3, 4}, float[1] two = {2}> {
    shape = Shape(x)
    batch = Gather(shape, zero)
    batches = Unsqueeze(batch, first)
    flat_shape = Concat<axis = 0>(batches, rest)
    count = Cast<to = 1>(batch)
    root = Sqrt(count)
    one = Constant<value = int64 {1}>()
    positions = Range(zero, batch, one)
    rows = Gather(x, positions)
    squares = Pow(rows, two)
    doubled = Mul(w, two)
    weighted = Mul(squares, doubled)
    scaled = Div(weighted, root)
    flat = Reshape(scaled, flat_shape)
    size = Shape(flat)
    ones = ConstantOfShape<value = float[1] {1}>(size)
    y = Add(flat, ones)
}"""


def model(text, opset=18):
    return parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}, "custom": 1]> {text}')


def body(statements, opset=18, constants=""):
    made = model(
        f"g (float[2, 3, 4] x) => (float y) {f'<{constants}>' if constants else ''} {{ {statements} }}", opset
    )
    made.graph.output[0].ClearField("type")
    return made


def read(made, **options):
    return read_graph(made.SerializeToString(), name="file", **options)


@pytest.mark.parametrize(
    ("opset", "statement", "answer"),
    [
        (11, "y = Softmax(x)", softmax(X, (1, 2))),
        (11, "y = LogSoftmax<axis = 0>(x)", np.log(softmax(X))),
        (13, "y = Softmax<axis = 1>(x)", softmax(X, 1)),
        (9, "y = Clip<min = -0.5>(x)", np.maximum(X, -0.5)),
        (9, "y = Slice<starts = [1], ends = [-1], axes = [2]>(x)", X[..., 1:-1]),
        (9, "y = Pad<pads = [0, 0, 1, 0, 0, 0], value = 7.0>(x)", np.insert(X, 0, 7, 2)),
        (9, 'y = Pad<pads = [0, 0, 1, 0, 0, 0], mode = "edge">(x)', X[..., [0, 0, 1, 2, 3]]),
        (9, "a, y = Split<axis = 2, split = [1, 3]>(x)", X[..., 1:]),
        (11, "a, y = Split(x)", X[1:]),
        (11, "a = Unsqueeze<axes = [0, -1]>(x) y = Squeeze<axes = [0]>(a)", X[..., None]),
        (11, "y = ReduceSum<axes = [1], keepdims = 0>(x)", X.sum(1)),
        (17, "y = ReduceMean<axes = [-1]>(x)", X.mean(-1, keepdims=True)),
        (7, "y = Dropout<ratio = 0.5>(x)", X),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_forms_of_older_opsets(opset, statement, answer):
    graph = read(body(statement, opset))
    for run in (run_meanings, run_stages):
        assert_same(run(graph, {"x": X}), [answer])


def test_a_backward_slice_from_before_the_start_takes_the_first_element():
    made = body(
        "y = Slice(x, far, far, a, back)", constants="int64[1] far={-9}, int64[1] a={2}, int64[1] back={-1}"
    )
    assert_same(run_meanings(read(made), {"x": X}), [X[..., :1]])


def test_shape_arithmetic_and_scalars_are_folded_and_weights_are_not():
    graph = read(model(EXPORTED), dims={"batch": 2})
    names = [operation.name for operation in graph.operations]
    assert names == ["rows", "squares", "doubled", "weighted", "scaled", "flat", "y"]
    assert [tensor.name for tensor in graph.constants] == ["w", "two", "positions"]
    assert {step.op for step in find(Apply, graph.operations[1].stages[0].body)} == {"mul"}
    assert graph.notes == (
        "replacing these constants would not reach the places where they were folded: 'two'",
    )
    assert_same(run_stages(graph, {"x": X}), [(X**2 * [2, 4, 6, 8] / np.sqrt(2)).reshape(2, 12) + 1])


def test_given_constants_replace_initializers_before_folding():
    graph = read(model(EXPORTED), dims={"batch": 2}, constants={"two": np.float32([0])})
    assert_same(run_stages(graph, {"x": X}), [np.ones((2, 12))])


def test_unbound_dimensions_are_all_named_with_the_fix():
    made = model("g (float[batch, ?] x) => (float[batch, ?] y) { y = Relu(x) }")
    with pytest.raises(InputError, match=r"--dim batch=N --dim x\.1=N"):
        read(made)
    assert read(made, dims={"batch": 2, "x.1": 5}).outputs[0].shape == (2, 5)


def test_operations_take_their_nodes_names():
    made = body("a = Relu(x) b = Relu(a) c = Relu(b) y = Relu(c)")
    made.graph.node[0].name = made.graph.node[1].name = "*/ same\n"
    made.graph.node[2].name = "x"
    graph = read(made)
    assert [operation.name for operation in graph.operations] == ["*/ same\n", "*/ same\n_1", "x", "y"]
    assert "renamed" in graph.notes[0]


def test_a_model_with_nothing_to_tune_is_refused_with_all_that_is_lacking():
    made = model(
        """g (float[2, 2] x, uint64[2] h) => (float a, double b, float[2, 2] c, string[2, 2] e, uint64[2] n, y)
        <double[1, 1] d = {1}, uint32 unused = {1}> {
        a = Det(x) b = Det(d) c = custom.Relu(x) e = Cast<to = 8>(x) n = Abs(h) y = Gelu(x) }"""
    )
    with pytest.raises(InputError) as caught:
        read(made)
    assert str(caught.value) == (
        "not supported: operator 'Det' in 'a', 'b'; operator 'custom.Relu' in 'c'; type string in 'e'; "
        "type uint64 in 'n'; operator 'Gelu' before its opset (the model's is 18) in 'y'"
    )


@pytest.mark.parametrize(
    ("made", "cause"),
    [
        (body("y = Add(x, x)", opset=6), "'Add' as it was before opset 7"),
        (body("y = Relu(x)", opset=999), "opset 999 is not supported"),
        (body("y = Relu<alpha = 1.0>(x)"), "node 'y' (Relu): unknown attribute 'alpha'"),
        (body("y = ReduceSum<axes = [0]>(x)"), "unknown attribute 'axes' in opset 18"),
        (body("y = Elu<alpha = 1>(x)"), "attribute 'alpha' must be of type FLOAT"),
        (body("y = Concat(x, x)"), "attribute 'axis' is missing"),
        (body("y = Add(x)"), "the number of inputs is 1, and must be at least 2"),
        (body("y = Add(x, z)"), "node 'y': tensor 'z' is not defined"),
        (body("a = Relu(y) y = Relu(a)"), "cycle: 'a' -> 'y' -> 'a'"),
        (body("y = Relu(x) y = Relu(x)"), "tensor 'y' is defined twice"),
        (body("y = Add(x, w)", constants="float[3] w = {1, 2, 3}"), "node 'y' (Add): the shapes of"),
        (body("y = Add(x, w)", constants="float[4] w = {1, 2, 3}"), "initializer 'w': cannot read values"),
        (
            body("s = Cast<to = 7>(x) t = ReduceMax<keepdims = 0>(s) y = Reshape(x, t)"),
            "'t' (int64[]) decides",
        ),
        (model("g (float[2] x) => (int64[2] y) { y = Relu(x) }"), "output 'y' is declared as int64"),
        (model("g (float[] x) => (float[] y) { y = Relu(x) }"), "input 'x' has no declared shape"),
        (body("y = Range(a, b, c)", constants="int64 a={0}, int64 b={9000000000}, int64 c={1}"), "128 MiB"),
        (body("y = ConstantOfShape(s)", constants="int64[2] s = {9000000000, 9000000000}"), "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_models(made, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        read(made)


def test_huge_tensors_are_not_allocated():
    made = body(
        "a = ConstantOfShape(s) b = Expand(one, s) c = Add(a, b) y = Tile(c, two)",
        constants="int64[2] s = {100000, 100000}, float one = {1}, int64[2] two = {2, 2}",
    )
    tracemalloc.start()
    graph = read(made)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert graph.outputs[0].shape == (200_000, 200_000) and peak < 2**24


def test_external_data_is_read_from_the_folder_alone(tmp_path):
    made, folder = body("y = Add(x, w)"), tmp_path / "model"
    made.graph.initializer.append(numpy_helper.from_array(X, "w"))
    folder.mkdir()
    onnx.save(made, folder / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    stored = onnx.load(folder / "m.onnx", load_external_data=False)
    assert_same([read(stored, folder=folder).values["w"]], [X])
    with pytest.raises(InputError, match="initializer 'w': its values lie in another file"):
        read(stored)
    (folder / "w.bin").rename(tmp_path / "w.bin")
    for location in ("w.bin", "../w.bin", str(tmp_path / "w.bin")):
        stored.graph.initializer[0].external_data[0].value = location
        with pytest.raises(InputError, match="initializer 'w': cannot read"):
            read(stored, folder=folder)


def test_damaged_files_are_read_or_refused_cleanly():
    data, rng = model(EXPORTED).SerializeToString(), random.Random(0)
    damaged = [data[:length] for length in range(len(data))]
    for _ in range(1500):
        at = rng.randrange(len(data))
        damaged.append(data[:at] + bytes([rng.choice([0, 1, 2, 7, 127, 255, data[at] ^ 1])]) + data[at + 1 :])
    refused = 0
    for each in damaged:
        try:
            read_graph(each, name="f", dims={"batch": 2})
        except InputError as error:
            assert str(error).isprintable()
            refused += 1
    assert refused > len(data) + 1000
