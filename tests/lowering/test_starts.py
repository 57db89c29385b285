"""The schedules that a search starts from, and that a model must choose among when nothing is measured."""

import pytest

from tests.kernels import on_each_cpu
from tests.lowering.test_structure import fused_call
from tuner.cost.schedule_features import schedule_features
from tuner.schedule.space import Space

pytestmark = on_each_cpu


def space_for(device, operator, *shape):
    return Space(fused_call(lambda g, x: [g.add(operator, x, name="y")], shape).kernel, device)


def schedules_of(space):
    return [draft.schedule for draft in space.starts]


@pytest.mark.parametrize(("columns", "rows"), [(48, {1, 4}), (4096, {1})])
def test_only_short_rows_run_side_by_side(cpu, columns, rows):
    along_rows = [s for s in schedules_of(space_for(cpu, "softmax", 100, columns)) if "i1" in s.vectors]
    assert {schedule.unroll.get("i0", 1) for schedule in along_rows} == rows


@pytest.mark.parametrize(
    ("elements", "threads", "sharing"),
    [
        (64, 2, {"serial"}),
        (60_000, 2, {"serial", "static"}),
        (60_000, 1, {"serial"}),
        (600_000, 2, {"dynamic"}),
    ],
)
def test_a_kernel_of_a_few_microseconds_starts_with_threads_and_without(cpu, elements, threads, sharing):
    space = space_for(cpu.model_copy(update={"threads": threads}), "relu", elements)
    assert {schedule.sharing for schedule in schedules_of(space)} == sharing


@pytest.mark.parametrize(("over_l3", "streams"), [(0.25, {False}), (1, {False, True}), (4, {True})])
def test_data_about_as_large_as_the_cache_starts_streamed_and_not(cpu, over_l3, streams):
    space = space_for(cpu, "relu", int(over_l3 * cpu.l3_bytes / 8))
    assert {schedule.stream for schedule in schedules_of(space)} == streams


def test_a_draft_is_remembered_as_it_would_replay(cpu):
    space = space_for(cpu, "softmax", 100, 48)
    start = space.starts[0]
    changed = space.draft({"unroll.i0": 3}, start.schedule)
    assert space.replay(changed.schedule) is changed and start.is_start and not changed.is_start
    for draft in (start, changed):
        replayed = Space(space.kernel, cpu).replay(draft.schedule)
        assert schedule_features(replayed, cpu) == schedule_features(draft, cpu)._replace(is_start=False)


def test_the_model_sees_which_loops_leave_the_memory_idle(cpu):
    space = space_for(cpu, "softmax", 100, 4096)
    rows = next(draft for draft in space.starts if "i1" in draft.schedule.vectors and draft.schedule.tiles)
    loops = rows.workload.loop_features.loops
    assert [loop.share for loop in loops] == sorted((loop.share for loop in loops), reverse=True)
    assert sum(loop.share for loop in loops) > 0.95
    # The maximum and the exponentials read the input, the sum reads a tile, and the quotients are the output.
    assert sorted(loop.outer_streams for loop in loops) == [0, 1, 1, 1]
