"""Whole ONNX models: text, functions, operators that we lack, limits, and agreement with ONNX Runtime."""

import cProfile
import os
import pstats
import re
from itertools import product
from pathlib import Path

import numpy as np
import onnx
import pytest
from google.protobuf import text_format
from onnx import printer

import tuner
from benchmarks.shipped import with_random_weights
from tests.frontends.test_onnx import EXPORTED, X, body, model, read
from tests.graph.checks import assert_same, run_meanings, run_stages
from tuner.errors import InputError
from tuner.frontends import read_graph
from tuner.fusion.dataflow import Dataflow
from tuner.graph.builder import listing
from tuner.graph.foreign import lacks

SHIPPED = Path(onnx.__file__).parent / "backend/test/data/light"
LOCAL = '<domain: "custom", opset_import: ["": 18, "custom": 1]>'


def onnx_runtime(made, feeds):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    return onnxruntime.InferenceSession(made.SerializeToString(), options).run(None, feeds)


@pytest.mark.parametrize("spell", [printer.to_text, text_format.MessageToString])
def test_text_gives_the_graph_that_binary_does(spell):
    made = model(EXPORTED)
    made.doc_string = "(" * 100
    graph = read_graph(f"\ufeff# {'{' * 100}\n{spell(made)}".encode(), name="file", dims={"batch": 2})
    assert Dataflow(graph).key == Dataflow(read(made, dims={"batch": 2})).key
    assert_same([graph.values["w"]], [[1, 2, 3, 4]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<ir_version: 8>\ng (float[2] x) => (float[2] y) {\n y = Relu(x }", "line: 3"),
        ("ir_version: 8\ngraph { nod { } }", '2:9 : Message type "onnx.GraphProto" has no field named "nod"'),
        ("<ir_version: 8> g (" + "seq(" * 100_000, "nested more than 64 deep"),
        ("<ir_version: 8> g () => () { " + "y = If<a = g () => () { " * 100_000, "nested more than 64 deep"),
        ("graph { " + "node { attribute { g { " * 1000, "nested more than 64 deep"),
        ("graph { " + "node { } " * 200_001 + "never parsed", "more than 200,000 nodes"),
    ],
    ids=range(6),
)
def test_bad_text(text, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        read_graph(text.encode(), name="file")


def test_local_functions_are_expanded_at_each_call():
    made = model(
        f"""g (float[2, 3, 4] x) => (float[2, 3, 4] y) {{
            a = custom.Block<slope = 0.5>(x) b = custom.Block(a) y, same = custom.Pair(b) }}
        {LOCAL} Block <slope: float = 0.25> (in) => (out) {{ a = custom.Leak<by: float = @slope>(in) out = Add(a, in) }}
        {LOCAL} Leak <by> (x) => (y) {{ y = LeakyRelu<alpha: float = @by>(x) }}
        {LOCAL} Pair (x, low) => (y, x) {{ y = Clip(x, low) }}"""
    )
    graph = read(made)
    assert [operation.name for operation in graph.operations] == [
        *("a/Leak/LeakyRelu", "a/Add", "b/Leak/LeakyRelu", "b/Add", "y/Clip")
    ]
    assert_same(run_stages(graph, {"x": X}), [X * np.where(X < 0, 1.5 * 1.25, 4)])


def test_functions_that_recurse_or_multiply_are_refused_before_they_are_expanded():
    head = "g (float[2] x) => (float[2] y) { y = custom.F0(x) }"
    with pytest.raises(InputError, match="calls of functions are nested more than 64 deep"):
        read(model(f"{head} {LOCAL} F0 (x) => (y) {{ y = custom.F0(x) }}"))
    twice = (
        f"{LOCAL} F{n} (x) => (y) {{ a = custom.F{n + 1}(x) y = custom.F{n + 1}(a) }}" for n in range(50)
    )
    with pytest.raises(InputError, match=r"^the graph has more than 200,000 nodes"):
        read(model(head + "\n".join(twice)))


BRANCHES = """y = If<then_branch = a () => (float[2, 3, 4] t) <float two = {2}> { t = Mul(e, two) },
                     else_branch = b () => (float[2, 3, 4] f) { f = Neg(e) }>(c)"""


def test_an_if_is_its_branch_where_shapes_decide_it():
    for size, answer in ((24, 2 * np.exp(X)), (25, -np.exp(X))):
        made = body(f"e = Exp(x) n = Size(x) c = Equal(n, m) {BRANCHES}", constants=f"int64 m = {{{size}}}")
        assert_same(run_stages(read(made), {"x": X}), [answer])


def test_any_other_if_is_foreign_and_reads_what_its_branches_do():
    graph = read(body(f"e = Exp(x) m = ReduceMax<keepdims = 0>(x) c = IsNaN(m) {BRANCHES}"))
    assert list(lacks(graph.operations)) == ["operator 'If' (a condition that is not known while reading)"]
    assert [tensor.name for tensor in graph.outputs] == ["c", "e"]


def test_all_that_is_lacking_is_listed_and_the_rest_is_kept():
    made = model(
        """g (string[n, 1, 8] image) => (float[n, 1, 3] y, int64[n, 1, 7] places)
        <int64[1] k = {3}, float scale = {0.5}, int8[1] packed = {7}, float[n, 1, 3] mine> {
            x = Cast<to = 1>(image)
            e = Exp(x)
            pooled, places = MaxPool<kernel_shape = [2]>(e)
            top, chosen = TopK(pooled, k)
            w = DequantizeLinear(packed, scale)
            scaled = Mul(top, w)
            q = QuantizeLinear(scaled, scale)
            back = DequantizeLinear(q, scale)
            mine = custom.Mine(back)
            y = Relu(mine) }"""
    )
    graph = read(made, dims={"n": 5})
    assert lacks(graph.operations) == {
        "type string": ["x"],
        "operator 'MaxPool' (the output of indices)": ["pooled"],
        "operator 'TopK'": ["top"],
        "operator 'custom.Mine'": ["mine"],
    }
    assert [(t.name, t.shape) for t in graph.inputs[1:]] == [
        *(("x", (5, 1, 8)), ("top", (5, 1, 3)), ("mine", (5, 1, 3)))
    ]
    assert "w" in [tensor.name for tensor in graph.constants]
    assert [tensor.name for tensor in graph.outputs] == ["y", "e", "back"]
    report = tuner.predict(graph)
    assert report.plans["best"].kernels == 3
    assert {row.verdict for row in report.fusions if row.speedup is None} == {"unsupported"}


def test_a_shape_that_cannot_be_inferred_is_asked_for():
    made = body("e = Exp(x) at = NonZero(e) f = Cast<to = 1>(at) d = custom.Mine(f) s = Sqrt(d) y = Det(s)")
    assert lacks(read(made).operations) == {
        "operator 'NonZero' (an operand that is not a small constant)": ["at"],
        "a shape for 'at' (it cannot be inferred; pass --dim at.1=N)": ["f", "s"],
        "operator 'custom.Mine'": ["d"],
        "operator 'Det'": ["y"],
    }
    bound = read(made, dims={"at.1": 7})
    assert not bound.notes and bound.inputs[1].shape == (3, 7)
    assert lacks(bound.operations)["a type for 'd' (it cannot be inferred; declare it in value_info)"] == [
        "s"
    ]


def test_an_error_names_root_causes_only():
    made = body(
        "e = Exp(x) at = NonZero(e) f = Cast<to = 1>(at) s = Shape(f) t = Add(s, s) z = ConstantOfShape(t) "
        "w = Add(z, z) n = ArgMax<keepdims = 0>(e) m = ReduceMax<keepdims = 0>(n) r = Range(m, m, m) "
        "c = Cast<to = 1>(r) d = Det(w) y = Add(d, c)"
    )
    lacking = lacks(read(made).operations)
    assert lacking["a shape for 'at' (it cannot be inferred; pass --dim at.1=N)"] == ["f", "s", "z", "w"]
    causes = [cause.split(" (")[0] for cause in listing(lacking).split("; ") if "--constants" not in cause]
    assert causes == [
        *("operator 'NonZero'", "operator 'Range'", "operator 'Det' in 'd'"),
        "and so 6 more, which depend on results of unknown size or type",
    ]


def test_a_bundle_never_leaves_out_an_argument_of_another_type():
    with pytest.raises(InputError, match="not supported: type complex64 in 'unused'"):
        read(model("g (float[2] x, complex64[2] unused) => (float[2] y) { y = Relu(x) }"))


@pytest.mark.parametrize("name", ["squeezenet", "shufflenet"])
def test_shipped_models_match_onnx_runtime_once_their_weights_vary(name):
    made, random = with_random_weights(name), np.random.default_rng(1)
    graph = read(onnx.load(SHIPPED / f"light_{name}.onnx"))
    assert "one number throughout" in graph.notes[-1]
    feeds = {graph.inputs[0].name: random.standard_normal(graph.inputs[0].shape, np.float32)}
    assert_same(run_meanings(read(made), feeds), onnx_runtime(made, feeds), rtol=1e-3)


def test_resize_matches_onnx_runtime():
    transforms = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
    modes = [
        f'nearest_mode = "{each}"' for each in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    ]
    amounts = {"x, , s": "float[3] s = {1, 2, 0.75}", "x, , , s": "int64[3] s = {2, 6, 1}"}
    for transform, mode, operands in product(transforms, [*modes, 'mode = "linear"'], amounts):
        statement = f'y = Resize<{mode}, coordinate_transformation_mode = "{transform}">({operands})'
        made = body(statement, 19, amounts[operands])
        assert_same(run_stages(read(made), {"x": X}), onnx_runtime(made, {"x": X}), label=statement)


@pytest.mark.parametrize(
    ("opset", "statement", "constants"),
    [
        (9, "y = Upsample(x, s)", "float[3] s = {1, 2, 1.5}"),
        (10, 'y = Resize<mode = "linear">(x, s)', "float[3] s = {1, 2, 3}"),
        (18, "y = GroupNormalization<num_groups = 1>(x, s, s)", "float[1] s = {3}"),
        (18, 'y = Einsum<equation = "b i j, bkj, ...k -> ...ib">(x, x, s)', "float[1, 3] s = {1, 2, 3}"),
        (
            9,
            "a = ConstantOfShape<value = int64[1] {1}>(s) b = NonZero(a) y = Gather<axis = 2>(x, b)",
            "int64[1] s = {3}",
        ),
    ],
)
def test_forms_that_the_node_tests_leave_out(opset, statement, constants):
    made = body(statement, opset, constants)
    assert_same(run_stages(read(made), {"x": X}), onnx_runtime(made, {"x": X}), 1e-4, 1e-5)


def test_reading_grows_linearly():
    def calls(layers):
        """Every layer also reads the input, so that it has many readers."""
        layer = "a{0} = Add(t{0}, x) s{0} = Shape(a{0}) r{0} = Reshape(a{0}, s{0}) t{1} = Softmax(r{0})"
        made = body(
            " ".join(
                ["t0 = Relu(x)", *(layer.format(n, n + 1) for n in range(layers)), f"y = Neg(t{layers})"]
            )
        )
        with cProfile.Profile(subcalls=False) as profile:
            assert len(Dataflow(read(made)).edges) >= 3 * layers
        return pstats.Stats(profile).total_calls

    assert calls(300) < 6 * calls(60)
