"""ft_vector.h against NumPy: arithmetic, casts, lanes, and memory access beside unmapped pages."""

import subprocess
from fractions import Fraction
from itertools import permutations, product

import numpy as np
import pytest

from tests.codegen.vector_harness import (
    DTYPES,
    EACH_TARGET,
    INCLUDE,
    TARGETS,
    assert_identical,
    case,
    running,
    scalar_loop,
    vector_loop,
)
from tuner.graph.primitives import PRIMITIVES

COMPARISONS = ["lt", "le", "eq", "ne"]
LOGIC = ["and", "or", "xor", "not"]
INTEGER_OPS = ["div", "rem", "abs", "max", "min", *COMPARISONS, *LOGIC]
OPS = {
    "f32": ["abs", "max", "min", "floor", "ceil", "round", "tf32", "sqrt", *COMPARISONS],
    "i32": INTEGER_OPS,
    "i64": INTEGER_OPS,
    "b32": [*COMPARISONS, *LOGIC],
}
UNARY = {"abs", "floor", "ceil", "round", "tf32", "sqrt", "not"}
CONSTANT_OPERANDS = {  # a constant second operand takes other code
    ("max", "f32", "0"): 0,
    ("min", "f32", '__builtin_nanf("")'): np.nan,
    ("div", "i32", "7"): 7,
    ("rem", "i32", "-1"): -1,
    ("div", "i64", "-3"): -3,
}
STRIDES = (-1, 2, -3)
SPACING = 2**35  # bytes from one of the driver's buffers to the next


def edge_values(kind):
    if kind == "b32":
        return np.array([0, 1, 2, 128, 255], np.uint8)
    if kind == "f32":
        sizes = [
            0,
            1e-45,
            1e-38,
            0.49999997,
            0.5,
            1,
            1.5,
            2.5,
            3.7,
            2**23 - 0.5,
            2**24,
            3.4e38,
            np.inf,
            np.nan,
        ]
        sizes += [2**31 - 128, 2**31, 2**31 + 256, 2**63 - 2**39, 2**63, 2**64]
        return np.array([sign * float(size) for size in sizes for sign in (1, -1)], np.float32)
    limits = np.iinfo(DTYPES[kind])
    sizes = [0, 1, 2, 7, 100, 2**24 + 1, 2**31 - 1, 2**31, 2**32, 2**32 + 5, 2**62 + 2**38 + 1, 2**63 - 1]
    signed = [sign * size for size in sizes if size <= limits.max for sign in (1, -1)]
    return np.array([*signed, limits.min], DTYPES[kind])


def edge_operands(*kinds):
    """Every combination of edge values."""
    return [grid.ravel() for grid in np.meshgrid(*map(edge_values, kinds))]


def distinct_values(kind, count):
    """Values that show a lane out of place. Both halves of an i64 matter."""
    if kind == "b32":
        return np.random.default_rng(count).choice(np.array([0, 0, 1, 200], np.uint8), count)
    return (np.arange(1, count + 1) * (2**32 + 3 if kind == "i64" else 3)).astype(DTYPES[kind])


def meant(array):
    return array != 0 if array.dtype == np.uint8 else array


def stored(array):
    """`array` as a kernel writes it: a bool is 0 or 1."""
    return meant(array).astype(np.uint8 if array.dtype == bool else array.dtype)


def signature(op, kind):
    return ("b32" if op in COMPARISONS else kind), *[kind] * (1 if op in UNARY else 2)


def elementwise_cases():
    calls = {}
    for kind, ops in OPS.items():
        for op in ops:
            arguments = "{0}" if op in UNARY else "{0}, {1}"
            calls[op, kind] = (f"ft_{op}_@{kind}({arguments})", *signature(op, kind))
        calls["select", kind] = (f"ft_select_@{kind}({{0}}, {{1}}, {{2}})", kind, "b32", kind, kind)
    for source, kind in permutations(OPS, 2):
        calls["cast", source, kind] = (f"ft_cast_@{source}_@{kind}({{0}})", kind, source)
    calls["fma",] = ("ft_fma_@f32({0}, {1}, {2})", "f32", "f32", "f32", "f32")
    for key, (call, *kinds) in calls.items():
        yield ("vector", *key), vector_loop(call.replace("@", "v"), *kinds)
        yield ("scalar", *key), scalar_loop(call.replace("@", ""), *kinds)
    for op, kind, text in CONSTANT_OPERANDS:
        yield (op, kind, text), vector_loop(f"ft_{op}_v{kind}({{0}}, ft_splat_v{kind}({text}))", kind, kind)
    yield "clamp", scalar_loop("ft_clamp({0}, -2, 100)", "i64", "i64")


def distances(lanes):
    return [distance for distance in (1, 2, 4, 8) if distance < lanes]


