"""ONNX graphs that use their sizes in each of the ways that models do. `b` and `n` are the dimensions."""

import numpy as np
import onnx
from onnx import numpy_helper

import tuner
from tuner.ranges.ranged import Ranged

SIZE = """
    shape = Shape(x)
    one = Constant<value = int64 {1}>()
    zero = Constant<value = int64 {0}>()
    n = Gather(shape, one)
"""
GRAPHS = {
    "softmax": ("float[b,n] x", "y = Softmax(x)"),
    "log softmax down columns": ("float[b,n,3] x", "y = LogSoftmax<axis=1>(x)"),
    "mean and maximum": (
        "float[b,n,5] x",
        "m = ReduceMean<axes=[0,1]>(x) t = ReduceMax<axes=[1]>(x) y = Add(m, t)",
    ),
    "argmin": ("float[b,n] x", "y = ArgMin<axis=1>(x)"),
    "layer norm along the length": (
        "float[b,n] x",
        f"{SIZE} g = Constant<value = float[1] {{2}}>() y = LayerNormalization(x, g)",
    ),
    "cumulative sum from the end": ("float[b,n] x", f"{SIZE} y = CumSum<reverse=1>(x, one)"),
    "long cumulative sum": (
        "float[b,n] x",
        f"{SIZE} t = Concat<axis=1>(x, x, x) y = CumSum<exclusive=1>(t, one)",
    ),
    "attention": (
        "float[b,n,32] x",
        "k = MatMul(x, w32) t = Transpose<perm=[0,2,1]>(k) s = MatMul(x, t) p = Softmax(s) y = MatMul(p, k)",
    ),
    "product over the length": ("float[b,n,32] x", "t = Transpose<perm=[0,2,1]>(x) y = MatMul(t, x)"),
    "padded convolutions": (
        "float[b,4,n] x",
        "c = Conv<pads=[1,1], strides=[2]>(x, w443) r = Exp(c) y = Conv<pads=[1,1], strides=[2]>(r, w443)",
    ),
    "transposed convolutions": (
        "float[b,4,n] x",
        "c = ConvTranspose<pads=[1,0], strides=[2]>(x, w443) r = Tanh(c)"
        " y = ConvTranspose<pads=[1,1], strides=[3], output_padding=[1]>(r, w443)",
    ),
    "upsampling by whole periods": (
        "float[b,16,n] x",
        "c = ConvTranspose<pads=[2,2], strides=[4]>(x, w16x8) r = Tanh(c) y = Conv<pads=[4,3]>(r, w16x8)",
    ),
    "cubic resizing": (
        "float[b,4,n] x",
        's = Constant<value = float[3] {1, 1, 2}>() y = Resize<mode="cubic">(x, "", s)',
    ),
    "pools": (
        "float[b,4,n] x",
        "m = MaxPool<kernel_shape=[3], pads=[1,1]>(x) a = AveragePool<kernel_shape=[3], pads=[1,1]>(m)"
        " y = GlobalAveragePool(a)",
    ),
    "last row": ("float[b,n,5] x", "last = Constant<value = int64 {-1}>() y = Gather<axis=1>(x, last)"),
    "slice from the end, reversed": (
        "float[b,n,5] x",
        "s = Constant<value = int64[1] {-1}>() e = Constant<value = int64[1] {-99999}>()"
        " a = Constant<value = int64[1] {1}>() y = Slice(x, s, e, a, s)",
    ),
    "concatenation": ("float[b,n,5] x, float[b,2,5] z", "c = Concat<axis=1>(x, z, x) y = Softmax<axis=1>(c)"),
    "edge padding": ("float[b,n] x", 'p = Constant<value = int64[4] {0,1,0,2}>() y = Pad<mode="edge">(x, p)'),
    "rows flattened and back": (
        "float[b,n,32] x",
        "shape = Shape(x) f = Flatten<axis=2>(x) d = MatMul(f, w32) y = Reshape(d, shape)",
    ),
    "arithmetic on the size": ("float[b,n] x", f"{SIZE} f = Cast<to=1>(n) y = Div(x, f)"),
    "positions after a cache": (
        "float[b,n] x",
        f"{SIZE} end = Add(n, n) r = Range(n, end, one) f = Cast<to=1>(r) y = Add(x, f)",
    ),
    "positions in a table": (
        "float[b,n,32] x",
        f"{SIZE} r = Range(zero, n, one) p = Gather(table, r) y = Add(x, p)",
    ),
    "flat indices of items and positions": (
        "float[b,n] x",
        f"{SIZE} b = Gather(shape, zero) items = Range(zero, b, one) places = Range(zero, n, one)"
        " a = Constant<value = int64[1] {1}>() column = Unsqueeze(items, a) starts = Mul(column, n)"
        " i = Add(starts, places) f = Flatten<axis=2>(x) y = Gather(f, i)",
    ),
    "computed indices": (
        "int64[b,n] x",
        f"{SIZE} a = Abs(x) i = Add(a, one) r = Gather(table, i) y = ReduceMax<axes=[1]>(r)",
    ),
}
_WEIGHTS = {"w32": (32, 32), "w1024": (32, 1024), "w443": (4, 4, 3), "w16x8": (16, 16, 8), "table": (200, 32)}


def model_of(inputs, body):
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 17]> g ({inputs}) => (y) {{ {body} }}'
    )
    random = np.random.default_rng(0)
    for name, shape in _WEIGHTS.items():
        weight = random.standard_normal(shape, np.float32) / 5
        model.graph.initializer.extend([numpy_helper.from_array(weight, name)] * (name in body))
    return model.SerializeToString()


def ranged_of(inputs, body, **dims):
    return Ranged(tuner.load_graph(model_of(inputs, body), dims=dims))
