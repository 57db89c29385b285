"""Files that exporters and editors leave, and that ONNX Runtime runs though the standard frowns on them."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.frontends.runtime import model, read_as_the_runtime_does, session
from tuner.errors import InputError
from tuner.frontends import read_graph

CONSTANTS = """float[4] w = {1, 2, 3, 4}, float two = {2}, float tiny = {0.001}, int64[2] first = {0, -4},
    float[2] ones = {1, 1}, float[2] scales = {1.4, 2}, double[0] roi = {}, double ratio = {0.5}"""


def body(statements, opset=18):
    return model(f"(float[1, 2, 5, 4] x) => (float[] y) <{CONSTANTS}> {{ {statements} }}", opset)


@pytest.mark.parametrize(
    ("opset", "statements"),
    [
        (7, "y = LayerNormalization<epsilon = 0.1>(x, w, w)"),
        (17, 'y = LayerNormalization<stash_type = 0>(x, w, "")'),
        (14, "y, unused = SimplifiedLayerNormalization<epsilon = 0.1>(x, w)"),
        (9, "y = ThresholdedRelu<alpha = 0.3>(x)"),
        (9, "y = MeanVarianceNormalization(x)"),
        (18, "y = MeanVarianceNormalization(x)"),
        (6, "a = Relu(x) y = MatMul(a, w)"),
        (18, "y = ai.onnx.Relu<__origin = 1>(a) a = Neg(x) unused = Hardmax(x)"),
        (18, "a = Dropout(x, ratio) y = Resize<axes = [2, 3]>(a, roi, scales)"),
        (18, "y = Squeeze(x, first)"),
        (13, "y = ReduceMean<axes = [1, -3]>(x)"),
        (18, "y, unused = MaxPool<kernel_shape = [2, 2]>(x)"),
        (18, 'y = MaxPool<kernel_shape = [2, 2], auto_pad = "VALID", pads = [1, 1, 1, 1]>(x)'),
        (18, "y = MaxPool<kernel_shape = [2, 5], strides = [2, 2]>(x)"),
        (18, "y = AveragePool<kernel_shape = [7, 7], strides = [7, 7]>(x)"),
        (18, "y = AveragePool<kernel_shape = [7, 7], strides = [7, 7], count_include_pad = 1>(x)"),
        (18, 's = Concat<axis = 0>(ones, scales) y = Resize(x, "", s)'),
        (
            18,
            "a = Shape<start = 2>(x) b = Cast<to = 1>(a) c = Mul(b, scales) d = Floor(c) e = Cast<to = 7>(d)"
            'y = Resize<axes = [2, 3]>(x, "", "", e)',
        ),
    ],
)
def test_nodes(opset, statements):
    read_as_the_runtime_does(body(statements, opset))


def test_a_layer_norm_as_the_runtime_saves_it(tmp_path):
    parts = """m = ReduceMean<axes = [-1]>(x) d = Sub(x, m) s = Pow(d, two) v = ReduceMean<axes = [-1]>(s)
        e = Add(v, tiny) r = Sqrt(e) n = Div(d, r) a = Mul(n, w) y = Add(a, w)"""
    session(body(parts, 14), saved=tmp_path / "saved.onnx")
    graph = read_as_the_runtime_does(onnx.load(tmp_path / "saved.onnx"))
    assert [operation.operator for operation in graph.operations] == ["layer_norm"]


def test_weights_that_decide_a_shape_are_noted_if_they_stay():
    graph = read_as_the_runtime_does(body('s = Abs(w) r = Resize(x, "", s) t = ReduceSum(w) y = Mul(r, t)'))
    assert "folded: 'w'" in graph.notes[-1]


@pytest.mark.parametrize("imports", [[("", 13), ("ai.onnx", 11)], [("", 11), ("", 13)], [("ai.onnx", 11)]])
def test_the_last_opset_counts(imports):
    made = body("y = Softmax<axis = 1>(x)")
    made.ClearField("opset_import")
    made.opset_import.extend(helper.make_opsetid(*each) for each in imports)
    read_as_the_runtime_does(made)


def test_constants_that_are_defined_twice_or_listed_as_inputs():
    made = body("two = Constant<value = float {3}>() a = Mul(x, two) y = Add(a, w)")
    made.graph.initializer.append(numpy_helper.from_array(np.float32([5, 6, 7, 8]), "w"))
    made.graph.input.extend(
        helper.make_tensor_value_info(*each) for each in [("w", 1, ["n"]), ("two", 1, [])]
    )
    graph = read_as_the_runtime_does(made)
    assert [tensor.name for tensor in graph.inputs] == ["x"] and "twice: 'w', 'two'" in graph.notes[0]


@pytest.mark.parametrize("indices", [[1, 6], [[0, 1], [4, 3]]])
def test_sparse_constants(indices):
    def sparse(places):
        parts = numpy_helper.from_array(np.float32([1, 2]), "a"), numpy_helper.from_array(np.int64(places))
        return helper.make_sparse_tensor(*parts, [5, 4])

    made = body("y = Sum(x, a, b)")
    made.graph.sparse_initializer.append(sparse(indices))
    made.graph.node.append(helper.make_node("Constant", [], ["b"], sparse_value=sparse(indices)))
    read_as_the_runtime_does(made)
    made.graph.sparse_initializer[0].CopyFrom(sparse(np.add(indices, 20)))
    with pytest.raises(InputError, match="sparse tensor 'a'"):
        read_graph(made.SerializeToString(), name="file")


@pytest.mark.parametrize("declared", ["[8]", "[8, 1]"])
def test_an_output_that_kept_the_size_it_was_traced_at(declared):
    made = model(f"(float[n] x) => (float{declared} y) <float[8] a> {{ a = Neg(x) y = Relu(a) }}")
    graph = read_as_the_runtime_does(made, dims={"n": 4})
    assert graph.notes == (f"output 'y' is declared with shape {declared}, but has [4]",)


@pytest.mark.parametrize("name", ["None", "?", "-1", "unk__6"])
def test_an_output_need_not_have_the_size_of_its_namesake(name):
    made = model("(float[n, 6] x) => (float[n, 3] y) <int64[2] s = {-1, 3}> { y = Reshape(x, s) }")
    for info in (*made.graph.input, *made.graph.output):
        info.type.tensor_type.shape.dim[0].dim_param = name
    for dims in ({name: 4}, {"x.0": 4}):
        graph = read_as_the_runtime_does(made, dims=dims)
        assert graph.outputs[0].shape == (8, 3) and not graph.notes
