import numpy as np
import pytest

from benchmarks.floor import floor_ms, least_bytes, terms
from tests.kernels import AVX512
from tuner.graph.builder import GraphBuilder


def dense(weight):
    g = GraphBuilder("dense")
    return g.finish(g.add("matmul", g.input("x", (500, 100), "float32"), g.constant("w", weight)))


def test_zero_weights_count_for_nothing():
    weight = np.ones((100, 200), np.float32)
    weight[25:] = 0
    assert (terms(dense(weight)), least_bytes(dense(weight))) == (
        500 * 25 * 200,
        4 * (50_000 + 5000 + 100_000),
    )


def test_a_table_counts_for_its_gathered_rows():
    g = GraphBuilder("rows")
    table = g.add("reshape", g.input("table", (8000,), "float32"), shape=[1000, 8])
    graph = g.finish(g.add("gather", table, g.input("ids", (5,), "int64"), axis=0))
    assert least_bytes(graph) == 2 * 5 * 8 * 4 + 5 * 8


def test_work_on_constants_alone_counts_for_nothing():
    g, ones = GraphBuilder("folded"), np.ones((9, 9), np.float32)
    weight = g.add("matmul", g.constant("a", ones), g.constant("b", ones))
    assert terms(g.finish(g.add("matmul", g.input("x", (1, 9), "float32"), weight))) == 81


def test_a_products_floor_is_its_multiply_adds_at_the_peak_rate():
    device = AVX512.model_copy(update={"roofline": AVX512.roofline.model_copy(update={"issues_per_us": 100})})
    assert floor_ms(dense(np.ones((100, 200), np.float32)), device) == pytest.approx(
        1e7 / 16 / 100 / 2 / 1000
    )
