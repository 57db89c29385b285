"""What is asked of memory ahead of time, and how peeled tasks reach the threads."""

import re

import numpy as np
import pytest

from tests.fusion.rewriting import Case, normal
from tests.kernels import AVX512, on_each_cpu, program_of_call
from tuner.codegen.c import print_model
from tuner.loops.schedule import Schedule
from tuner.schedule.space import space_of


def dense(rows, depth, columns):
    return Case(
        lambda g, x, w: g.add("matmul", x, w), {"x": normal(rows, depth)}, {"w": normal(depth, columns)}
    )


@on_each_cpu
@pytest.mark.parametrize("distance", [0, 4096])
def test_a_register_tile_asks_once_for_each_line_of_its_weights(cpu, distance):
    steps = {"i0": 4, "i1": 32 // cpu.lanes}
    schedule = Schedule(vectors=("i1",), unroll=steps, packed=("in1",), weights_ahead=distance)
    source = print_model(program_of_call(dense(8, 64, 64).call, schedule.with_(order=("i0", "i1")), cpu))[
        "model.c"
    ]
    assert re.findall(r"ft_prefetch\(&packed0.*, (\d+), 2\)", source) == (
        ["4096", "4160"] if distance else []
    )


@on_each_cpu
@pytest.mark.parametrize("tasks", [{}, {"i1": 32}], ids=["one task", "a task for each panel"])
def test_the_passes_over_a_panel_ask_for_the_next_between_them(cpu, tasks):
    steps = {"i0": 4, "i1": 32 // cpu.lanes}
    schedule = Schedule(
        order=("i1", "i0"), blocks=tasks, vectors=("i1",), unroll=steps, packed=("in1",), weights_ahead=4096
    )
    source = print_model(program_of_call(dense(16, 64, 128).call, schedule, cpu))["model.c"]
    (request,) = re.findall(r"ft_prefetch\(&packed0\[(.*)\], (.*), 2\)", re.sub(r"_\d+", "", source))
    assert request == (f"2048 * {'task0' if tasks else 'i1'}", "2048 * i0 + 32 * k0 + 10240")


@on_each_cpu
def test_a_walk_down_columns_asks_for_later_rows(cpu):
    case = Case(lambda g, x: g.add("sum", x, axis=0), {"x": normal(40, 1024)})
    source = print_model(program_of_call(case.call, Schedule(vectors=("i0",), prefetch=1), cpu))["model.c"]
    assert re.findall(r"ft_prefetch\(&in0.*, (\d+), 1\)", source) == [str(8 * 4096)]


def source_of(case, cpu):
    program = program_of_call(case.call, space_of(case.call.kernel, cpu).starts[0].schedule, cpu)
    return re.sub(r"_\d+", "", print_model(program)["model.c"])


def shapes(define, **inputs):
    return Case(
        define,
        {name: np.zeros(shape, np.int32 if name == "ids" else np.float32) for name, shape in inputs.items()},
    )


def test_a_large_bag_asks_for_a_few_rows_ahead_and_for_the_line_that_each_ends_in():
    def define(g, table, ids):
        return g.add("sum", g.add("gather", table, ids, axis=0), axis=1)

    source = source_of(shapes(define, table=(50_000, 131), ids=(90, 200)), AVX512)
    assert "(k0 + 21) % 200" in source and re.search(r"ft_prefetch\(.*, 520, 1\)", source)


def test_the_pass_with_most_arithmetic_asks_for_both_rows():
    def define(g, x, y):
        return g.add("sum", g.add("mul", g.add("log_softmax", x), y), axis=1)

    loops = source_of(shapes(define, x=(300, 4096), y=(300, 4096)), AVX512).split("for (")
    (asking,) = (loop for loop in loops if "ft_prefetch" in loop)
    assert "ft_exp" in asking and set(re.findall(r"ft_prefetch\(&(\w+)", asking)) == {"in0", "in1"}


def test_a_softmax_before_a_product_asks_for_its_next_rows():
    case = shapes(lambda g, x, v: g.add("matmul", g.add("softmax", x), v), x=(2000, 600), v=(600, 48))
    assert "ft_prefetch(&in0" in source_of(case, AVX512)


@on_each_cpu
@pytest.mark.parametrize("sharing", ["static", "dynamic"])
def test_threads_divide_the_tasks_of_a_ragged_tile_as_one_range(cpu, sharing):
    case = Case(
        lambda g, x, w: g.add("matmul", g.add("tanh", x), w), {"x": normal(50, 16)}, {"w": normal(16, 64)}
    )
    schedule = Schedule(
        order=("i1", "i0"), blocks={"i0": 30}, sharing=sharing, vectors=("i1",), tiles={"t0": 1}
    )
    source = print_model(program_of_call(case.call, schedule, cpu))["model.c"]
    assert re.findall(r"= ft_(?:cut\(|take\(\w+, )(\d+), (\d+), share(?:.index)?,", source) == [("0", "2")]
