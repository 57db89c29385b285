"""Binding dimensions by their place, in every format."""

import json

import pytest

from tests.frontends.relay.reading import read
from tuner.errors import InputError


def onnx_text(x, y):
    return f'<ir_version: 9, opset_import: ["": 18]> g (float[{x}] x, float[{y}] y) => (float[] z) {{ z = Add(x, y) }}'


def json_text(x, y):
    def shape(sizes):
        return [int(size) if size.isdigit() else size for size in sizes.split(", ")]

    inputs = [{"name": "x", "shape": shape(x)}, {"name": "y", "shape": shape(y)}]
    nodes = [{"name": "z", "op": "add", "inputs": ["x", "y"]}]
    return json.dumps({"format": 1, "dims": {"n": 9}, "inputs": inputs, "nodes": nodes, "outputs": ["z"]})


def relay_text(x, y):
    return f"def @main(%x: Tensor[({x}), float32], %y: Tensor[({y}), float32]) {{ add(%x, %y) }}"


def relax_text(x, y):
    types = [f'R.Tensor(({each.replace("?", "-1")}), "float32")' for each in (x, y)]
    return "@R.function\ndef main(x: {}, y: {}):\n    return R.add(x, y)".format(*types)


def shapes(text, **dims):
    graph = read(text, dims={name.replace("_", "."): size for name, size in dims.items()})
    return [tensor.shape for tensor in graph.inputs], graph.notes


@pytest.mark.parametrize("text", [onnx_text, json_text, relay_text, relax_text])
def test_a_place_binds_its_name_everywhere(text):
    assert shapes(text("2, n", "n, n"), x_1=2) == ([(2, 2), (2, 2)], ())
    assert shapes(text("?, ?", "1, 3"), x_0=2, x_1=3) == ([(2, 3), (1, 3)], ())
    with pytest.raises(InputError, match=r"--dim x\.1=N"):
        shapes(text("?, ?", "1, 3"), x_0=2)


@pytest.mark.parametrize("text", [onnx_text, json_text, relay_text])
def test_a_place_wins_over_a_name_and_over_a_size(text):
    assert shapes(text("n, 3", "n, 3"), n=4, y_0=1) == ([(4, 3), (1, 3)], ())
    found, (note,) = shapes(text("1, 3", "1, 3"), x_0=8)
    assert found == [(8, 3), (1, 3)] and "'x' is declared with shape [1, 3]" in note


def test_dimensions_called_none_are_not_taken_for_equal():
    text = onnx_text("None, None", "1")
    with pytest.raises(InputError, match=r"--dim x\.1=N"):
        shapes(text, x_0=2)
    assert shapes(text, x_0=2, **{"None": 5})[0][0] == (2, 5)


def test_places_give_an_input_its_rank():
    assert shapes(onnx_text("", "1"), x_0=2, x_1=3) == ([(2, 3), (1,)], ())
