"""Scatters and long cumulative sums: their stages, their work, and their kernels on both targets."""

import numpy as np
import pytest

import tuner
from tests.graph.checks import assert_same, run_meanings
from tests.graph.test_operators import result, single
from tests.kernels import on_the_likeliest_plans
from tuner.errors import InputError
from tuner.graph.index_checks import check_known_indices
from tuner.graph.operators.scatter import searches_long
from tuner.graph.work import steps_of
from tuner.measure.checking.feeds import ordinary_feeds

RNG = np.random.default_rng(0)
COMBINED = {"none": lambda _, new: new, "add": np.add, "mul": np.multiply, "max": max, "min": min}


def noise(*shape):
    return RNG.standard_normal(shape, np.float32)


@pytest.fixture(params=["comparing", "sorting"])
def method(request, monkeypatch):
    if request.param == "sorting":
        monkeypatch.setattr("tuner.graph.operators.scatter._FEW_COMPARISONS", 0)
        monkeypatch.setattr("tuner.graph.operators.scatter._COMPARISONS_IN_A_PROBE", 0)


@pytest.mark.parametrize("reduction", COMBINED)
@pytest.mark.parametrize("count", [0, 1, 8, 21])
def test_updates_apply_in_order(method, reduction, count):
    x, indices, updates = noise(3, 6), RNG.integers(-6, 6, (2, count)), noise(2, count)
    want = x.astype(np.float64)
    for (row, k), place in np.ndenumerate(indices):
        want[row, place] = COMBINED[reduction](want[row, place], updates[row, k])
    assert_same([result("scatter_elements", x, indices, updates, axis=1, reduction=reduction)], [want])
    rows = np.stack(np.broadcast_arrays(np.arange(2)[:, None], indices), -1)
    assert_same(
        [result("scatter_nd", x[..., None], rows, updates[..., None], reduction=reduction)], [want[..., None]]
    )
    walked = {"axis": 1, "starts": [1], "steps": [-1], "reduction": reduction}
    assert_same([result("scatter", x, updates[::-1].T, indices[::-1].T, **walked)], [want])


def test_an_update_reaches_only_its_own_place(method):
    got = result(
        "scatter_nd",
        np.ones(3, np.float32),
        np.int32([[1], [9]]),
        np.float32([np.nan, np.inf]),
        reduction="add",
    )
    assert_same([got], [[1, np.nan, np.inf]])


def test_a_strict_index_outside_is_an_error():
    graph, feeds = single("scatter_nd", noise(3, 4), np.int64([[2, 4]]), noise(1), strict=True)
    with pytest.raises(InputError, match="from -4 to 3"):
        check_known_indices(graph, feeds)


@pytest.mark.parametrize("count", [3, 400])
def test_made_up_indices_cover_the_axis_and_stay_inside(method, count):
    graph, _ = single("scatter_nd", noise(50), np.zeros((count, 1), np.int64), noise(count), strict=True)
    assert 7 < next(ordinary_feeds(graph, {}))["x1"].max() < 50


def test_made_up_integers_are_within_their_bounds():
    graph, _ = single("bounded", np.zeros(99, np.int32), low=20, high=22)
    assert set(next(ordinary_feeds(graph, {}))["x0"]) == {20, 21, 22}


def test_slices():
    x, new = noise(5, 7), noise(2, 3)
    want = x.copy()
    want[1:3, 6:0:-2] = new
    assert_same([result("slice_scatter", x, new, starts=[1, 6], steps=[1, -2])], [want])
    with pytest.raises(InputError, match="from 4 to 5, outside axis 0"):
        result("slice_scatter", x, new, starts=[4, 0])
    x, new = np.zeros((2, 4), np.int8), np.int8([[1, 2], [3, 4]])
    assert result("update_slice", x, new, np.int64([1, 7]), axis=1).tolist() == [[0, 1, 2, 0], [0, 0, 3, 4]]
    assert result("update_slice", x, new, np.int64([1, 7]), axis=1, wrap=True).tolist() == [
        [0, 1, 2, 0],
        [4, 0, 0, 3],
    ]


@pytest.mark.parametrize("length", [16, 17, 64, 65, 1024, 1025, 5000])
def test_cumulative_sums_of_any_length(length):
    x = RNG.integers(-9, 9, (length, 2), np.int32)
    assert (result("cumsum", x, axis=0) == x.cumsum(0)).all()
    assert (result("cumsum", x.T, axis=1, exclusive=True, reverse=True) == (x.sum(0) - x.cumsum(0)).T).all()


def test_work_is_far_from_quadratic():
    x, indices = np.broadcast_to(np.float32(0), 2**20), np.broadcast_to(0, 2**20)
    graphs = single("cumsum", x, axis=0), single("scatter_elements", x, indices, x, reduction="add")
    assert all(sum(map(steps_of, graph.operations)) < 30 * x.size for graph, _ in graphs)


@pytest.mark.parametrize("reduction", ["none", "add"])
@pytest.mark.parametrize(("updates", "is_long"), [(2, False), (500, True), (9000, True)])
def test_long_searches_are_told_from_short_ones(updates, is_long, reduction):
    operands = noise(9000), np.zeros(updates, np.int64), noise(updates)
    graph, _ = single("scatter_elements", *operands, reduction=reduction)
    assert any(map(searches_long, graph.operations)) == is_long


def test_no_plan_fuses_the_passes_of_a_sort():
    graph, _ = single("scatter_elements", noise(9000), np.zeros(9000, np.int64), noise(9000))
    report = tuner.predict(graph)
    assert {row.verdict for row in report.fusions} == {"illegal"}


@pytest.mark.long
@pytest.mark.parametrize("reduction", ["none", "add"])
def test_kernels_of_scatters(method, reduction):
    graph, feeds = single(
        "scatter_nd", noise(9, 20), RNG.integers(-9, 9, (7, 1)), noise(7, 20), reduction=reduction
    )
    for outputs in on_the_likeliest_plans(graph, feeds):
        assert_same(outputs, run_meanings(graph, feeds))


@pytest.mark.long
def test_kernels_of_a_cumulative_sum():
    graph, feeds = single("cumsum", RNG.integers(-9, 9, (2, 1100)).astype(np.float32), axis=1)
    for outputs in on_the_likeliest_plans(graph, feeds):
        assert_same(outputs, run_meanings(graph, feeds))
