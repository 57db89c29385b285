"""Quantised models, and a lower precision, inside ONNX Runtime."""

import json
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import tuner
from tests.kernels import DEVICE
from tests.regions.test_export import LAYERS, model, races, rows  # noqa: F401
from tuner.frontends.onnx.converters import CONVERTERS
from tuner.regions.judge import Judge
from tuner.regions.nodes import read_nodes
from tuner.regions.partition import partition
from tuner.regions.process import RuntimeProcess
from tuner.regions.rewrite import disturbed, whole_model
from tuner.regions.source import Source
from tuner.regions.survey import Survey

# ruff: noqa: F811

QDQ = """g (float[200, 160] x) => (float[200, 160] y, uint8[200, 160] last) {
    s = Constant<value = float {0.03}>()  z = Constant<value = uint8 {128}>()  t = Constant<value = float {0.001}>()
    first = Constant<value = int64 {0}>()  list = SequenceConstruct(x, x)  taken = SequenceAt(list, first)
    q = QuantizeLinear(taken, s, z)  d = DequantizeLinear(q, s, z)  v = DequantizeLinear(levels, t)  a = MatMul(d, v)
    b = Tanh(a)  r = QuantizeLinear(b, s, z)  e = DequantizeLinear(r, s, z)  y = MatMul(e, v)
    last = QuantizeLinear(y, s, z)
}"""


@pytest.fixture(scope="module")
def qdq(tmp_path_factory):
    made, folder = onnx.load_from_string(model(QDQ)), tmp_path_factory.mktemp("qdq")
    levels = np.random.default_rng(0).integers(-63, 64, (160, 160), np.int8)
    made.graph.initializer.append(numpy_helper.from_array(levels, "levels"))
    graph = tuner.load_graph(made.SerializeToString())
    source, process = Source(graph, folder), RuntimeProcess(folder, "survey", 1)
    try:
        survey = Survey(source, graph, {}, {"x": rows(200)}, process)
    finally:
        process.stop()
    return SimpleNamespace(source=source, survey=survey, reading=read_nodes(source, survey, "g"))


def test_integer_products_after_a_sequence_are_one_region(qdq):
    (region,) = partition(qdq.reading.nodes, qdq.source.initializers, qdq.source.outputs)
    assert [node.proto.name for node in region.own] == ["q", "d", "a", "b", "r", "e", "y", "last"]
    assert (region.inputs, qdq.reading.quantisers) == (("taken",), ["q", "r", "last"])


def test_roundings_may_tip_and_results_may_not_be_wrong(qdq, monkeypatch):
    ours = {
        "tipped": disturbed(qdq.source, qdq.survey, ["a", "b", "q"], 1e-5),
        "wrong": disturbed(qdq.source, qdq.survey, ["b"], 0.1),
        "": whole_model(qdq.source, (), ""),
    }
    monkeypatch.setattr("tuner.regions.judge.whole_model", lambda _, __, domain: ours[domain])
    with Judge(qdq.source, qdq.survey, qdq.reading.quantisers, 1) as judge:
        (distance, is_near), (_, is_wrong_near) = (
            judge.check((), None, each) for each in ("tipped", "wrong")
        )
    assert distance > 1e-4 and is_near and not is_wrong_near
    assert len(judge.notes) == 1 and "allows up to" in judge.notes[0]


@pytest.mark.long
def test_a_region_rounds_as_the_precision_allows_and_says_so(races, tmp_path):
    graph = tuner.load_graph(model(LAYERS), dims={"n": 128})
    report = tuner.build(graph, tmp_path, precision="bfloat16", threads=1)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert report.regions[0].is_exported and report.precision == manifest["precision"] == "bfloat16"
    rounds = any(each["precision"] == "bfloat16" for each in manifest["kernels"])
    assert rounds == DEVICE.has("dot_halves") == ("avx512_bf16" in manifest["device"]["features"])
    assert (report.runtimes["onnxruntime"].error > 1e-4) == rounds


@pytest.mark.long
def test_an_ill_conditioned_model_does_not_excuse_a_misread_region(races, monkeypatch, tmp_path):
    far = property(lambda judge: [{name: -y for name, y in own.items()} for own in judge._original])
    monkeypatch.setattr(Judge, "_disturbed", far)
    monkeypatch.setitem(CONVERTERS, "Tanh", CONVERTERS["Softsign"])
    (region,) = tuner.build(tuner.load_graph(model(LAYERS), dims={"n": 24}), tmp_path).regions
    assert not region.is_exported and "differ from the original's" in region.reason
