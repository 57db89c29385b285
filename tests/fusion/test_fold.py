"""Scales and shifts after a product become one multiply-add, and nothing else does."""

import numpy as np
import pytest

from tests.fusion.rewriting import Case, normal
from tests.graph.checks import assert_same
from tuner.graph.expr import Apply, find_usual


def statistics(channels):
    values = {name: normal(channels, seed=seed) for seed, name in enumerate(["scale", "bias", "mean"])}
    return values | {"variance": 0.1 + normal(channels, seed=3) ** 2}


def conv_norm(x=(2, 4, 7, 9), w=(6, 4, 3, 3), channels=6, axis=1, **attributes):
    def define(g, x, w, offset, *moments):
        conv = g.add("conv2d", x, w, offset, **attributes)
        return g.add("relu", g.add("batch_norm", conv, *moments, axis=axis))

    constants = {"w": normal(*w), "offset": normal(channels, seed=4)} | statistics(channels)
    return Case(define, {"x": normal(*x)}, constants)


def after_dense(define):
    """`y` is a (5, 6) product, `a` has a constant for each column, and `c` one for each element."""
    return Case(
        lambda g, x, w, a, c: define(g, g.add("dense", x, w), a, c),
        {"x": normal(5, 7)},
        {"w": normal(6, 7), "a": normal(6), "c": normal(5, 6)},
    )


def spelt_out(g, x, w, scale, bias, mean, variance):
    centred = g.add("sub", g.add("matmul", x, w), mean)
    normalised = g.add("div", centred, g.add("sqrt", g.add("add", variance, 1e-5)))
    return g.add("add", bias, g.add("mul", scale, normalised))


def through_a_reshape(g, x, w, *moments):
    return g.add("batch_norm", g.add("reshape", g.add("matmul", x, w), shape=[15, 6]), *moments)


def run_time_work(kernel):
    """The operations of the stages that depend on an input."""
    varying = set(kernel.inputs) - kernel.constants
    operations = []
    for stage in kernel.stages:
        if varying.intersection(stage.inputs):
            varying.add(stage.output)
            operations += [each.op for each in find_usual(Apply, stage.body) if each.op != "select"]
    return " ".join(operations)


FOLDS = {
    "conv": (conv_norm, "mul fma max"),
    "padded": (lambda: conv_norm(padding=1, strides=2), "mul fma max"),
    "grouped": (lambda: conv_norm(w=(6, 2, 3, 3), groups=2), "mul fma max"),
    "depthwise": (lambda: conv_norm(w=(4, 1, 3, 3), channels=4, groups=4), "mul fma max"),
    "pointwise": (lambda: conv_norm(x=(1, 4, 1, 9), w=(6, 4, 1, 1)), "mul fma max"),
    "channels last": (
        lambda: conv_norm((1, 7, 9, 4), (3, 3, 4, 6), axis=3, data_layout="NHWC", kernel_layout="HWIO"),
        "mul fma max",
    ),
    "spelt out": (
        lambda: Case(spelt_out, {"x": normal(5, 7)}, {"w": normal(7, 6)} | statistics(6)),
        "mul fma",
    ),
    "reshaped": (
        lambda: Case(through_a_reshape, {"x": normal(3, 5, 7)}, {"w": normal(7, 6)} | statistics(6)),
        "mul fma",
    ),
    "weight on the left": (
        lambda: Case(
            lambda g, x, w, c: g.add("gemm", w, x, c, alpha=0.3, beta=2.0),
            {"x": normal(7, 5)},
            {"w": normal(6, 7), "c": normal(6, 1)},
        ),
        "mul fma",
    ),
    "no bias": (lambda: after_dense(lambda g, y, a, c: g.add("div", y, a)), "mul mul"),
    "scalars": (lambda: after_dense(lambda g, y, a, c: g.add("mul", g.add("sub", 1.0, y), 3.0)), "mul fma"),
    "signs": (
        lambda: after_dense(
            lambda g, y, a, c: g.add("sub", a, g.add("mul", g.add("neg", g.add("add", y, c)), a))
        ),
        "mul fma",
    ),
    "up to a scale by element": (
        lambda: after_dense(lambda g, y, a, c: g.add("mul", g.add("mul", y, a), c)),
        "mul mul mul",
    ),
    "up to an output": (
        lambda: after_dense(lambda g, y, a, c: (scaled := g.add("mul", y, a), g.add("div", scaled, a))),
        "mul mul div",
    ),
}


