"""Products in fragments: they equal the reference, use what they should, and the executor would catch their faults."""

import random
import re
from contextlib import closing, suppress
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tuner
from tests.cuda import product_graphs as graphs
from tests.cuda.counter import count_program, worst_hot_conflict
from tests.cuda.executor import ExecutorError
from tests.cuda.product_graphs import GRAPHS, TYPES, fused
from tests.cuda.programs import run_on_executor
from tests.kernels import GPU, SMALL_GPU, planners_space, program_of, random_plan
from tests.random_layers import random_layers
from tests.random_rewrites import random_rewritable
from tests.seeds import quick_in_turn, seeds
from tuner.codegen import cuda
from tuner.fusion.dataflow import Dataflow
from tuner.loops.program import Program
from tuner.loops.schedule import Unschedulable
from tuner.measure.checking.sample import Sample
from tuner.measure.checking.stress import stresses
from tuner.measure.gpu.nvrtc import NvrtcPool
from tuner.schedule.space import space_of
from tuner.target.gpus import ARCHITECTURES


def in_fragments(kernel, device=GPU, rng=None, **forced):
    """The likeliest such schedule if the kernel has one, after the forced changes or a few random ones."""
    space = planners_space(kernel, device)
    draft = next((each for each in space.starts if each.schedule.warps), space.starts[0])
    for name, value in forced.items() if draft.schedule.warps else ():
        draft = space.draft({name: value}, draft.schedule)
    for _ in range(rng.choice([1, 3, 8]) if rng and draft.schedule.warps else 0):
        choice = rng.choice([each for each in draft.choices if each.name != "in_fragments"])
        with suppress(Unschedulable):
            moved = space.draft({choice.name: rng.choice(choice.options)}, draft.schedule)
            draft = moved if moved.schedule.warps and moved.workload.code_size < 400 else draft
    return draft.schedule


def program_for(define, kind, n=0, device=GPU, **forced):
    plan = fused(define, kind, n)
    return plan, program_of(plan, device, partial(in_fragments, device=device, **forced))


def assert_right(plan, program, edit=lambda source: source):
    samples = Sample.ordinary(plan.flow, {}, flushes=True).with_hostile
    for sample, outputs in zip(
        samples, run_on_executor(program, *(s.feeds for s in samples), edit=edit), strict=True
    ):
        for tensor, got in zip(program.outputs, outputs, strict=True):
            assert sample.fault(tensor, got.reshape(-1), rounded=program.rounded) is None, sample.description


def assert_right_on_uneven_values(plan, program, edit=lambda source: source):
    (launch,), ordinary = program.run, Sample.ordinary(plan.flow, {}, flushes=True)
    call, uneven = launch.call, list(stresses(launch.call, ordinary, launch.routine.schedule.rewrites))
    feeds = [{t.name: each.changed.get(t, ordinary.value(t)) for t in call.inputs} for each in uneven]
    for stress, outputs in zip(
        uneven, run_on_executor(Program.of(launch, GPU.lanes), *feeds, edit=edit), strict=True
    ):
        for tensor, got in zip(call.outputs, outputs, strict=True):
            assert stress.fault(tensor, got.reshape(-1)) is None, stress.description


def source_of(program):
    return cuda.print_model(program)["model.cu"]


def sites_of(plan, program, feeds={}):  # noqa: B006
    """Of the last launch."""
    *_, (_, sites) = count_program(program, {**Sample.ordinary(plan.flow, {}).feeds, **feeds})
    return sites


def products_run(sites):
    return sum(site.requests for site in sites if site.instruction == "mma")


@pytest.mark.parametrize(
    "number", quick_in_turn(range(len(GRAPHS)), 4), ids=[define.__name__ for define in GRAPHS]
)
def test_each_kind_of_graph_is_right_in_fragments(number):
    plan, program = program_for(GRAPHS[number], TYPES[number % len(TYPES)], number % 2 * 3)
    assert program.run[0].routine.schedule.warps
    assert_right(plan, program)


@pytest.mark.long
@pytest.mark.parametrize("seed", seeds(2 * len(GRAPHS)))
def test_so_it_is_in_any_type_size_and_tiling(seed, monkeypatch):
    rng = random.Random(seed)
    if seed % 3 == 0:  # so that short sums are blocked too
        monkeypatch.setattr("tuner.lowering.reductions.LONGEST_RUN", 16)
    define, kind, more = GRAPHS[seed % len(GRAPHS)], rng.choice(TYPES), rng.choice([0, 1, 2, 4, 7, 8])
    built = program_for(define, kind, more, rng.choice([GPU, SMALL_GPU]), rng=rng)
    assert_right(*built)
    assert_right_on_uneven_values(*built)


@pytest.mark.long
@pytest.mark.parametrize("seed", seeds(24))
def test_so_are_random_layers(seed):
    rng = random.Random(seed)
    graph = random_layers(rng, rng.choice([1, 2, 3])) if seed % 3 else random_rewritable(rng)
    plan = random_plan(Dataflow(graph, rng.choice(["float32", "tf32", "bfloat16"])), rng)
    assert_right(plan, program_of(plan, GPU, partial(in_fragments, rng=rng)))


