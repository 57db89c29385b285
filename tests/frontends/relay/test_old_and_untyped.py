"""Dumps of old releases, and weights that reach their use with no type."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.frontends.relay.reading import function, normal, outputs, read
from tuner.errors import InputError

Q, K = normal(2, 3, 3), normal(2, 3, 3) ** 2
PRODUCT = function("nn.batch_matmul(%q, %k)", q=Q, k=K)
WEIGHT = "meta[relay.Constant][0]"


@pytest.mark.parametrize(
    "message",
    [
        "v0.0.4\nDUMP",
        "v0.0.3 DUMP",
        '#[version = "0.0.4"]\nDUMP',
        "It prints:\n> ```\n> v0.0.4\n> DUMP",
        "v0.0.4\n\n```\nDUMP```",
        "In `main`: v0.0.4\nDUMP",
        repr(f"v0.0.4\n{PRODUCT}"),
    ],
)
def test_an_old_batch_matmul_transposes(message):
    graph = read(message.replace("DUMP", PRODUCT))
    assert_allclose(outputs(graph, q=Q, k=K)[0], Q @ K.mT, atol=1e-5)
    assert "as TVM meant" in graph.notes[-1]


@pytest.mark.parametrize("before", ["", '#[version = "0.0.5"]\n', "Since v0.0.4 it looks like this:\n"])
def test_a_later_one_does_not(before):
    assert_allclose(outputs(read(before + PRODUCT), q=Q, k=K)[0], Q @ K, atol=1e-5)


@pytest.mark.parametrize(("header", "shape"), [("v0.0.4\n", (3, 1)), ("", (3,))])
def test_an_old_where_chooses_rows(header, shape):
    feeds = {"c": np.array([True, False, True]), "a": Q[0], "b": K[0]}
    (got,) = outputs(read(header + function("where(%c, %a, %b)", **feeds)), **feeds)
    assert_allclose(got, np.where(feeds["c"].reshape(shape), Q[0], K[0]))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("move", "use", "shape"),
    [
        ("reshape(W, newshape=[1, 4, 1, 1])", "add(%0, %x)", (4,)),
        ("reshape(W, newshape=[2, 1, 5])", "multiply(%x, reshape(%0, newshape=[2, 1, 1, -1]))", (2, 5)),
        ("reshape(W, newshape=[-1, 1, 1]) /* ty=Tensor[(4, 1, 1), T] */", "add(%x, %0)", (4,)),
        ("reshape(W, newshape=[-1])", "nn.bias_add(%x, %0)", (4,)),
        ("expand_dims(W, axis=1, num_newaxis=2) /* ty=Tensor[(4, 1, 1), T] */", "add(%x, %0)", (4,)),
        ("transpose(W, axes=[1, 0])", "nn.dense(%x, %0, units=7)", (5, 7)),
        (
            "transpose(W, axes=[3, 2, 0, 1])",
            "nn.conv2d(%x, %0, channels=6, kernel_size=[3, 1])",
            (3, 1, 4, 6),
        ),
    ],
)
def test_a_weight_gets_its_shape_through_its_moves(move, use, shape, dtype):
    move = move.replace("W", WEIGHT).replace(", T]", f", {dtype}]")
    graph = read(function(f"%0 = {move};\n  {use}", x=np.zeros((2, 4, 3, 5), dtype)))
    assert [(tensor.shape, tensor.dtype) for tensor in graph.constants] == [(shape, dtype)]
    assert f"taken for {dtype}{list(shape)}" in graph.notes[0]


def test_a_size_that_the_moves_leave_open_is_asked_for():
    text = function(f"add(%x, reshape({WEIGHT}, newshape=[-1, 1]))", x=Q)
    with pytest.raises(InputError, match=r"--dim const_0\.0=N"):
        read(text)
    weight = np.float32([1, 2, 3])
    (got,) = outputs(read(text, dims={"const_0.0": 3}), x=Q, const_0=weight)
    assert_allclose(got, Q + weight[:, None], 1e-6)
    with pytest.raises(InputError, match="the shape of 'const_0' is not given"):
        read(function(f"add(%x, expand_dims({WEIGHT}, axis=1))", x=Q))
