import math
import random

import pytest

from tests.kernels import CPUS, GPU, on_each_cpu, one_group, random_plan
from tests.random_graphs import random_graph
from tuner.analysis.static import static_features
from tuner.cost.kernel_features import kernel_features
from tuner.cost.schedule_features import schedule_features
from tuner.fusion.dataflow import Dataflow
from tuner.graph.builder import GraphBuilder
from tuner.schedule.space import space_of
from tuner.search.baselines import FUSED_WORK_LIMIT


def static_of(define):
    g = GraphBuilder("graph")
    (call,) = one_group(Dataflow(g.finish(define(g)))).calls
    return static_features(call.kernel, 16)


def test_a_softmax_divides_into_rows():
    tasks = static_of(lambda g: g.add("softmax", g.add("tanh", g.input("x", [40, 64])))).tasks
    assert (tasks.most, tasks.unshared, tasks.largest_tile, tasks.crossing_bytes) == (40, 0, 64 * 4, 0)


def test_rows_and_then_columns_do_not_divide():
    static = static_of(lambda g: g.add("softmax", g.add("softmax", g.input("x", [40, 64])), axis=0))
    assert static.tasks.most == 1 or static.tasks.unshared > 0.2 * static.instructions.done


@on_each_cpu
def test_a_gather_recomputes_each_row_that_it_takes(cpu):
    static = static_of(
        lambda g: g.add("gather", g.add("erf", g.input("x", [8, 64])), g.input("i", [800], "int64"))
    )
    assert static.instructions.work["t0"] == 100 * 8 * 64 * (26 + 2)
    assert static.recomputation(cpu) > 4


@on_each_cpu
def test_scores_need_no_whole_tile_though_another_output_shares_no_loop_with_them(cpu):
    g = GraphBuilder("graph")
    q, k, v = (g.input(name, [12, 500, 64]) for name in "qkv")
    mixed = g.add("matmul", g.add("softmax", g.add("matmul", q, k, transpose_b=True)), v)
    (call,) = one_group(Dataflow(g.finish(mixed, g.add("sum", q, axis=[0, 1])))).calls
    static = static_features(call.kernel, cpu.lanes)
    assert static.tasks.tile_bytes > 2 * cpu.l2_bytes
    assert static.recomputation(cpu) < 3 and space_of(call.kernel, cpu).default.recomputation < 3


def test_a_second_convolution_needs_a_halo_of_the_first():
    def define(g):
        first = g.add("conv2d", g.input("x", [1, 4, 22, 22]), g.constant("v", shape=[4, 4, 3, 3]))
        return g.add("conv2d", first, g.constant("w", shape=[4, 4, 3, 3]))

    static = static_of(define)
    assert static.tasks.halo == pytest.approx(static.instructions.work["t0"] * 2 / 20)
    assert [product.is_reduced for product in static.instructions.products] == [False, True]


def test_an_output_is_computed_whole_though_its_reader_takes_a_slice():
    g = GraphBuilder("graph")
    product = g.add("dense", g.input("x", [8, 32]), g.constant("w", shape=[256, 32]))
    part = g.add("relu", g.add("slice", product, starts=[0], stops=[64], axis=[1]))
    (call,) = one_group(Dataflow(g.finish(product, part))).calls
    assert static_features(call.kernel, 16).instructions.multiply_adds == 8 * 32 * 256 / 16


def test_only_the_rows_that_a_slice_takes_are_computed():
    def define(g):
        hidden = g.add("dense", g.add("softmax", g.input("x", [50, 32])), g.constant("w", shape=[64, 32]))
        return g.add("slice", g.add("softmax", hidden), starts=[0], stops=[2], axis=[0])

    assert static_of(define).instructions.multiply_adds == 2 * 32 * 64 / 16


