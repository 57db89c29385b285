"""A kernel's stages as the walks over it need them. Tensors go by their names, which are quick to look up."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import ceil, prod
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
    """The tensors of which some element is read more than once, and not in one step of one loop."""
    repeated: set[str]
    """The stages that the lowering inlines, since their readers are aligned, although those run in different loops."""
    instances: int
    """Of their formulas, at most, if all were inlined."""
    wanted: Mapping[str, int]
    """The elements of each stage that the outputs depend on."""

    @staticmethod
    def of(kernel: Kernel) -> Steps:
        constants, stored = ({tensor.name for tensor in each} for each in (kernel.constants, kernel.outputs))
        steps, has_run_inputs = [], not kernel.constants.issuperset(kernel.inputs)
        for wired in kernel.wiring:
            names = [tensor.name for tensor in wired.operands]
            if has_run_inputs and names and constants.issuperset(names) and wired.output.name not in stored:
                constants.add(wired.output.name)
                continue
            profile = profile_of(wired.formula, wired.formal)
            density = _density(kernel, wired) if profile.is_product and kernel.structure else 1
            steps.append(Step(wired.output, wired.operands, profile, density))
        steps.reverse()
        wanted = _wanted(steps, stored)
        return Steps(kernel, steps, set(wanted), stored, *_reuse(steps, stored), wanted)

    @property
    def tiles(self) -> list[Tensor]:
        return [step.output for step in self.backwards if step.output.name in self.reused]

    def bytes_read(self) -> dict[str, int]:
        """Of the inputs that a run reads only a part of, as a gather does of its table."""
        loaded: dict[str, float] = defaultdict(float)
        for output, operands, profile, _ in self.backwards:
            for read in profile.reads:
                tensor = operands[read.operand]
                each = tensor.dtype.size if read.contiguous else CACHE_LINE
                loaded[tensor.name] += self.wanted[output.name] * read.times * each
        return {t.name: ceil(loaded[t.name]) for t in self.kernel.inputs if 0 < loaded[t.name] < t.bytes}


def union(masks: Sequence[int], numbers: Iterable[int]) -> int:
    found = 0
    for number in numbers:
        found |= masks[number]
    return found


def long_dimensions(shape: Shape) -> list[int]:
    return [number for number, size in enumerate(shape) if size > 1]


def _reuse(backwards: Sequence[Step], stored: set[str]) -> tuple[set[str], set[str], int]:
    """Gives `reused`, `repeated` and `instances`. Stages that are aligned with each other run in the same loops."""
    # For each tensor: the loops that read it, and how many instances those have.
    readers: dict[str, dict[object, int]] = defaultdict(dict)
    reused, moved, repeated, total = set(), set(), set(), 0
    for output, operands, profile, _ in backwards:
        own = readers[output.name]
        loops = object() if output.name in reused else next(iter(own), output.shape)
        total += (instances := sum(own.values()) + (output.name in stored))
        if output.name not in moved and len(own.keys() | [output.shape] * (output.name in stored)) > 1:
            repeated.add(output.name)
        for read in profile.reads:
            others = readers[name := operands[read.operand].name]
            wanted = loops if read.is_aligned else object()
            others[wanted] = max(others.get(wanted, 0), instances)
            if read.repeats or len(others) > 1:
                reused.add(name)
            if not read.is_aligned:
                moved.add(name)
    return reused, repeated, total


def _wanted(backwards: Sequence[Step], stored: set[str]) -> dict[str, int]:
    """A slice spares all the stages before it the rest, as where a classifier takes one token."""
    if not any(step.profile.slices for step in backwards):
        return {step.output.name: step.profile.elements for step in backwards}
    extents: dict[str, Sequence[int]] = {}
    for output, operands, profile, _ in backwards:
        if output.name in stored or output.name not in extents:
            extents[output.name] = output.shape
        trips = *extents[output.name], *profile.extents[output.rank :]
        for read in profile.reads:
            tensor = operands[read.operand]
            extents[tensor.name] = own = list(extents.get(tensor.name) or [0] * tensor.rank)
            for number, (size, dimension) in enumerate(zip(tensor.shape, read.dimensions, strict=True)):
                taken = prod([trips[loop] for loop in dimension.loops])
                # Readers that could cover it take the same places, and slices take different ones.
                is_slice = prod([profile.extents[loop] for loop in dimension.loops]) < size
                own[number] = min(own[number] + taken if is_slice else max(own[number], taken), size)
    return {step.output.name: prod(extents[step.output.name]) for step in backwards}


def _density(kernel: Kernel, wired: Wired) -> float:
    """Twice the share of non-zeros, since a sparse kernel takes longer over each."""
    for operand in wired.operands:
        if (known := kernel.structure.get(operand)) and known.dtype is DType.BOOL:
            return min(2 * int.from_bytes(known.content).bit_count() / operand.elements, 1)
    return 1
