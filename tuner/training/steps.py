"""What a drawn graph is made of: each step takes the latest tensor, and adds one or a few operators."""

from collections.abc import Callable

from tuner.graph.tensor import Tensor
from tuner.training.drawing import Drawing, require

Step = Callable[[Drawing, Tensor], Tensor]

_REDUCTIONS = ("sum", "sum", "mean", "max", "max", "min", "sum_square", "l2_norm", "log_sum_exp")


def activation(d: Drawing, x: Tensor) -> Tensor:
    name = d.pick(["relu", "relu", "relu", "clip", "abs", "leaky_relu", "square", "hard_swish"])
    return d.add("clip", x, 0.0, 6.0) if name == "clip" else d.add(name, x)


def costly(d: Drawing, x: Tensor) -> Tensor:
    for _ in range(d.pick([1, 1, 1, 1, 2, 3])):
        x = d.add(
            d.pick(["gelu", "gelu", "tanh", "sigmoid", "silu", "erf", "sigmoid", "mish", "softplus"]), x
        )
    return d.add("exp", d.add("tanh", x)) if d.maybe(0.1) else x


def combination(d: Drawing, x: Tensor) -> Tensor:
    """With a number, a bias, a tensor that is broadcast, or one of the same shape."""
    broadcast = [size if d.maybe(0.5) else 1 for size in x.shape]
    others: list[Callable[[], Tensor | float]] = [
        lambda: 0.25,
        lambda: d.weight(*x.shape[-1:]),
        lambda: d.input(*broadcast),
        *[lambda: d.input(*x.shape)] * 3,
    ]
    other = d.pick(others)
    return d.add(d.pick(["add", "add", "mul", "sub", "maximum"]), x, other())


def residual(d: Drawing, x: Tensor) -> Tensor:
    alike = [tensor for tensor in d.earlier if tensor.shape == x.shape and tensor != x]
    return d.add("add", x, alike[0] if alike else d.input(*x.shape))


def gate(d: Drawing, x: Tensor) -> Tensor:
    return d.add("mul", x, d.add(d.pick(["sigmoid", "silu", "gelu"]), d.input(*x.shape)))


def mask(d: Drawing, x: Tensor) -> Tensor:
    return d.add("where", d.input(*x.shape[-2:], dtype="bool"), x, -100.0)


def normalisation(d: Drawing, x: Tensor) -> Tensor:
    axis = _long_axis(d, x)
    name = d.pick(["softmax", "softmax", "softmax", "log_softmax", "layer_norm", "layer_norm", "rms_norm"])
    weights = {"layer_norm": 2, "rms_norm": 1}.get(name, 0) * (axis == x.rank - 1)
    return d.add(name, x, *[d.weight(x.shape[axis]) for _ in range(weights)], axis=axis)


def row_normalisation(d: Drawing, x: Tensor) -> Tensor:
    require(x.rank and x.shape[-1] >= 8)
    name = d.pick(["softmax", "log_softmax", "layer_norm", "layer_norm", "rms_norm"])
    weights = {"layer_norm": 2, "rms_norm": 1}.get(name, 0)
    return d.add(name, x, *[d.weight(x.shape[-1]) for _ in range(weights)])


def softmax(d: Drawing, x: Tensor) -> Tensor:
    return d.add("softmax", x)


def scores(d: Drawing, x: Tensor) -> Tensor:
    """Of each row against each of some keys."""
    keys = x.shape[-2] if d.maybe(0.6) else d.size(16, 1024)
    y = d.add("matmul", x, d.input(*x.shape[:-2], keys, x.shape[-1]), transpose_b=True)
    return d.add("mul", y, 0.125) if d.maybe(0.5) else y


def mixing(d: Drawing, x: Tensor) -> Tensor:
    """Rows as the weights of some values."""
    return d.add("matmul", x, d.input(*x.shape[:-2], x.shape[-1], d.size(16, 128)))


def reduction(d: Drawing, x: Tensor) -> Tensor:
    if d.maybe(0.05):
        return d.add("cast", d.add("argmax", x, axis=_long_axis(d, x)), to=d.dtype)
    return d.add(d.pick(_REDUCTIONS), x, axis=_some_axes(d, x), keepdims=d.maybe(0.3))


def centring(d: Drawing, x: Tensor) -> Tensor:
    """A reduction whose result goes back over its operand. All of it is needed before any can be used."""
    statistic = d.add(d.pick(["mean", "max", "l2_norm"]), x, axis=_some_axes(d, x), keepdims=True)
    if d.maybe(0.3):
        statistic = d.add("sigmoid", statistic)
    return d.add(d.pick(["sub", "mul"]), x, statistic)