def test_slices_that_cover_a_product_spare_none_of_it():
    def define(g):
        product = g.add("dense", g.input("x", [8, 32]), g.constant("w", shape=[128, 32]))
        return g.add("mul", *(g.add("slice", product, starts=[n], stops=[n + 64], axis=[1]) for n in (0, 64)))

    assert static_of(define).instructions.multiply_adds == 8 * 32 * 128 / 16


@pytest.mark.parametrize(("perm", "tiles"), [([0, 1], 0), ([1, 0], 1)])
def test_a_value_that_is_read_twice_needs_a_tile_only_if_the_places_differ(perm, tiles):
    def define(g):
        value = g.add("exp", g.input("x", [64, 64]))
        return g.add("mul", value, g.add("tanh", g.add("transpose", value, perm=perm)))

    assert len(static_of(define).steps.tiles) == tiles


@pytest.mark.parametrize("seed", range(30))
def test_a_draft_bears_out_what_static_features_find_evident(seed):
    chance, cpu = random.Random(seed), CPUS[seed % len(CPUS)]
    for call in random_plan(Dataflow(random_graph(chance, 12)), chance).calls:
        is_evident = static_features(call.kernel, cpu.lanes).is_evident(cpu)
        assert not is_evident or space_of(call.kernel, cpu).default.recomputation < FUSED_WORK_LIMIT


def test_rows_are_evident_on_a_cpu_but_halos_and_doubling_formulas_are_not():
    def doubling(g):
        x = g.input("x", [4, 4, 4])
        for level in range(12):
            x = g.add("add", x, g.add("transpose", x, perm=[[1, 0, 2], [0, 2, 1]][level % 2]))
        return x

    def windows(g):
        return g.add("max_pool2d", g.add("exp", g.input("x", [1, 1, 64, 1])), pool_size=[3, 1], strides=1)

    rows = static_of(lambda g: g.add("softmax", g.add("softmax", g.input("x", [40, 64]))))
    assert rows.is_evident(CPUS[0]) and not rows.is_evident(GPU)
    assert not any(static_of(define).is_evident(CPUS[0]) for define in (doubling, windows))


def test_weights_come_from_as_far_as_the_rest_of_the_graph_pushes_them():
    g, cpu = GraphBuilder("graph"), CPUS[0]
    product = g.add("dense", g.input("x", [1, 128]), g.constant("w", shape=[128, 128]))
    (call,) = one_group(Dataflow(g.finish(product))).calls
    alone, among_others = (kernel_features(call.kernel, cpu, weights) for weights in (0, 4 * cpu.l3_bytes))
    reading_ms = 128 * 128 * 4 / cpu.roofline.memory_bytes_per_us / 1000
    assert 2**alone.estimate_log_ms < reading_ms < 2**among_others.estimate_log_ms


def test_a_product_costs_more_inside_a_gather_of_fewer_of_its_elements():
    def product(g):
        return g.add("matmul", g.input("q", [96, 64]), g.input("k", [64, 128]))

    def gathered(g):
        return g.add("gather_elements", product(g), g.input("i", [96, 96], "int64"), axis=1)

    assert static_of(gathered).instructions.issues > 2 * static_of(product).instructions.issues


def test_moves_are_told_apart():
    def moves(define):
        counts = static_of(define).instructions
        return bool(counts.moves), bool(counts.shuffles)

    assert moves(lambda g: g.add("relu", g.input("x", [64, 64]))) == (True, False)
    assert moves(lambda g: g.add("transpose", g.input("x", [64, 64]))) == (True, True)


@pytest.mark.parametrize("seed", range(30))
def test_every_kernel_has_finite_features(seed):
    chance = random.Random(seed)
    for call in random_plan(Dataflow(random_graph(chance, 8)), chance).calls:
        for device in (CPUS[seed % len(CPUS)], GPU):
            draft = space_of(call.kernel, device).default
            features = (
                *kernel_features(call.kernel, device),
                *(schedule_features(draft, device) if draft else ()),
            )
            assert all(map(math.isfinite, features))
