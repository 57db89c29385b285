"""Graphs with many products: layouts, equal groups, one workspace, and kernels compiled once."""

import pytest

from tests.kernels import DEVICE, compiler, named_groups, on_each_cpu, planner_of, program_of
from tuner.codegen.c import print_apart, print_caller, print_model
from tuner.codegen.interface import Export
from tuner.fusion.dataflow import Dataflow
from tuner.graph.builder import GraphBuilder
from tuner.loops.program import Program
from tuner.measure.checking.sample import Sample
from tuner.measure.lab import open_lab
from tuner.measure.statistics import EVEN


def conv(g, x, name, filters=16, size=3, **attributes):
    weight = g.constant(
        f"{name}.weight", shape=[filters, x.shape[1] // attributes.get("groups", 1), size, size]
    )
    return g.add("conv2d", x, weight, padding=size // 2, name=name, **attributes)


def residual_network(blocks, side=6):
    g = GraphBuilder("network")
    x = conv(g, g.input("x", [1, 3, side, side]), "stem")
    for n in range(blocks):
        inner = g.add("relu", conv(g, x, f"first{n}", size=1), name=f"inner{n}")
        x = g.add("add", conv(g, inner, f"second{n}", size=1), x, name=f"sum{n}")
    return g.finish(g.add("relu", conv(g, x, "head", size=1), name="y"))


def layouts_of(graph):
    return {tensor.name: order for tensor, order in Dataflow(graph).layouts.items()}


def test_channels_lie_last_between_convolutions_and_not_on_the_way_out():
    names = "stem", "first0", "inner0", "second0", "sum0"
    assert layouts_of(residual_network(1)) == dict.fromkeys(names, (0, 2, 3, 1))


def test_so_they_do_in_one_row_and_after_a_transposed_convolution():
    g = GraphBuilder("vocoder")
    x = g.input("x", [1, 16, 40])
    for name, operator, taps in [
        ("wide", "conv1d", 3),
        ("point", "conv1d", 1),
        ("up", "conv1d_transpose", 4),
    ]:
        x = g.add(
            operator, x, g.constant(f"{name}_w", shape=[16, 16, taps]), strides=1 + taps // 4, name=name
        )
    layouts = layouts_of(g.finish(g.add("conv1d", x, g.constant("w", shape=[16, 16, 3]))))
    assert layouts["wide"] == layouts["point"] == layouts["up"] == (0, 2, 1)


def test_a_product_of_matrices_keeps_its_layout():
    g = GraphBuilder("mlp")
    hidden = g.add("dense", g.input("x", [1, 32, 24]), g.constant("up", shape=[48, 24]))
    assert layouts_of(g.finish(g.add("dense", hidden, g.constant("down", shape=[24, 48])))) == {}


def shuffling_network():
    g = GraphBuilder("shuffle")
    wide = g.add("relu", conv(g, g.input("x", [2, 3, 5, 7]), "stem", 18), name="wide")
    grouped = g.add(
        "transpose", g.add("reshape", wide, shape=[2, 3, 6, 5, 7]), perm=[0, 2, 1, 3, 4], name="mixed"
    )
    mixed = conv(g, g.add("reshape", grouped, shape=[2, 18, 5, 7]), "depthwise", 18, groups=18)
    joined = g.add("concat", mixed, wide, axis=1, name="joined")
    pooled = g.add("max_pool2d", joined, pool_size=2, name="pooled")
    return g.finish(g.add("softmax", conv(g, pooled, "head", 17, 1), axis=1), g.add("flatten", wide, axis=1))


def test_layouts_pass_through_shuffles_joins_and_pools():
    layouts = layouts_of(shuffling_network())
    assert layouts["mixed"] == (0, 3, 4, 1, 2)
    assert layouts["joined"] == layouts["pooled"] == (0, 2, 3, 1)


def test_each_kernel_of_such_a_network_is_right_alone_and_in_a_library_of_parts():
    plan = planner_of(shuffling_network()).baselines["unfused"]
    program, sample = program_of(plan), Sample.ordinary(plan.flow, {})
    alone = [Program.of(launch, program.lanes) for launch in program.run]
    with open_lab(compiler(), DEVICE) as lab:
        for each in (program, *alone):
            lab.builds.order(each)
        assert all(lab.check(lab.compile(each), sample) > 0 for each in (program, *alone))  # or it raises
        assert len(list(lab.compile(program).library.parent.glob("*.o"))) == len(program.run)


@on_each_cpu
def test_the_parts_hold_the_very_statements_of_the_exported_source(cpu):
    program = program_of(planner_of(shuffling_network()).baselines["tvm"], cpu)

    def statements(source):
        return {line for line in source.splitlines() if line.startswith(" " * 4) and "kernel" not in line}

    files, parts = print_caller(program, Export()), [print_apart(r, cpu.lanes) for r in program.routines]
    assert statements("".join([files["model.c"], *parts])) == statements(print_model(program)["model.c"])


def test_a_model_starts_from_a_rule_and_its_equal_groups_are_one_kernel():
    planner = planner_of(residual_network(8))
    best = planner.cheapest()
    assert planner.scale.is_model and len(best.calls) >= 8
    assert len({call.kernel for call in best.calls}) <= 5
    assert max(len(group) for group in named_groups(planner.baselines["fused"])) <= 4
    assert "at most 2 products" in planner.notes[0]


@on_each_cpu
def test_a_model_reuses_its_workspace(cpu):
    shallow, deep = (program_of(planner_of(residual_network(n, 32)).baselines["tvm"], cpu) for n in (2, 8))
    weights = 2 * 6 * 16 * 16 * 4
    assert deep.workspace.bytes <= shallow.workspace.bytes + weights


@pytest.mark.parametrize(("tokens", "is_one_kernel"), [(512, True), (64, False)])
def test_attention_starts_as_one_kernel_where_its_scores_would_leave_the_cache(
    tokens, is_one_kernel, monkeypatch
):
    g = GraphBuilder("attention")
    q, k, v = (g.input(name, [12, tokens, 32]) for name in "qkv")
    weights = g.add("softmax", g.add("matmul", q, k, transpose_b=True, name="scores"), name="weights")
    planner = planner_of(g.finish(g.add("matmul", weights, v, name="mixed")))
    monkeypatch.setattr("tuner.search.costs.Costs.speedup", lambda *_: EVEN)
    groups = named_groups(planner._after_compound_moves(planner.baselines["unfused"]))
    assert (groups == [["scores", "weights", "mixed"]]) == is_one_kernel