def side_output(d: Drawing, x: Tensor) -> Tensor:
    """Another reader, whose loops need not suit those of the next step."""
    side = d.pick([reduction, reduction, reduction, transposition, costly, None])
    d.side_outputs.append(side(d, x) if side else x)
    return d.pick([reduction, reduction, normalisation, activation, dense])(d, x)


def transposition(d: Drawing, x: Tensor) -> Tensor:
    order = d.chance.sample(range(x.rank), x.rank)
    require(order != sorted(order))
    return d.add("transpose", x, perm=order)


def reshaping(d: Drawing, x: Tensor) -> Tensor:
    """Merges two axes or splits one, and moves the result so that no view can stand for it."""
    axis, shape = _long_axis(d, x), list(x.shape)
    if d.maybe(0.5) and axis:
        x = d.add("transpose", x, perm=d.chance.sample(range(x.rank), x.rank))
        return d.add("reshape", x, shape=[*x.shape[: axis - 1], -1, *x.shape[axis + 1 :]])
    factors = [n for n in (2, 3, 4, 8, 12, 16, 64) if shape[axis] % n == 0 and n < shape[axis]]
    require(factors and x.rank < 4)
    shape[axis : axis + 1] = d.chance.sample([d.pick(factors), -1], 2)
    return transposition(d, d.add("reshape", x, shape=shape))


