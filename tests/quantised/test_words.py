"""Products in words are exact on every instruction set, with and without its extensions."""

import json
import platform
import random
import re
import subprocess
from itertools import product

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tuner
from tests.cuda.test_cuda_header import nvrtc_ptx
from tests.emulated import NEON, NEONS, run_on_neon
from tests.fusion.rewriting import Case, normal
from tests.kernels import (
    DEVICE,
    DEVICES,
    GPU,
    GPUS,
    planner_of,
    program_of,
    program_of_call,
    random_schedule,
    run,
)
from tests.quantised.models import Model, weight_bytes
from tests.ranges.graphs import ranged_of
from tests.ranges.test_padding import padded_feeds
from tuner.codegen import cuda
from tuner.codegen.c import print_model
from tuner.fusion.dataflow import Dataflow
from tuner.fusion.plan import Plan
from tuner.fusion.rewrites.words import is_in_words
from tuner.fusion.serial import dump_kernel, load_kernel
from tuner.measure.checking.sample import Sample
from tuner.measure.host import has_feature
from tuner.ranges.ranged import Ranged
from tuner.schedule.space import space_of
from tuner.store.exchange.contents import check_definition
from tuner.target.cpus import nominal_cpu
from tuner.target.isa import BY_NAME


def with_flags(device, *flags):
    return device.model_copy(update={"flags": (*BY_NAME[device.isa].flags, *flags)})


def extended(device):
    return with_flags(device, *(e.flag for e in BY_NAME[device.isa].extensions if has_feature(e.feature)))


CPUS = list(dict.fromkeys(each for device in DEVICES for each in (extended(device), with_flags(device))))
ARMS = [each for neon in NEONS for each in (neon, with_flags(neon, BY_NAME["neon"].extensions[0].flag))]
ROUNDED = "rounded/bfloat16", "words"
WITH_HALVES = with_flags(nominal_cpu("avx512", 2), "-DFT_BF16")


def extreme(dtype, *shape):
    """Whole rows and columns at the ends of the type, where sums in 16 bits would saturate."""
    values, limits = Model(len(shape)).integers(dtype, *shape), np.iinfo(dtype)
    values[0], values[1], values[..., 0], values[..., 1] = limits.max, limits.min, limits.max, limits.min
    return values


def on(device, program, feeds):
    return (
        run_on_neon(program, feeds, device=device)[0]
        if device.isa == NEON.isa
        else run(program, feeds, device)
    )


@pytest.mark.parametrize("device", [*CPUS, *ARMS, *GPUS[:1]], ids=lambda d: "".join([d.isa, *d.flags[-1:]]))
def test_bytes_and_nibbles_are_exact(device):
    def define(g, x, w, packed):
        levels = g.add("unpack", packed, shape=[37, 35], signed=True)
        return g.add("matmul_integer", x, w), g.add("matmul_integer", x, levels)

    x, w, packed = extreme(np.uint8, 7, 37), extreme(np.int8, 37, 35), Model().integers(np.uint8, 648)
    case = Case(define, {"x": x}, {"w": w, "packed": packed})
    program = case.program(*space_of(case.call.kernel, device).usual_form, device=device)
    assert len(set(re.findall(r"dot_\w+", repr(program.run[0].routine.body)))) == 2
    for got, want in zip(on(device, program, case.feeds), case.evaluate(), strict=True):
        assert_array_equal(got, want)


@pytest.mark.parametrize(
    ("left", "right", "is_weight"), list(product(*[[np.uint8, np.int8]] * 2, [True, False]))
)
def test_every_pair_of_types_has_the_value_as_written(left, right, is_weight):
    x, w = {"x": extreme(left, 2, 5, 43)}, {"w": extreme(right, 43, 6)}
    case = Case(lambda g, x, w: g.add("matmul_integer", x, w), *((x, w) if is_weight else (x | w,)))
    for form in ("words", "words/16"):
        assert_array_equal(case.evaluate(form)[0], x["x"].astype(np.int64) @ w["w"])


@pytest.mark.parametrize("is_also_summed", [False, True])
def test_bytes_that_lie_along_the_sum_are_read_as_words(is_also_summed):
    def define(g, x, w):
        return g.add(
            "matmul_integer",
            x,
            w,
            *[g.constant("a", np.uint8(0)), g.constant("b", np.int8(3))] * is_also_summed,
        )

    case = Case(define, {"x": extreme(np.uint8, 7, 44)}, {"w": extreme(np.int8, 44, 19)})
    assert str(case.forms["words",].inputs[0].dtype) == ("uint8" if is_also_summed else "int32")
    for device in (extended(DEVICE), *GPUS[:1]):
        program = case.program(*space_of(case.call.kernel, device).usual_form, device=device)
        assert_array_equal(run(program, case.feeds, device)[0], case.evaluate()[0])


