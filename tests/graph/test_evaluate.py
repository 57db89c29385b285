"""The evaluator of stages, where operators do not reach it."""

import tracemalloc

import numpy as np
from scipy.special import softmax

from tuner.graph.evaluate import evaluate_stage
from tuner.graph.expr import Position, apply, const, load, lookup
from tuner.graph.index import Axis
from tuner.graph.reduction import Loop, Parameter, Reduce, Reducer, Steps, reduce, reducer_of
from tuner.graph.stage import Stage
from tuner.graph.tensor import DType, Tensor

F32 = DType.FLOAT32
RNG = np.random.default_rng(0)


def test_a_reducer_with_several_accumulators():
    top, total, weighted = (Parameter("accumulator", number, F32) for number in range(3))
    other_top, other_total, other_weighted = (Parameter("next", number, F32) for number in range(3))
    new_top = apply("max", top, other_top)
    mine, theirs = apply("exp", top - new_top), apply("exp", other_top - new_top)
    merge = (new_top, total * mine + other_total * theirs, weighted * mine + other_weighted * theirs)
    online = Reducer("online_softmax", (const(-1e30, F32), const(0, F32), const(0, F32)), merge, merge)
    scores, values, k = Tensor("scores", (3, 7), F32), Tensor("values", (7, 5), F32), Axis("k", 7)

    def attention(at):
        terms = (load(scores, [at[0], k]), const(1, F32), load(values, [k, at[1]]))
        _, total, weighted = Reduce((Loop.over(k),), online, terms).results
        return weighted / total

    feeds = {"scores": RNG.standard_normal((3, 7)), "values": RNG.standard_normal((7, 5))}
    got = evaluate_stage(Stage.define("y", (3, 5), attention), feeds)
    np.testing.assert_allclose(got, softmax(feeds["scores"], 1) @ feeds["values"])


def test_a_loop_whose_range_is_data():
    data, indptr, k = Tensor("data", (5,), F32), Tensor("indptr", (5,), DType.INT32), Axis("k", 5)

    def row_sum(at):
        start, stop = (lookup(load(indptr, [at[0] + side]), 5) for side in (0, 1))
        return Reduce((Loop(k, start, stop, Steps()),), reducer_of("add", F32), (load(data, [k]),)).results[0]

    feeds = {"data": np.float32([1, 2, 4, 8, 16]), "indptr": np.int32([0, 3, 3, 5, 5])}
    assert evaluate_stage(Stage.define("y", (4,), row_sum), feeds).tolist() == [7, 0, 24, 0]


def test_nested_reductions_positions_and_terms_that_ignore_their_axis():
    j, k = Axis("j", 3), Axis("k", 4)

    def formula(at):
        inner = reduce("add", [k], Position(at[0] * 10 + j, DType.INT32))
        return reduce("max", [j], inner) + reduce("add", [j, k], const(1, DType.INT32))

    got = evaluate_stage(Stage.define("y", (2,), formula), {})
    assert got.dtype == np.int32 and got.tolist() == [4 * 2 + 12, 4 * 12 + 12]


def test_large_reductions_are_taken_in_parts(monkeypatch):
    monkeypatch.setattr("tuner.graph.evaluate._TERMS_AT_ONCE", 2000)
    a, b = Tensor("a", (3, 20, 150), F32), Tensor("b", (3, 150, 30), F32)
    feeds, k = {"a": RNG.standard_normal(a.shape), "b": RNG.standard_normal(b.shape)}, Axis("k", 150)
    terms = np.einsum("nik,nkj->jnik", feeds["a"], feeds["b"])
    for op, want in (("add", terms.sum(3)), ("max", terms.max(3))):
        j, n, i = axes = Axis("j", 30), Axis("n", 3), Axis("i", 20)
        stage = Stage(
            Tensor("y", want.shape, F32), axes, reduce(op, [k], load(a, [n, i, k]) * load(b, [n, k, j]))
        )
        tracemalloc.start()
        got = evaluate_stage(stage, feeds)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        np.testing.assert_allclose(got, want, atol=1e-12)
        assert peak < terms.nbytes / 4


def test_large_stages_are_evaluated_in_slabs():
    a, k = Tensor("a", (801, 701), F32), Axis("k", 2)
    x = RNG.standard_normal(a.shape)
    plain = Stage.define("y", a.shape, lambda at: load(a, at) - load(a, [at[0], 0]))
    summed = Stage.define("y", a.shape, lambda at: reduce("add", [k], load(a, at) * load(a, [k, at[1]])))
    np.testing.assert_array_equal(evaluate_stage(plain, {"a": x}), x - x[:, :1])
    np.testing.assert_allclose(evaluate_stage(summed, {"a": x}), x * x[:2].sum(0), atol=1e-12)
