"""The sparse matrices of a graph, and what they require of the arguments that give their structure."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tuner.errors import InputError
from tuner.graph.graph import Graph, Operation
from tuner.graph.operators.rules import WIDE_INTEGERS
from tuner.graph.operators.sparse import block_shape
from tuner.graph.structure_fault import structure_fault
from tuner.graph.tensor import Array, Tensor

Requirement = dict[str, str | int]
"""Plain data, as a bundle's manifest holds it."""


@dataclass(frozen=True)
class Compressed:
    """The matrix of one `sparse_dense`. Its tensors are traced back through reshapes and integer casts."""

    operation: Operation
    indices: Tensor
    indptr: Tensor
    columns: int
    """Of blocks, in BSR."""


def compressed_matrices(graph: Graph) -> list[Compressed]:
    matrices = []
    origins: dict[Tensor, Tensor] = {}
    for operation in graph.operations:
        match operation.operator, [origins.get(tensor, tensor) for tensor in operation.inputs]:
            case "sparse_dense", [dense, data, indices, indptr]:
                matrices.append(
                    Compressed(operation, indices, indptr, dense.shape[1] // block_shape(data)[1])
                )
            case _, [source] if _keeps_integers(operation):
                origins[operation.outputs[0]] = source
    return matrices


def requirements(graph: Graph) -> dict[Tensor, list[Requirement]]:
    found: dict[Tensor, list[Requirement]] = {}
    for matrix in compressed_matrices(graph):
        found.setdefault(matrix.indptr, []).append({"role": "indptr", "entries": matrix.indices.elements})
        found.setdefault(matrix.indices, []).append({"role": "indices", "columns": matrix.columns})
    return found


def check_structure(graph: Graph, values: Mapping[str, Array]) -> None:
    """Raises InputError unless the structure is valid, as far as `values` and filled tensors give it."""
    for tensor, required in requirements(graph).items():
        value = values.get(tensor.name) if tensor.fill is None else np.broadcast_to(tensor.fill, tensor.shape)
        for requirement in required if value is not None else ():
            if fault := structure_fault(value, requirement):
                raise InputError(
                    f"{'input' if tensor in graph.inputs else 'constant'} {tensor.name!r}: {fault}"
                )


def _keeps_integers(operation: Operation) -> bool:
    return all(tensor.dtype in WIDE_INTEGERS for tensor in (*operation.inputs, *operation.outputs)) and (
        operation.operator == "cast" or all(stage.viewed for stage in operation.stages)
    )
