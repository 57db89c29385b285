"""Routines in order, with the memory between them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from tuner.fusion.kernel import Call
from tuner.graph.tensor import Tensor
from tuner.lowering.statements import Routine, whole_lines

Place = tuple[str, int]
"""A kind of argument with its number, or "memory" with an offset into the workspace."""


@dataclass(frozen=True)
class Launch:
    call: Call
    routine: Routine


@dataclass(frozen=True)
class Workspace:
    offsets: dict[Tensor, int]
    bytes: int


@dataclass(frozen=True)
class Program:
    inputs: tuple[Tensor, ...]
    constants: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    setup: tuple[Launch, ...]
    """Run once, when the program loads."""
    run: tuple[Launch, ...]
    lanes: int

    @property
    def launches(self) -> Sequence[Launch]:
        return *self.setup, *self.run

    @property
    def scratch_bytes(self) -> int:
        """For each thread of a CPU, or for all of a GPU."""
        return max((launch.routine.scratch_bytes for launch in self.launches), default=0)

    def places(self, bound: Collection[Tensor] = ()) -> dict[Tensor, Place]:
        """The constants in `bound` are in the source."""
        places = {tensor: ("memory", offset) for tensor, offset in self.workspace.offsets.items()}
        places |= {tensor: ("inputs", number) for number, tensor in enumerate(self.inputs)}
        places |= {tensor: ("outputs", number) for number, tensor in enumerate(self.outputs)}
        return places | {t: ("bound" if t in bound else "constants", n) for n, t in enumerate(self.constants)}

    @cached_property
    def workspace(self) -> Workspace:
        """Each intermediate takes the lowest gap that is free while it lives. Results of set-up never die."""
        last_use = {tensor: n for n, launch in enumerate(self.launches) for tensor in launch.call.inputs}
        kept = {tensor for launch in self.setup for tensor in launch.call.outputs}
        offsets: dict[Tensor, int] = {}
        live: list[Tensor] = []
        for number, launch in enumerate(self.launches):
            live = [tensor for tensor in live if tensor in kept or last_use.get(tensor, -1) >= number]
            for tensor in launch.call.outputs:
                if tensor not in self.outputs:
                    offsets[tensor] = _lowest_gap(tensor.bytes, sorted((offsets[t], t.bytes) for t in live))
                    live.append(tensor)
        return Workspace(offsets, max((at + whole_lines(t.bytes) for t, at in offsets.items()), default=0))


def _lowest_gap(size: int, taken: list[tuple[int, int]]) -> int:
    start = 0
    for offset, length in taken:
        if offset - start >= size:
            break
        start = offset + whole_lines(length)
    return start
