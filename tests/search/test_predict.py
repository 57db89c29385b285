import random
import re
import subprocess

import numpy as np
import pytest

import tuner
from tests.kernels import one_group
from tests.random_graphs import random_graph
from tests.search.graphs import bag, chain, rows_of
from tests.seeds import quick_in_turn, seeds
from tuner.cost.kernel_features import kernel_features
from tuner.cost.model import CostModel
from tuner.fusion.dataflow import Dataflow
from tuner.graph.builder import GraphBuilder
from tuner.measure.statistics import Ratio
from tuner.schedule.space import Space
from tuner.search.planner import Planner
from tuner.search.scale import Scale
from tuner.target.cpus import nominal_cpu


def test_a_fresh_install_predicts_with_the_starter_model_and_runs_nothing(monkeypatch, tmp_path):
    monkeypatch.setenv("FUSETUNE_HOME", str(tmp_path))  # where the log is made, not copied
    monkeypatch.delattr(subprocess, "Popen")
    report = tuner.predict(bag(bags=100_000))
    (row,) = report.fusions
    assert {plan.source for plan in report.plans.values()} == {row.source} == {"predicted"}
    assert report.model.trained_on >= 15_000
    assert row.interval[0] < row.speedup < row.interval[1] and row.speedup > 2


def test_a_target_with_no_model_gets_the_roofline_and_says_so():
    report = tuner.predict(bag(bags=100_000), arch="sm_90")
    assert {plan.source for plan in report.plans.values()} == {report.fusions[0].source} == {"analytic"}
    assert report.model is None


def long_chain(last):
    g = GraphBuilder("graph")
    value = g.input("x", [512, 256])
    for number in range(14):
        value = g.add("tanh" if number % 2 else "gelu", value, name=f"step{number}")
    return g.finish(last(g, value))


def test_a_large_graph_is_predicted_without_drafting_its_rivals(monkeypatch):
    monkeypatch.delattr(Space, "starts_of")
    report = tuner.predict(long_chain(lambda g, x: g.add("sum", x, axis=1)))
    assert {row.source for row in report.fusions} == {"predicted"}
    assert all("saves writing and rereading 512 KiB" in row.reason for row in report.fusions)


def test_static_features_see_that_a_gather_recomputes_its_table():
    graph = long_chain(lambda g, x: g.add("gather", x, g.input("ids", [16384], "int64"), name="rows"))
    row = rows_of(tuner.predict(graph))["step13", "rows"]
    assert row.speedup < 0.8 and "recomputes values" in row.reason


@pytest.mark.parametrize("seed", quick_in_turn(seeds(25), 2))
def test_reports_are_consistent(seed):
    graph = random_graph(random.Random(seed), 8)
    report = tuner.predict(graph)
    for plan in report.plans.values():
        assert {name for group in plan.groups for name in group} == {op.name for op in graph.operations}
        assert report.plans["best"].ms <= plan.ms
    producers = {tensor: op.name for op in graph.operations for tensor in op.outputs}
    pairs = {(producers[t], op.name) for op in graph.operations for t in op.inputs if t in producers}
    assert pairs == {pair for pair, row in rows_of(report).items() if row.how != "sibling" and pair in pairs}
    for row in report.fusions:
        together = any({row.producer, row.consumer} <= set(group) for group in report.plans["best"].groups)
        assert row.verdict != "fuse" or together
        assert (
            row.verdict != "split"
            or not together
            or any("norm" in name for name in (row.producer, row.consumer))
        )
        assert (row.speedup is None) == (row.chance is None) == (row.verdict in ("illegal", "unsupported"))
        if row.speedup and row.speedup != 1:
            assert (row.speedup > 1) == (row.chance > 0.5) == (row.saves_ms > 0)
            assert row.verdict == "tie" or abs(row.chance - 0.5) >= 0.45
            assert (row.verdict == "tie") == (row.interval[0] <= 1 <= row.interval[1])
        if row.verdict == "tie":
            assert 0.05 <= row.chance <= 0.95
            assert re.search("not known|no difference|nothing to gain", row.reason)


