"""Bundles for ONNX Runtime, in the real one. Only the races are made up."""

import json
import os
import runpy
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import psutil
import pytest
from onnx import numpy_helper, parser
from rich.console import Console

import tuner
from fusetune.service.cli.markdown import summarize
from fusetune.service.cli.output import Page
from fusetune.service.cli.sweep import Size
from fusetune.service.dashboard.rendering import rendered
from fusetune.service.dashboard.result import Result
from tests.search.conftest import simulated  # noqa: F401
from tuner.api import check_request
from tuner.bundle.folder import claim_folder
from tuner.errors import InputError, UnavailableError
from tuner.options import Options
from tuner.regions.race import Race, race
from tuner.regions.request import is_for_runtime

# ruff: noqa: F811

HEADER = '<ir_version: 9, opset_import: ["": 18, "com.example": 1]>'
LAYERS = """g (float[n, 160] x) => (float[n, 160] y) {
    k = Constant<value = int64[1] {160}>()
    a = MatMul(x, w1)  b = Tanh(a)
    sorted, places = TopK(b, k)
    c = MatMul(sorted, w2)  d = Tanh(c)
    y, others = TopK(d, k)
}"""
FILTER = """g (float[40, 160] x) => (float[kept, 160] y) {
    noise = RandomUniformLike(x)
    zero = Constant<value = int64 {0}>()
    first = Gather<axis = 1>(x, zero)  keep = Cast<to = 9>(first)
    rows = Compress<axis = 0>(x, keep)
    shape = Shape(rows)  ones = ConstantOfShape<value = float[1] {1}>(shape)
    more = Add(rows, ones)  product = MatMul(more, w1)
    sign = Sign(noise)  most = ReduceMax<keepdims = 0>(sign)
    y = Mul(product, most)
}"""
LOOKUP = """g (int64[6] ids) => (float[6, 160] y) { rows = Gather(w1, ids)  y = Exp(rows) }"""


def model(text, seed=0):
    made, random = parser.parse_model(HEADER + text), np.random.default_rng(seed)
    for name in ("w1", "w2"):
        if name in text:
            weight = random.standard_normal((160, 160), np.float32) / 13
            made.graph.initializer.append(numpy_helper.from_array(weight, name))
    return made.SerializeToString()


def rows(count, seed=0):
    return np.random.default_rng(seed).standard_normal((count, 160), np.float32)


def session(source, *bundles, profile=None):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 2, 4
    if profile:
        options.enable_profiling, options.profile_file_prefix = True, str(profile)
    for bundle in bundles:
        options.register_custom_ops_library(str(bundle / "libmodel.so"))
    return onnxruntime.InferenceSession(source, options)


def operators_run(bundle, original, x):
    """The types of the nodes that ran, once the results have matched the original's."""
    exported = session(bundle / "model.onnx", bundle, profile=bundle.parent / "profile")
    (got,), (want,) = (each.run(None, {"x": x}) for each in (exported, session(original)))
    np.testing.assert_allclose(got, want, atol=1e-5, rtol=1e-5)
    with open(exported.end_profiling()) as profile:  # noqa: PTH123
        return [event["args"]["op_name"] for event in json.load(profile) if event["cat"] == "Node"]


@pytest.fixture
def races(monkeypatch):
    """Each race is won by the next of `speedups`, or else by 2."""
    world = SimpleNamespace(speedups=[])

    def made_up(processes, seconds, others=()):
        ours = [[1 / (world.speedups.pop(0) if world.speedups else 2)] * 9] if len(processes) > 1 else []
        return Race([[1.0] * 9, *ours, *[[3.0] * 9] * len(others)], was_disturbed=False)

    monkeypatch.setattr("tuner.regions.judge.race", made_up)
    yield world
    assert not [each for each in psutil.Process().children() if "regions.child" in " ".join(each.cmdline())]


