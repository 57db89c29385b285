"""Winograd's forms equal the convolution, also where its values are not finite."""

import random
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from tests.fusion.rewriting import Case, normal
from tests.graph.checks import assert_same
from tests.kernels import DEVICE, DEVICES, GPU, program_of_call, run
from tests.seeds import seeds
from tuner.fusion.rewrites.winograd import winograd_saving
from tuner.lowering.fallback import fallback_schedule, with_fallback
from tuner.lowering.lower import lower, start_nests
from tuner.lowering.placements import Placements
from tuner.lowering.schedule import Schedule, Unschedulable
from tuner.lowering.space import Space
from tuner.lowering.workload import count_workload, kernel_work
from tuner.measure.host import describe_host
from tuner.measure.tolerance import mismatch
from tuner.target.isa import INSTRUCTION_SETS


def convolution(x=(2, 17, 13, 18), filters=19, window=3, before=None, after=None, **attributes):
    channels = x[attributes.get("data_layout", "NCHW").index("C")] // attributes.get("groups", 1)

    def define(g, x, w, bias):
        y = g.add("conv2d", before(g, x) if before else x, w, bias, **attributes)
        return after(g, y) if after else y

    weight = normal(filters, channels, window, window) / np.float32(window * channels**0.5)
    return Case(define, {"x": normal(*x)}, {"w": weight, "bias": normal(filters)})


def winograd_forms(case):
    return [names for names, form in case.forms.items() if form.bulk]


def assert_right(got, want):
    for mine, theirs in zip(got, want, strict=True):
        assert mismatch(mine.ravel(), theirs.astype(mine.dtype).ravel()) is None


def pooled(g, y):
    return g.add("max_pool2d", g.add("relu", y), pool_size=3, strides=2, padding=1)


MATCHES = {
    "ragged": ([4, 2], {}),
    "padded, channels last": ([4, 2], {"x": (1, 16, 15, 24), "padding": 1, "data_layout": "NHWC"}),
    "a small image": ([2, 4], {"x": (1, 16, 7, 7), "padding": 1}),
    "5x5": ([2], {"window": 5, "padding": 2}),
    "a stem": ([3], {"x": (2, 3, 35, 47), "window": 7, "strides": 2, "padding": 3}),
    "strided and deep": ([4], {"x": (1, 9, 35, 36), "window": 5, "strides": 2}),
    "between neighbours": ([4, 2], {"before": lambda g, x: g.add("tanh", x), "after": pooled, "padding": 1}),
    "with two outputs": ([4, 2], {"after": lambda g, y: (y, g.add("relu", y))}),
}


@pytest.mark.parametrize("name", MATCHES)
def test_the_forms_equal_the_original(name):
    sizes, options = MATCHES[name]
    case = convolution(**options)
    assert winograd_forms(case) == [(f"winograd/{size}",) for size in sizes]
    for names in winograd_forms(case):
        assert_same(
            case.evaluate(*names), case.evaluate(), 1e-5, 1e-5
        )  # their factors are rounded to float32


@pytest.mark.parametrize("name", MATCHES)
def test_finite_values_need_no_fallback(name, monkeypatch):
    monkeypatch.setattr(
        "tuner.lowering.lower.with_fallback", lambda own, _: with_fallback(own, replace(own, body=()))
    )
    monkeypatch.setattr("tests.kernels.lower", lower.__wrapped__)
    case = convolution(**MATCHES[name][1])
    assert_right(run(case.program(*winograd_forms(case)[0]), case.feeds), case.evaluate())


@pytest.mark.parametrize("name", ["ragged", "a stem", "between neighbours"])
def test_nan_and_infinities_are_where_the_convolution_puts_them(name):
    options = MATCHES[name][1] | {"before": None}
    case = convolution(**options)
    program = case.program(*winograd_forms(case)[0])
    x = case.feeds["x"]
    x[0, 1, 3, 3], x[1, 0, -2, -2], x[1, 2, 5, 0] = np.nan, np.inf, -np.inf
    (want,) = case.evaluate()
    assert np.isnan(want).any() and np.isinf(want).any() and np.isfinite(want).mean() > 0.5
    assert_right(run(program, case.feeds), [want])


def normalised(g, x):
    centred = g.add("sub", x, g.add("mean", x, axis=[1, 2], keepdims=True))
    return g.add("div", centred, g.add("max", g.add("abs", centred), axis=[1, 2], keepdims=True))


@pytest.mark.parametrize("place", ["before", "after"])
def test_the_fallback_recomputes_nothing_much(place):
    kernel = convolution(x=(1, 16, 16, 16), data_layout="NHWC", padding=1, **{place: normalised}).call.kernel
    schedule = fallback_schedule(kernel, Schedule(), DEVICE.lanes)
    root = start_nests(kernel, Placements(schedule, DEVICE.lanes))
    assert count_workload(root, DEVICE, peel=False).operations < 1.5 * kernel_work(kernel).operations


def test_a_convolution_that_no_output_needs_keeps_the_direct_form():
    def other_half(g, y):
        return g.add_many("split", g.add("concat", y, g.input("z", y.shape), axis=0), parts=2, axis=0)[1]

    space = Space(convolution(after=other_half).call.kernel, DEVICE)
    assert {draft.schedule.rewrites for draft in space.starts} == {()}