def test_each_placement_is_named():
    g = GraphBuilder("graph")
    x = g.input("x", [256, 512])
    flat = g.add(
        "reshape",
        g.add("transpose", g.input("y", [512, 2, 128]), perm=[1, 2, 0], name="swapped"),
        shape=[256, 512],
        name="flat",
    )
    top = g.add("max", x, axis=1, keepdims=True, name="top")
    low = g.add("min", x, axis=1, keepdims=True, name="low")
    centred = g.add("sub", flat, top, name="centred")
    rows = rows_of(tuner.predict(g.finish(centred, g.add("exp", low, name="grown"))))
    assert {pair: row.how for pair, row in rows.items()} == {
        ("swapped", "flat"): "inline",
        ("flat", "centred"): "view",
        ("top", "centred"): "tile",
        ("top", "low"): "sibling",
        ("low", "grown"): "epilogue",
    }


def test_a_diamond_flips_its_other_edges_too():
    g = GraphBuilder("diamond")
    a = g.add("exp", g.input("x", [512, 512]), name="a")
    report = tuner.predict(g.finish(g.add("add", a, g.add("relu", a, name="b"), name="c")))
    assert report.plans["best"].kernels == 1
    assert rows_of(report)["a", "c"].also in ([("a", "b")], [("b", "c")])


def test_a_path_that_leaves_the_group_and_comes_back_is_illegal():
    g = GraphBuilder("graph")
    a = g.add("exp", g.input("x", [3000, 3000]), name="a")
    rows = g.add("softmax", a, axis=1, name="rows")
    columns = g.add("softmax", rows, axis=0, name="columns")
    again = g.add("softmax", g.add("softmax", columns, axis=1, name="again"), axis=0, name="more")
    report = tuner.predict(g.finish(g.add("add", a, again, name="c")), threads=64)
    row = rows_of(report)["a", "c"]
    assert (row.verdict, row.speedup) == ("illegal", None)
    assert "a path leaves the group through" in row.reason and "comes back" in row.reason


