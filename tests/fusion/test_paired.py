"""The paired form equals the product, and keeps each element within a bound on its own terms."""

import random

import numpy as np
import pytest
from onnx import numpy_helper, parser

import tuner
from tests.fusion.rewriting import Case, normal
from tests.graph.checks import assert_same
from tests.kernels import (
    AVX512,
    DEVICE,
    DEVICES,
    GPU,
    one_group,
    program_of_call,
    run,
    wandering,
)
from tests.ranges.test_padding import padded_feeds
from tests.seeds import seeds
from tuner.fusion.dataflow import Dataflow
from tuner.fusion.wiring import Wired
from tuner.graph.evaluate import evaluate_stage
from tuner.graph.node import fingerprint
from tuner.graph.stage import Stage
from tuner.graph.tensor import DType, Tensor
from tuner.lowering.lower import lower
from tuner.lowering.setup import split_off_setup
from tuner.ranges.ranged import Ranged
from tuner.schedule.space import Space

PAIRED = ("paired",)


def with_adders(cpu):
    return cpu.model_copy(update={"processor": "f26m2", "registers": 32})


HOST = with_adders(DEVICE)


@pytest.fixture(autouse=True)
def small_products_are_paired(monkeypatch):
    monkeypatch.setattr("tuner.fusion.rewrites.paired._MANY_ROWS", 40)


def product(rows=43, terms=257, columns=131, after=lambda g, y: y):
    inputs, weights = {"x": normal(rows, terms)}, {"w": normal(terms, columns)}
    return Case(lambda g, x, w: after(g, g.add("matmul", x, w)), inputs, weights)


def convolution():
    def define(g, x, w, gain):
        y = g.add("conv2d", g.add("relu", x), w, strides=2, padding=1)
        return g.add("mul", y, gain)

    weights = {"w": normal(96, 49, 3, 3), "gain": normal(96, 1, 1)}
    return Case(define, {"x": normal(1, 49, 13, 14)}, weights)


def siblings():
    def define(g, x, gate, up):
        x = g.add("tanh", x)
        return g.add("mul", g.add("dense", x, gate), g.add("dense", x, up))

    weights = {"gate": normal(128, 256), "up": normal(128, 256, seed=1)}
    return Case(define, {"x": normal(2, 21, 256)}, weights)


CASES = {
    "ragged": (product, PAIRED),
    "in whole triples": (lambda: product(40, 384, 96), PAIRED),
    "a folded convolution": (convolution, ("fold", "paired")),
    "two products of one operand": (siblings, PAIRED),
}


@pytest.mark.parametrize("name", CASES)
def test_the_form_equals_the_original(name):
    make, form = CASES[name]
    case = make()
    assert_same(case.evaluate(*form), case.evaluate(), 1e-6, 1e-6)
    assert_same(run(case.program(*form, device=HOST), case.feeds, HOST), case.evaluate(), 1e-4, 1e-3)


