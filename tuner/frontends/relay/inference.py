"""The shape of a weight that the text does not give, from the operator that uses it."""

from collections.abc import Mapping, Sequence
from typing import Any

from tuner.graph.operators.rules import dimension, dimensions, listed
from tuner.graph.tensor import Tensor

Sizes = Sequence[int | None]
"""With None for each size that the use leaves open."""

MOVES = ("reshape", "transpose", "expand_dims")
"""What importers do to a weight on the way to its use."""

_PER_CHANNEL = (
    "nn.bias_add",
    "nn.prelu",
    "nn.batch_norm",
    "nn.layer_norm",
    "nn.instance_norm",
    "nn.group_norm",
)


def weight_shape(operator: str, x: Tensor, attributes: Mapping[str, Any]) -> Sizes | None:
    """Of an operand after the first, `x`."""
    match operator:
        case _ if operator in _PER_CHANNEL:
            return [x.shape[dimension(attributes["axis"], x.rank)]]
        case "nn.pad":
            return []
        case "nn.dense" if x.rank:
            return [attributes["units"], x.shape[-1]]
        case "nn.matmul" | "nn.batch_matmul" if x.rank >= 2:
            matrix = [x.shape[-2 if attributes["transpose_a"] else -1], attributes.get("units")]
            batch = x.shape[:-2] if operator == "nn.batch_matmul" else ()
            return [*batch, *matrix[:: -1 if attributes["transpose_b"] else 1]]
        case "nn.conv1d" | "nn.conv2d":
            return _filter_shape(x, "W" if operator == "nn.conv1d" else "HW", attributes)
    return None


def _filter_shape(x: Tensor, space: str, attributes: Mapping[str, Any]) -> Sizes | None:
    data, kernel, groups = attributes["data_layout"], attributes["kernel_layout"], attributes["groups"]
    if sorted(data) != sorted(f"NC{space}") or sorted(kernel) != sorted(f"OI{space}") or x.rank != len(data):
        return None
    channels, filters = x.shape[data.index("C")], attributes["channels"]
    taps = list(listed(attributes["kernel_size"] or []))
    sizes = dict(zip(space, taps * len(space) if len(taps) == 1 else taps, strict=False))
    if groups == channels > 1 and kernel == "HWOI" and filters:  # depthwise, as TensorFlow has it
        sizes |= {"O": channels, "I": filters // channels}
    else:
        sizes |= {"O": filters, "I": channels // groups}
    return [sizes.get(letter) for letter in kernel]


def shape_before(operator: str, attributes: Mapping[str, Any], result: Sizes | None) -> Sizes | None:
    """Of the operand of one of the `MOVES`, from what is known of its result."""
    match operator:
        case "reshape":  # any shape of that size would do, and a bias has no sizes of 1
            sizes = [None if size == -1 else size for size in listed(attributes["newshape"])]
            if result is not None and len(result) == len(sizes):
                sizes = [
                    size if size and size > 0 else found for size, found in zip(sizes, result, strict=True)
                ]
            is_told = all(size is None or size > 0 for size in sizes)
            return ([size for size in sizes if size != 1] or [1]) if is_told else None
        case "transpose":
            order = attributes["axes"] or list(reversed(range(len(result or ()))))
            places = dimensions(order, len(order))
            if result is None or len(result) != len(order):
                return [None] * len(order) or None
            return [result[places.index(d)] for d in range(len(order))]
        case "expand_dims" if result is not None and (count := attributes["num_newaxis"]) <= len(result):
            first = dimension(attributes["axis"], len(result) - count + 1)
            return [*result[:first], *result[first + count :]]
    return None