@pytest.mark.parametrize("seed", range(6))
def test_convolutions_are_exact_under_random_schedules(seed):
    chance, m = random.Random(seed), Model(seed)
    groups, channels = chance.choice([1, 1, 2]), chance.choice([3, 8, 21])
    kinds = [chance.choice([np.uint8, np.int8]) for _ in range(2)]
    x = m.input(m.integers(kinds[0], 1, groups * channels, 9, 11))
    weight, zeros = m.integers(kinds[1], groups * 10, channels, 3, 3), [m.integers(kind) for kind in kinds]
    m.node("ConvInteger", x, weight, *zeros, group=groups, pads=[1, 0, 1, 2], strides=[1, 1 + seed % 2])
    graph, device = m.graph(), CPUS[seed % len(CPUS)]
    plan = planner_of(graph).baselines["fused"]
    program = program_of(plan, device, lambda kernel: random_schedule(kernel, device, chance))
    assert is_in_words(space_of(plan.calls[-1].kernel, device).usual_form)
    assert_array_equal(run(program, graph.values | m.feeds, device)[0], m.in_onnx_runtime()[0])


@pytest.mark.parametrize(("zero_points", "rows"), [(None, 1), ("packed", 5)])
def test_weights_of_four_bits_stay_so_in_memory(zero_points, rows):
    m = Model()
    m.nbits(m.input(m.floats(rows, 250)), 250, 64, level=4, zero_points=zero_points)
    graph = m.graph()
    program = program_of(planner_of(graph).baselines["tvm-reduce"])
    assert weight_bytes(program) < 64 * 256 * 0.7
    assert "dot_nibbles" in print_model(program)["model.c"]
    assert_allclose(run(program, graph.values | m.feeds)[0], m.in_onnx_runtime()[0], atol=1e-5)


def test_kernels_that_unpack_weights_come_back_from_the_log():
    m = Model()
    m.nbits(m.input(m.floats(2, 64)), 64, 8, level=4, zero_points="packed")
    for call in Plan.unfused(Dataflow(m.graph())).calls:
        check_definition(call.kernel.key, text := dump_kernel(call.kernel))
        assert load_kernel(text) == call.kernel


def test_variants_share_their_weights_words_and_stop_at_the_length():
    m = Model()
    m.node("MatMulInteger", m.input(m.integers(np.uint8, 40, 50), ["n", 50]), m.integers(np.int8, 50, 64))
    variants = Ranged(tuner.load_graph(m.encoded(), dims={"n": (1, 128)})).variants
    programs = [program_of(planner_of(variant).baselines["fused"]) for variant in variants]
    assert len({tuple(str(each.routine.kernel) for each in program.at_load) for program in programs}) == 1
    (got,) = run(programs[-1], padded_feeds(variants[-1], m.feeds, (40,)))
    assert_array_equal(got[:40], m.in_onnx_runtime()[0])
    assert (got[64:] == 77).all()


def rounded(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float64)


def halves_program(call, device):
    """Only a processor with the extension is offered the form, but its source runs on any."""
    alike = device.model_copy(update={"isa": "avx512", "flags": WITH_HALVES.flags})
    return program_of_call(call, space_of(call.kernel, alike).starts_of(ROUNDED)[0].schedule, device)


@pytest.mark.parametrize("device", CPUS[:3], ids=lambda d: "".join([d.isa, *d.flags[-1:]]))
def test_bfloat16_operands_are_rounded_and_summed_in_float32(device):
    x, w = normal(9, 45), normal(45, 37)
    x[2, 44], x[3, 0] = np.inf, np.nan  # beside the word that an odd length leaves half empty
    case = Case(lambda g, x, w: g.add("matmul", x, w), {"x": x}, {"w": w}, "bfloat16")
    (got,) = run(halves_program(case.call, device), case.feeds, device)
    assert_allclose(got, rounded(x) @ rounded(w), atol=1e-5)
    assert_allclose(case.evaluate(*ROUNDED)[0], got, atol=1e-5)


def test_the_checker_lets_bfloat16_dots_take_subnormal_values_for_zero():
    x, w = normal(9, 45) * np.float32(1e-38), normal(45, 37)
    case = Case(lambda g, x, w: g.add("matmul", x, w), {"x": x}, {"w": w}, "bfloat16")
    sample, (y,) = Sample.ordinary(case.flow, {"x": x}), case.flow.outputs
    normal_only = np.where(np.abs(x) < np.finfo(np.float32).tiny, 0, x)
    flushed = (rounded(normal_only) @ rounded(w)).astype(np.float32).ravel()
    assert sample.fault(y, flushed, rounded=frozenset([y])) is None
    assert sample.fault(y, flushed) and sample.fault(y, flushed * -8, rounded=frozenset([y]))