def test_layers_between_foreign_nodes(races, tmp_path):
    original, bundle, anatomies = model(LAYERS), tmp_path / "bundle", []
    report = tuner.build(tuner.load_graph(original, dims={"n": 24}), bundle, explain=anatomies.append)

    (region,) = report.regions
    assert (region.nodes, region.count, region.is_exported) == (["a", "b"], 2, True)
    assert report.plans["best"].ms == report.runtimes["onnxruntime"].fusetune_ms == 0.5
    assert report.plans["unfused"].groups == [["a"], ["b"], ["c"], ["d"], ["sorted"], ["y"]]
    assert [each.nodes for each in report.unsupported] == [["sorted", "y"]] and not report.nodes_left_out
    exported, before = onnx.load(bundle / "model.onnx"), onnx.load_from_string(original)
    assert (exported.graph.input, exported.graph.output) == (before.graph.input, before.graph.output)
    assert (bundle / "model.onnx").stat().st_size < 1.05 * len(original)
    assert not list(bundle.glob("*.bin"))

    ran = operators_run(bundle, original, rows(24))
    assert ran.count("Region0") == 2 and "MatMul" not in ran
    for count in (0, 23):
        assert "Region0" not in operators_run(bundle, original, rows(count))

    wrapped, want = runpy.run_path(str(bundle / "model.py"))["Model"](), session(original)
    inputs = [rows(24, seed) for seed in range(64)]
    with ThreadPoolExecutor(8) as threads:  # the first runs race to set the nodes up
        for x, (got,) in zip(inputs, threads.map(wrapped, inputs), strict=True):
            np.testing.assert_allclose(got, want.run(None, {"x": x})[0], atol=1e-5)
    with pytest.raises(ValueError, match="input: x"):
        wrapped(np.ones((24, 3)))

    console = Console(record=True, width=120, quiet=False)
    console.print(Page(report))
    page = rendered("prediction.html", result=Result(report, anatomies[0])).decode()
    for text in (console.export_text(), summarize([Size(dims={}, report=report)], []), page):
        assert "2 nodes from a, 2 times" in text and "whole model" in text and "Left out" not in text


@pytest.mark.long
def test_a_size_that_depends_on_data(races, tmp_path):
    def with_rows(count):
        return rows(40) * (np.arange(40) < count)[:, None]

    original, bundle = model(FILTER), tmp_path / "bundle"
    report = tuner.build(tuner.load_graph(original), bundle, inputs={"x": with_rows(12)}, threads=2)
    (region,) = (each for each in report.regions if each.is_exported and "product" in each.nodes)
    ((name, (low, high)),) = region.dims.items()
    assert name == "rows.0" and 1 < low < 12 < high < 40 and "depend on data" in " ".join(report.notes)
    for count in (0, low - 1, low, 13, high, high + 1):
        assert (region.name.capitalize() in operators_run(bundle, original, with_rows(count))) == (
            low <= count <= high
        )
    assert not any(
        node.attribute for node in onnx.load(bundle / "model.onnx").graph.node if "Random" in node.op_type
    )


@pytest.mark.long
def test_the_runtime_keeps_the_sizes_at_which_it_is_quicker(races, tmp_path, monkeypatch):
    monkeypatch.setattr("tuner.regions.export._IN_ONE_FILE", 0)
    original, bundle, races.speedups = model(LAYERS), tmp_path / "bundle", [0.9, 1.5]
    report = tuner.build(tuner.load_graph(original, dims={"n": (2, 100)}), bundle)
    lost, won = report.regions[0].races
    assert (lost.is_won, won.is_won, won.dims["n"][1], report.dims) == (False, True, 100, {"n": (2, 100)})
    for count in (2, lost.dims["n"][1], won.dims["n"][0], 77, 100, 101):
        assert ("Region0" in operators_run(bundle, original, rows(count))) == (
            won.dims["n"][0] <= count <= 100
        )
    assert (bundle / "model.onnx").stat().st_size < 10_000 < (bundle / "model.onnx.data").stat().st_size
    assert any(row.by_size for row in report.fusions)
    Console().print(Page(report))


@pytest.mark.long
@pytest.mark.parametrize(
    ("speedups", "reason"), [([1.01], "not clearly quicker"), ([2, 0.97], "whole model ran at 0.97x")]
)
def test_what_is_not_quicker_is_left_to_the_runtime(races, tmp_path, speedups, reason):
    original, races.speedups = model(LAYERS), list(speedups)
    report = tuner.build(tuner.load_graph(original, dims={"n": 24}), tmp_path / "bundle")
    assert reason in report.regions[0].reason and not report.regions[0].is_exported
    assert (report.runtimes["onnxruntime"].speedup, report.plans["best"].kernels) == (1, 0)
    assert "Region0" not in operators_run(tmp_path / "bundle", original, rows(24))
    Console().print(Page(report))


@pytest.mark.long
def test_a_region_that_changes_the_results_is_left_to_the_runtime(races, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "tuner.regions.subgraph.Subgraph.tensors_in", lambda *_: {}
    )  # all get the first's weights
    report = tuner.build(tuner.load_graph(model(LAYERS), dims={"n": 24}), tmp_path / "bundle")
    assert "outputs differ" in report.regions[0].reason
    assert "Region0" not in operators_run(tmp_path / "bundle", model(LAYERS), rows(24))


