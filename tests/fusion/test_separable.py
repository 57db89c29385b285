"""Wide pools share the results of their columns."""

import numpy as np
import pytest

from tests.fusion.rewriting import Case, normal
from tests.graph.checks import assert_same
from tests.kernels import AVX2, run
from tuner.schedule.space import Space

FORM = ("separable",)


def pool(operator, x, **attributes):
    return Case(lambda g, x: g.add(operator, x, **attributes), {"x": x})


@pytest.mark.parametrize(
    ("operator", "x", "attributes"),
    [
        (
            "max_pool2d",
            normal(2, 3, 11, 19),
            {"pool_size": [5, 9], "strides": [1, 2], "padding": [2, 3, 1, 0]},
        ),
        ("avg_pool2d", normal(1, 9, 8, 17), {"pool_size": 4, "padding": 1, "layout": "NHWC"}),
        ("max_pool3d", normal(1, 2, 5, 6, 7).astype(np.float16), {"pool_size": 4}),
    ],
)
def test_no_result_changes_beyond_rounding(operator, x, attributes):
    case = pool(operator, x.copy(), **attributes)
    case.feeds["x"].flat[40] = np.nan
    columns, outputs = case.forms[FORM].stages[-2:]
    assert len(columns.reductions[0].loops) == 1 and len(outputs.reductions[0].loops) == x.ndim - 3
    assert_same(run(case.program(*FORM), case.feeds), case.evaluate(), 1e-5, 1e-5)


def test_a_search_starts_from_it_only_where_windows_overlap_widely():
    x = normal(1, 64, 20, 20)
    assert (
        Space(pool("max_pool2d", x, pool_size=9, padding=4).call.kernel, AVX2).starts[0].schedule.rewrites
        == FORM
    )
    for attributes in {"pool_size": 3}, {"pool_size": 6, "strides": 2}, {"pool_size": 20}:
        assert FORM not in pool("max_pool2d", x, **attributes).forms
