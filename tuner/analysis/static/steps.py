"""A kernel's stages as the walks over it need them. Tensors go by their names, which are quick to look up."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import ceil
from typing import NamedTuple

from tuner.analysis.static.profile import Profile, profile_of
from tuner.fusion.kernel import Kernel
from tuner.fusion.wiring import Wired
from tuner.graph.tensor import DType, Shape, Tensor
from tuner.target.device import CACHE_LINE


class Step(NamedTuple):
    output: Tensor
    operands: tuple[Tensor, ...]
    profile: Profile
    density: float
    """The share of a product's work that is left once a sparse form skips its weight's zeros."""


class Steps(NamedTuple):
    kernel: Kernel
    backwards: list[Step]
    """Without those that run when the bundle loads."""
    computed: set[str]
    stored: set[str]
    reused: set[str]
    """The tensors of which some element is read more than once."""

    @staticmethod
    def of(kernel: Kernel) -> Steps:
        constants, stored = ({tensor.name for tensor in each} for each in (kernel.constants, kernel.outputs))
        steps, read, reused = [], set(), set()
        for wired in kernel.wiring:
            names = [tensor.name for tensor in wired.operands]
            if names and constants.issuperset(names) and wired.output.name not in stored:
                constants.add(wired.output.name)
                continue
            profile = profile_of(wired.formula, wired.formal)
            density = _density(kernel, wired) if profile.is_product and kernel.structure else 1
            steps.append(Step(wired.output, wired.operands, profile, density))
            for load in profile.reads:
                if (name := names[load.operand]) in read or load.repeats:
                    reused.add(name)
                read.add(name)
        return Steps(kernel, steps[::-1], {step.output.name for step in steps}, stored, reused)

    @property
    def tiles(self) -> list[Tensor]:
        return [step.output for step in self.backwards if step.output.name in self.reused]

    def bytes_read(self) -> dict[str, int]:
        """Of the inputs that a run reads only a part of, as a gather does of its table."""
        loaded: dict[str, float] = defaultdict(float)
        for _, operands, profile, _ in self.backwards:
            for read in profile.reads:
                tensor = operands[read.operand]
                each = tensor.dtype.size if read.contiguous else CACHE_LINE
                loaded[tensor.name] += profile.elements * read.times * each
        return {t.name: ceil(loaded[t.name]) for t in self.kernel.inputs if 0 < loaded[t.name] < t.bytes}


def union(masks: Sequence[int], numbers: Iterable[int]) -> int:
    found = 0
    for number in numbers:
        found |= masks[number]
    return found


def long_dimensions(shape: Shape) -> list[int]:
    return [number for number, size in enumerate(shape) if size > 1]


def _density(kernel: Kernel, wired: Wired) -> float:
    """Twice the share of non-zeros, since a sparse kernel takes longer over each."""
    for operand in wired.operands:
        if (known := kernel.structure.get(operand)) and known.dtype is DType.BOOL:
            return min(2 * int.from_bytes(known.content).bit_count() / operand.elements, 1)
    return 1