def test_a_sum_of_halves_leaves_out_padding():
    variant = ranged_of("float[5,n] x, float[n,20] z", "y = MatMul(x, z)", n=(30, 90)).variants[-1]
    (call,) = Plan.unfused(Dataflow(variant, "bfloat16")).calls
    feeds = {"x": normal(5, 41), "z": normal(41, 20)}
    (got,) = run(halves_program(call, DEVICE), padded_feeds(variant, feeds, (41,)))
    assert_allclose(got, rounded(feeds["x"]) @ rounded(feeds["z"]), atol=1e-5)


def test_a_weight_that_meets_one_row_is_kept_in_halves_on_a_cpu():
    x, w = normal(1, 64), normal(64, 48)
    case = Case(lambda g, x, w: g.add("matmul", x, w), {"x": x}, {"w": w}, "bfloat16")
    program = halves_program(case.call, DEVICE)
    assert weight_bytes(program) < 0.7 * w.nbytes and space_of(case.call.kernel, GPU).usual_form == ()
    assert_allclose(run(program, case.feeds)[0], rounded(x) @ rounded(w), atol=1e-5)


def test_a_cpu_rounds_only_where_that_is_an_instruction():
    case = Case(
        lambda g, x, w: g.add("matmul", x, w), {"x": normal(9, 45)}, {"w": normal(45, 37)}, "bfloat16"
    )
    forms = [space_of(case.call.kernel, cpu).usual_form for cpu in (WITH_HALVES, nominal_cpu("avx512", 2))]
    assert forms == [ROUNDED, ()]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_levels_keep_their_ties_ends_and_nan(dtype):
    def define(g, x):
        parameters = g.constant("scale", np.float32(0.5)), g.constant("zero", dtype(3))
        levels = g.add("quantize", x, *parameters)
        return levels, g.add("dequantize", levels, *parameters)

    x = np.float32([0.25, 0.75, -0.25, -1.5, -1.75, -70, 63, 127, 1e30, np.inf, -np.inf, np.nan, -0.0] * 3)
    case = Case(define, {"x": x})
    for device in (*DEVICES, *GPUS[:1]):
        program = case.program(device=device)
        assert "max_number" in repr(program.run[0].routine.body)
        for got, want in zip(
            run(program, case.feeds, device), case.evaluate(precision=np.float32), strict=True
        ):
            assert got.tobytes() == want.astype(got.dtype).tobytes()


def test_a_gpu_multiplies_words_with_dp4a():
    case = Case(
        lambda g, x, w: g.add("matmul_integer", x, w),
        {"x": extreme(np.uint8, 8, 32)},
        {"w": extreme(np.int8, 32, 16)},
    )
    files = cuda.print_model(case.program("words", device=GPU))
    assert any("dp4a.u32.s32" in ptx for ptx in nvrtc_ptx(files["model.cu"], "compute_80").values())


def test_a_bundle_needs_an_extension_only_if_it_uses_it(tmp_path):
    floats, integers = Model(), Model()
    floats.node("Relu", floats.input(floats.floats(4, 8)))
    integers.node("MatMulInteger", integers.input(extreme(np.uint8, 4, 32)), extreme(np.int8, 32, 16))
    needs = []
    for number, model in enumerate((floats, integers)):
        tuner.build(model.graph(), folder := tmp_path / str(number))
        needs.append(set(json.loads((folder / "manifest.json").read_text())["device"]["features"]))
    assert needs[1] - needs[0] == {
        each.feature for each in DEVICE.extensions if "dot_bytes" in each.primitives
    }


@pytest.mark.long
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the bundle is not for x86")
@pytest.mark.parametrize("uses_it", [True, False])
def test_c_refuses_a_processor_only_for_an_extension_that_it_uses(tmp_path, monkeypatch, uses_it):
    model = Model()
    if uses_it:
        model.node("MatMulInteger", model.input(extreme(np.uint8, 4, 32)), extreme(np.int8, 32, 16))
    else:
        model.node("Relu", model.input(model.floats(4, 8)))
    monkeypatch.setattr("tuner.target.device.Device.has", lambda _, primitive: primitive == "dot_bytes")
    tuner.build(model.graph(), tmp_path, arch="avx2")
    subprocess.run(["make", "-s", "clean", "example", "CFLAGS=-DFT_VNNI"], cwd=tmp_path, check=True)
    command = ["qemu-x86_64", "-cpu", "Haswell", "./example"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "lacks avx_vnni" in done.stderr) == (uses_it, uses_it)
