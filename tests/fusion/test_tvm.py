import numpy as np
import pytest

from tests.kernels import named_groups
from tuner.fusion.dataflow import Dataflow
from tuner.fusion.tvm import tvm_plan
from tuner.graph.builder import GraphBuilder
from tuner.graph.stage import Kind

ATTRIBUTES = {
    "reshape": {"shape": [6, 4]},
    "sum": {"axis": 1, "keepdims": True},
    "max": {"axis": 1, "keepdims": True},
    "broadcast_to": {"shape": [3, 4, 6]},
}


def matrices(g):
    return {"x": g.input("x", [4, 6]), "wide": g.input("wide", [3, 4, 6])}


def groups(text, outputs, limit=Kind.injective, arguments=matrices, attributes=ATTRIBUTES):
    """`text` is `name = operator operand...` for each operation."""
    g = GraphBuilder("graph")
    known = arguments(g)
    for line in text.split(";"):
        name, _, operator, *operands = line.split()
        known[name] = g.add(operator, *map(known.get, operands), name=name, **attributes.get(operator, {}))
    plan = tvm_plan(Dataflow(g.finish(*map(known.get, outputs))), limit)
    return " ".join("".join(group) for group in named_groups(plan))


@pytest.mark.parametrize(
    ("text", "outputs", "tvm", "tvm_reduce"),
    [
        ("a = exp x; b = sum a", "b", "ab", "ab"),
        ("a = reshape x; b = sum a", "b", "a b", "ab"),
        ("a = sum x; b = exp a", "b", "a b", "a b"),
        ("a = exp x; b = transpose a; c = sum b", "c", "ab c", "abc"),
        ("a = transpose x; b = exp a; c = sum b", "c", "a bc", "abc"),
        ("a = transpose x; b = reshape a; c = relu b", "c", "abc", "abc"),
        ("a = exp x; b = relu a; c = tanh a; d = add b c", "d", "abcd", "abcd"),
        ("a = exp x; b = relu a", "ab", "a b", "a b"),  # an output has no post-dominator
        ("a = exp x; b = sum a; c = div a b", "c", "a b c", "a b c"),
        ("a = sum x; b = max x", "ab", "a b", "a b"),
        ("a = softmax x; b = relu a; c = add b x", "c", "abc", "abc"),
        ("a = softmax x; b = add a wide", "b", "a b", "a b"),  # a true broadcast
        ("a = softmax x; b = relu a; c = sum b", "c", "ab c", "ab c"),
        ("a = softmax x; b = softmax x; c = add a b", "c", "b ac", "b ac"),
        ("a = exp x; b = softmax a", "b", "a b", "a b"),
        ("a = exp x; b = relu x; c = concat a b; d = tanh c", "d", "abcd", "abcd"),
        ("a = exp x; b = sum x; c = broadcast_to a; d = add c b", "d", "b acd", "b acd"),
        ("a = exp x; n = layer_norm a; r = relu n", "r", "a n n nr", "a n n nr"),
    ],
)
def test_grouping(text, outputs, tvm, tvm_reduce):
    assert groups(text, outputs) == tvm
    assert groups(text, outputs, Kind.commReduce) == tvm_reduce


@pytest.mark.parametrize(
    ("text", "outputs", "tvm"),
    [
        ("a = softmax x; b = matmul a w", "b", "a b"),
        ("a = exp x; b = matmul a w", "b", "a b"),
        ("a = dense x w; b = gelu a; c = dense b w", "c", "ab c"),
        ("a = gemm x w v; b = relu a", "b", "ab"),
        ("a = conv2d x w; b = relu a; c = conv2d b w", "c", "ab c"),
        ("a = conv2d x w; b = bias_add a v; c = relu b; d = max_pool2d c; e = tanh d", "e", "abc de"),
        ("a = conv2d x w; b = batch_norm a v v v v; c = relu b", "c", "abc"),
        ("a = conv2d x w; b = batch_norm a u u u u; c = add b x; d = relu c", "d", "abcd"),
        ("a = conv2d x w; b = conv2d x w; c = add a b; d = relu c", "d", "b acd"),
        ("a = conv2d x w; b = relu a; c = conv2d b w; d = add c b", "d", "ab cd"),
        ("a = relu x; b = global_avg_pool2d a; c = flatten b", "c", "a b c"),
    ],
)
def test_a_product_takes_an_epilogue_and_nothing_else(text, outputs, tvm):
    attributes = {"conv2d": {"padding": 1}, "max_pool2d": {"pool_size": 2, "padding": 1}}
    shape = [3, 3, 3, 3] if "2d" in text else [3, 3]

    def operands(g):
        constants = {"w": g.constant("w", shape=shape), "v": g.constant("v", shape=[3])}
        return {"x": g.input("x", shape), "u": g.input("u", [3]), **constants}

    for limit in (Kind.injective, Kind.commReduce):
        assert groups(text, outputs, limit, operands, attributes) == tvm


def test_a_group_holds_at_most_256_nodes():
    g = GraphBuilder("chain")
    x = g.input("x", [8])
    for _ in range(300):
        x = g.add("tanh", x)
    assert [len(group) for group in tvm_plan(Dataflow(g.finish(x))).ordered] == [256, 44]


def test_a_view_that_set_up_reads_does_not_join_what_follows_the_set_up():
    def arguments(g):
        return {
            "x": g.input("x", [6, 4]),
            "w": g.constant("w", np.arange(24, dtype=np.float32).reshape(4, 6)),
        }

    text = "v = reshape w; s = exp v; a = mul s x; b = sum a; c = add b v"
    assert groups(text, "c", arguments=arguments) == "v s ab c"
