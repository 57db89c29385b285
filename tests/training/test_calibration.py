import pytest
import sqlalchemy as sa

import tuner
from tests.search.conftest import simulated  # noqa: F401
from tests.search.graphs import chain
from tests.training.test_collect import logged
from tuner.cost.correction import Misses
from tuner.doctor import diagnose
from tuner.fusion.dataflow import Dataflow
from tuner.measure.disturbance import Watch
from tuner.options import Options
from tuner.search.site import Site
from tuner.store import tables
from tuner.target.cpus import nominal_cpu
from tuner.training import calibration


@pytest.fixture
def world(request, monkeypatch):
    """Every kernel takes 1 ms, hundreds of times what the model expects of these."""
    monkeypatch.setenv("FUSETUNE_ADAPT", "1")
    monkeypatch.setattr(calibration, "_graph", lambda _: chain("neg", "abs", shape=(8, 16)))
    return request.getfixturevalue("simulated")


def predicted_ms():
    return tuner.predict(chain("square", "neg", shape=(8, 32))).plans["best"].ms


def test_doctor_calibrates_once_and_logs_no_trial(world, monkeypatch):
    diagnose()
    (row,) = logged(tables.misses)
    misses = Misses.model_validate_json(row.content)
    assert (len(misses.kernels), len(misses.duels)) == (3, 1) and not logged(tables.trials)
    diagnose()
    assert logged(tables.misses) == [row]
    corrected = predicted_ms()
    monkeypatch.setenv("FUSETUNE_ADAPT", "0")
    assert corrected > 100 * predicted_ms()


def test_a_busy_machine_calibrates_nothing(world, monkeypatch):
    diagnose()
    (site := Site.local(Options())).log.forget_misses()
    monkeypatch.setattr(Watch, "during", lambda _, work: work() or 0.5)
    calibration.calibrate(site, 5)
    assert calibration.wants_calibration(site, 5)


def test_one_disturbed_race_costs_a_calibration_only_that_timing(world, monkeypatch):
    diagnose()
    (site := Site.local(Options())).log.forget_misses()
    waits = iter([0.5])
    monkeypatch.setattr(Watch, "during", lambda _, work: work() or next(waits, 0))
    calibration.calibrate(site, 5)
    (row,) = logged(tables.misses)
    assert len(Misses.model_validate_json(row.content).kernels) == 2


def test_a_tune_corrects_the_model_for_other_graphs_and_a_small_budget_goes_to_its_own(world):
    graph = chain("exp", "relu", "abs", shape=(8, 16))
    first = tuner.tune(graph, budget=4)
    assert [row.graph_key for row in logged(tables.misses)] == [first.graph.hash]
    assert tuner.tune(graph, budget=4).fusions == first.fusions
    corrected = predicted_ms()
    with Site.local(Options()).engine.begin() as connection:
        connection.execute(sa.update(tables.misses).values(model_id=99))
    assert corrected > 10 * predicted_ms()


@pytest.mark.long
def test_a_first_tune_calibrates_within_a_tenth_of_its_budget(world, monkeypatch):
    given = []

    def calibrate(site, seconds):
        given.append(seconds)
        calibration.calibrate(site, seconds)

    monkeypatch.setattr("tuner.session.calibrate", calibrate)
    for operator in ("exp", "tanh"):
        tuner.tune(chain(operator, shape=(2, 2)), budget=30)
    assert given == [3] and len(logged(tables.misses)) == 3


@pytest.mark.parametrize("threads", [1, 2, 192])
def test_the_calibration_is_of_separate_pairs_that_are_quick_to_check(threads):
    flow = Dataflow(calibration._graph(nominal_cpu("avx2", threads)))
    assert len(flow.graph.operations) == 2 * len(flow.edges) == 16
    assert sum(tensor.bytes for tensor in flow.graph.inputs) < 16 << 20
