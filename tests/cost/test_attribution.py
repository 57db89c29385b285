from dataclasses import replace
from math import prod

import numpy as np
import pytest

import tuner
from tests.cost.worlds import draft, world
from tests.search.graphs import bag
from tuner.cost.attribution import attribute
from tuner.cost.causes import Cause
from tuner.cost.correction import Correction
from tuner.cost.forecast import Forecast
from tuner.cost.kernel_model import both_rows
from tuner.cost.model import Outlook
from tuner.cost.training import train
from tuner.explain.drivers import drivers
from tuner.fusion.constraints import Constraints
from tuner.fusion.dataflow import Dataflow
from tuner.fusion.partition import Partition
from tuner.options import Options
from tuner.search.site import Site
from tuner.training.graphs import drawn_graph


@pytest.mark.parametrize("drafts", [False, True])
@pytest.mark.parametrize("seed", [50_001, 50_009])
def test_the_factors_multiply_to_the_models_speedup(seed, drafts):
    planner = Site.described(Options(arch="avx2")).planner(Constraints(Dataflow(drawn_graph(seed))))
    estimator, plan = planner.costs.estimator, Partition(planner.baselines["unfused"])
    estimator.drafts = drafts
    estimator.model = replace(estimator.model, correction=Correction(np.full(9, 0.1), np.full(6, 0.1)))
    sides = [own[0].sides for own in planner.contests(plan).values() if own and not own[0].is_empty]
    rivals = estimator._rivals(sides)
    rivals.append((rivals[0][0], 3 * rivals[0][1]))  # too large for the trees of contests
    products = [prod(factors.values()) for factors in attribute(estimator.model, rivals)]
    assert products == pytest.approx([each.value for each in estimator.model.speedups(rivals)], rel=1e-4)


@pytest.mark.long
def test_the_cause_is_the_one_that_the_world_has():
    """There, a fused kernel is slow if it has much halo."""
    evidence = world(60, lambda _, mark: 4 if mark > 0.6 else 2)
    evidence.schedules[:, draft()._fields.index("cache_share")] = 1
    model = train(evidence)[0]
    forecast = Forecast.of(model, evidence)
    rows = both_rows(evidence, forecast.schedules)
    seen = list(map(Outlook, np.exp2(times := forecast.kernels.ravel()), rows, times))
    number = 3 * evidence.speedups.argmin()
    for first in (number, len(evidence.static) + number):
        (factors,) = attribute(model, [(seen[first : first + 1], seen[first + 1 : first + 3])])
        assert min(factors, key=factors.get) is Cause.ARITHMETIC
        assert max(factors, key=factors.get) is (Cause.LAUNCHES if first == number else Cause.TRAFFIC)


def test_the_largest_factors_are_named_with_the_winning_side_first():
    factors = {Cause.TRAFFIC: 1.3, Cause.THREADS: 0.5, Cause.LOOPS: 0.9, Cause.CACHES: 1.01}
    assert drivers(factors, 0.59) == (
        "; in the model, fusing loses by how threads share the work (0.50x), and gains by memory traffic (1.30x)"
    )
    assert "next to nothing" in drivers({Cause.TRAFFIC: 1.001}, 1.001)
    assert "chain of products" in drivers({Cause.TRAFFIC: 1.3}, 1)


def test_only_the_models_reasons_tell_of_it():
    (predicted,), (analytic,) = (tuner.predict(bag(bags=100_000), arch=a).fusions for a in ("avx2", "sm_90"))
    assert "in the model, fusing gains by memory traffic" in predicted.reason
    assert "model" not in analytic.reason
