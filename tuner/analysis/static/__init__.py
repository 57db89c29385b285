"""A kernel's work as the lowering would roughly arrange it, found without any schedule.

Drafting a kernel's schedules takes tens of milliseconds, and a planner weighs hundreds of kernels. These counts
take a fraction of one: two walks from the outputs back to the inputs, with sets of loops as bit masks.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from tuner.analysis.static.instructions import Instructions, count_instructions
from tuner.analysis.static.steps import Steps
from tuner.analysis.static.tasks import Tasks, divide_into_tasks
from tuner.fusion.kernel import Kernel
from tuner.graph.tensor import Tensor
from tuner.lowering.inline import MAX_INSTANCES
from tuner.target.device import Device

_HARDLY_RECOMPUTED = 1.1


@dataclass(frozen=True)
class StaticFeatures:
    steps: Steps
    instructions: Instructions
    tasks: Tasks
    partly_read: Mapping[str, int]
    """As `Steps.bytes_read`."""

    def touched(self, tensors: Iterable[Tensor]) -> int:
        """The bytes that a run reads or writes of these."""
        return sum([self.partly_read.get(tensor.name) or tensor.bytes for tensor in tensors])

    def recomputation(self, device: Device) -> float:
        """Its work over that of the stages one by one. What fits no tile is computed at each load."""
        work, tasks = self.instructions, self.tasks
        done = work.done if tasks.largest_tile <= 2 * device.l2_bytes else work.done_inlined
        repeated = tasks.halo + (tasks.unshared if tasks.unshared < work.done else 0)
        return (done + (device.threads - 1) * repeated) / (work.needed or 1)

    def is_evident(self, device: Device) -> bool:
        """Whether a draft could only agree: its rows fit a CPU's cache, and it is small enough to inline."""
        tasks = self.tasks
        has_rows = not (tasks.halo or self.instructions.gathered) and tasks.tile_bytes <= device.l2_bytes
        is_small = self.steps.instances <= MAX_INSTANCES and self.recomputation(device) <= _HARDLY_RECOMPUTED
        return has_rows and is_small and not device.limits


@lru_cache(maxsize=4096)
def static_features(kernel: Kernel, lanes: int) -> StaticFeatures:
    steps = Steps.of(kernel)
    instructions = count_instructions(steps, lanes)
    return StaticFeatures(
        steps, instructions, divide_into_tasks(steps, instructions.work), steps.bytes_read()
    )
