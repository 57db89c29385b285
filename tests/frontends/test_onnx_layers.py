"""Forms of ONNX's convolutions, pools and batch norm that its node tests leave out."""

import re

import numpy as np
import pytest

from tests.frontends.test_onnx import X, body, read
from tests.graph.checks import assert_same, run_meanings
from tests.graph.loops import convolved
from tuner.errors import InputError

W = np.float32([[[1, 2]], [[3, 4]], [[5, 6]]])
CONSTANTS = "float[3, 1, 2] w = {1, 2, 3, 4, 5, 6}, float[3] v = {1, 4, 9}, float[1] u = {4}"


@pytest.mark.parametrize(
    ("attributes", "meant"),
    [
        ('auto_pad = "SAME_UPPER"', {"padding": [0, 1]}),
        ('auto_pad = "SAME_LOWER", dilations = [3]', {"padding": [2, 1], "dilation": [3]}),
        ('auto_pad = "SAME_LOWER", strides = [4]', {"strides": [4]}),
        ('auto_pad = "VALID", kernel_shape = [2]', {}),
        ("pads = [2, 0], strides = [3]", {"padding": [2, 0], "strides": [3]}),
    ],
)
def test_the_padding_of_a_depthwise_conv(attributes, meant):
    graph = read(body(f"y = Conv<group = 3, {attributes}>(x, w, v)", constants=CONSTANTS))
    assert_same(run_meanings(graph, {"x": X}), [convolved(X, W, 3, **meant) + np.c_[[1, 4, 9]]])


def test_ceil_mode_counts_with_auto_pad_as_in_onnx_shape_inference():
    made = body('y = MaxPool<kernel_shape = [3], strides = [2], auto_pad = "VALID", ceil_mode = 1>(x)')
    assert_same(run_meanings(read(made), {"x": X}), [np.stack([X[..., :3].max(2), X[..., 2:].max(2)], 2)])


@pytest.mark.parametrize("opset", [7, 9, 15])
def test_batch_norm_in_every_opset(opset):
    made = body("y = BatchNormalization<epsilon = 0.0, momentum = 0.5>(x, v, v, v, v)", opset, CONSTANTS)
    v = np.c_[[1, 4, 9]]
    assert_same(run_meanings(read(made), {"x": X}), [(X - v) * np.sqrt(v) + v])


@pytest.mark.parametrize(
    ("opset", "call"),
    [(15, "y, a, b = BatchNormalization<training_mode = 1>"), (9, "y, a, b, c, d = BatchNormalization")],
)
def test_batch_norm_in_training_mode_takes_the_statistics_of_its_input(opset, call):
    made, v = body(f"{call}(x, v, v, v, v)", opset, CONSTANTS), np.c_[[1, 4, 9]]
    mean, variance = (each(X.astype(float), (0, 2), keepdims=True) for each in (np.mean, np.var))
    assert_same(run_meanings(read(made), {"x": X}), [(X - mean) / np.sqrt(variance + 1e-5) * v + v])


def test_batch_norm_of_a_vector_has_one_channel():
    statements = "f = Reshape(x, all) y = BatchNormalization<epsilon = 0.0>(f, u, u, u, u)"
    made = body(statements, constants=f"{CONSTANTS}, int64[1] all = {{-1}}")
    assert_same(run_meanings(read(made), {"x": X}), [2 * X.ravel() - 4])


@pytest.mark.parametrize(
    ("opset", "statement", "cause"),
    [
        (15, "a, y, b = BatchNormalization<training_mode = 1>(x, v, v, v, v)", "training mode"),
        (9, "a, y, b, c, d = BatchNormalization(x, v, v, v, v)", "training mode"),
        (7, "y = BatchNormalization<spatial = 0>(x, v, v, v, v)", "spatial = 0"),
        (18, "m, y = MaxPool<kernel_shape = [2]>(x)", "'MaxPool' (the output of indices) in 'm'"),
        (18, "y = MaxPool<kernel_shape = [2, 2]>(x)", "kernel_shape [2, 2] must be a list of 1"),
        (18, "y = AveragePool<kernel_shape = [2]>(v)", "'v' (float32[3]) has 0"),
        (18, "y = Conv(x, v)", "must have 3 dimensions, as the data has"),
        (18, "y = Conv<kernel_shape = [3]>(x, w)", "kernel_shape [3] is not that of 'w'"),
        (18, "y = Conv<pads = [1]>(x, w)", "pads [1] must be a list of 2"),
        (18, 'y = Conv<auto_pad = "SAME">(x, w)', "auto_pad 'SAME' must be"),
        (18, 'y = Conv<auto_pad = "VALID", pads = [1, 1]>(x, w)', "pads cannot be given"),
        (18, 'y = Conv<auto_pad = "SAME_UPPER", strides = [0]>(x, w)', "must be positive"),
    ],
)
def test_what_is_refused(opset, statement, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        read(body(statement, opset, CONSTANTS))
