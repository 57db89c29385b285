"""Refuses what this machine could not hold, before anything is allocated."""

from collections.abc import Iterable

from tuner.errors import InputError
from tuner.fusion.dataflow import Dataflow
from tuner.graph.tensor import Tensor
from tuner.measure.host import available_memory

_COPIES_WHILE_CHECKING = 10
"""References in float64 for ordinary and hostile values, and the copies that candidates run on."""


def format_bytes(size: float) -> str:
    units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]
    while size >= 1000 and len(units) > 1:
        size, units = size / 1024, units[1:]
    return f"{size:.3g} {units[0]}"


def can_check(flow: Dataflow) -> bool:
    return _bytes_to_check(flow) <= available_memory()


def require_room_to_check(flow: Dataflow) -> None:
    _require(
        flow, _all_tensors(flow), _bytes_to_check(flow), "checking kernels against the float64 reference"
    )


def require_room_to_run(flow: Dataflow, stored: Iterable[Tensor] = ()) -> None:
    """`stored` holds the intermediates that a plan writes."""
    tensors = [*flow.graph.inputs, *flow.graph.constants, *flow.outputs]
    tensors += sorted(set(stored) - set(tensors), key=lambda tensor: tensor.bytes)[-1:]
    _require(flow, tensors, sum(tensor.bytes for tensor in tensors), "running it")


def _bytes_to_check(flow: Dataflow) -> int:
    """The reference of a half type is as large as that of float32."""
    sizes = (tensor.bytes * (2 if tensor.dtype.is_half else 1) for tensor in _all_tensors(flow))
    return _COPIES_WHILE_CHECKING * sum(sizes)


def _all_tensors(flow: Dataflow) -> list[Tensor]:
    graph = flow.graph
    computed = [tensor for operation in graph.operations for tensor in operation.outputs]
    return list(dict.fromkeys([*graph.inputs, *graph.constants, *computed, *flow.outputs]))


def _require(flow: Dataflow, tensors: list[Tensor], needed: int, purpose: str) -> None:
    if needed <= available_memory():
        return
    largest = max(tensors, key=lambda tensor: tensor.bytes)
    writers = flow.names(frozenset([flow.writer[largest]])) if largest in flow.writer else []
    subject = f"node {writers[0]!r}: its result" if writers else f"tensor {largest.name!r}"
    raise InputError(
        f"{subject}, {largest.dtype} {list(largest.shape)}, is too large: it takes {format_bytes(largest.bytes)}, "
        f"and {purpose} needs {format_bytes(needed)} of memory in all, "
        f"where this machine has {format_bytes(available_memory())}"
    )