@pytest.mark.parametrize(
    ("kind", "arch", "instruction"),
    [
        ("float32", "sm_86", "dot_rows"),
        ("float32", "sm_90", "mma_float32"),
        ("float16", "sm_75", "mma_float16"),
        ("bfloat16", "sm_75", "dot_rows"),
        ("bfloat16", "sm_80", "mma_bfloat16"),
        ("float32 as tf32", "sm_80", "mma_tf32"),
        ("float32 as bfloat16", "sm_80", "mma_bfloat16"),
        ("bfloat16", "sm_90", "group_mma_bfloat16"),
    ],
)
def test_a_large_product_takes_the_unit_for_its_type_and_does_not_spill(
    kind, arch, instruction, nvrtc, tmp_path
):
    def large(g, n):
        return g.add("relu", g.add("matmul", g.input(2048, 1024), g.input(1024, 2048)))

    device = ARCHITECTURES[arch]
    program = program_of(fused(large, kind), device)
    assert set(re.findall(r"ft_((?:mma|dot|group_mma)_\w+)", source_of(program))) == {instruction}
    assert ("ft_copy_async" in source_of(program)) == (kind != "float32 as bfloat16")
    with closing(NvrtcPool(nvrtc, device)) as pool:
        (usage,) = pool.build(tmp_path, cuda.print_model(program)).usage.values()
    (launch,) = cuda.launch_plan(program)["run"]
    assert usage.spilled_bytes == 0 and launch["shared_bytes"] <= device.limits.most_tile_bytes_per_block
    assert launch["shared_bytes"] > 48 << 10 or arch != "sm_90" or "group" not in instruction


def short_pipeline(g, n):
    x = g.add("transpose", g.input(8, 56, 56, 64), perm=[0, 3, 1, 2])
    return g.add("transpose", g.add("conv2d", x, g.weight(64, 64, 3, 3), padding=1), perm=[0, 2, 3, 1])


def small_with_gelu(g, n):
    y = g.add("add", g.add("matmul", g.input(77, 384), g.weight(384, 1536)), g.weight(1536))
    return g.add("mul", g.add("mul", y, g.add("add", g.add("erf", g.add("div", y, 1.4142)), 1.0)), 0.5)


@pytest.mark.parametrize(("define", "arch"), [(short_pipeline, "sm_80"), (small_with_gelu, "sm_75")])
def test_the_compiler_is_given_no_cause_to_spill(define, arch, nvrtc, tmp_path):
    _, program = program_for(define, "float16", device=ARCHITECTURES[arch])
    with closing(NvrtcPool(nvrtc, ARCHITECTURES[arch])) as pool:
        usages = pool.build(tmp_path, cuda.print_model(program)).usage.values()
    assert all(usage.registers < 200 and not usage.spilled_bytes for usage in usages)


def test_tiles_stay_within_the_shared_memory_of_the_device():
    (call,) = fused(lambda g, n: g.add("matmul", g.input(512, 512), g.input(512, 512)), "float32").calls
    deep = {"in_fragments": True, "rows": 128, "columns": 128, "terms": 32, "buffers": 4}
    assert space_of(call.kernel, GPU).draft(deep).workload.scratch_bytes == 128 << 10
    with pytest.raises(Unschedulable, match="shared memory"):
        space_of(call.kernel, ARCHITECTURES["sm_86"]).draft(deep)


@pytest.mark.parametrize("buffers", quick_in_turn([3, 2, 1], 3))
@pytest.mark.parametrize(
    "missing", [r"ft_wait_for_copies\(\d\);", r"(?<=_copies\(\d\);)\s+ft_barrier\(\d+\);"]
)
def test_a_pipeline_fails_without_its_wait_or_its_barrier(buffers, missing):
    plan, program = program_for(graphs.matmul, "float16", buffers=buffers)
    assert_right(plan, program)
    with pytest.raises((AssertionError, ExecutorError)):
        assert_right(plan, program, lambda source: re.sub(missing, "", source, count=1))


@pytest.mark.parametrize("kind", ["float16", "bfloat16"])
def test_attention_in_halves_passes_on_uneven_values(kind):
    built = program_for(graphs.attention, kind)
    assert_right_on_uneven_values(*built)
    with pytest.raises(AssertionError):  # without the last block of keys
        assert_right_on_uneven_values(*built, lambda source: re.sub(r"(step\d+ < )3;", r"\g<1>2;", source))


def test_attention_keeps_its_scores_in_registers_and_computes_them_once():
    plan, program = program_for(graphs.attention, "float16")
    sites = sites_of(plan, program)
    assert not any(site.space == "shared" and site.instruction == "store" for site in sites)
    assert products_run(sites) * 16 * 8 * 16 == 2 * (2 * 32 * 192 * 32)


@pytest.mark.parametrize("kind", ["float32", "float16", "float32 as tf32"])
@pytest.mark.parametrize("define", [graphs.matmul, graphs.transposed])
def test_tiles_in_either_order_are_read_with_few_conflicts(define, kind):
    assert worst_hot_conflict(sites_of(*program_for(define, kind))) <= 2


