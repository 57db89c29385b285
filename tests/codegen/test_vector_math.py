"""ft_math.h against float64: the stated error bounds, special values, and scalars equal to lanes."""

import numpy as np
import pytest

from tests.codegen.vector_harness import EACH_TARGET, assert_identical, running, scalar_loop, vector_loop
from tuner.graph.primitives import PRIMITIVES

# As docs/numerics.md states them.
ULP_BOUNDS = {"exp": 2.2, "log": 2.3, "tanh": 2.8, "erf": 3.3, "sin": 1.9, "cos": 1.9, "atan": 2.2}
LIBM_ULPS = 4
LIBM_UNARY = ["expm1", "log1p", "tan", "asin", "acos"]
LIBM_UNARY += ["sinh", "cosh", "asinh", "acosh", "atanh"]
LIBM_BINARY = ["pow", "rem"]
CONSTANT_POWERS = (2, 0.5, -1)  # which compilers like to rewrite

LARGEST = float(np.finfo(np.float32).max)
SIZES = [0, 1e-45, 1e-40, 1.1754944e-38, 1e-20, 0.5, 1, 2, 3, 20, 200, 1e9, LARGEST, np.inf, np.nan]
SPECIAL = np.array([sign * float(size) for size in SIZES for sign in (1, -1)], np.float32)
EDGES = {  # where a result overflows, turns subnormal, vanishes or saturates, or the reduction steps
    "exp": [88.72284, 89, -87.33655, -103.97208, -104, -176, 0.3465736, -0.3465736],
    "log": [1, 0.75, 1.5, 1.1754944e-38],
    "tanh": [0.1732868, 8.317766, 8.664340, 9.010913, 10],
    "erf": [0.1328125, 0.4769363, 3.8515625, 3.919206, 4],
    **{op: [2**-12, 1.5707964, 3.1415927, 252.89821, 505.79642, 52516.434, 2**17] for op in ("sin", "cos")},
    "atan": [1, -1],
}
BUSY_RANGES = {"exp": (-105, 90), "log": (0.25, 4), "tanh": (-10, 10), "erf": (-4.1, 4.1)}
BUSY_RANGES |= {"sin": (-1000, 1000), "cos": (-1000, 1000), "atan": (-8, 8)}


def cases():
    yield ("vector", "decay"), vector_loop("ft_decay_vf32({0}, ft_splat_vf32(0x1p-9f))", "f32", "f32")
    for op in [*ULP_BOUNDS, *LIBM_UNARY, *LIBM_BINARY]:
        arguments, kinds = ("{0}, {1}", ["f32"] * 3) if op in LIBM_BINARY else ("{0}", ["f32"] * 2)
        yield ("vector", op), vector_loop(f"ft_{op}_vf32({arguments})", *kinds)
        yield ("scalar", op), scalar_loop(f"ft_{op}_f32({arguments})", *kinds)
    for power in CONSTANT_POWERS:
        yield ("constant power", power), scalar_loop(f"ft_pow_f32({{0}}, {power})", "f32", "f32")


@pytest.fixture(scope="module", params=EACH_TARGET, ids=str)
def program(request, tmp_path_factory):
    with running(request.param, dict(cases()), tmp_path_factory.mktemp("math")) as program:
        yield program


