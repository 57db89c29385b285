"""Generated kernels compile to cubins with no driver, and ptxas's report decides which may be timed."""

import random
import subprocess
from contextlib import closing
from functools import partial

import pytest

from tests.cuda import clamps
from tests.cuda.bundles import each_architecture
from tests.kernels import GPU, planner_of, program_of, random_plan, random_schedule
from tests.lowering.test_carried_types import everything
from tests.random_graphs import NARROW_INTEGERS, random_graph
from tuner.codegen.cuda import FLAGS, launch_plan, print_model, support_headers
from tuner.fusion.dataflow import Dataflow
from tuner.measure.failure import Failure
from tuner.measure.gpu.limits import require_fit
from tuner.measure.gpu.nvrtc import NvrtcPool, Usage
from tuner.target.gpus import ARCHITECTURES

LEAN_AND_GREEDY = """
extern "C" __global__ void lean(float *x) {
    __shared__ float tile[100];
    tile[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    x[threadIdx.x] = tile[99 - threadIdx.x];
}
extern "C" __global__ void __launch_bounds__(1024) greedy(volatile float *x) {
    float held[100];
#pragma unroll
    for (int n = 0; n < 100; n++) held[n] = x[n];
#pragma unroll
    for (int n = 0; n < 100; n++) x[n] = held[99 - n];
}
"""


@pytest.fixture
def pool(nvrtc):
    with closing(NvrtcPool(nvrtc, GPU)) as opened:
        yield opened


@pytest.mark.parametrize("arch", each_architecture("sm_75", "sm_80", "sm_90"))
def test_sampled_kernels_compile(nvrtc, arch, tmp_path):
    device = ARCHITECTURES[arch]
    with closing(NvrtcPool(nvrtc, device)) as pool:
        for seed, dtype in enumerate([None] * 7 + [NARROW_INTEGERS[list(ARCHITECTURES).index(arch) % 4]]):
            rng = random.Random(f"{arch} {seed}")
            plan = random_plan(Dataflow(random_graph(rng, 4, dtype)), rng)
            program = program_of(plan, device, partial(random_schedule, device=device, rng=rng))
            cubin, launches = pool.build(tmp_path / str(seed), print_model(program)), launch_plan(program)
            assert cubin.path.read_bytes().startswith(b"\x7fELF")
            for launch in (*launches["setup"], *launches["run"]):
                assert cubin.usage[launch["function"]].registers > 0
                require_fit(launch, cubin.usage[launch["function"]], device.limits, may_spill=True)


def test_kernels_on_carried_types_compile(pool, tmp_path):
    program = program_of(planner_of(everything()[0]).baselines["fused"], GPU)
    assert pool.build(tmp_path, print_model(program)).path.read_bytes().startswith(b"\x7fELF")


def test_usage_is_read_for_each_kernel(pool, tmp_path):
    usage = pool.build(tmp_path, {"two.cu": LEAN_AND_GREEDY}).usage
    lean, greedy = usage["lean"], usage["greedy"]
    assert (lean.shared_bytes, lean.spilled_bytes, lean.stack_bytes) == (400, 0, 0)
    assert lean.registers < greedy.registers <= 64
    assert greedy.shared_bytes == 0 and greedy.spilled_bytes > 0 and greedy.stack_bytes > 0


@pytest.mark.parametrize(
    ("source", "limit", "kind", "detail"),
    [
        ("nonsense;", 60, "compile_error", r"bad\.cu\(1\): error"),
        (LEAN_AND_GREEDY, 0, "timeout", "compiling took"),
    ],
    ids=["error", "timeout"],
)
def test_a_failed_build_does_not_spoil_the_next(pool, tmp_path, source, limit, kind, detail):
    with pytest.raises(Failure, match=detail) as caught:
        pool.build(tmp_path / "bad", {"bad.cu": source}, limit)
    assert caught.value.kind == kind
    assert pool.build(tmp_path / "good", {"good.cu": LEAN_AND_GREEDY}).usage.keys() == {"lean", "greedy"}


@pytest.mark.parametrize(
    ("change", "usage", "message"),
    [
        ({"block": 1056}, Usage(16, 0, 0, 0), "over_limit.*1056 threads"),
        ({"grid": 2**31}, Usage(16, 0, 0, 0), "over_limit.*blocks"),
        ({"shared_bytes": 227 << 10}, Usage(16, 0, 0, 4), "over_limit.*shared memory"),
        ({"block": 1024}, Usage(65, 0, 0, 0), "over_limit.*registers"),
        ({}, Usage(255, 8, 8, 0), "spill.*8 bytes"),
    ],
)
def test_what_does_not_fit_is_a_typed_failure(change, usage, message):
    launch = {"grid": 1, "block": 128, "shared_bytes": 0} | change
    with pytest.raises(Failure, match=message):
        require_fit(launch, usage, GPU.limits, may_spill=False)


@pytest.mark.parametrize(("arch", "is_signed"), [("sm_80", True), ("sm_90", False)])
def test_ptxas_sees_no_signed_minimum_of_words_where_it_would_miscompile_one(nvcc, arch, is_signed, tmp_path):
    for name, text in (support_headers() | {"clamps.cu": clamps.EXTREMA}).items():
        (tmp_path / name).write_text(text)
    subprocess.run(["nvcc", *FLAGS, f"-arch={arch}", "-ptx", "clamps.cu"], cwd=tmp_path, check=True)
    assert ("min.s32" in (tmp_path / "clamps.ptx").read_text()) == is_signed
