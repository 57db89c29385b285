from collections import Counter

import pytest
import sqlalchemy as sa

from tests.search.conftest import simulated  # noqa: F401
from tests.search.graphs import chain
from tuner.fusion.dataflow import Dataflow
from tuner.options import Options
from tuner.settings import Settings
from tuner.store import tables
from tuner.store.database import connect
from tuner.training.collect import collect
from tuner.training.graphs import drawn_graph


def logged(table):
    with connect(Settings().database).connect() as connection:
        return connection.execute(sa.select(table)).all()


def test_drawn_graphs_are_varied_and_repeatable():
    graphs = [drawn_graph(seed) for seed in range(150)]
    operators = Counter(operation.operator for graph in graphs for operation in graph.operations)
    assert {"conv2d", "dense", "matmul", "softmax", "layer_norm", "gather", "transpose", "pad"} <= set(
        operators
    )
    assert len(operators) > 35
    assert len({Dataflow(graph).key for graph in graphs}) == 150
    assert Dataflow(drawn_graph(7)).key == Dataflow(graphs[7]).key


def test_collecting_logs_both_sides_of_each_edge_and_resumes(request, monkeypatch):
    request.getfixturevalue("simulated")
    graphs = [chain("exp", "relu", "neg", shape=(8, 16 + seed)) for seed in range(2)]
    monkeypatch.setattr("tuner.training.collect.drawn_graph", lambda seed, target: graphs[seed])
    first = collect(Options(), range(2), trials=1)
    trials, duels = logged(tables.trials), logged(tables.duels)
    assert (first.graphs, first.trials, first.failed) == (1, len(trials), 0)
    assert {row.graph_key for row in (*trials, *duels)} == {Dataflow(graphs[0]).key}
    assert Counter((duel.producer, duel.consumer) for duel in duels) == {
        ("exp", "relu"): 2,
        ("relu", "neg"): 2,
    }
    assert all(1.9 < duel.speedup < 2.1 and duel.tvm_fuses for duel in duels)
    tried = Counter(trial.kernel_key for trial in trials)
    assert all(tried[key] > 1 for duel in duels for key in (*duel.fused_kernels, *duel.split_kernels))

    assert collect(Options(), range(2), trials=1).graphs == 1
    assert len({trial.graph_key for trial in logged(tables.trials)}) == 2


@pytest.mark.parametrize(
    ("style", "dtype"), [("quantised", "uint8"), ("float16", "float16"), ("bfloat16", "bfloat16")]
)
def test_a_style_gives_every_graph_its_type(style, dtype):
    for graph in (drawn_graph(seed, style=style) for seed in range(12)):
        assert any(tensor.dtype == dtype for operation in graph.operations for tensor in operation.outputs)
