"""The graphs. Each definition writes the ONNX form and returns the PyTorch forms."""

from collections.abc import Callable

import numpy as np

from benchmarks.builder import GraphBuilder
from benchmarks.workload import Row, TorchForms

EPSILON = 1e-5

ROWS: dict[str, Row] = {}


def row(sizes: tuple[int, ...], ragged: tuple[int, ...]) -> Callable[[Callable[..., TorchForms]], Row]:
    return lambda define: ROWS.setdefault(define.__name__, Row(define, sizes, ragged))


@row(sizes=(256, 256, 64), ragged=(251, 263, 61))
def transpose_sum(g: GraphBuilder, planes: int, rows: int, depth: int) -> TorchForms:
    x = g.input("x", g.normal(planes, rows, depth))
    swapped = g.node("swapped", "Transpose", x, perm=[1, 0, 2])
    flat = g.node("flat", "Reshape", swapped, [rows, planes * depth])
    g.node("total", "ReduceSum", flat, [1], keepdims=0)
    return {"plain": lambda torch, x: x.transpose(0, 1).reshape(rows, -1).sum(1)}


@row(sizes=(2048, 32, 100_000, 128), ragged=(2039, 29, 99_991, 131))
def embedding_bag(g: GraphBuilder, bags: int, bag_size: int, entries: int, width: int) -> TorchForms:
    ids = g.input("ids", g.random.integers(entries, size=(bags, bag_size), dtype=np.int64))
    table = g.weight("table", g.normal(entries, width))
    rows = g.node("rows", "Gather", table, ids, axis=0)
    g.node("total", "ReduceSum", rows, [1], keepdims=0)
    return {
        "plain": lambda torch, ids, table: torch.nn.functional.embedding(ids, table).sum(1),
        "embedding_bag": lambda torch, ids, table: torch.nn.functional.embedding_bag(ids, table, mode="sum"),
    }


@row(sizes=(4096, 768), ragged=(4093, 771))
def add_layernorm(g: GraphBuilder, rows: int, width: int) -> TorchForms:
    x, y = g.input("x", g.normal(rows, width)), g.input("y", g.normal(rows, width))
    scale, bias = g.weight("scale", g.normal(width)), g.weight("bias", g.normal(width))
    residual = g.node("residual", "Add", x, y)
    g.node("norm", "LayerNormalization", residual, scale, bias, axis=-1, epsilon=EPSILON)
    return {
        "layer_norm": lambda torch, x, y, scale, bias: torch.layer_norm(x + y, [width], scale, bias, EPSILON)
    }


@row(sizes=(2048, 1024), ragged=(2053, 1021))
def rmsnorm_gate(g: GraphBuilder, rows: int, width: int) -> TorchForms:
    x, y = g.input("x", g.normal(rows, width)), g.input("y", g.normal(rows, width))
    scale = g.weight("scale", g.normal(width))
    square = g.node("square", "Pow", x, 2.0)
    mean = g.node("mean", "ReduceMean", square, [-1], keepdims=1)
    rms = g.node("rms", "Sqrt", g.node("stabilised", "Add", mean, EPSILON))
    scaled = g.node("scaled", "Mul", g.node("norm", "Div", x, rms), scale)
    silu = g.node("silu", "Mul", y, g.node("sigmoid", "Sigmoid", y))
    g.node("gated", "Mul", scaled, silu)
    return {
        "rms_norm": lambda torch, x, y, scale: (
            torch.rms_norm(x, [width], scale, EPSILON) * torch.nn.functional.silu(y)
        )
    }


@row(sizes=(1024, 1024, 16), ragged=(1021, 1031, 19))
def nearest(g: GraphBuilder, query_count: int, point_count: int, dimensions: int) -> TorchForms:
    queries = g.input("queries", g.normal(query_count, dimensions))
    points = g.input("points", g.normal(point_count, dimensions))
    each_query = g.node("each_query", "Unsqueeze", queries, [1])
    each_point = g.node("each_point", "Unsqueeze", points, [0])
    difference = g.node("difference", "Sub", each_query, each_point)
    square = g.node("square", "Mul", difference, difference)
    distance = g.node("distance", "ReduceSum", square, [2], keepdims=0)
    g.node("least", "ReduceMin", distance, [1], keepdims=0)
    return {
        "plain": lambda torch, queries, points: (queries[:, None] - points[None]).square().sum(2).amin(1),
        "cdist": lambda torch, queries, points: torch.cdist(queries, points).amin(1).square(),
    }


@row(sizes=(512, 8192), ragged=(509, 8191))
def soft_cross_entropy(g: GraphBuilder, rows: int, classes: int) -> TorchForms:
    x = g.input("x", g.normal(rows, classes))
    target = g.input("target", g.random.dirichlet(np.ones(classes), rows).astype(np.float32))
    log_probability = g.node("log_probability", "LogSoftmax", x, axis=1)
    weighted = g.node("weighted", "Mul", log_probability, target)
    g.node("loss", "Neg", g.node("total", "ReduceSum", weighted, [1], keepdims=0))
    return {
        "cross_entropy": lambda torch, x, target: torch.nn.functional.cross_entropy(
            x, target, reduction="none"
        )
    }


@row(sizes=(256, 256, 256), ragged=(251, 263, 257))
def costly_producer(g: GraphBuilder, rows: int, columns: int, depth: int) -> TorchForms:
    x = g.input("x", g.normal(rows, depth))
    w = g.weight("w", g.normal(columns, depth))
    costly = g.node("erf", "Erf", g.node("tanh", "Tanh", g.node("exp", "Exp", x)))
    each_row = g.node("each_row", "Unsqueeze", costly, [1])
    each_column = g.node("each_column", "Unsqueeze", w, [0])
    g.node("largest", "ReduceMax", g.node("pairs", "Add", each_row, each_column), [2], keepdims=0)
    return {"plain": lambda torch, x, w: (x.exp().tanh().erf()[:, None] + w[None]).amax(2)}
