from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sqlalchemy as sa

import tuner
from benchmarks.rows import ROWS
from tests.kernels import one_group
from tests.store.exports import on
from tests.store.starters import DATA, add_graphs, as_new, drawn, on_another_machine, records, remove_starter
from tuner.cost.evidence import Evidence
from tuner.cost.features import FEATURE_VERSION
from tuner.cost.forecast import Forecast
from tuner.cost.schedule_features import ScheduleFeatures
from tuner.cost.scores import Scores
from tuner.errors import InputError
from tuner.fusion.dataflow import Dataflow
from tuner.fusion.plan import Plan
from tuner.lowering.lower import GENERATOR_VERSION
from tuner.store import tables
from tuner.store.evidence import Gathering
from tuner.store.models import ModelStore
from tuner.store.retraining import evaluate, is_due, retrain, train_a_first_model
from tuner.store.starter import starter_for
from tuner.training.graphs import drawn_graph


@pytest.fixture
def store(engine):
    return ModelStore(engine, "cpu")


def evidence_in(engine) -> Evidence:
    gathering = Gathering()
    gathering.add_log(engine, "cpu")
    return gathering.evidence


def test_the_starter_is_loaded_once_however_many_ask(store):
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: store.in_use(), range(4)))
    (row,) = store.rows()
    assert found == [row] * 4 and (row.is_starter, row.status) == (True, "current")
    assert ModelStore(store.engine, "cuda").current() is None


def test_the_starter_has_its_data_and_no_kernel_of_the_benchmark():
    passed = [r for r in records() if r["record"] == "trial" and r["status"] == "ok"]
    assert len(passed) == starter_for("cpu").card.trained_on >= 15_000
    assert {r["feature_version"] for r in passed} == {FEATURE_VERSION}
    assert sum(r["generator_version"] == GENERATOR_VERSION for r in passed) > 10_000, "collect afresh"
    assert DATA.stat().st_size < 10**7
    known = {record["kernel_key"] for record in passed}
    for row in ROWS.values():
        plan = Plan.unfused(Dataflow(tuner.load_graph(row.workload(False).graph.model().SerializeToString())))
        heaviest = max(
            plan.calls, key=lambda call: (bool(call.kernel.stages[-1].reductions), call.kernel.bytes)
        )
        assert known.isdisjoint(call.kernel.key for call in (heaviest, *one_group(plan.flow).calls))


@on("sqlite")
@pytest.mark.long
def test_the_starter_still_fits_todays_features(store, tmp_path):
    """If a feature or a count behind one changes, the version must rise and the starter be made again."""
    add_graphs(store.engine, tmp_path, range(12))
    logged = evidence_in(store.engine)
    with store.engine.begin() as connection:
        connection.execute(sa.update(tables.trials).values(feature_version=1, features={}))
    assert evaluate(store, store.in_use()).since is None
    renewed = evidence_in(store.engine)
    # Which schedules are starts goes by today's rules, and not by what a kernel does.
    is_start = np.array(ScheduleFeatures._fields) == "is_start"
    assert renewed.schedules[:, ~is_start] == pytest.approx(
        logged.schedules[:, ~is_start], rel=0.0051
    )  # the data keeps three digits
    assert renewed.schedules[logged.schedules[:, is_start].ravel() == 1][:, is_start].mean() > 0.95
    model, roofline = (Scores.of(Forecast.of(each, renewed), renewed) for each in (store.current(), None))
    assert model.error < 0.7 * roofline.error


@on("postgresql")
@pytest.mark.long
def test_a_better_model_takes_over_unless_one_is_pinned(store, tmp_path):
    starter = store.in_use()
    add_graphs(store.engine, tmp_path, range(40), on_another_machine)
    assert is_due(store)
    store.use(starter, "pinned")
    passed_over = retrain(store, with_starter=False)
    assert passed_over.scores.error < passed_over.holder_scores.error and passed_over.model.status == "spare"
    assert store.in_use().id == starter.id and not is_due(store)

    store.use(starter, "current")
    succession = retrain(store, with_starter=False)
    assert [row.status for row in store.rows()] == ["current", "spare", "spare"]
    assert store.current().id == succession.model.id and succession.scores.graphs == 40
    assert evaluate(store, succession.model).since is None
    assert evaluate(store, starter).since == succession.holder_scores


@on("sqlite")
@pytest.mark.long
def test_a_worse_model_is_kept_but_not_used(store, tmp_path):
    add_graphs(store.engine, tmp_path, range(6), as_new)
    succession = retrain(store, with_starter=False)
    assert succession.scores.error > succession.holder_scores.error
    assert (succession.model.status, store.in_use().is_starter) == ("spare", True)


@on("sqlite")
@pytest.mark.long
def test_the_starter_is_never_judged_on_its_own_graphs_wherever_they_were_timed(store, tmp_path):
    add_graphs(store.engine, tmp_path, range(6), lambda record: record | {"generator_version": 1})
    assert retrain(store, with_starter=False).scores is None


@on("sqlite")
def test_trials_that_name_no_graph_are_held_out_together(store, tmp_path):
    add_graphs(store.engine, tmp_path, range(6))
    with store.engine.begin() as connection:
        connection.execute(sa.update(tables.trials).values(graph_key=None))
    assert evidence_in(store.engine).graphs == 1


def test_the_starters_graphs_are_those_that_its_command_draws():
    for visit in drawn()[:20]:
        graph = drawn_graph(int(visit.name.removeprefix("drawn")), style=visit.kind)
        assert Dataflow(graph).key == visit.graph_key


@on("postgresql")
@pytest.mark.long
def test_a_model_of_other_features_is_never_read_and_is_retrained(store, tmp_path, monkeypatch):
    remove_starter(monkeypatch)
    add_graphs(store.engine, tmp_path, range(5), on_another_machine)
    train_a_first_model(store)
    assert store.in_use().origin == "trained"
    with store.engine.begin() as connection:
        connection.execute(sa.update(tables.models).values(feature_version=1, content=b"other", scores={}))
        connection.execute(sa.update(tables.trials).values(feature_version=1, features={}))
    (old,) = store.rows()
    assert store.current() is None and is_due(store)
    with pytest.raises(InputError, match="feature version 1"):
        store.use(old, "pinned")
    assert retrain(store).model.trained_on == store.current().trained_on == old.trained_on


def test_too_little_to_learn_from_is_said(store, monkeypatch):
    remove_starter(monkeypatch)
    assert not is_due(store)
    with pytest.raises(InputError, match="the log has 0 in 0 for cpu; run `fusetune model collect`"):
        retrain(store)
