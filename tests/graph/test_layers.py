"""Products, convolutions, pools and batch norm: stages and meanings against loops, and what they refuse."""

import itertools
import random
import re

import numpy as np
import pytest

from tests.graph.checks import assert_same
from tests.graph.loops import convolved, pooled
from tests.graph.test_operators import result, single, stages
from tuner.errors import InputError
from tuner.graph.expr import Position
from tuner.graph.index import Axis
from tuner.graph.node import find

INF, NAN = np.inf, np.nan


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def shuffled(rng, letters):
    return "".join(rng.sample(letters, len(letters)))


def sliding(rng, rank):
    """Taps, and attributes with which every window meets an image of 7 or more."""
    taps = [rng.randint(1, 3) for _ in range(rank)]
    return taps, {
        "strides": [rng.randint(1, 3) for _ in range(rank)],
        "dilation": [rng.randint(1, 3) for _ in range(rank)],
        "padding": [rng.randrange(count) for count in taps * 2],
    }


@pytest.mark.parametrize(("transpose_a", "transpose_b"), [*itertools.product([False, True], repeat=2)])
def test_matmul_of_vectors_matrices_and_stacks(transpose_a, transpose_b):
    def stored(x, transposed):
        return x.swapaxes(-1, -2) if transposed and x.ndim > 1 else x

    for depth in (0, 1, 5):
        lefts = [(depth,), (3, depth), (0, depth), (2, 1, 3, depth)]
        for left, right in itertools.product(lefts, [(depth,), (depth, 1), (4, depth, 6)]):
            a, b = normal(*left), normal(*right)
            operands = stored(a, transpose_a), stored(b, transpose_b)
            assert_same(
                [result("matmul", *operands, transpose_a=transpose_a, transpose_b=transpose_b)], [a @ b]
            )


def test_dense_and_gemm():
    x, w, bias = normal(2, 3, 5), normal(4, 5), normal(4)
    product = np.einsum("bik,jk->bij", x, w)
    assert_same([result("dense", x, w, bias), result("dense", x[0, 0], w)], [product + bias, product[0, 0]])
    scaled = result("gemm", x[0].T, w, bias, alpha=0.5, beta=-2.0, transpose_a=True, transpose_b=True)
    assert_same([scaled], [0.5 * product[0] - 2 * bias])
    assert_same([result("gemm", x, w.T, bias * NAN, beta=0.0)], [product])


def test_integer_products_wrap_unless_the_result_is_wider():
    a = np.int32([[2**16, 3]])
    assert result("dense", a, a).tolist() == [[9]]
    assert result("dense", a, a, np.int32([1]), out_dtype="int64").tolist() == [[2**32 + 10]]
    assert result("conv1d", a[None], a[None], np.int64([1]), out_dtype="int64").tolist() == [[[2**32 + 10]]]


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (1, 40), (40, 1), (40, 40)])
def test_zero_times_infinity_is_nan_in_every_routine_of_blas(rows, columns):
    for one, other in [(0, INF), (INF, 0)]:
        a, b = np.ones((rows, 40), np.float32), np.ones((40, columns), np.float32)
        a[:, 7], b[7] = one, other
        assert np.isnan(result("matmul", a, b)).all()


@pytest.mark.parametrize("space", ["W", "HW"])
def test_convolutions_in_any_layout(space, monkeypatch):
    rng = random.Random(0)
    for _ in range(30):
        monkeypatch.setattr("tuner.graph.operators.convolution._UNFOLDED_AT_ONCE", rng.choice([1, 300, 3000]))
        taps, attributes = sliding(rng, len(space))
        groups, depth, each = (rng.randint(1, 3) for _ in range(3))
        x, w = normal(3, groups * depth, *[7, 9][: len(space)]), normal(groups * each, depth, *taps)
        bias = normal(len(w))
        want = (convolved(x, w, groups, **attributes).T + bias[:, None]).T
        data, kernel, out = (shuffled(rng, letters + space) for letters in ("NC", "OI", "NC"))
        operands = np.einsum(f"NC{space}->{data}", x), np.einsum(f"OI{space}->{kernel}", w), bias
        attributes |= {"groups": groups, "data_layout": data, "kernel_layout": kernel, "out_layout": out}
        assert_same(
            [result(f"conv{len(space)}d", *operands, **attributes)], [np.einsum(f"NC{space}->{out}", want)]
        )


