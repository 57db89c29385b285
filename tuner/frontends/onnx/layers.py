"""What ONNX's products, convolutions, pools and norms of channels become."""

from collections.abc import Sequence

from onnx import TensorProto

from tuner.errors import InputError, UnsupportedError
from tuner.frontends.onnx.node import Node
from tuner.frontends.recipes import norms
from tuner.graph.operators.rules import FLOATS, check_types, describe
from tuner.graph.tensor import Tensor


def gemm(node: Node) -> None:
    node.emit("gemm", *node.operands, **gemm_attributes(node))


def gemm_attributes(node: Node) -> dict[str, object]:
    transpose_a, transpose_b = bool(node.take("transA")), bool(node.take("transB"))
    return {"transpose_a": transpose_a, "transpose_b": transpose_b, **node.take_all()}


def conv(node: Node) -> None:
    operator, attributes = convolution(node)
    node.emit(operator, *node.operands, **attributes)


def convolution(node: Node, weight: Tensor | None = None) -> tuple[str, dict[str, object]]:
    """Our operator and its attributes. The weight is the second operand, unless it is given."""
    taps = _taps(node, weight or node.operands[1])
    return f"conv{len(taps)}d", {"groups": node.take("group", 1), **_sliding(node, taps)}


def conv_transpose(node: Node) -> None:
    """The padding follows from the result's size, where that is given or `auto_pad` implies it."""
    taps, sizes = _taps(node, node.operands[1]), node.operands[0].shape[2:]
    rank, (mode, sliding) = len(taps), _stated_sliding(node, len(taps))
    extra, wanted = node.take("output_padding") or [0] * rank, node.take("output_shape")
    _check_length("output_padding", extra, rank)
    if min(*extra, *sliding["padding"]) < 0:
        raise InputError("pads and output_padding must not be negative")
    if wanted or mode.startswith("SAME"):
        slides = zip(sizes, taps, sliding["strides"], sliding["dilation"], extra, strict=True)
        whole = [(size - 1) * stride + (k - 1) * gap + 1 + more for size, k, stride, gap, more in slides]
        if not wanted:  # as in ONNX's shape inference, this padding is never negative
            wanted = [min(n * by, most) for n, by, most in zip(sizes, sliding["strides"], whole, strict=True)]
        wanted = wanted[2:] if len(wanted) == rank + 2 else wanted
        _check_length("output_shape", wanted, rank)
        sliding["padding"] = _shared_out([max(a - b, 0) for a, b in zip(whole, wanted, strict=True)], mode)
        extra = [more + max(b - a, 0) for more, a, b in zip(extra, whole, wanted, strict=True)]
    groups = node.take("group", 1)
    node.emit(f"conv{rank}d_transpose", *node.operands, groups=groups, output_padding=extra, **sliding)


def _taps(node: Node, weight: Tensor) -> list[int]:
    rank = _spatial_rank(node)
    taps = list(weight.shape[2:])
    if len(taps) != rank:
        raise InputError(f"the weight {describe(weight)} must have {rank + 2} dimensions, as the data has")
    if (stated := node.take("kernel_shape", taps)) != taps:
        raise InputError(f"kernel_shape {stated} is not that of {describe(weight)}")
    return taps


def max_pool(node: Node) -> None:
    if node.wanted_outputs > 1 and node.outputs[1] not in node.scope.unread:
        raise UnsupportedError("the output of indices")
    del node.outputs[1:]
    node.take("storage_order")  # it concerns the indices only
    _pool("max", node)


def average_pool(node: Node) -> None:
    counts_padding, dilations = bool(node.take("count_include_pad")), node.unread.get("dilations", [])
    if counts_padding and node.unread.get("ceil_mode") and len(dilations) == 3 and max(dilations) > 1:
        # ONNX's test of this counts what overhangs, and ONNX Runtime does not.
        raise UnsupportedError("ceil_mode with count_include_pad and dilations, in three dimensions")
    _pool("avg", node, count_include_pad=counts_padding)


def global_pool(name: str, reduction: str, node: Node) -> None:
    (x,) = node.operands
    if x.rank in (3, 4):
        node.emit(f"global_{name}_pool{x.rank - 2}d", x)
    else:
        node.emit(reduction, x, axis=list(range(2, x.rank)), keepdims=True)


def batch_norm(node: Node) -> None:
    """Before opset 14, asking for the running statistics is what selects training."""
    is_training = node.take("training_mode") or node.wanted_outputs > 1
    if any(map(node.is_read, range(1, len(node.outputs)))):
        raise UnsupportedError("the statistics of training mode")
    if not node.take("spatial", 1):
        raise UnsupportedError("spatial = 0")
    del node.outputs[1:]
    node.take("momentum")  # nothing is updated
    x, *statistics = node.operands
    if is_training:  # as exporters write the standardisation of a weight
        if x.rank < 2:
            raise UnsupportedError("training mode without an axis of channels")
        scale, bias, *_ = statistics
        over, epsilon = [d for d in range(x.rank) if d != 1], node.take("epsilon", 1e-5)
        norms.norm(node, x, (scale, bias), weighted=1, over=over, epsilon=epsilon)
    elif x.rank == 1:  # one channel
        column = node.step("expand_dims", x, axis=1)
        node.emit("squeeze", node.step("batch_norm", column, *statistics, **node.take_all()), axis=1)
    else:
        node.emit("batch_norm", x, *statistics, **node.take_all())


