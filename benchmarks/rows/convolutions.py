"""Graphs of convolutions, all in NCHW."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.builder import GraphBuilder
from benchmarks.rows.reductions import EPSILON
from benchmarks.workload import Forms, Prepared, row


@row(
    cpu=((3, 64, 56, 56, 64, 64), (3, 61, 53, 59, 67, 62)),
    cuda=((32, 64, 56, 56, 64, 64), (31, 61, 53, 59, 67, 62)),
    memory_bound=False,
)
def conv_relu_conv(
    g: GraphBuilder, batch: int, channels: int, height: int, width: int, hidden: int, filters: int
) -> Forms:
    x = g.input("x", g.normal(batch, channels, height, width))
    w1, w2 = g.weight("w1", g.layer(hidden, channels, 3, 3)), g.weight("w2", g.layer(filters, hidden, 3, 3))
    g.node("second", "Conv", g.node("relu", "Relu", g.node("first", "Conv", x, w1)), w2)

    def plain(torch: Any, x: Any, w1: Any, w2: Any) -> Any:
        return torch.conv2d(torch.conv2d(x, w1).relu_(), w2)

    return Forms(
        torch={"plain": plain, "channels_last": channels_last(plain)},
        array=lambda xp, special, x, w1, w2: _conv(xp, xp.maximum(_conv(xp, x, w1), 0), w2),
    )


@row(
    cpu=((8, 3, 224, 224, 64), (7, 3, 221, 227, 61)),
    cuda=((32, 3, 224, 224, 64), (31, 3, 221, 227, 61)),
    memory_bound=False,
)
def conv_bn_relu(g: GraphBuilder, batch: int, channels: int, height: int, width: int, filters: int) -> Forms:
    x = g.input("x", g.normal(batch, channels, height, width))
    w = g.weight("w", g.layer(filters, channels, 7, 7))
    moments = [g.weight(name, g.normal(filters)) for name in ("scale", "bias", "mean")]
    variance = g.weight("variance", g.random.uniform(0.5, 1.5, filters).astype(np.float32))
    conv = g.node("conv", "Conv", x, w, strides=[2, 2], pads=[3] * 4)
    g.node("relu", "Relu", g.node("norm", "BatchNormalization", conv, *moments, variance, epsilon=EPSILON))

    def fold(xp: Any, w: Any, scale: Any, bias: Any, mean: Any, variance: Any) -> list[Any]:
        factor = scale / xp.sqrt(variance + EPSILON)
        return [w * factor[:, None, None, None], bias - mean * factor]

    def folded(torch: Any, x: Any, w: Any, bias: Any) -> Any:
        return torch.conv2d(x, w, bias, stride=2, padding=3).relu_()

    def array(xp: Any, special: Any, x: Any, *weights: Any) -> Any:
        w, bias = fold(xp, *weights)
        return xp.maximum(_conv(xp, x, w, stride=2, pad=3) + bias[:, None, None], 0)

    return Forms(
        torch={"folded": Prepared(fold, folded), "channels_last": channels_last(folded, fold)}, array=array
    )


@row(
    cpu=((1, 24, 56, 56, 144), (1, 23, 53, 59, 139)),
    cuda=((32, 24, 56, 56, 144), (31, 23, 53, 59, 139)),
    memory_bound=False,
)
def inverted_residual(
    g: GraphBuilder, batch: int, channels: int, height: int, width: int, hidden: int
) -> Forms:
    def conv(name: str, x: str, *shape: int, **attributes: Any) -> str:
        w, bias = g.weight(f"{name}_w", g.layer(*shape)), g.weight(f"{name}_bias", g.normal(shape[0]))
        return g.node(name, "Conv", x, w, bias, **attributes)

    x = g.input("x", g.normal(batch, channels, height, width))
    wide = g.node("wide", "Clip", conv("expand", x, hidden, channels, 1, 1), 0.0, 6.0)
    depthwise = conv("depthwise", wide, hidden, 1, 3, 3, group=hidden, pads=[1] * 4)
    mixed = g.node("mixed", "Clip", depthwise, 0.0, 6.0)
    g.node("residual", "Add", conv("project", mixed, channels, hidden, 1, 1), x)

    def plain(torch: Any, x: Any, w1: Any, b1: Any, w2: Any, b2: Any, w3: Any, b3: Any) -> Any:
        relu6 = torch.nn.functional.relu6
        wide = relu6(torch.conv2d(x, w1, b1), inplace=True)
        mixed = relu6(torch.conv2d(wide, w2, b2, padding=1, groups=hidden), inplace=True)
        return torch.conv2d(mixed, w3, b3).add_(x)

    def array(xp: Any, special: Any, x: Any, w1: Any, b1: Any, w2: Any, b2: Any, w3: Any, b3: Any) -> Any:
        wide = (_conv(xp, x, w1) + b1[:, None, None]).clip(0, 6)
        depthwise = (_windows(xp, wide, 3, pad=1) * w2.reshape(hidden, 9, 1, 1)).sum(2)
        return _conv(xp, (depthwise + b2[:, None, None]).clip(0, 6), w3) + b3[:, None, None] + x

    return Forms(torch={"plain": plain, "channels_last": channels_last(plain)}, array=array)


def channels_last(
    run: Callable[..., Any], prepare: Callable[..., Any] = lambda torch, *weights: weights
) -> Prepared:
    """`run` in NHWC. Its time includes converting the input to that layout, and the output back."""

    def converted(torch: Any, tensor: Any) -> Any:
        return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor

    return Prepared(
        lambda torch, *weights: [converted(torch, weight) for weight in prepare(torch, *weights)],
        lambda torch, x, *weights: run(torch, converted(torch, x), *weights).contiguous(),
    )


def _conv(xp: Any, x: Any, w: Any, stride: int = 1, pad: int = 0) -> Any:
    """As one matrix product per image: CuPy has no convolution layer."""
    filters, _, size, _ = w.shape
    windows = x if (size, stride, pad) == (1, 1, 0) else _windows(xp, x, size, stride, pad)
    batch, *_, height, width = windows.shape
    product = w.reshape(filters, -1) @ windows.reshape(batch, -1, height * width)
    return product.reshape(batch, filters, height, width)


def _windows(xp: Any, x: Any, size: int, stride: int = 1, pad: int = 0) -> Any:
    """By image, channel, position in the window, row and column."""
    x = xp.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)]) if pad else x
    rows, columns = (extent - size + 1 for extent in x.shape[2:])
    shifted = [x[..., i : i + rows : stride, j : j + columns : stride] for i, j in np.ndindex(size, size)]
    return xp.stack(shifted, 2)
