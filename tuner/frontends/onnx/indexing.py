"""What ONNX's operators on positions and blocks become."""

from collections.abc import Callable
from math import prod

import numpy as np

from tuner.errors import InputError, UnsupportedError
from tuner.frontends.onnx.node import Node
from tuner.graph.operators.rules import INTEGERS, check_types, describe
from tuner.graph.tensor import Tensor


def search(operator: str, node: Node) -> None:
    keepdims, last = bool(node.take("keepdims", 1)), bool(node.take("select_last_index"))
    node.emit(operator, *node.operands, axis=node.take("axis", 0), keepdims=keepdims, last=last)


def cumsum(node: Node) -> None:
    exclusive, reverse = bool(node.take("exclusive")), bool(node.take("reverse"))
    node.emit("cumsum", node.operands[0], axis=_integer(node, 1), exclusive=exclusive, reverse=reverse)


def trilu(node: Node) -> None:
    node.emit("trilu", node.operands[0], k=_integer(node, 1), upper=bool(node.take("upper", 1)))


def nonzero(node: Node) -> None:
    """Exporters for opsets without Range write one as the non-zeros of a row of ones."""
    (x,) = node.operands
    if not (x.rank and node.scope.is_literal(x)):
        raise UnsupportedError("an operand that is not a small constant")
    node.scope.constant(node.outputs[0], np.array(np.nonzero(node.value(x)), np.int64))


def gather_nd(node: Node) -> None:
    """The indexed axes become one, and each tuple of indices its place along that."""
    x, indices = node.operands
    check_types(INTEGERS, indices)
    if node.take("batch_dims"):
        raise UnsupportedError("batch_dims")
    if not (indices.rank and 1 <= (depth := indices.shape[-1]) <= x.rank):
        raise InputError(f"{describe(indices)} does not hold indices of {describe(x)}")
    sizes = np.array(x.shape[:depth], indices.dtype.numpy)
    strides = np.array([prod(x.shape[d + 1 : depth]) for d in range(depth)], indices.dtype.numpy)
    from_start = node.step("mod", indices, node.table("sizes", sizes))
    places = node.step("sum", node.step("mul", from_start, node.table("strides", strides)), axis=-1)
    node.emit("gather", node.step("reshape", x, shape=[prod(x.shape[:depth]), *x.shape[depth:]]), places)


def blocks(rearrange: Callable[..., Tensor], node: Node) -> None:
    (x,), size, mode = node.operands, node.take("blocksize"), node.take("mode", "DCR")
    if x.rank != 4 or size < 1 or mode not in ("DCR", "CRD"):
        raise InputError(f"{describe(x)} has no blocks of size {size} in mode {mode!r}")
    rearrange(node, x, size, channels_first=mode == "CRD")


def _integer(node: Node, position: int) -> int:
    values: list[int] | None = node.integers(position)
    if values is not None and len(values) != 1:
        raise InputError(f"input {position} must be one integer")
    return values[0] if values else 0
