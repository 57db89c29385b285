from unittest.mock import Mock

import numpy as np
import onnx
import pytest
from scipy import special

from benchmarks.accuracy import float64_answer, relative_error
from benchmarks.builder import GraphBuilder
from benchmarks.rows import EPSILON, ROWS


def layer_norm(x):
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + np.float32(EPSILON))


def rms_norm(x):
    return x / np.sqrt(np.square(x).mean(1, keepdims=True) + np.float32(EPSILON))


FORMULAS = {
    "transpose_sum": lambda x: x.sum((0, 2)),
    "embedding_bag": lambda ids, table: table[ids].sum(1),
    "add_layernorm": lambda x, y, scale, bias: layer_norm(x + y) * scale + bias,
    "rmsnorm_gate": lambda x, y, scale: rms_norm(x) * scale * y * special.expit(y),
    "nearest": lambda queries, points: np.square(queries[:, None] - points).sum(2).min(1),
    "soft_cross_entropy": lambda x, target: -(special.log_softmax(x, 1) * target).sum(1),
    "costly_producer": lambda x, w: (special.erf(np.tanh(np.exp(x)))[:, None] + w).max(2),
}


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("name", ROWS)
def test_graph_passes_the_onnx_checker(name, ragged):
    onnx.checker.check_model(ROWS[name].workload(ragged).graph.model(), full_check=True)


@pytest.mark.parametrize("name", ROWS)
def test_answer_is_the_stated_formula_to_float64_precision(name):
    row = ROWS[name]
    graph = GraphBuilder(name)
    row.define(graph, *range(5, 5 + len(row.sizes["cpu"][0])))
    values = (graph.inputs | graph.weights).values()
    expected = FORMULAS[name](*(v.astype(np.float64) if v.dtype == np.float32 else v for v in values))

    assert relative_error(float64_answer(graph), [expected]) < 1e-13


@pytest.mark.parametrize("name", ROWS)
def test_array_form_is_accurate_and_stays_in_float32(name):
    row = ROWS[name]
    workload = row.workload(False, "cuda", tuple(range(5, 5 + len(row.sizes["cuda"][0]))))
    got = workload.forms.array(np, special, *(workload.graph.inputs | workload.graph.weights).values())

    assert got.dtype == np.float32
    assert relative_error([got], float64_answer(workload.graph)) < 1e-6


class Weightless(GraphBuilder):
    """Keeps shapes, with no memory behind them."""

    def __init__(self):
        super().__init__("weightless")
        self.random = Mock()
        self.random.dirichlet = lambda alpha, rows: Mock(astype=lambda _: self.normal(rows, len(alpha)))
        self.random.integers = lambda _, size, dtype: np.broadcast_to(dtype(0), size)

    def normal(self, *shape):
        return np.broadcast_to(np.float32(0), shape)

    input = GraphBuilder.weight


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("name", [name for name, row in ROWS.items() if row.memory_bound])
def test_memory_bound_row_outgrows_any_l2(name, ragged):
    graph = Weightless()
    ROWS[name].define(graph, *ROWS[name].sizes["cuda"][ragged])
    assert 256 << 20 <= sum(value.nbytes for value in graph.weights.values()) < 280 << 20
