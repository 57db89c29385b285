"""On a CPU, attention leaves out what a constant mask removes, and no result changes."""

import numpy as np
import pytest

from tests.fusion.rewriting import Case, normal
from tests.graph.checks import assert_same
from tests.kernels import DEVICE, run
from tuner.graph.node import find
from tuner.graph.reduction import Shortened
from tuner.schedule.space import Space

ROWS, KEYS, FORM = 101, 190, ("online/64", "skipping")
DISTANCE = np.arange(ROWS)[:, None] * 2 - np.arange(KEYS)
MASKS = {
    "causal": np.where(DISTANCE >= 0, 0, -np.inf),
    "a window": np.where(abs(DISTANCE) < 19, 0, -10_000),
    "chosen, with an empty row": (DISTANCE >= 0) & (np.arange(ROWS)[:, None] != 5),
}


def attention(mask, zero_for_nan=False, is_constant=True):
    def define(g, q, k, v, mask):
        scores = g.add("mul", g.add("matmul", q, k, transpose_b=True), 0.25)
        is_chosen = mask.dtype.name == "BOOL"
        masked = g.add("where", mask, scores, -np.inf) if is_chosen else g.add("add", scores, mask)
        weights = g.add("softmax", masked)
        weights = g.add("where", g.add("isnan", weights), 0.0, weights) if zero_for_nan else weights
        return g.add("matmul", weights, v)

    inputs = {"q": normal(2, ROWS, 9), "k": normal(2, KEYS, 9), "v": normal(2, KEYS, 17)}
    mask = {"mask": mask if mask.dtype == bool else mask.astype(np.float32)}
    return Case(define, inputs, mask) if is_constant else Case(define, inputs | mask)


@pytest.mark.parametrize("name", MASKS)
def test_no_result_changes(name):
    case = attention(MASKS[name], zero_for_nan="empty" in name)
    program = case.program(*FORM)
    assert_same(run(program, case.feeds), case.evaluate(), 1e-5, 1e-5)
    # Each lies under the mask of most rows, and still shows in them.
    case.feeds["v"][0, -1, 3], case.feeds["k"][1, -1, 0] = np.inf, 1e9
    with np.errstate(invalid="ignore"):
        assert_same(run(program, case.feeds), case.evaluate(), 1e-3, 1e-3)


def test_the_tables_leave_out_the_masked_blocks():
    case = attention(MASKS["a window"])
    first, last, _ = (
        table.tolist() for name, table in case.stages(*FORM).items() if name.startswith("needed")
    )
    assert (first, last) == ([0, 1, 2], [1, 2, 2])
    assert find(Shortened, case.forms[FORM].stages[-1].body)


def test_a_search_starts_from_it_only_if_the_mask_is_constant():
    for is_constant in (True, False):
        starts = Space(attention(MASKS["causal"], is_constant=is_constant).call.kernel, DEVICE).starts
        assert any(each.schedule.rewrites == FORM for each in starts) == is_constant


@pytest.mark.parametrize("form", ["online/64", "online/190"])
def test_weights_that_are_made_zero_where_nan_have_online_forms(form):
    case = attention(MASKS["chosen, with an empty row"], zero_for_nan=True, is_constant=False)
    case.feeds["q"][0, 9, 0], case.feeds["v"][1, 100, 2] = np.nan, np.inf
    with np.errstate(invalid="ignore"):
        (want,) = case.evaluate()
    assert not want[0, [5, 9]].any() and np.isnan(want[1, 5, 2])
    for got in case.on_both_targets(form):
        assert_same(got, [want], 1e-5, 1e-5)
