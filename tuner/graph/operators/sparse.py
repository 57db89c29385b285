"""Products with a matrix in compressed rows. No structure, however wrong, can lead outside a tensor."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from tuner.errors import InputError
from tuner.graph.expr import Expr, const, load, lookup
from tuner.graph.index import Axis, Index, as_index
from tuner.graph.operators.draft import At, Draft
from tuner.graph.operators.registry import Meaning, operator
from tuner.graph.operators.rules import FLOATS, WIDE_INTEGERS, check_types, describe
from tuner.graph.reduction import Loop, Reduce, Steps, reducer_of
from tuner.graph.stage import Kind
from tuner.graph.tensor import Array, Shape, Tensor


@operator(Kind.outEWiseFusable)
def sparse_dense(
    draft: Draft, dense: Tensor, data: Tensor, indices: Tensor, indptr: Tensor, *, sparse_lhs: bool = False
) -> Meaning:
    """`dense @ S.T`, or with `sparse_lhs`, `S @ dense.T`. `data` is `[nnz]`, or `[blocks, rows, columns]`."""
    _check(dense, data, indices, indptr)
    height, width = block_shape(data)
    shape = ((indptr.elements - 1) * height, dense.shape[1])
    entry, k = Axis("entry", indices.elements), Axis("k", width)

    def formula(at: At) -> Expr:
        row, other = at if sparse_lhs else at[::-1]
        inside = k if width > 1 else as_index(0)
        column = lookup(load(indices, [entry]), shape[1] // width - 1) * width + inside
        term = load(data, (entry, row % height, inside)[: data.rank]) * load(dense, (other, column))
        return sum_over_row(indptr, row // height, entry, term, inner=[k] * (width > 1))

    def meaning(values: Array, *matrix: Array) -> Any:
        product = _matrix(shape, *matrix) @ values.T.astype(np.float64)
        return np.asarray(product if sparse_lhs else product.T, values.dtype)

    draft.output((shape[0], dense.shape[0]) if sparse_lhs else (dense.shape[0], shape[0]), formula)
    return meaning


def block_shape(data: Tensor) -> Shape:
    return data.shape[1:] or (1, 1)


def sum_over_row(indptr: Tensor, row: Index, entry: Axis, term: Expr, inner: Sequence[Axis] = ()) -> Expr:
    """`term` summed over the values of `entry` that `indptr` gives to `row`, and over all of `inner`."""
    if entry.extent == 0:
        return const(0, term.dtype)
    start, stop = (lookup(load(indptr, [row + end]), entry.extent) for end in (0, 1))
    loops = (Loop(entry, start, stop, Steps()), *map(Loop.over, inner))
    return Reduce(loops, reducer_of("add", term.dtype), (term,)).results[0]


def _check(dense: Tensor, data: Tensor, indices: Tensor, indptr: Tensor) -> None:
    check_types(FLOATS, dense, data)
    for tensor in (indices, indptr):
        check_types(WIDE_INTEGERS, tensor)
        if tensor.rank != 1:
            raise InputError(f"{describe(tensor)} must have one dimension")
    if dense.rank != 2:
        raise InputError(f"{describe(dense)} must have two dimensions")
    if data.rank not in (1, 3) or 0 in block_shape(data):
        raise InputError(
            f"{describe(data)} must be [entries], or [blocks, rows, columns] of non-empty blocks"
        )
    if data.shape[0] != indices.elements:
        raise InputError(f"{describe(indices)} must hold one index for each entry of {describe(data)}")
    if dense.shape[1] % block_shape(data)[1]:
        raise InputError(f"the blocks of {describe(data)} do not divide the rows of {describe(dense)}")
    if indptr.elements == 0:
        raise InputError(f"{describe(indptr)} must hold one more element than the matrix has rows")
    if indices.elements and (indptr.elements == 1 or dense.shape[1] == 0):
        raise InputError(f"{describe(data)} has entries, but the matrix has no rows or no columns")
    if indices.elements > np.iinfo(indptr.dtype.numpy).max:
        raise InputError(f"{describe(indptr)} cannot count {indices.elements} entries")


def _matrix(shape: Shape, data: Array, indices: Array, indptr: Array) -> Any:
    """Clamped as in a kernel: structure that the graph itself computes is never validated."""
    if not len(data):
        return sparse.csr_array(shape)
    blocks = np.asarray(data, np.float64).reshape(len(data), *data.shape[1:] or (1, 1))
    ends = np.clip(indptr.astype(np.int64), 0, len(data))
    lengths = np.maximum(np.diff(ends), 0)
    starts = np.concatenate([[0], np.cumsum(lengths)])
    entries = np.arange(starts[-1]) + np.repeat(ends[:-1] - starts[:-1], lengths)
    columns = np.clip(indices[entries].astype(np.int64), 0, shape[1] // blocks.shape[2] - 1)
    return sparse.bsr_array((blocks[entries], columns, starts), shape)
