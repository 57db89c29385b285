import pytest
import sqlalchemy as sa

from tests.store.exports import SAMPLE, device, first, write
from tests.store.starters import add_graphs
from tuner.fusion.dataflow import Dataflow
from tuner.fusion.plan import Plan
from tuner.graph.builder import GraphBuilder
from tuner.loops.schedule import Schedule
from tuner.store import tables
from tuner.store.derived import size_duels
from tuner.store.exchange import import_log
from tuner.store.filters import DuelFilter, TrialFilter
from tuner.store.log import Duel, Trial, TuningLog
from tuner.store.operators import family_of, operators_in
from tuner.store.queries import list_duels, list_trials

IMAGE, MATRIX = (2, 4, 6, 6), (6, 8)


def kernel_of(operator, *shapes, dtype="float32", **attributes):
    builder = GraphBuilder("one")
    operands = [builder.input(f"x{number}", shape, dtype) for number, shape in enumerate(shapes)]
    (call,) = Plan.unfused(Dataflow(builder.finish(builder.add(operator, *operands, **attributes)))).calls
    return call.kernel


@pytest.mark.parametrize(
    ("kernel", "held"),
    [
        (kernel_of("dense", MATRIX, MATRIX), {"matmul"}),
        (kernel_of("matmul", (1, 2, 6, 8), (1, 2, 8, 6)), {"matmul"}),
        (kernel_of("matmul", (1, 1, 6, 8), (1, 1, 8, 6)), {"matmul"}),
        (kernel_of("conv2d", IMAGE, (5, 4, 3, 3)), {"conv2d"}),
        (kernel_of("conv2d", IMAGE, (5, 4, 1, 1)), {"conv2d"}),
        (kernel_of("relu", MATRIX, dtype="float16"), {"relu"}),
        (kernel_of("maximum", MATRIX, MATRIX), {"maximum"}),
        (kernel_of("gelu", MATRIX, approximate="tanh"), {"gelu"}),
        (kernel_of("softmax", MATRIX), {"softmax", "max", "sum", "div"}),
        (kernel_of("transpose", MATRIX), {"transpose"}),
    ],
)
def test_operators_are_recognised_by_their_formulas(kernel, held):
    assert operators_in(kernel) == held


@pytest.mark.parametrize(("operator", "dtype"), [("quantize", "float32"), ("dequantize", "int8")])
def test_quantisation_is_recognised_by_its_types(operator, dtype):
    g = GraphBuilder("one")
    result = g.add(operator, g.input("x", MATRIX, dtype), g.input("scale", []))
    (call,) = Plan.unfused(Dataflow(g.finish(result))).calls
    assert operators_in(call.kernel) == {operator}


def test_trials_are_found_by_operator_however_they_came(engine, tmp_path, monkeypatch):
    add_graphs(engine, tmp_path, range(5))

    def kernels(operator):
        return {row.kernel_key for row in list_trials(engine, TrialFilter(operator=operator)).rows()}

    duels = list(list_duels(engine, DuelFilter()).rows())
    for duel in duels:
        assert all(kernels(each).intersection(duel.fused_kernels) for each in (duel.producer, duel.consumer))
    assert len(duels) > 10 and family_of("dense") == "matmul" and kernels("acosh") == set()

    logged = kernel_of("acosh", MATRIX)
    TuningLog(engine, duels[0].device_key).add_trial(logged, Trial(Schedule(), "crash"), {})
    assert kernels("acosh") == {logged.key}

    products = kernels("matmul")
    with engine.begin() as connection:  # as after an upgrade
        connection.execute(sa.delete(tables.kernel_operators))
        connection.execute(sa.update(tables.kernels).values(is_described=None))
    monkeypatch.setattr("tuner.store.filters._MANY_KERNELS", 0)
    assert kernels("matmul") == products


def test_recomputation_is_that_of_the_quickest_trials_on_the_duels_device(engine, tmp_path):
    elsewhere = device(name="Other")
    import_log(engine, write(tmp_path / "devices", elsewhere))
    logs = [TuningLog(engine, each["key"], "0" * 32) for each in (first("device"), elsewhere)]
    small, large, untried = (kernel_of("exp", (rows, 8)) for rows in (6, 18, 24))
    for log, kernel, trial, recomputation in [
        (logs[0], large, Trial(Schedule(), ms=3, steady_ms=3), 50),
        (logs[0], large, Trial(Schedule(), ms=2, steady_ms=2), 2),
        (logs[0], large, Trial(Schedule(), "wrong"), 70),
        (logs[0], small, Trial(Schedule(), ms=1, steady_ms=1), 1),
        (logs[1], large, Trial(Schedule(), ms=1, steady_ms=1), 90),
        (logs[1], untried, Trial(Schedule(), ms=1, steady_ms=1), 1),
    ]:
        log.add_trial(kernel, trial, {"recomputation": recomputation})
    duel = {name: value for name, value in first("duel").items() if name in Duel.__annotations__}
    for fused, split in [([large], [small, small]), ([untried], [small]), ([], [])]:
        sides = {"fused_kernels": [k.key for k in fused], "split_kernels": [k.key for k in split]}
        logs[0].add_duels([Duel(**duel | sides)])
    with engine.connect() as connection:
        found = connection.execute(sa.select(tables.duels).order_by("id")).all()
    assert [(row.split_bytes, row.recomputation) for row in found] == [
        (2 * small.bytes, pytest.approx(3)),
        (small.bytes, None),
        (0, None),
    ]


def test_duels_are_sized_on_import_or_later_unless_a_kernel_is_missing(engine, tmp_path):
    def sizes():
        with engine.connect() as connection:
            return connection.scalars(sa.select(tables.duels.c.split_bytes).order_by(tables.duels.c.id)).all()

    import_log(engine, SAMPLE)
    import_log(engine, write(tmp_path / "more", first("duel", split_kernels=["a" * 32])))
    known, missing = sizes()
    assert known > 0 and missing == 0
    with engine.begin() as connection:
        connection.execute(sa.update(tables.duels).values(split_bytes=None))
    size_duels(engine, [1])
    assert sizes() == [known, None]