@pytest.mark.long
def test_two_models_in_one_process(races, simulated, tmp_path):
    layers, lookup = tmp_path / "layers", tmp_path / "lookup"
    graph = tuner.load_graph(model(LAYERS), dims={"n": 24})
    report = tuner.tune(graph, export=layers, budget=2, against="openvino", split="c,d", prefix="same")
    assert report.runtimes["openvino"].speedup == 6 and report.runtimes["openvino"].error < 1e-5
    assert ["c"] in report.plans["best"].groups and report.trials.measured
    tuner.build(tuner.load_graph(model(LOOKUP)), lookup, runtime="onnxruntime", prefix="same")
    assert [node.op_type for node in onnx.load(lookup / "model.onnx").graph.node] == ["Region0"]
    subprocess.run(
        ["make", "-sC", lookup, "clean", "libmodel.so"], check=True, env={"PATH": os.environ["PATH"]}
    )

    feeds = {"x": rows(24)}, {"ids": np.array([0, 5, -1, 159, 7, 7])}
    both = [session(bundle / "model.onnx", layers, lookup) for bundle in (layers, lookup)]
    for exported, text, own in zip(both, (LAYERS, LOOKUP), feeds, strict=True):
        np.testing.assert_allclose(exported.run(None, own), session(model(text)).run(None, own), atol=1e-5)
    with pytest.raises(Exception, match=r"INVALID_ARGUMENT.*Region0.*ids"):
        both[1].run(None, {"ids": np.full(6, 160)})
    with pytest.raises(Exception, match="not a registered"):
        session(lookup / "model.onnx", layers)
    claim_folder(lookup)  # what `make` built may be replaced


@pytest.mark.long
def test_convolutions_with_external_weights_and_a_size_that_overrides_the_file(races, tmp_path):
    made = parser.parse_model(
        HEADER + "g (float[1, 16, 4, 4] x) => (float[1, 16, 4, 4] y)"
        "{ a = Conv<pads = [1, 1, 1, 1]>(x, w)  y = Relu(a) }"
    )
    made.graph.initializer.append(
        numpy_helper.from_array(rows(15).ravel()[:2304].reshape(16, 16, 3, 3) / 12, "w")
    )
    made.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    original = made.SerializeToString()
    made.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    onnx.save(made, tmp_path / "m.onnx", save_as_external_data=True, location="data")
    graph, bundle = tuner.load_graph(tmp_path / "m.onnx", dims={"x.0": 2}), tmp_path / "bundle"
    tuner.build(graph, bundle, runtime="onnxruntime", rewrites=False)
    (tmp_path / "data").unlink()
    for count in (2, 3):
        ran = operators_run(bundle, original, rows(5).ravel()[: 256 * count].reshape(count, 16, 4, 4))
        assert ("Region0" in ran) == (count == 2) and "Reshape" not in ran


@pytest.mark.long
def test_branches_functions_and_other_types_and_a_node_that_no_range_suits(races, tmp_path):
    original = model(
        """g (float[n, 160] x, bool c, string[1] text) => (float[n, 160] y, int64[2] shape, string[1] same) {
            same = Identity(text)  a = com.example.Twice(x)  shape = Shape(a)
            b = If(c) <then_branch = t () => (float[n, 160] r) { r = Neg(a) },
                       else_branch = e () => (float[n, 160] s) { s = Abs(a) }>
            sizes = Cast<to = 1>(shape)  roots = Sqrt(sizes)  scale = ReduceSum<keepdims = 0>(roots)
            scaled = Mul(b, scale)  y = Abs(scaled)
        }
        <domain: "com.example", opset_import: ["": 18]> Twice (v) => (o) { o = Add(v, v) }"""
    )
    bundle = tmp_path / "bundle"
    report = tuner.build(tuner.load_graph(original, dims={"n": (8, 20)}), bundle)
    assert sorted(each.nodes for each in report.regions if each.is_exported) == [["a"], ["y"]]
    for count, choice in ((3, True), (9, True), (20, False)):
        feeds = {"x": rows(count), "c": np.array(choice), "text": np.array(["word"])}
        got, want = (
            each.run(None, feeds) for each in (session(bundle / "model.onnx", bundle), session(original))
        )
        np.testing.assert_allclose(got[0], want[0], rtol=1e-6)
        assert (got[1].tolist(), got[2].tolist()) == ([count, 160], ["word"])


def test_a_race_gives_each_process_the_same_calls():
    class Process(list):
        def seconds(self, calls):
            self.append(calls)
            return self.time

        def scheduled(self):
            return len(self), 0

    quick, slow = Process(), Process()
    quick.time, slow.time = 0.001, 0.003
    timed = race([slow, quick], 0)
    assert quick == slow and timed.speedup(1, over=0).low == pytest.approx(3) and not timed.was_disturbed