def test_convolutions_of_nothing():
    assert result("conv1d", normal(0, 2, 5), normal(3, 2, 2)).shape == (0, 3, 4)
    assert result("conv1d", normal(1, 2, 5), normal(0, 2, 2)).shape == (1, 0, 4)
    assert result("conv1d", normal(1, 0, 3), normal(1, 0, 2), np.float32([7])).tolist() == [[[7, 7]]]
    assert result("conv1d", normal(1, 2, 0), normal(1, 2, 2), padding=[1, 2]).tolist() == [[[0, 0]]]


def test_a_convolution_reads_a_padded_copy_with_linear_indices_in_the_order_of_memory():
    x, w = normal(1, 8, 9, 4), normal(5, 4, 3, 2)
    padded, conv = stages("conv2d", x, w, strides=2, padding=[1, 1], data_layout="NHWC")
    assert padded.output.shape == (1, 9, 10, 4)  # no window reaches the last row or column of padding
    assert [loop.span for loop in conv.reductions[0].loops] == [3, 2, 4]
    assert all(isinstance(atom, Axis) for load in conv.loads for atom, _ in load.offset.terms)
    assert len(stages("conv2d", x, w, strides=3, padding=[0, 0, 0, 1], data_layout="NHWC")) == 1


@pytest.mark.parametrize("space", ["W", "HW"])
@pytest.mark.parametrize("name", ["max", "avg"])
def test_pools_in_any_layout(name, space):
    rng = random.Random(0)
    for _ in range(40):
        taps, attributes = sliding(rng, len(space))
        attributes |= {"pool_size": taps, "ceil_mode": rng.random() < 0.5}
        attributes |= {"count_include_pad": rng.random() < 0.5} if name == "avg" else {}
        x, layout = normal(2, 2, *[7, 8][: len(space)]) - 3, shuffled(rng, "NC" + space)
        want = pooled(x, np.max if name == "max" else np.mean, **attributes)
        got = result(
            f"{name}_pool{len(space)}d", np.einsum(f"NC{space}->{layout}", x), layout=layout, **attributes
        )
        assert_same([got], [np.einsum(f"NC{space}->{layout}", want)], label=str(attributes))


@pytest.mark.parametrize(
    ("name", "attributes", "want"),
    [
        ("max", {}, 11),
        ("avg", {}, 5.5),
        ("avg", {"padding": [1, 0], "count_include_pad": True}, 66 / 20),
        ("max", {"dilation": 2}, 10),
    ],
)
def test_a_lone_window_far_larger_than_the_data(name, attributes, want):
    """EfficientNet's exports pool a 7x7 image with a window of 1280x1280."""
    x, window = np.arange(12, dtype=np.float32).reshape(1, 1, 3, 4), {"pool_size": 10**5, "strides": 10**6}
    got = result(f"{name}_pool2d", x, ceil_mode=True, **window, **attributes)
    assert got.shape == (1, 1, 1, 1) and got.item() == pytest.approx(want)


def test_windows_that_hold_only_padding():
    x, attributes = np.float32([[[-5]]]), {"pool_size": 1, "padding": [1, 0]}
    assert_same(
        [result("max_pool1d", x, **attributes), result("avg_pool1d", x, **attributes)],
        [[[[-INF, -5]]], [[[NAN, -5]]]],
    )
    assert result("max_pool1d", np.int32(x), **attributes).tolist() == [[[-(2**31), -5]]]


def test_a_mean_over_equal_windows_divides_by_a_number():
    x = normal(1, 2, 8, 8)
    for operator, attributes in [
        ("avg_pool2d", {"pool_size": 3, "dilation": 2}),
        ("avg_pool2d", {"pool_size": 3, "padding": 1, "count_include_pad": True}),
        ("adaptive_avg_pool2d", {"output_size": [2, 4]}),
        ("global_avg_pool2d", {}),
    ]:
        assert not find(Position, stages(operator, x, **attributes)[-1].body)


@pytest.mark.parametrize(("name", "combine"), [("max", np.max), ("avg", np.mean)])
def test_adaptive_and_global_pools(name, combine):
    for size, count in itertools.product(range(1, 11), repeat=2):
        x = normal(size) - 3
        # A bin holds each element that overlaps its share of the length.
        shares = np.repeat(np.arange(size), count).reshape(count, size)
        want = [combine(x[np.unique(share)]) for share in shares]
        assert_same([result(f"adaptive_{name}_pool1d", x[None, None], output_size=count)[0, 0]], [want])
    x = normal(2, 5, 7, 3)
    assert_same([result(f"global_{name}_pool2d", x, layout="NHWC")], [combine(x, (1, 2), keepdims=True)])