def sweep(op, count):
    """Floats spread over all bit patterns and over the busy range, and all those near an edge."""
    patterns = np.arange(0, 2**32, 2**32 // count + 1).astype(np.uint32)
    near = np.array(EDGES[op], np.float32).view(np.int32)[:, None] + np.arange(-500, 500, dtype=np.int32)
    busy = np.linspace(*BUSY_RANGES[op], count, dtype=np.float32)
    return np.concatenate([SPECIAL, patterns.view(np.float32), near.ravel().view(np.float32), busy])


def assert_within_ulps(got, op, operands, bound):
    """NaN, infinities and signs are those of the rounded float64 result, and the rest is close to it."""
    with np.errstate(all="ignore"):
        exact = PRIMITIVES[op].meaning(*(operand.astype(np.float64) for operand in operands))
        rounded = exact.astype(np.float32)
    finite = np.isfinite(rounded)
    assert_identical(got[~finite], rounded[~finite], op)
    got, exact = got[finite], exact[finite]
    assert np.array_equal(np.signbit(got), np.signbit(exact)), op
    ulp = np.ldexp(1.0, np.frexp(np.maximum(np.abs(exact), 2.0**-126))[1] - 24)
    errors = np.abs(got - exact) / ulp
    assert errors.max() <= bound, f"{op}({operands[0][finite][errors.argmax()]})"


def test_a_softmax_weight_is_right_down_to_its_underflow(program):
    x = -np.abs(sweep("exp", 2**16))
    got = program.map(("vector", "decay"), "f32", x).astype(np.float64) * 2**9
    assert np.array_equal(np.isnan(got), np.isnan(x)) and not got[x < -104].any()
    x, got = x[np.isfinite(x)], got[np.isfinite(x)]
    exact = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(got, exact, rtol=0, atol=2e-7)
    # 1 / ln 2 is off by 0.23 of a rounding, and without FMA its product with x by a whole one.
    assert (np.abs(got - exact) <= 2.0**-24 * (5 - 1.23 * x.astype(np.float64)) * exact + 2.0**-140).all()
    assert (got[x == 0] == 1).all()


@pytest.mark.parametrize("op", ULP_BOUNDS)
def test_error_is_within_the_stated_bound(program, op):
    x = sweep(op, 2**16 if program.target.emulated else 2**19)
    got = program.map(("vector", op), "f32", x)
    assert_within_ulps(got, op, [x], ULP_BOUNDS[op])
    if op in ("tanh", "erf", "sin", "cos"):
        assert np.nanmax(np.abs(got)) == 1


@pytest.mark.parametrize("op", ULP_BOUNDS)
def test_scalar_form_equals_a_lane(program, op):
    x = sweep(op, 2**12)
    assert_identical(program.map(("scalar", op), "f32", x), program.map(("vector", op), "f32", x))


@pytest.mark.parametrize(
    ("op", "results"),
    [
        ("exp", [(0, 1), (-0.0, 1), (-np.inf, 0), (-LARGEST, 0), (-1e4, 0), (-104, 0), (-103.5, 1e-45)]),
        ("log", [(1, 0), (0, -np.inf), (-0.0, -np.inf), (-1e-45, np.nan)]),
        ("tanh", [(0, 0), (-0.0, -0.0), (1e-45, 1e-45), (9.5, 1), (np.inf, 1), (-np.inf, -1)]),
        ("erf", [(0, 0), (-0.0, -0.0), (4, 1), (np.inf, 1), (-np.inf, -1)]),
        ("sin", [(0, 0), (-0.0, -0.0), (1e-45, 1e-45), (np.inf, np.nan)]),
        ("cos", [(0, 1), (-0.0, 1), (-np.inf, np.nan)]),
        ("atan", [(0, 0), (-0.0, -0.0), (np.inf, np.pi / 2), (-np.inf, -np.pi / 2)]),
    ],
    ids=list(ULP_BOUNDS),
)
def test_exact_results(program, op, results):
    x, want = np.array(results, np.float32).T
    assert_identical(program.map(("vector", op), "f32", x), want)


def test_libm_functions(program):
    values = np.concatenate([SPECIAL, np.linspace(-3, 3, 50, dtype=np.float32)])
    for op in [*LIBM_UNARY, *LIBM_BINARY]:
        operands = [grid.ravel() for grid in np.meshgrid(values, values)] if op in LIBM_BINARY else [values]
        got = program.map(("vector", op), "f32", *operands)
        assert_within_ulps(got, op, operands, LIBM_ULPS)
        assert_identical(program.map(("scalar", op), "f32", *operands), got, op)


def test_a_constant_argument_does_not_change_the_rounding(program):
    x = np.linspace(0.1, 10, 20_000, dtype=np.float32)
    for power in CONSTANT_POWERS:
        want = program.map(("vector", "pow"), "f32", x, np.full_like(x, power))
        assert_identical(program.map(("constant power", power), "f32", x), want, power)