@pytest.mark.parametrize("name", FOLDS)
def test_folded_form_is_equal_and_leaves_only_a_multiply_add(name):
    make, work = FOLDS[name]
    case = make()
    original, folded = case.forms[()], case.forms["fold",]

    assert_same(case.evaluate("fold"), case.evaluate(), 1e-12, 1e-12)
    assert run_time_work(folded) == work
    assert (folded.inputs, folded.outputs) == (original.inputs, original.outputs)
    assert folded.key != original.key


NEAR_MISSES = {
    "only a bias": lambda g, y, a, c: g.add("add", y, a),
    "only a sign": lambda g, y, a, c: g.add("sub", a, y),
    "scale by element": lambda g, y, a, c: g.add("mul", y, c),
    "divisor by element": lambda g, y, a, c: g.add("div", y, c),
    "the sum divides": lambda g, y, a, c: g.add("div", a, y),
    "scale is an input": lambda g, y, a, c: g.add("mul", y, g.input("s", [6])),
    "shift is an input": lambda g, y, a, c: g.add("mul", g.add("add", y, g.input("s", [6])), a),
    "square": lambda g, y, a, c: g.add("mul", g.add("mul", y, y), a),
    "relu between": lambda g, y, a, c: g.add("mul", g.add("relu", y), a),
    "rounded between": lambda g, y, a, c: g.add("mul", g.add("cast", y, to="float16"), 3.0),
    "sum is an output": lambda g, y, a, c: (y, g.add("mul", y, a)),
    "sum is read twice": lambda g, y, a, c: (g.add("mul", y, a), g.add("exp", y)),
    "scale by row, through a reshape": lambda g, y, a, c: g.add(
        "mul", g.add("reshape", y, shape=[6, 5]), g.add("reshape", a, shape=[6, 1])
    ),
    "broadcast": lambda g, y, a, c: g.add("mul", y, g.constant("s", normal(2, 1, 6))),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_miss_is_left_alone(name):
    assert list(after_dense(NEAR_MISSES[name]).forms) == [()]


def test_a_weight_given_at_run_time_is_left_alone():
    inputs = {"x": normal(5, 7), "w": normal(7, 6)}
    assert list(Case(spelt_out, inputs, statistics(6)).forms) == [()]


def shared_weight():
    def define(g, x, w, *moments):
        first = g.add("batch_norm", g.add("conv2d", x, w), *moments)
        second = g.add("batch_norm", g.add("conv2d", g.add("relu", x), w), *moments)
        return first, second, g.add("conv2d", x, w)

    return Case(define, {"x": normal(1, 4, 7, 9)}, {"w": normal(4, 4, 3, 3)} | statistics(4))


def test_every_match_folds_and_a_shared_weight_is_unchanged():
    case = shared_weight()
    assert_same(case.evaluate("fold"), case.evaluate(), 1e-12, 1e-12)
    assert run_time_work(case.forms["fold",]) == "mul fma max mul fma mul"


def hostile():
    case = conv_norm(padding=1)
    case.feeds["x"][0, 0, [0, 3, 3, 6], [0, 4, 5, 8]] = [np.nan, np.inf, -np.inf, np.inf]
    case.feeds["scale"][:2] = 0, -2
    case.feeds["variance"][2] = -1
    return case


def test_nan_and_infinities_stay_where_they_were():
    case = hostile()
    (want,) = case.evaluate(precision=np.float32)
    assert np.isnan(want).any() and np.isinf(want).any()
    assert_same(case.evaluate("fold", precision=np.float32), [want], 1e-4, 1e-4)


@pytest.mark.parametrize("make", [hostile, shared_weight, FOLDS["reshaped"][0], FOLDS["scalars"][0]])
def test_compiled_form_equals_the_original(make):
    case = make()
    for got in case.on_both_targets("fold"):
        assert_same(got, case.evaluate(), 1e-4, 1e-4)


def test_a_scale_that_leaves_the_range_of_floats_runs_as_written():
    def define(g, x, w, mean, deviation, gain):
        return g.add("mul", g.add("div", g.add("sub", g.add("dense", x, w), mean), deviation), gain)

    constants = {
        "w": np.float32([[1e-5], [1], [1e-35], [1e35], [1], [1]]),
        "mean": np.float32([0, 0.5, 0, 0, 3e38, 1]),
        "deviation": np.float32([1e20, 0, 1e-30, 1e30, 0.25, 2]),
        "gain": np.float32([1, 1, 1e30, 1e-30, 1, 0]),
    }
    constants["w"] = constants["w"].repeat(2, 1) / 2
    case = Case(define, {"x": np.float32([[1, 1], [-1, -1], [np.inf, 0], [100, 100]])}, constants)
    for (got,) in case.on_both_targets("fold"):
        np.testing.assert_allclose(got, case.evaluate(precision=np.float32)[0], 1e-5)