def instance_norm(node: Node) -> None:
    x, scale, bias = node.operands
    _check_channels(x, scale, bias)
    space, epsilon = list(range(2, x.rank)), node.take("epsilon", 1e-5)
    norms.norm(node, x, (scale, bias), weighted=1, over=space, epsilon=epsilon)


def group_norm(node: Node) -> None:
    """Before opset 21, the weights have one value for each group."""
    if node.take("stash_type", TensorProto.FLOAT) != TensorProto.FLOAT:
        raise UnsupportedError("stash_type must be float32")
    x, scale, bias = node.operands
    _check_channels(x, scale, bias)
    groups, space, epsilon = node.take("num_groups"), list(range(2, x.rank)), node.take("epsilon", 1e-5)
    norms.group_norm(
        node, x, (scale, bias), groups=groups, channels=1, over=space, epsilon=epsilon, may_share=True
    )


def lp_norm(node: Node) -> None:
    """A row of zeros stays one."""
    (x,), p = node.operands, node.take("p", 2)
    check_types(FLOATS, x)
    if p not in (1, 2):
        raise InputError(f"p is {p}, and must be 1 or 2")
    norm = node.step(f"l{p}_norm", x, axis=node.take("axis", -1), keepdims=True)
    node.emit("div", x, node.step("where", node.step("equal", norm, 0), 1, norm))


def _check_channels(x: Tensor, *weights: Tensor) -> None:
    check_types(FLOATS, x, *weights)
    if x.rank < 2:
        raise InputError(f"{describe(x)} has no channels")


def _pool(name: str, node: Node, **attributes: object) -> None:
    rank, taps = _spatial_rank(node), node.take("kernel_shape")
    ceil_mode = bool(node.take("ceil_mode"))
    _check_length("kernel_shape", taps, rank)
    if node.unread.get("auto_pad") not in (None, "", "NOTSET"):
        node.take("pads")  # ONNX Runtime lets a pool have both, and ignores these
    sliding = _sliding(node, taps)
    if not ceil_mode:
        _pad_to_one_window(node.operands[0].shape[2:], taps, **sliding)
    node.emit(
        f"{name}_pool{rank}d", *node.operands, pool_size=taps, ceil_mode=ceil_mode, **sliding, **attributes
    )


def _pad_to_one_window(
    sizes: Sequence[int], taps: Sequence[int], strides: list[int], padding: list[int], dilation: list[int]
) -> None:
    """ONNX rounds the count of steps toward zero, so a window may overhang all the data by less than a stride."""
    for d, size in enumerate(sizes):
        overhang = (taps[d] - 1) * dilation[d] + 1 - size - sum(padding[d :: len(sizes)])
        if 0 < overhang < strides[d]:
            padding[len(sizes) + d] += overhang


def _spatial_rank(node: Node) -> int:
    x = node.operands[0]
    if x.rank not in (3, 4, 5):
        raise UnsupportedError(
            f"only 1 to 3 spatial dimensions are supported, and {describe(x)} has {max(x.rank - 2, 0)}"
        )
    return x.rank - 2


def _sliding(node: Node, taps: Sequence[int]) -> dict[str, list[int]]:
    mode, sliding = _stated_sliding(node, len(taps))
    if mode.startswith("SAME"):
        slides = zip(node.operands[0].shape[2:], taps, sliding["strides"], sliding["dilation"], strict=True)
        totals = [max((k - 1) * dilation - (size - 1) % stride, 0) for size, k, stride, dilation in slides]
        sliding["padding"] = _shared_out(totals, mode)
    return sliding


def _shared_out(totals: Sequence[int], mode: str) -> list[int]:
    """The padding before each dimension, and then after."""
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return less + more if mode == "SAME_UPPER" else more + less


def _stated_sliding(node: Node, rank: int) -> tuple[str, dict[str, list[int]]]:
    """With the mode of `auto_pad`, which is not applied yet."""
    strides, dilations = (node.take(name) or [1] * rank for name in ("strides", "dilations"))
    pads, mode = node.take("pads") or [0] * (2 * rank), node.take("auto_pad") or "NOTSET"
    _check_length("strides", strides, rank)
    _check_length("dilations", dilations, rank)
    _check_length("pads", pads, 2 * rank)
    if min(*strides, *dilations) < 1:
        raise InputError(f"strides {strides} and dilations {dilations} must be positive")
    if mode not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise InputError(f"auto_pad {mode!r} must be NOTSET, VALID, SAME_UPPER or SAME_LOWER")
    if mode != "NOTSET" and any(pads):
        raise InputError(f"pads cannot be given with auto_pad {mode}")
    return mode, {"strides": strides, "padding": pads, "dilation": dilations}


def _check_length(attribute: str, values: Sequence[int], length: int) -> None:
    if len(values) != length:
        raise InputError(f"{attribute} {list(values)} must be a list of {length}")