def lane_cases(lanes):
    for kind in OPS:
        yield ("splat", kind), vector_loop(f"ft_splat_v{kind}(ft_first_v{kind}({{0}}))", kind, kind)
        for distance in distances(lanes):
            yield ("swap", kind, distance), vector_loop(f"ft_swap_v{kind}({{0}}, {distance})", kind, kind)
    for half, size in product(("low", "high"), distances(lanes)):
        yield ("zip", half, size), vector_loop(f"ft_zip_{half}_vi32({{0}}, ~{{0}}, {size})", "i32", "i32")
    for kind in ("i32", "i64"):
        yield ("iota", kind), vector_loop(f"ft_iota_v{kind}()", kind)


def accesses(lanes):
    """Each way to address memory, as (how, active lanes). `how` is a stride, or the type of the offsets."""
    yield from ((1, n) for n in range(1, lanes + 1))
    yield from ((how, n) for how in (*STRIDES, "i32", "i64") for n in (1, lanes // 2 + 1, lanes))


def addressed(how, n):
    """The elements that the active lanes address, counted from the lowest."""
    if isinstance(how, str):
        return np.random.default_rng(n).permutation(n) * 3
    offsets = np.arange(n) * how
    return offsets - offsets.min()


def memory_cases(lanes):
    for kind in OPS:
        value = f"ft_load_v{kind}(a, FT_LANES)"
        for how, n in accesses(lanes):
            first = addressed(how, n)[0]
            if isinstance(how, str):
                load, store, where = (
                    f"gather_v{kind}_v{how}",
                    f"scatter_v{kind}_v{how}",
                    f"ft_load_v{how}(b, {lanes}), ",
                )
            elif how == 1:
                load, store, where = f"load_v{kind}", f"store_v{kind}", ""
            else:
                load, store, where = f"load_strided_v{kind}", f"store_strided_v{kind}", f"{how}, "
            kinds = (kind, kind, how) if isinstance(how, str) else (kind, kind)
            loading = f"ft_store_v{kind}(out, ft_{load}(a + {first}, {where}{n}), FT_LANES);"
            yield ("load", kind, how, n), case(loading, *kinds)
            yield ("store", kind, how, n), case(f"ft_{store}(out + {first}, {where}{value}, {n});", *kinds)
        far = SPACING // np.dtype(DTYPES[kind]).itemsize
        strided = f"ft_load_strided_v{kind}(a, {far}, 3)"
        gathered = f"ft_gather_v{kind}_vi64(a, ft_iota_vi64() * {far}, 3)"
        yield ("far stride", kind), case(f"ft_store_v{kind}(out, {strided}, 3);", kind, kind)
        yield ("far gather", kind), case(f"ft_store_v{kind}(out, {gathered}, 3);", kind, kind)
    stream = "ft_prefetch(a, -4, 1); ft_stream_vf32(out + count - FT_LANES, ft_load_vf32(a, FT_LANES));"
    yield "stream", case(f"{stream} ft_stream_fence();", "f32", "f32")
    punned = "out[1] = 5; ft_store_vf32((float *)out, (vf32){0}, 3); out[3] = out[1] + 1;"
    yield "alias", case(punned, "i32")


@pytest.fixture(scope="module", params=EACH_TARGET, ids=str)
def program(request, tmp_path_factory):
    lanes = request.param.lanes
    cases = dict([*elementwise_cases(), *lane_cases(lanes), *memory_cases(lanes)])
    with running(request.param, cases, tmp_path_factory.mktemp("vector")) as program:
        yield program


def both_ways(program, key, result, *operands):
    """The vector form's result, once the scalar form has given the same."""
    got = program.map(("vector", *key), result, *operands)
    assert_identical(program.map(("scalar", *key), result, *operands), got, key)
    return got


def meaning(op, *operands):
    with np.errstate(all="ignore"):
        return stored(PRIMITIVES[op].meaning(*map(meant, operands)))


@pytest.mark.parametrize("kind", OPS)
def test_operations_have_their_primitives_meaning(program, kind):
    for op in OPS[kind]:
        result, *kinds = signature(op, kind)
        operands = edge_operands(*kinds)
        got, want = both_ways(program, (op, kind), result, *operands), meaning(op, *operands)
        if op in ("max", "min"):  # either zero may stand for the larger of 0 and -0
            got, want = got + 0, want + 0
        assert_identical(got, want, op)


@pytest.mark.parametrize("kind", OPS)
def test_select(program, kind):
    operands = edge_operands("b32", kind, kind)
    assert_identical(both_ways(program, ("select", kind), kind, *operands), meaning("select", *operands))


def test_constant_operands(program):
    for (op, kind, text), constant in CONSTANT_OPERANDS.items():
        x = edge_values(kind)
        want = meaning(op, x, np.full_like(x, constant))
        np.testing.assert_array_equal(program.map((op, kind, text), kind, x), want, err_msg=op)


def test_fma_rounds_once_where_the_target_has_it(program):
    a, b = np.random.default_rng(0).uniform(1, 2, (2, 64)).astype(np.float32)
    c = -(a * b)
    residuals = [Fraction(x) * Fraction(y) + Fraction(z) for x, y, z in np.stack([a, b, c], 1).tolist()]
    want = np.array(residuals, np.float32) if program.target.fuses else np.zeros_like(a)
    assert_identical(both_ways(program, ("fma",), "f32", a, b, c), want)


def cast(values, kind):
    if kind == "b32":
        return stored(values != 0)
    if values.dtype.kind != "f":
        return meant(values).astype(DTYPES[kind])
    limits = np.iinfo(DTYPES[kind])
    saturated = [0 if np.isnan(x) else int(min(max(x, limits.min), limits.max)) for x in values.tolist()]
    return np.array(saturated, DTYPES[kind])


def test_casts(program):
    for source, kind in permutations(OPS, 2):
        x, key = edge_values(source), ("cast", source, kind)
        assert_identical(both_ways(program, key, kind, x), cast(x, kind), key)


def test_clamp(program):
    x = edge_values("i64")
    assert_identical(program.map("clamp", "i64", x), np.clip(x, -2, 100))


@pytest.mark.parametrize("kind", OPS)
def test_splat_of_the_first_lane(program, kind):
    x = distinct_values(kind, len(edge_values(kind)) * program.lanes)
    x[:: program.lanes] = edge_values(kind)
    want = np.repeat(stored(edge_values(kind)), program.lanes)
    assert_identical(program.map(("splat", kind), kind, x), want)


def test_zip(program):
    x = distinct_values("i32", 64)
    for (parity, half), size in product(enumerate(("low", "high")), distances(program.lanes)):
        blocks = x.reshape(-1, 2, size)[:, parity]
        assert_identical(
            program.map(("zip", half, size), "i32", x), np.stack([blocks, ~blocks], 1).ravel(), size
        )


@pytest.mark.parametrize("kind", OPS)
def test_swap(program, kind):
    x = distinct_values(kind, 64)
    for distance in distances(program.lanes):
        want = stored(x)[np.arange(64) ^ distance]
        assert_identical(program.map(("swap", kind, distance), kind, x), want, distance)


@pytest.mark.parametrize("kind", ["i32", "i64"])
def test_iota(program, kind):
    want = np.arange(program.lanes, dtype=DTYPES[kind])
    assert_identical(program.call(("iota", kind), np.full_like(want, 77)), want)


def offset_operands(how, n, lanes):
    """The offsets of a gather or scatter, from lane 0's element. Idle lanes point far outside the buffer."""
    if not isinstance(how, str):
        return []
    offsets = np.full(lanes, 2**29, DTYPES[how])
    offsets[:n] = addressed(how, n) - addressed(how, n)[0]
    return [offsets]


@pytest.mark.parametrize("kind", OPS)
def test_loads_stay_within_their_elements_and_zero_the_idle_lanes(program, kind):
    for how, n in accesses(program.lanes):
        key, at = ("load", kind, how, n), addressed(how, n)
        memory, offsets = distinct_values(kind, at.max() + 1), offset_operands(how, n, program.lanes)
        want = np.pad(stored(memory[at]), (0, program.lanes - n))
        for flush_at_start in (False, True):
            got = program.call(key, np.full_like(want, 77), memory, *offsets, flush_at_start=flush_at_start)
            assert_identical(got, want, key)


@pytest.mark.parametrize("kind", OPS)
def test_stores_write_only_their_elements(program, kind):
    values = distinct_values(kind, program.lanes)
    for how, n in accesses(program.lanes):
        key, at = ("store", kind, how, n), addressed(how, n)
        memory, offsets = np.full(at.max() + 1, 77, values.dtype), offset_operands(how, n, program.lanes)
        want = memory.copy()
        want[at] = stored(values[:n])
        for flush_at_start in (False, True):
            got = program.call(key, memory, values, *offsets, flush_at_start=flush_at_start)
            assert_identical(got, want, key)


@pytest.mark.parametrize("kind", OPS)
def test_offsets_past_32_bits(program, kind):
    values = np.array([1, 0, 1] if kind == "b32" else [3, 5, 7], DTYPES[kind])
    for name in ("far stride", "far gather"):
        assert_identical(program.call((name, kind), np.full_like(values, 77), *np.split(values, 3)), values)


@pytest.mark.parametrize("misalignment", [0, 1])
def test_streaming_store(program, misalignment):
    values = distinct_values("f32", program.lanes)
    want = np.pad(values, (misalignment, 0))
    assert_identical(program.call("stream", np.zeros_like(want), values, flush_at_start=True), want)


def test_a_store_may_alias_another_type(program):
    assert program.call("alias", np.full(4, 77, np.int32)).tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-ffast-math"], "without -ffast-math"),
        (["-ffinite-math-only"], "without -ffast-math"),
        (["-UFT_LANES"], "define FT_LANES"),
    ],
)
def test_unsound_builds_are_refused(flags, message):
    generic = next(target for target in TARGETS if target.name == "generic")
    command = [*generic.command(), *flags, "-E", INCLUDE / "ft_vector.h"]
    built = subprocess.run(command, capture_output=True, text=True)
    assert built.returncode != 0
    assert message in built.stderr