@pytest.mark.parametrize("threads", [2, 4])
@pytest.mark.parametrize("isa", INSTRUCTION_SETS[:2], ids=["avx512", "avx2"])
def test_threads_are_kept_busy_and_schedules_replay(isa, threads):
    kernel = convolution(x=(1, 64, 28, 28), filters=64, padding=1).call.kernel
    device = describe_host(threads, isa)
    (start,) = Space(kernel, device).starts_of(("winograd/4",))
    assert start.workload.threads == threads
    for share in next(choice.options for choice in start.choices if choice.name == "filters"):
        schedule = Space(kernel, device).draft({"filters": share}, start.schedule).schedule
        assert Space(kernel, device).replay(schedule).schedule == schedule


def test_a_transform_that_overflows_is_no_wrong_result():
    case = convolution()
    case.feeds["x"][0, 0, 4:6, 4:6] = [[2e38, -2e38], [-2e38, 2e38]]
    (want,) = case.evaluate()
    assert np.isfinite(want.astype(np.float32)).all()
    assert_right(run(case.program("winograd/4"), case.feeds), [want])


NEAR_MISSES = {
    "dilated": {"dilation": 2},
    "grouped": {"x": (1, 32, 12, 12), "filters": 32, "groups": 2},
    "3x3 with a stride, which saves too little": {"strides": 2},
    "unequal strides": {"window": 5, "strides": [1, 2]},
    "few channels": {"x": (1, 4, 16, 16)},
    "few filters": {"filters": 8},
    "pointwise": {"window": 1},
    "a chain": {"after": lambda g, y: g.add("conv2d", y, g.constant("next", normal(19, 19, 3, 3)))},
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_miss_is_left_alone(name):
    case = convolution(**NEAR_MISSES[name])
    assert (winograd_forms(case), winograd_saving(case.call.kernel)) == ([], 1)


def test_a_weight_that_changes_between_runs_is_left_alone():
    inputs = {"x": normal(1, 16, 12, 12), "w": normal(16, 16, 3, 3)}
    assert winograd_forms(Case(lambda g, x, w: g.add("conv2d", x, w), inputs)) == []


def test_a_convolution_of_constants_is_left_alone():
    constants = {"image": normal(1, 16, 12, 12), "w": normal(64, 16, 3, 3)}
    case = Case(lambda g, x, *given: g.add("add", x, g.add("conv2d", *given)), {"x": normal(10)}, constants)
    assert winograd_forms(case) == []


def test_it_is_drafted_only_for_a_cpu_with_rewrites():
    kernel = convolution(x=(1, 16, 18, 18)).call.kernel

    def drafted(space):
        return {draft.schedule.rewrites for draft in space.starts}

    assert winograd_saving(kernel) == 4
    assert drafted(Space(kernel, DEVICE)) == {(), ("winograd/4",)}
    assert drafted(Space(kernel, GPU)) == drafted(Space(kernel, DEVICE, rewrites=False)) == {()}


def test_a_sum_over_the_filters_keeps_the_direct_form():
    space = Space(convolution(after=lambda g, y: g.add("sum", y, axis=1)).call.kernel, DEVICE)
    assert {draft.schedule.rewrites for draft in space.starts} == {()}


NEIGHBOURS = [
    None,
    lambda g, y: g.add("relu", y),
    lambda g, y: g.add("transpose", y),
    lambda g, y: g.add("sum", y, axis=2),
    lambda g, y: g.add("softmax", y, axis=1),
    lambda g, y: g.add("max", y, axis=0),
    pooled,
]


@pytest.mark.parametrize("seed", seeds(16))
def test_random_shapes_and_schedules(seed):
    rng = random.Random(seed)
    window, stride = rng.choice([(3, 1), (3, 1), (5, 1), (4, 1), (7, 2), (6, 2)])
    sizes = {"N": rng.randint(1, 3), "C": rng.randint(12, 40) // stride**2}
    sizes |= {axis: rng.randint(20, 30) * stride for axis in "HW"}
    layout, out_layout = (rng.choice(["NCHW", "NHWC"]) for _ in range(2))
    case = convolution(
        tuple(sizes[axis] for axis in layout),
        rng.randint(16, 70),
        window,
        after=rng.choice(NEIGHBOURS),
        strides=stride,
        padding=[rng.randint(0, 2) for _ in range(4)],
        data_layout=layout,
        out_layout=out_layout,
    )
    device = rng.choice(DEVICES)
    space = Space(case.call.kernel, device)
    (draft,) = space.starts_of(rng.choice(winograd_forms(case)))
    for _ in range(rng.choice([0, 3, 6])):
        choice = rng.choice([each for each in draft.choices[1:] if len(each.options) > 1])
        with suppress(Unschedulable):
            draft = space.draft({choice.name: rng.choice(choice.options)}, draft.schedule)
    program = program_of_call(case.call, draft.schedule, device)
    assert_right(run(program, case.feeds, device), case.evaluate())