def test_batch_norm_and_bias_add_along_any_axis():
    x, (scale, bias, mean, root) = normal(3, 3, 3), normal(4, 3)
    want = (x - mean) / np.sqrt(root**2 + 0.5) * scale + bias
    for axis in (0, 1, -1):
        moved = np.moveaxis(x, -1, axis)
        got = result("batch_norm", moved, scale, bias, mean, root**2, axis=axis, epsilon=0.5)
        assert_same(
            [got, result("bias_add", moved, bias, axis=axis)], np.moveaxis([want, x + bias], -1, axis % 3 + 1)
        )


def test_batch_norm_keeps_small_differences_from_a_large_mean():
    x, (scale, bias, mean, variance) = np.float32([[40001], [39999]]), np.float32([[1], [0], [40000], [9]])
    assert_same([result("batch_norm", x, scale, bias, mean, variance, epsilon=0.0)], [[[1 / 3], [-1 / 3]]])


IMAGE, FILTERS = (1, 4, 5, 5), (6, 4, 3, 3)


@pytest.mark.parametrize(
    ("operator", "shapes", "attributes", "cause"),
    [
        ("matmul", [(2, 3), (4, 5)], {}, "to sum over differ: 3 in 'x0' (float32[2, 3]) and 4 in 'x1'"),
        ("matmul", [(2, 3, 3), (4, 3, 3)], {}, "the batch dimensions of 'x0' (float32[2, 3, 3]) and"),
        ("matmul", [(3,), ()], {}, "'x1' (float32[]) is a scalar"),
        ("matmul", [(3,), (3,)], {"out_dtype": "int32"}, "out_dtype must be float32 or"),
        ("dense", [(2, 3), (3,)], {}, "the weight 'x1' (float32[3]) must have two dimensions"),
        ("dense", [(2, 3), (4, 3), (3,)], {}, "must have shape [4]: one value for each output"),
        ("gemm", [(2, 3), (3, 4), (2,)], {}, "does not broadcast to shape [2, 4]"),
        ("conv1d", [IMAGE, FILTERS], {}, "must have 3 dimensions, for NCW"),
        ("conv2d", [IMAGE, FILTERS], {"data_layout": "NCHW4c"}, "'NCHW4c' must be the letters of NCHW"),
        ("conv2d", [IMAGE, FILTERS], {"data_layout": "NHWC"}, "has 5 channels as NHWC, but"),
        ("conv2d", [IMAGE, FILTERS], {"groups": 2}, "takes 4 as OIHW in each of 2 groups"),
        ("conv2d", [IMAGE, (6, 1, 3, 3)], {"groups": 4}, "do not divide into 4 groups"),
        ("conv2d", [IMAGE, (6, 4, 0, 3)], {}, "are empty"),
        ("conv2d", [IMAGE, FILTERS, (4,)], {}, "one value for each filter"),
        ("conv2d", [IMAGE, FILTERS], {"dilation": [1, 3]}, "spans 7 does not fit dimension W"),
        ("conv2d", [IMAGE, FILTERS], {"strides": [1]}, "strides [1] must be one number, or a list of 2"),
        ("conv2d", [IMAGE, FILTERS], {"strides": 0}, "'strides': Input should be greater than or equal to 1"),
        ("conv2d", [IMAGE, FILTERS], {"padding": [1, -1]}, "greater than or equal to 0"),
        ("conv2d", [IMAGE, FILTERS], {"padding": [1, 1, 1]}, "or a list of 2 or 4"),
        ("conv2d", [IMAGE, FILTERS], {"padding": 2**40}, "too large for any memory"),
        ("max_pool2d", [IMAGE], {"pool_size": 6}, "spans 6 does not fit dimension H"),
        ("adaptive_max_pool1d", [(1, 1, 0)], {"output_size": 2}, "cannot be cut into [2] bins"),
        (
            "bias_add",
            [IMAGE, (5,)],
            {},
            "must have shape [4]: one value for each channel of 'x0' along axis 1",
        ),
        ("batch_norm", [IMAGE, (4,), (4,), (4,), (1,)], {}, "'x4' (float32[1]) must have shape [4]"),
    ],
)
def test_what_is_refused(operator, shapes, attributes, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        single(operator, *[np.zeros(shape, np.float32) for shape in shapes], **attributes)