def test_tensors_too_large_for_memory_are_refused_by_name(monkeypatch):
    monkeypatch.setattr("tuner.measure.memory.available_memory", lambda: 8 << 30)
    g = GraphBuilder("graph")
    outer = g.add("mul", g.input("a", [10**5, 1]), g.input("b", [10**5]), name="outer")
    with pytest.raises(tuner.InputError, match=r"node 'outer'.*37.3 GiB"):
        tuner.predict(g.finish(outer))
    with pytest.raises(tuner.InputError, match=r"node 'outer'.*float64 reference"):
        tuner.tune(g.finish(g.add("sum", outer)))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"budget": -1}, tuner.InputError, "option budget"),
        ({"budgte": 1}, tuner.InputError, "option budgte"),
        ({"device": "abacus"}, tuner.InputError, "no device named 'abacus'"),
        ({"target": "cuda"}, tuner.UnavailableError, "cuda"),
        ({"inputs": {"idz": [1]}}, tuner.InputError, "'idz'"),
        ({"inputs": {"ids": [1]}}, tuner.InputError, r"input 'ids'.*\[64, 9\]"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        tuner.tune(bag(), **options)


@pytest.mark.parametrize(("operator", "kernels"), [("softmax", 4), ("log_sum_exp", 2)])
def test_one_long_row_is_taken_apart_to_fill_a_gpu(operator, kernels):
    g = GraphBuilder("graph")
    plans = tuner.predict(g.finish(g.add(operator, g.input("x", [1, 2**24]), name="y")), arch="sm_90").plans
    assert plans["unfused"].groups == plans["tvm"].groups == [["y"]]
    assert plans["best"].groups == [["y"]] * kernels


@pytest.mark.parametrize(("seed", "operators"), [(0, 8), (1, 16), (2, 30)])
def test_predict_and_build_name_the_same_plans(tmp_path, monkeypatch, seed, operators):
    monkeypatch.setattr("tuner.search.site.find_cross_compiler", lambda *_: None)
    graph = random_graph(random.Random(seed), operators)
    predicted, built = tuner.predict(graph, arch="neon"), tuner.build(graph, tmp_path, arch="neon")
    assert predicted.plans == built.plans
    assert [row.speedup for row in predicted.fusions] == [row.speedup for row in built.fusions]
    assert all(built.plans["best"].ms <= plan.ms for plan in built.plans.values())


def test_weights_beyond_the_cache_are_expected_from_memory():
    def ms_of_a_layer(layers):
        g = GraphBuilder("graph")
        value = g.input("x", [1, 512])
        for number in range(layers):
            value = g.add("dense", value, g.constant(f"w{number}", shape=[512, 512]))
        return tuner.predict(g.finish(value), arch="avx2", threads=2).plans["unfused"].ms / layers

    assert ms_of_a_layer(40) > 1.5 * ms_of_a_layer(1)


def test_without_rewrites_static_features_price_a_pruned_weight_as_dense():
    weight = np.random.default_rng(0).random((2048, 256), np.float32) ** 200
    weight[weight < 0.01] = 0
    graph = long_chain(lambda g, x: g.add("dense", x, g.constant("w", weight)))
    sparse, dense = (tuner.predict(graph, rewrites=each).plans["unfused"].ms for each in (True, False))
    assert dense > 1.3 * sparse


@pytest.mark.parametrize(
    ("value", "low", "high", "verdict", "words"),
    [
        (1.5, 0.92, 2, "fuse", "nothing is recomputed"),
        (1.5, 0.85, 2, "tie", "fusing looks quicker, but that is not known"),
        (0.5, 0.3, 1.15, "split", "looks slower"),
        (0.5, 0.3, 1.3, "tie", "splitting looks quicker, but that is not known"),
        (1.02, 0.95, 1.08, "tie", "no difference"),
    ],
)
def test_a_prediction_names_a_side_from_a_chance_of_95_percent(monkeypatch, value, low, high, verdict, words):
    said = Ratio(value=value, low=low, high=high)
    monkeypatch.setattr(CostModel, "speedups", lambda _, contests: [said] * len(contests))
    (row,) = tuner.predict(chain("exp", "relu", shape=(8, 16))).fusions
    assert (row.verdict, row.chance) == (verdict, round(said.chance_above_one, 4)) and words in row.reason
    assert (verdict == "tie") == (0.05 < row.chance < 0.95) == (row.interval[0] <= 1 <= row.interval[1])


def test_the_plan_follows_a_small_loss_that_is_sure(monkeypatch):
    said = Ratio(value=0.92, low=0.85, high=0.98)
    monkeypatch.setattr(CostModel, "speedups", lambda _, contests: [said] * len(contests))
    monkeypatch.setattr(Scale, "is_drafted", False)
    monkeypatch.setattr(Planner, "_behind_no_baseline", lambda _, plan: plan)  # or `unfused` would stand in
    report = tuner.predict(chain("exp", "relu"))
    assert {row.verdict for row in report.fusions} == {"split"} and report.plans["best"].kernels == 2


@pytest.mark.parametrize("operator", ["gather", "slice"])
def test_static_features_count_only_what_is_read_of_a_table(operator):
    def ms(rows):
        g = GraphBuilder("graph")
        table = g.input("table", [rows, 384])
        if operator == "gather":
            part = g.add("gather", table, g.input("ids", [128], "int64"), axis=0)
        else:
            part = g.add("slice", table, starts=[1], stops=[129], axis=[0])
        (call,) = one_group(Dataflow(g.finish(g.add("neg", part)))).calls
        return 2 ** kernel_features(call.kernel, nominal_cpu("avx2", 2)).estimate_log_ms

    assert ms(30_000) == ms(300)