@pytest.mark.long
@pytest.mark.parametrize("seed", seeds(8))
def test_random_schedules_equal_the_original(seed):
    make, form = list(CASES.values())[seed % len(CASES)]
    case, device = make(), with_adders(DEVICES[seed // len(CASES) % len(DEVICES)])
    case.feeds["x"].flat[5] = 1e4  # so that some tiles fall back
    space = Space(case.call.kernel, device)
    schedule = wandering(space, space.starts_of(form)[0], 6, random.Random(seed))
    got = run(program_of_call(case.call, schedule, device), case.feeds, device)
    assert_same(got, case.evaluate(), 1e-3, 1e-2)


def uneven_lines(lines, length, seed):
    """Sixteen of each kind, so that whole register tiles hold only that."""
    x, rng = normal(lines, length, seed=seed), np.random.default_rng(seed)
    kinds = [
        lambda a: a,
        np.abs,
        lambda a: a * 0,
        lambda a: a * 1e-15,
        lambda a: a * 1e12,
        lambda a: a * (rng.random(a.shape) < 0.1),
        lambda a: a * (rng.random(a.shape) < 0.01),
        lambda a: a * np.exp(2 * rng.normal(size=length)),
        lambda a: a + 100 * (np.arange(length) < 2),
        lambda a: a + 1e6 * (np.arange(length) == 7),
    ]
    parts = np.array_split(x, len(kinds))
    return np.concatenate([kind(part) for kind, part in zip(kinds, parts, strict=True)]).astype(np.float32)


def test_each_element_is_near_its_own_terms_and_is_not_finite_where_they_are_not():
    program = product(160, 200, 320).program(*PAIRED, device=HOST)
    x, w = uneven_lines(160, 200, 0), uneven_lines(320, 200, 1).T
    x[1, 3], x[40, 199], w[5, 2], w[0, 70] = np.nan, np.inf, -np.inf, np.nan
    (got,) = run(program, {"x": x, "w": w}, HOST)
    with np.errstate(invalid="ignore"):
        terms = x.astype(np.float64)[:, :, None] * w
        want, magnitudes = terms.sum(1), np.abs(terms).sum(1)
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    assert (np.abs(got[finite] - want[finite]) <= 2.0**-15 * magnitudes[finite]).all()


def test_ordinary_rows_need_no_fallback_and_one_outlier_does():
    case = product()
    x = np.maximum(case.feeds["x"], 0, out=case.feeds["x"])
    x[3], x[7, 0] = 0, 1e6
    guard = case.forms[PAIRED].stages[-1]
    fails = evaluate_stage(
        Stage(Tensor("fails", (43, 131), DType.BOOL), guard.axes, guard.body.fails), case.stages(*PAIRED)
    )
    assert np.flatnonzero(fails.any(1)).tolist() == [7]


def test_it_is_offered_only_where_it_may_gain():
    def offers(case, device, rewrites=True):
        return any(
            each.schedule.rewrites == PAIRED for each in Space(case.call.kernel, device, rewrites).starts
        )

    assert offers(product(), with_adders(AVX512))
    assert not offers(product(), with_adders(AVX512), rewrites=False)
    assert not offers(product(), AVX512.model_copy(update={"processor": "f6m143"}))
    assert not offers(product(), GPU)
    assert PAIRED not in product(rows=13).forms
    assert PAIRED not in product(after=lambda g, y: g.add("floor", y)).forms


def variants_of_a_product(w):
    model = parser.parse_model(
        '<ir_version: 9, opset_import: ["": 18]> g (float[n,256] x) => (y) {y = MatMul(x, w)}'
    )
    model.graph.initializer.append(numpy_helper.from_array(w, "w"))
    return Ranged(tuner.load_graph(model.SerializeToString(), dims={"n": (2, 100)})).variants


def test_weights_that_fill_whole_panels_are_copied_only_once():
    w = normal(256, 128)
    (call,) = one_group(Dataflow(variants_of_a_product(w)[-1])).calls
    for form in ("scaled", "paired"):
        early, _ = split_off_setup(call.kernel, (form,))
        assert [stage.output.elements for stage in early].count(w.size) == 1


def test_a_ranges_variants_share_one_copy_of_the_weights():
    w, copies = normal(256, 130), set()
    for variant, form, length in zip(variants_of_a_product(w), ("scaled", "paired"), (13, 41), strict=True):
        (call,) = one_group(Dataflow(variant)).calls
        space = Space(call.kernel, HOST)
        assert () not in space.starts[0].choices[0].options
        schedule = space.starts_of((form,))[0].schedule
        stages = (each.kernel.stages[0] for each in lower(call.kernel, schedule, HOST.lanes).setup)
        copies |= {
            fingerprint(Wired.anonymous(stage).formula.body)
            for stage in stages
            if stage.output.elements >= w.size
        }
        x = normal(length, 256)
        x[1] *= 1e30  # which overflows with scaled weights
        (got,) = run(program_of_call(call, schedule, HOST), padded_feeds(variant, {"x": x}, (length,)), HOST)
        assert (np.abs(got[:length] - x.astype(np.float64) @ w) <= 1e-6 * (np.abs(x) @ np.abs(w))).all()
    assert len(copies) == 1


def test_threads_divide_the_columns_of_one_product_and_the_rows_of_a_chain():
    def chain(g, x, first, second):
        return g.add("matmul", g.add("relu", g.add("matmul", x, first)), second)

    def divided(case):
        return set(Space(case.call.kernel, with_adders(AVX512)).starts_of(PAIRED)[0].schedule.blocks)

    weights = {"first": normal(192, 192), "second": normal(192, 192, seed=1)}
    assert divided(product(48, 192, 192)) == {"i1"}
    assert divided(Case(chain, {"x": normal(48, 192)}, weights)) == {"i0"}