def test_a_model_that_the_runtime_cannot_run_is_refused(tmp_path):
    graph = tuner.load_graph(model("g (float[4] x) => (float[4] y) { a = Exp(x)  y = com.example.Own(a) }"))
    with pytest.raises(
        InputError, match=r"not exported.*com.example.Own.*but cannot run the model.*registered"
    ):
        tuner.build(graph, tmp_path / "bundle")
    assert not (tmp_path / "bundle").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"runtime": "tvm"}, "option runtime"),
        ({"runtime": "onnxruntime", "arch": "sm_80"}, "for the target cpu"),
        ({"bind_constants": True}, "weights stay in model.onnx"),
        ({"regroup": "fused.onnx"}, "option regroup"),
        ({"fuse": "a,nothing"}, "nothing"),
        ({"inputs": {"x": rows(3)}}, "its shape is"),
        ({"against": "onnxruntime"}, "only `tune`"),
    ],
)
def test_bad_options(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        tuner.build(tuner.load_graph(model(LAYERS), dims={"n": 24}), tmp_path, **options)


def test_other_formats_and_a_missing_runtime(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="reads ONNX files"):
        tuner.build(tuner.load_graph("examples/mlp.json"), tmp_path, runtime="onnxruntime")
    monkeypatch.setattr("tuner.regions.request.installed_runtimes", tuple)
    graph = tuner.load_graph(model(LAYERS), dims={"n": 24})
    for error, options in ((InputError, {}), (UnavailableError, {"runtime": "onnxruntime"})):
        with pytest.raises(error, match="pip install onnxruntime"):
            tuner.build(graph, tmp_path, **options)


SLICED = """g (float[8, 160] x, int64[1] start, int64[1] end) => (float[kept, 160] y) {
    some = Slice(x, start, end)  y = MatMul(some, w1)
}"""
PICKED = """g (float[8, 160] x, bool[8] mask) => (y) {
    at = NonZero(mask)  some = Gather(x, at)  y = MatMul(some, w1)
}"""


@pytest.mark.parametrize(("text", "advice"), [(SLICED, "--constants"), (PICKED, "--dim at.1=N")])
def test_the_runtime_is_the_default_for_a_model_that_cannot_be_read_alone(text, advice, monkeypatch):
    graph = tuner.load_graph(model(text))
    assert is_for_runtime(graph, Options(), is_whole=False)
    check_request(graph, None, Options(), tuning=True)
    for refused in (tuner.predict, partial(tuner.tune, target="cuda")):
        with pytest.raises(InputError, match=f"{advice}.* only be tuned inside ONNX Runtime"):
            refused(graph)
    monkeypatch.setattr("tuner.regions.request.installed_runtimes", tuple)
    with pytest.raises(InputError, match=f"{advice}.*pip install onnxruntime"):
        tuner.tune(graph, on_export_error=print)


def test_a_model_that_no_stock_runtime_could_run_is_refused_at_once():
    made = onnx.load_from_string(model(PICKED))
    made.graph.node[0].domain = made.opset_import.add(domain="custom", version=1).domain
    with pytest.raises(InputError, match=r"not supported: operator 'custom\.NonZero'"):
        tuner.load_graph(made.SerializeToString())


@pytest.mark.long
def test_an_input_that_decides_a_shape_stays_an_input(races, tmp_path):
    original = model(SLICED)
    feeds = {"x": rows(8), "start": np.array([1]), "end": np.array([5])}
    graph = tuner.load_graph(original)
    (region,) = tuner.build(graph, tmp_path, inputs=feeds).regions
    assert (region.nodes, region.is_exported) == (["y"], True)
    for start in (0, 1, 5):
        own = feeds | {"start": np.array([start])}
        got = session(tmp_path / "model.onnx", tmp_path).run(None, own)
        np.testing.assert_allclose(got, session(original).run(None, own), atol=1e-5)


@pytest.mark.long
def test_a_scatter_of_many_updates_is_left_to_the_runtime(races, tmp_path):
    original = model(
        """g (float[40, 160] x) => (float[40, 160] y) {
            a = MatMul(x, w1)  size = Abs(a)  at = Cast<to = 7>(size)
            y = ScatterElements<axis = 1, reduction = "add">(a, at, x)
        }"""
    )
    tuner.build(tuner.load_graph(original), bundle := tmp_path / "bundle", runtime="onnxruntime")
    first, last = operators_run(bundle, original, rows(40))
    assert first.startswith("Region") and last == "ScatterElements"


def test_a_cache_whose_length_is_data_is_left_to_the_runtime():
    made = parser.parse_model(
        """<ir_version: 9, opset_import: ["": 18, "com.microsoft": 1]>
        g (float[1, 1, 32] x, float[1, 2, 8, 16] past, int32[1] last, int32 total) => (float[1, 1, 32] y) {
            y, k, v = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 2>(
                x, x, x, past, past, last, total)
        }"""
    ).SerializeToString()
    for constants, is_foreign in (({}, True), ({"total": np.array(9, np.int32)}, False)):
        graph = tuner.load_graph(made, constants=constants, runtime="onnxruntime")
        assert any(each.lack for each in graph.operations) == is_foreign
