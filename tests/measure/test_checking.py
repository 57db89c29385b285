import numpy as np
import pytest

from tuner.fusion.dataflow import Dataflow
from tuner.graph.builder import GraphBuilder
from tuner.measure.sample import Sample
from tuner.measure.tolerance import mismatch

INF, NAN = np.inf, np.nan


@pytest.mark.parametrize(
    ("got", "want", "right"),
    [
        ([1, NAN, INF, -INF], [1, NAN, INF, -INF], True),
        ([1, 0], [1, NAN], False),
        ([1, NAN], [1, 0], False),
        ([1, -INF], [1, INF], False),
        ([1, 3e38], [1, INF], False),
        ([1.00005, 2], [1, 2], True),
        ([1.0005, 2], [1, 2], False),  # within the bound for an element, but not the L2 bound
        ([0.002, 1e6], [0, 1e6], False),  # the reverse
        ([2e-20], [1e-20], False),
        ([0, 0], [0, 0], True),
    ],
)
def test_the_bounds(got, want, right):
    assert (mismatch(np.float32(got), np.float32(want)) is None) == right


def test_integers_and_bools_must_be_exact():
    assert mismatch(np.int64([2**60 + 1]), np.int64([2**60]))
    assert mismatch(np.uint8([255]).view(bool), np.array([True]))
    assert mismatch(np.array([True, False]), np.array([True, False])) is None


def sample_of(define, *inputs):
    g = GraphBuilder("graph")
    flow = Dataflow(g.finish(define(g, *(g.input(*arguments) for arguments in inputs))))
    return Sample.ordinary(flow, {}), flow.outputs[0]


@pytest.mark.parametrize("operator", ["log", "sqrt", "asin", "acosh", "prod"])
def test_values_are_drawn_again_until_the_result_tells_something(operator):
    sample, output = sample_of(lambda g, x: g.add(operator, x), ("x", [5000]))
    assert np.isfinite(sample.value(output)).all() and sample.value(output).any()


def test_indices_span_their_table():
    def define(g, table, ids):
        return g.add("gather", table, g.add("cast", g.add("reshape", ids, shape=[-1]), to="int64"))

    sample, _ = sample_of(define, ("table", [1000, 2]), ("ids", [100, 200], "int32"))
    assert (sample.feeds["ids"].min(), sample.feeds["ids"].max()) == (0, 999)
    hostile = sample.with_hostile[1].feeds["ids"]
    assert hostile.min() < -1000 and hostile.max() > 1000


def test_an_ill_conditioned_result_may_be_as_wrong_as_rounding_makes_it_and_no_more():
    sample, output = sample_of(lambda g, x: g.add("sub", g.add("add", x, 1e4), 1e4), ("x", [1000]))
    in_float32 = sample.feeds["x"] + np.float32(1e4) - np.float32(1e4)
    assert mismatch(in_float32, sample.value(output))
    assert sample.fault(output, in_float32) is None
    assert output in sample.ill_conditioned
    assert sample.fault(output, in_float32 * np.float32(1.1))


def test_a_naive_long_sum_is_not_excused():
    sample, output = sample_of(lambda g, x: g.add("sum", g.add("abs", x), axis=0), ("x", [2**22, 2]))
    naive = np.cumsum(np.abs(sample.feeds["x"]), 0, np.float32)[-1]
    assert sample.fault(output, naive)
