"""Random graphs, plans and schedules equal the float64 reference on the device, and faults are caught there."""

import random
from contextlib import closing
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.cuda import clamps
from tests.cuda.sabotage import FAULTS, exponentials, sabotaged
from tests.gpu.checks import assert_right
from tests.kernels import program_of, random_plan, random_schedule, with_one_multiprocessor
from tests.random_graphs import random_graph
from tests.random_layers import random_layers
from tests.random_sparse import random_sparse_layers
from tuner.fusion.dataflow import Dataflow
from tuner.measure.checking.sample import Sample
from tuner.measure.failure import Failure
from tuner.measure.gpu.nvrtc import Nvrtc, NvrtcPool

pytestmark = pytest.mark.gpu


def check_random(lab, gpu, seed, draw, sizes):
    rng = random.Random(seed)
    device = with_one_multiprocessor(gpu) if seed % 2 else gpu
    flow = Dataflow(draw(rng, rng.choice(sizes)))
    program = program_of(random_plan(flow, rng), device, partial(random_schedule, device=device, rng=rng))
    assert_right(lab, program, Sample.ordinary(flow, {}, flushes=True))


@pytest.mark.parametrize("seed", range(80))
def test_any_plan_and_schedule_gives_the_reference(lab, gpu, seed):
    check_random(lab, gpu, seed, random_graph, [2, 4, 8])


@pytest.mark.parametrize("seed", range(16))
def test_so_do_those_of_layers(lab, gpu, seed):
    check_random(lab, gpu, seed, random_layers, [1, 2, 2])


@pytest.mark.parametrize("seed", range(8))
def test_so_do_those_of_sparse_layers(lab, gpu, seed):
    check_random(lab, gpu, seed, random_sparse_layers, [1, 1, 2])


@pytest.mark.parametrize(
    ("statements", "kind", "detail"), [*FAULTS, ("while (x[0] == x[0]) {}", "timeout", "over")]
)
def test_a_fault_costs_one_trial(lab, gpu, monkeypatch, statements, kind, detail):
    program, sample = exponentials(gpu)
    with pytest.raises(Failure, match=detail) as caught:
        lab.check(sabotaged(lab, program, monkeypatch, statements), sample, limit=5)
    assert caught.value.kind == kind
    assert lab.check(lab.compile(program), sample) > 0


def test_clamps_are_compiled_rightly(cupy, lab, gpu, tmp_path):
    flow, program = clamps.peeled_padding(gpu)
    assert_right(lab, program, Sample.ordinary(flow, {}, flushes=True))

    with closing(NvrtcPool(Nvrtc.for_gpu(gpu), gpu)) as pool:
        module = cupy.RawModule(path=str(pool.build(tmp_path, {"clip.cu": clamps.EXTREMA}).path))
    given = np.array([-(2**31), -5, 0, 1, 2, 3, 4, 2**31 - 1], np.int32)
    values, wide = cupy.array(given), cupy.zeros(8, "int64")
    module.get_function("clip")((1,), (8,), (values, wide))
    assert_array_equal([3 * values.get(), wide.get()], [3 * given.clip(0, 3)] * 2)
