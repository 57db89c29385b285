"""A max-plus or min-plus product tests its operands in place of its sums, and no result changes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.fusion.rewriting import Case, normal
from tests.kernels import AVX2, CPUS, DEVICES, GPU, program_of_call, run
from tuner.schedule.space import Space

FORM = ("max-plus",)


def product(extremum, rows=19, columns=37):
    def define(g, a, b):
        return g.add(extremum, g.add("add", g.add("tanh", a), b), axis=2)

    return Case(define, {"a": normal(rows, 1, 21), "b": normal(1, columns, 21)})


@pytest.mark.parametrize("extremum", ["max", "min"])
def test_no_result_changes(extremum):
    def define(g, a, b):
        return g.add(extremum, g.add("add", a, b), axis=2)

    case = Case(define, {"a": normal(50, 1, 21), "b": normal(1, 37, 21)})
    a, b = case.feeds.values()
    a[1, 0, 3], a[20, 0, 0], a[30, 0, 20], a[49] = np.nan, np.inf, -np.inf, -np.inf
    b[0, 2, 20], b[0, 17, 0], b[0, 36, 9] = np.inf, -np.inf, np.nan
    with np.errstate(invalid="ignore"):
        want = getattr(np, extremum)(a + b, 2)
    assert np.isnan(want[[20, 30], [17, 2]]).all() and np.isfinite(want).mean() > 0.8
    schedule = Space(case.call.kernel, AVX2).draft({"rewrites": FORM}).schedule
    assert schedule.rewrites == FORM
    for device in DEVICES:
        (got,) = run(program_of_call(case.call, schedule, device), case.feeds, device)
        assert_array_equal(got, want)


def test_a_missing_edge_passes_the_guard():
    case = product("max")
    case.feeds["b"][0, :, ::2] = -np.inf
    extremes = [table for name, table in case.stages(*FORM).items() if name.startswith("extreme")]
    assert len(extremes) == 2 and all(np.isfinite(each).all() for each in extremes)


def test_it_is_offered_on_x86_where_both_operands_repeat():
    def is_offered(case, device):
        return any(start.schedule.rewrites == FORM for start in Space(case.call.kernel, device).starts)

    assert [is_offered(product("min"), device) for device in (*CPUS, GPU)] == [True, True, False, False]
    assert FORM not in product("min", rows=2).forms
