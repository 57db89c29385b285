"""Which part of a tensor the inside of a loop reads, by interval arithmetic on the indices."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from tuner.graph.expr import Load
from tuner.graph.index import Axis, Index, as_index, combine
from tuner.graph.node import find, substitute
from tuner.graph.tensor import Shape
from tuner.lowering.sites import Path

Use = tuple[Load, Path]


@dataclass(frozen=True)
class Region:
    """A box inside the tensor that holds every element of `loads`. Its origin moves with the outer loops."""

    origin: tuple[Index, ...]
    shape: Shape
    loads: tuple[Load, ...]

    @property
    def elements(self) -> int:
        return prod(self.shape)

    @property
    def free(self) -> frozenset[Axis]:
        return frozenset[Axis]().union(*(index.free for index in self.origin))


def shared_path(uses: Sequence[Use]) -> Path:
    """The loops that enclose every use."""
    paths = [path for _, path in uses]
    depth = 0
    while all(depth < len(path) and path[depth] is paths[0][depth] for path in paths):
        depth += 1
    return paths[0][:depth]


def regions(uses: Sequence[Use], depth: int) -> list[Region]:
    """What one iteration of the `depth` outermost loops reads. Uses that move together share a region."""
    spans: dict[tuple[Index, ...], list[tuple[Load, list[tuple[int, int]]]]] = {}
    for read, path in uses:
        parts = [_separate(read, index, path, depth) for index in read.indices]
        spans.setdefault(tuple(base for base, _ in parts), []).append((read, [bounds for _, bounds in parts]))
    found = []
    for bases, members in spans.items():
        origin, shape = [], []
        for dimension, (base, whole) in enumerate(zip(bases, members[0][0].tensor.shape, strict=True)):
            low = min(bounds[dimension][0] for _, bounds in members)
            high = max(bounds[dimension][1] for _, bounds in members)
            shape.append(min(high - low + 1, whole))
            # At a ragged edge the box slides back inside, so its size never changes.
            origin.append((base + low).clamp(0, whole - shape[-1]))
        found.append(Region(tuple(origin), tuple(shape), tuple(read for read, _ in members)))
    return found


def _separate(read: Load, index: Index, path: Path, depth: int) -> tuple[Index, tuple[int, int]]:
    """The part of `index` that the outer loops fix, and the bounds of the rest."""
    outer = {loop.axis for loop in path[:depth]}
    in_block = {
        loop.axis: loop.start + Axis(f"{loop.axis}'", loop.span)
        for loop in path[depth:]
        if loop.start.free and loop.start.free <= outer
    }
    index = substitute(index, in_block)
    fixed = [(atom, factor) for atom, factor in index.terms if atom.free <= outer and not _reads(atom, read)]
    base = combine(fixed) if fixed else as_index(0)
    return base, (index - base).bounds


def _reads(atom: Index, read: Load) -> bool:
    """A region's origin cannot depend on what the region holds."""
    return not isinstance(atom, Axis) and any(inner.tensor == read.tensor for inner in find(Load, atom))