def test_few_rows_split_the_reduction():
    def decoding(g, n):
        return g.add("dense", g.input(4, 8192), g.input(1024, 8192))

    first, second = cuda.launch_plan(program_of(fused(decoding, "float16"), GPU))["run"]
    assert first["grid"] >= 4 * second["grid"] and first["grid"] >= GPU.threads // 2


def test_a_long_sum_of_like_terms_keeps_its_precision():
    _, program = program_for(
        lambda g, n: g.add("matmul", g.input(2, 40_001), g.input(40_001, 2)), "float32", parts=1
    )
    feeds = {tensor.name: np.full(tensor.shape, 0.3, np.float32) for tensor in program.inputs}
    ((got,),) = run_on_executor(program, feeds)
    assert abs(got / (40_001 * float(np.float32(0.3)) ** 2) - 1).max() < 3e-5


def test_float32_on_tensor_cores_keeps_its_precision_and_its_infinities():
    _, program = program_for(lambda g, n: g.add("matmul", g.input(16, 512), g.input(512, 16)), "float32")
    assert program.run[0].routine.schedule.splits_floats
    a, b = (
        np.random.default_rng(n).random(shape, np.float32) for n, shape in enumerate([(16, 512), (512, 16)])
    )
    a[0], b[:, 0] = a[0] * 1e-33, b[:, 0] * 1e33
    a[1, 0], a[2, 0], b[0, 1], b[0, 2], b[0, 3] = np.inf, -np.inf, 1, 0, -1.0001
    a.view(np.uint32)[3, 0] = 0x7F800001  # a NaN whose fraction lies in the bits that are cut
    ((got,),) = run_on_executor(program, {"x1": a, "x2": b})
    with np.errstate(invalid="ignore"):
        assert_allclose(got, np.einsum("ik,kj", a.astype(float), b.astype(float)), 2e-6)


def test_float32_is_not_taken_apart_without_rewrites_or_before_a_step():
    def splits(after, rewrites=True):
        plan = fused(lambda g, n: g.add(after, g.add("matmul", g.input(64, 64), g.input(64, 64))), "float32")
        return any(
            each.schedule.splits_floats for each in space_of(plan.calls[0].kernel, GPU, rewrites).starts
        )

    assert splits("relu") and not splits("relu", rewrites=False) and not splits("floor")


@pytest.mark.parametrize("terms", quick_in_turn([64, 32, 16], 3))
@pytest.mark.parametrize("define", [graphs.matmul, graphs.transposed])
def test_warpgroups_name_their_tiles_rightly(define, terms):
    plan = fused(define, "float16", 16)
    forced = {"in_fragments": True, "in_groups": True, "columns": 96, "terms": terms}
    program = program_of(plan, GPU, lambda kernel: planners_space(kernel, GPU).draft(forced).schedule)
    assert "ft_group_mma" in source_of(program)
    assert_right(plan, program)


MASKS = {
    "added": (graphs.masked, 10),
    "finite": (partial(graphs.masked, fill=-10_000), 10),
    "chosen": (partial(graphs.masked, chosen=True), 10),
    "sliding": (partial(graphs.masked, window=64), 7),
    "too shallow": (partial(graphs.masked, fill=-20), 16),
}


@pytest.mark.parametrize("name", quick_in_turn(MASKS, len(MASKS)))
def test_attention_skips_the_blocks_that_a_constant_mask_removes(name):
    define, of_sixteen = MASKS[name]
    plan, program = program_for(define, "float16", rows=64)
    assert products_run(sites_of(plan, program)) * 16 * 8 * 16 == 2 * 2 * 64 * 64 * 16 * of_sixteen
    assert_right(plan, program)


@pytest.mark.parametrize("name", quick_in_turn(["added", "finite", "chosen"], 3))
def test_skipping_changes_no_result_where_masked_operands_are_wild(name):
    plan, skipping = program_for(MASKS[name][0], "float16", rows=64)
    _, plain = program_for(MASKS[name][0], "float16", rows=64, skips=False)
    usual = Sample.ordinary(plan.flow, {}).feeds
    feed_sets = [usual]
    for operand in ("x2", "x3"):  # the keys, and the values
        for wild in (np.nan, np.inf, 60_000):
            feed_sets.append({**usual, operand: usual[operand].copy()})
            feed_sets[-1][operand][0, -1] = wild
    expected = run_on_executor(plain, *feed_sets)
    assert np.isnan(expected[-2][0][0, 0]).all()  # 0 times infinity
    assert_array_equal(run_on_executor(skipping, *feed_sets), expected)


def test_a_verdict_says_where_fusing_loses_the_tensor_cores():
    layers = graphs.Layers("float16")
    x = layers.input(8, 64, 56, 56)
    for _ in range(2):
        x = layers.add("conv2d", x, layers.weight(64, 64, 3, 3), padding=1)
    (fusion,) = tuner.predict(layers.g.finish(x), arch="sm_80").fusions
    assert fusion.verdict == "split" and "rules out tensor cores" in fusion.reason