def slicing(d: Drawing, x: Tensor) -> Tensor:
    axis = _long_axis(d, x)
    size = x.shape[axis]
    start, stop, step = d.pick(
        [(0, size // 2, 1), (1, None, 1), (0, None, 2), (1, None, 3), (None, None, -1)]
    )
    return d.add("slice", x, starts=[start], stops=[stop], steps=[step], axis=[axis])


def padding(d: Drawing, x: Tensor) -> Tensor:
    require(x.rank and min(x.shape[-2:]) > 3)
    pads = [[d.pick([1, 1, 2, 3])] * 2 if axis >= x.rank - 2 else [0, 0] for axis in range(x.rank)]
    return d.add("pad", x, pads=pads, mode=d.pick(["constant", "constant", "constant", "edge", "reflect"]))


def joining(d: Drawing, x: Tensor) -> Tensor:
    axis = _long_axis(d, x)
    shapes = (
        [d.size(size / 4, 2 * size) if n == axis else size for n, size in enumerate(x.shape)]
        for _ in range(d.pick([1, 1, 2, 3]))
    )
    return d.add("concat", x, *[d.input(*shape) for shape in shapes], axis=axis)


def gathering(d: Drawing, x: Tensor) -> Tensor:
    axis = d.pick([0, _long_axis(d, x)])
    require(x.shape[axis] > 1)
    count = d.size(x.shape[axis] / 8, 16 * x.shape[axis])
    bag = [d.size(2, 32)] * (x.rank < 3 and d.maybe(0.4))
    return d.add("gather", x, d.input(count, *bag, dtype="int64"), axis=axis)


def pairing(d: Drawing, x: Tensor) -> Tensor:
    """Each row or element against each of another tensor's, so that it is read many times."""
    require(0 < x.rank < 4)
    place = d.pick(range(x.rank + 1))
    spread = d.add("expand_dims", x, axis=place)
    shape = [size if axis > place or d.maybe(0.3) else 1 for axis, size in enumerate(spread.shape)]
    shape[place] = d.size(4, 1024)
    pairs = d.add(d.pick(["add", "sub", "mul"]), spread, d.input(*shape))
    if d.maybe(0.3):
        return pairs
    return reduction(d, d.add(d.pick(["square", "abs", "tanh"]), pairs) if d.maybe(0.5) else pairs)


def dense(d: Drawing, x: Tensor) -> Tensor:
    require(x.rank and x.shape[-1] >= 8)
    shape = d.size(max(x.shape[-1] / 16, 8), min(16 * x.shape[-1], 4096)), x.shape[-1]
    require(shape[0] * shape[1] < 1 << 23)
    is_pruned = d.dtype == "float32" and min(shape) >= 64 and d.maybe(0.12)
    weight = d.pruned_weight(shape) if is_pruned else d.weight(*shape)
    return d.add("dense", x, weight, *[d.weight(shape[0])] * d.maybe(0.6))


def product(d: Drawing, x: Tensor) -> Tensor:
    """With an input, on either side, or with itself."""
    require(x.rank >= 2 and min(x.shape[-2:]) >= 4)
    batch, size = x.shape[:-2], d.size(8, 1024)
    match d.pick(["left", "left", "left", "transposed", "right", "right", "itself"]):
        case "left":
            y = d.add("matmul", x, d.input(*batch, x.shape[-1], size))
        case "transposed":
            y = d.add("matmul", x, d.input(*batch, size, x.shape[-1]), transpose_b=True)
        case "right":
            y = d.add("matmul", d.input(*batch, size, x.shape[-2]), x)
        case _:
            y = d.add("matmul", x, x, **{d.pick(["transpose_a", "transpose_b"]): True})
    return d.add("mul", y, 0.125) if d.maybe(0.2) else y


def convolution(d: Drawing, x: Tensor) -> Tensor:
    require(x.rank == 4)
    channels, window = x.shape[1], d.pick([1, 1, 1, 3, 3, 3, 3, 5, 7] if x.shape[1] > 4 else [3, 5, 7])
    groups = d.pick([1] * 7 + [n for n in (4,) if channels % n == 0])
    filters = groups * d.size(max(channels / 6, 8) / groups, min(max(6 * channels, 96), 512) / groups)
    return _convolved(d, x, filters, window, groups)


def depthwise(d: Drawing, x: Tensor) -> Tensor:
    require(x.rank == 4 and x.shape[1] >= 8)
    return _convolved(d, x, x.shape[1], d.pick([3, 3, 3, 5, 7]), x.shape[1])


def pooling(d: Drawing, x: Tensor) -> Tensor:
    require(x.rank == 4)
    if d.maybe(0.2):
        return d.add("global_avg_pool2d", x)
    window, stride, pad = d.pick([(2, 2, 0), (3, 2, 1), (3, 2, 0), (3, 1, 1), (5, 1, 2)])
    return d.add(d.pick(["max_pool2d", "avg_pool2d"]), x, pool_size=window, strides=stride, padding=pad)


def batch_norm(d: Drawing, x: Tensor) -> Tensor:
    require(x.rank == 4)
    return d.add("batch_norm", x, *[d.weight(x.shape[1]) for _ in range(4)])


def upsampling(d: Drawing, x: Tensor) -> Tensor:
    require(x.rank == 4)
    batch, channels, height, width = x.shape
    cells = d.add("reshape", x, shape=[batch, channels, height, 1, width, 1])
    doubled = d.add("broadcast_to", cells, shape=[batch, channels, height, 2, width, 2])
    return d.add("reshape", doubled, shape=[batch, channels, 2 * height, 2 * width])


def quantising(d: Drawing, x: Tensor) -> Tensor:
    return d.add("quantize", x, d.number(1 / 32), d.number(128, "uint8"))


def dequantising(d: Drawing, x: Tensor) -> Tensor:
    return d.add("dequantize", x, d.number(1 / 32), d.number(128, "uint8"))


def integer_dense(d: Drawing, x: Tensor) -> Tensor:
    terms = x.shape[-1]
    weight = d.weight(terms, d.size(max(terms / 8, 16), min(8 * terms, 4096)), dtype="int8")
    return _rescaled(d, d.add("matmul_integer", x, weight, d.number(128, "uint8")), terms)


def integer_convolution(d: Drawing, x: Tensor) -> Tensor:
    channels, window = x.shape[1], d.pick([1, 1, 3])
    weight = d.weight(d.size(max(channels / 4, 16), 4 * channels), channels, window, window, dtype="int8")
    sums = d.add("conv2d_integer", x, weight, d.number(128, "uint8"), padding=window // 2)
    return _rescaled(d, sums, channels * window**2)


def _rescaled(d: Drawing, sums: Tensor, terms: int) -> Tensor:
    """To about the size of a float layer's results, given weights that use all their levels."""
    return d.add("dequantize", sums, d.number(terms**-0.5 / (32 * 64)))


def _convolved(d: Drawing, x: Tensor, filters: int, window: int, groups: int) -> Tensor:
    dilation = d.pick([1] * 9 + [2])
    return d.add(
        "conv2d",
        x,
        d.weight(filters, x.shape[1] // groups, window, window),
        *[d.weight(filters)] * d.maybe(0.5),
        strides=d.pick([1, 1, 1, 2]),
        padding=dilation * (window // 2) * d.maybe(0.75),
        dilation=dilation,
        groups=groups,
    )


def _long_axis(d: Drawing, x: Tensor) -> int:
    """The last, as often as not."""
    axes = [axis for axis, size in enumerate(x.shape) if size >= 4]
    require(axes)
    return axes[-1] if d.maybe(0.4) else d.pick(axes)


def _some_axes(d: Drawing, x: Tensor) -> list[int]:
    axis = _long_axis(d, x)
    return d.pick([[axis]] * 5 + [list(range(axis, x.rank)), list(range(axis + 1)), list(range(x.rank))])
