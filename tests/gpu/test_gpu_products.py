"""Products, convolutions and attention in every type, under several schedules, equal the float64 reference.

They use the instructions that the executor can only model, so they are the likeliest to fail on a new device. Ragged
sizes leave a tail in every tile. Aligned ones do too, but allow 16-byte copies.
"""

import random
from itertools import islice

import numpy as np
import pytest

from tests.gpu.checks import assert_right, outputs_of
from tests.kernels import one_group, planners_space, program_of, program_of_call
from tuner.fusion.dataflow import Dataflow
from tuner.graph.builder import GraphBuilder
from tuner.measure.checking.sample import Sample
from tuner.measure.failure import Failure
from tuner.schedule.neighbours import is_quick_to_compile, neighbours

pytestmark = pytest.mark.gpu

MANY, FEW = (3, 5), (1, 1)
"""Further starts, and changes."""
LARGE_CODE = 250
"""Instructions. Such a kernel takes seconds to compile."""
TYPES = {
    "float16": ("float16", "float32"),
    "bfloat16": ("bfloat16", "float32"),
    "float32": ("float32", "float32"),
    "float32_as_tf32": ("float32", "tf32"),
    "float32_as_bfloat16": ("float32", "bfloat16"),
}
"""The graph's type, and the precision of its float32 products."""


def product(a, b, **layout):
    return lambda g, new, weight: g.add("matmul", new(*a), new(*b), **layout)


def layer(rows, depth, columns):
    def define(g, new, weight):
        x = g.add("sigmoid", new(rows, depth))  # which is not 0 in a tail
        return g.add("relu", g.add("dense", x, weight(columns, depth), weight(columns)))

    return define


def convolution(image, filters, **window):
    return lambda g, new, weight: g.add("relu", g.add("conv2d", new(*image), weight(*filters), **window))


def attention(heads, queries, keys, depth, is_causal=False):
    def define(g, new, weight):
        scores = g.add("matmul", new(heads, queries, depth), new(heads, keys, depth), transpose_b=True)
        scores = g.add("mul", scores, depth**-0.5)
        if is_causal:
            mask = np.where(np.tri(queries, keys), 0, -np.inf)
            scores = g.add("add", scores, g.constant("mask", mask, dtype=scores.dtype))
        return g.add("matmul", g.add("softmax", scores), new(heads, keys, depth))

    return define


GRAPHS = {
    "smallest_product": product((16, 16), (16, 8)),  # fits one instruction of a tensor core
    "ragged_product": product((203, 301), (301, 141)),
    "aligned_product": product((264, 328), (328, 200)),
    "transposed_batch": product((3, 168, 136), (3, 72, 168), transpose_a=True, transpose_b=True),
    "few_rows": product((5, 4104), (72, 4104), transpose_b=True),
    "ragged_layer": layer(131, 203, 157),
    "aligned_layer": layer(200, 264, 136),
    "ragged_convolution": convolution((2, 19, 23, 29), (37, 19, 3, 3), padding=1),
    "aligned_convolution": convolution((2, 32, 24, 40), (48, 32, 3, 3), padding=1, strides=2),
    "ragged_attention": attention(3, 139, 203, 61),
    "causal_attention": attention(2, 264, 264, 64, is_causal=True),
}


def graph_of(define, dtype):
    g, names = GraphBuilder("product"), (f"x{number}" for number in range(9))

    def new(*shape):
        return g.input(next(names), shape, dtype)

    def weight(*shape):
        return g.constant(next(names), shape=shape, dtype=dtype)

    return g.finish(define(g, new, weight))


def schedules_of(kernel, device, rng):
    """The likeliest, which a build would take; other starts; and changes of one choice, which a search would try.

    One is the likeliest on a GPU that these sizes fill, and so has the tiles of a large product.
    """
    space, filled = (
        planners_space(kernel, each) for each in (device, device.model_copy(update={"threads": 1}))
    )
    first, *others = space.starts
    more_starts, changes = FEW if first.workload.code_size > LARGE_CODE else MANY
    starts = [first, filled.starts[0], *rng.sample(others, min(len(others), more_starts))]
    changed = neighbours(space, first, rng, {draft.schedule for draft in starts})
    drafts = [*starts, *islice((each for each in changed if is_quick_to_compile(each, first)), changes)]
    return list(dict.fromkeys(draft.schedule for draft in drafts))


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("name", GRAPHS)
def test_one_kernel_under_several_schedules(lab, gpu, name, kind):
    dtype, precision = TYPES[kind]
    plan = one_group(Dataflow(graph_of(GRAPHS[name], dtype), precision))
    (call,) = plan.calls

    def program_with(schedule):
        def choose(kernel):
            return schedule if kernel == call.kernel else planners_space(kernel, gpu).starts[0].schedule

        lab.builds.order(program := program_of(plan, gpu, choose))
        return program

    programs = {
        each: program_with(each) for each in schedules_of(call.kernel, gpu, random.Random(name + kind))
    }
    sample, faults = Sample.ordinary(plan.flow, {}, flushes=True), []
    for schedule, program in programs.items():
        try:
            assert_right(lab, program, sample)
        except Failure as failure:
            faults.append(f"{failure}, with {schedule}")
            if failure.kind == "timeout":  # others may hang too, and use up the time of the whole check
                break
    assert not faults, "\n".join([f"{len(faults)} of {len(programs)} schedules fail", *faults])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(("terms", "columns"), [(16, 48), (32, 96), (64, 256), (64, 208), (32, 128)])
def test_each_swizzle_and_width_in_either_order(lab, gpu, dtype, terms, columns):
    for b, layout in (((200, columns), {}), ((columns, 200), {"transpose_b": True})):
        plan = one_group(Dataflow(graph_of(product((136, 200), b, **layout), dtype)))
        forced = {"in_fragments": True, "in_groups": True, "rows": 128, "columns": columns, "terms": terms}
        (call,), sample = plan.calls, Sample.ordinary(plan.flow, {}, flushes=True)
        schedule = planners_space(call.kernel, gpu).draft(forced | {"buffers": 2}).schedule
        assert schedule.warps.in_groups == gpu.has_warpgroups
        assert_right(lab, program_of_call(call, schedule, gpu), sample)


def test_float32_keeps_its_precision_on_whatever_units(lab, gpu):
    plan = one_group(Dataflow(graph_of(product((256, 4096), (4096, 256)), "float32")))
    a, b = (
        np.random.default_rng(n).random(shape, np.float32)
        for n, shape in enumerate([(256, 4096), (4096, 256)])
    )
    (got,) = outputs_of(lab, program_of(plan, gpu), {"x0": a, "x1": b})
    assert abs(got / (a.astype(float) @ b) - 1).max() < 3e-6
