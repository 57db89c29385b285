"""What is asked of memory ahead of time, and how peeled tasks reach the threads."""

import re

import pytest

from tests.fusion.rewriting import Case, normal
from tests.kernels import on_each_cpu, program_of_call
from tuner.codegen.c import print_model
from tuner.loops.schedule import Schedule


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
def test_the_passes_over_a_panel_ask_for_the_next_between_them(cpu):
    steps = {"i0": 4, "i1": 32 // cpu.lanes}
    schedule = Schedule(
        order=("i1", "i0"), vectors=("i1",), unroll=steps, packed=("in1",), weights_ahead=4096
    )
    source = print_model(program_of_call(dense(16, 64, 128).call, schedule, cpu))["model.c"]
    (request,) = re.findall(r"ft_prefetch\(&packed0\[(.*)\], (.*), 2\)", re.sub(r"_\d+", "", source))
    assert request == ("2048 * i1", "2048 * i0 + 32 * k0 + 10240")


@on_each_cpu
def test_a_walk_down_columns_asks_for_later_rows(cpu):
    case = Case(lambda g, x: g.add("sum", x, axis=0), {"x": normal(40, 1024)})
    source = print_model(program_of_call(case.call, Schedule(vectors=("i0",), prefetch=1), cpu))["model.c"]
    assert re.findall(r"ft_prefetch\(&in0.*, (\d+), 1\)", source) == [str(8 * 4096)]


@on_each_cpu
def test_threads_divide_the_tasks_of_a_ragged_tile_as_one_range(cpu):
    case = Case(
        lambda g, x, w: g.add("matmul", g.add("tanh", x), w), {"x": normal(50, 16)}, {"w": normal(16, 64)}
    )
    schedule = Schedule(
        order=("i1", "i0"), blocks={"i0": 30}, sharing="static", vectors=("i1",), tiles={"t0": 1}
    )
    source = print_model(program_of_call(case.call, schedule, cpu))["model.c"]
    assert re.findall(r"= ft_cut\((\d+), (\d+), share.index,", source) == [("0", "2")]
