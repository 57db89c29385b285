"""What fused kernels look like, beyond being right."""

import pytest

from tests.kernels import on_each_cpu, one_group, planner_of, program_of
from tuner.fusion.dataflow import Dataflow
from tuner.graph.builder import GraphBuilder
from tuner.loops.schedule import Schedule
from tuner.loops.statements import For, Let, Parallel
from tuner.lowering.lower import lower
from tuner.lowering.outline import outline
from tuner.schedule.space import space_of


def fused_call(define, *shapes):
    g = GraphBuilder("graph")
    results = define(g, *(g.input(f"x{number}", shape) for number, shape in enumerate(shapes)))
    (call,) = planner_of(g.finish(*results)).baselines["fused"].calls
    return call


def innermost_loops(statements):
    for statement in statements:
        if isinstance(statement, For | Parallel):
            inner = list(innermost_loops(statement.body))
            yield from inner or [[let.op for let in statement.body if isinstance(let, Let)]]


def default_loops(call, cpu):
    schedule = space_of(call.kernel, cpu).starts[0].schedule
    return list(innermost_loops(lower(call.kernel, schedule, cpu.lanes).body))


def costly_producer(g, x, w):
    rows = g.add("expand_dims", g.add("tanh", x, name="costly"), axis=1, name="rows")
    return [g.add("max", g.add("add", rows, w, name="pairs"), axis=2, name="largest")]


def transpose_sum(g, x):
    flat = g.add("reshape", g.add("transpose", x, perm=[1, 0, 2], name="swapped"), shape=[6, -1], name="flat")
    return [g.add("sum", flat, axis=1, name="total")]


def softmax(g, x):
    return [g.add("softmax", x, name="weights")]


@on_each_cpu
def test_siblings_share_one_read(cpu):
    call = fused_call(lambda g, x: [g.add("sum", x, axis=1), g.add("max", x, axis=1)], (9, 640))
    (loop,) = default_loops(call, cpu)
    assert loop.count("load") == loop.count("add") == loop.count("max")


@on_each_cpu
def test_a_register_tile_reuses_its_loads(cpu):
    call = fused_call(lambda g, a, b: [g.add("sum", g.add("mul", a, b), axis=1)], (64, 48, 1), (48, 64))
    schedule = Schedule(vectors=("i1",), unroll={"i0": 4, "i1": 2})
    (loop,) = innermost_loops(lower(call.kernel, schedule, cpu.lanes).body)
    assert (loop.count("fma"), loop.count("load")) == (4 * 2, 4 + 2)


@on_each_cpu
def test_a_costly_producer_is_tiled_by_default(cpu):
    loops = default_loops(fused_call(costly_producer, (64, 64), (64, 64)), cpu)
    assert any("tanh" in loop for loop in loops)
    assert not any("tanh" in loop and "max" in loop for loop in loops)


def test_axes_walked_together_become_one():
    call = fused_call(lambda g, x, y: [g.add("exp", g.add("add", x, y))], (5, 7, 3), (7, 3))
    assert [axis.extent for axis in outline(call.kernel).axes] == [5, 21]


@pytest.mark.parametrize(
    ("operator", "weights", "attributes"),
    [
        ("conv2d", [(8, 8, 3, 3)], {"padding": 1, "strides": 2}),
        ("conv2d_transpose", [(8, 8, 4, 4)], {"padding": 1, "strides": 2}),
        ("max_pool2d", [], {"pool_size": 3, "padding": 1}),
    ],
)
def test_two_outputs_of_one_padded_reduction_share_their_axes(operator, weights, attributes):
    g = GraphBuilder("graph")
    operands = g.input("x", [1, 8, 12, 12]), *(g.constant("w", shape=shape) for shape in weights)
    reduced = g.add(operator, *operands, **attributes)
    (call,) = one_group(Dataflow(g.finish(reduced, g.add("sigmoid", reduced)))).calls
    first, second = outline(call.kernel).stores
    assert first.free == second.free


@on_each_cpu
def test_pieces_of_a_concatenation_test_no_guard(cpu):
    call = fused_call(lambda g, a, b: [g.add("concat", g.add("exp", a), b, axis=1)], (9, 100), (9, 70))
    assert {op for loop in default_loops(call, cpu) for op in loop} == {"load", "exp"}


@on_each_cpu
def test_dead_intermediates_give_their_memory_back(cpu):
    g = GraphBuilder("chain")
    x = g.input("x", [1000])
    for _ in range(9):
        x = g.add("tanh", x)
    assert program_of(planner_of(g.finish(x)).baselines["unfused"], cpu).workspace.bytes == 2 * 4032
