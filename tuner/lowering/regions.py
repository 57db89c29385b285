"""Which part of a tensor the inside of a loop reads, by interval arithmetic on the indices."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from tuner.graph.expr import Load
from tuner.graph.index import Axis, Clamp, Div, Index, Mod, as_index, flatten, unflatten
from tuner.graph.node import find, postorder, substitute
from tuner.graph.tensor import Shape
from tuner.loops.sites import Path

Use = tuple[Load, Path]


@dataclass(frozen=True)
class Region:
    """A box inside the tensor that holds every element of `loads`. Its origin moves with the outer loops."""

    origin: tuple[Index, ...]
    shape: Shape
    loads: tuple[Load, ...]
    dimensions: tuple[slice, ...]
    """For each of the box's, those of the tensor that it spans."""
    outer: frozenset[Axis]

    @property
    def elements(self) -> int:
        return prod(self.shape)

    @property
    def free(self) -> frozenset[Axis]:
        return frozenset[Axis]().union(*(index.free for index in self.origin))

    def local(self, read: Load) -> tuple[Index, ...]:
        """The point of the box that a load reads."""
        point = []
        for dimensions, origin, size in zip(self.dimensions, self.origin, self.shape, strict=True):
            index = _joined(read, dimensions)
            # A clamp or a quotient may stop varying in a loop's tail. Its load then leaves the loop, and runs
            # in tasks that the tail is no part of.
            may_stray = origin.terms and any(
                isinstance(atom, Clamp | Div) and not atom.free <= self.outer for atom in postorder([index])
            )
            point.append((index - origin).clamp(0, size - 1) if may_stray else index - origin)
        return tuple(point)

    def element(self, point: Sequence[Index]) -> list[Index]:
        """The tensor's element at a point of the box."""
        shape, parts = self.loads[0].tensor.shape, zip(self.dimensions, self.origin, point, strict=True)
        return [index for spanned, origin, at in parts for index in unflatten(origin + at, shape[spanned])]


def shared_path(uses: Sequence[Use]) -> Path:
    """The loops that enclose every use."""
    paths = [path for _, path in uses]
    depth = 0
    while all(depth < len(path) and path[depth] is paths[0][depth] for path in paths):
        depth += 1
    return paths[0][:depth]


def regions(uses: Sequence[Use], depth: int) -> list[Region]:
    """What one iteration of the `depth` outermost loops reads. Uses that move together share a region."""
    dimensions = _dimensions([read for read, _ in uses])
    sizes = [prod(uses[0][0].tensor.shape[each]) for each in dimensions]
    outer = frozenset(loop.axis for loop in uses[0][1][:depth])
    spans: dict[tuple[Index, ...], list[tuple[Load, list[tuple[int, int]]]]] = {}
    for read, path in uses:
        in_block = {
            loop.axis: loop.start + Axis(f"{loop.axis}'", loop.span)
            for loop in path[depth:]
            if loop.start.free and loop.start.free <= outer
        }
        parts = [_separate(read, substitute(_joined(read, each), in_block), outer) for each in dimensions]
        spans.setdefault(tuple(base for base, _ in parts), []).append((read, [bounds for _, bounds in parts]))

    found: dict[tuple[Index, ...], Region] = {}
    for bases, members in spans.items():
        origin, shape = [], []
        for dimension, (base, whole) in enumerate(zip(bases, sizes, strict=True)):
            low = min(bounds[dimension][0] for _, bounds in members)
            high = max(bounds[dimension][1] for _, bounds in members)
            shape.append(min(high - low + 1, whole))
            # At a ragged edge the box slides back inside, so its size never changes.
            origin.append((base + low).clamp(0, whole - shape[-1]))
        loads = tuple(read for read, _ in members)
        if alike := found.get(tuple(origin)):  # as when one use is in a tile that has slid back already
            shape, loads = list(map(max, shape, alike.shape)), alike.loads + loads
        found[tuple(origin)] = Region(tuple(origin), tuple(shape), loads, dimensions, outer)
    return list(found.values())


def _dimensions(reads: Sequence[Load]) -> tuple[slice, ...]:
    """Dimensions count as one where the loads only take a single index apart."""
    found: list[slice] = []
    for dimension in reversed(range(reads[0].tensor.rank)):
        if found and all(_rejoins(read, dimension, found[0]) for read in reads):
            found[0] = slice(dimension, found[0].stop)
        else:
            found.insert(0, slice(dimension, dimension + 1))
    return tuple(found)


def _rejoins(read: Load, dimension: int, inner: slice) -> bool:
    remainders = [atom for atom, _ in _joined(read, inner).terms if isinstance(atom, Mod)]
    return any(not _joined(read, slice(dimension, inner.stop)).coefficient(atom) for atom in remainders)


def _joined(read: Load, dimensions: slice) -> Index:
    return flatten(read.indices[dimensions], read.tensor.shape[dimensions])


def _separate(read: Load, index: Index, outer: frozenset[Axis]) -> tuple[Index, tuple[int, int]]:
    """A base that the outer loops fix, and the bounds of `index` less that."""
    base, low, high = as_index(0), index.constant, index.constant
    for atom, factor in index.terms:
        fixed, (least, most) = _separate_atom(read, atom, outer)
        base += fixed * factor
        low, high = low + min(least * factor, most * factor), high + max(least * factor, most * factor)
    return base, (low, high)


def _separate_atom(read: Load, atom: Index, outer: frozenset[Axis]) -> tuple[Index, tuple[int, int]]:
    if atom.free <= outer and not _reads(atom, read):
        return atom, (0, 0)
    if isinstance(atom, Clamp | Div):  # both are monotonic, and never stretch a range
        base, (low, high) = _separate(read, atom.index, outer)
        if isinstance(atom, Clamp):
            start, reach = (base + low).clamp(atom.low, atom.high), high - low
        else:
            start, reach = (
                (base + low) // atom.divisor,
                ((base + low) % atom.divisor + high - low).bounds[1] // atom.divisor,
            )
        if base.terms and reach < atom.bounds[1] - atom.bounds[0]:
            return start - start.constant, (start.constant, start.constant + reach)
    return as_index(0), atom.bounds


def _reads(atom: Index, read: Load) -> bool:
    """A region's origin cannot depend on what the region holds."""
    return not isinstance(atom, Axis) and any(inner.tensor == read.tensor for inner in find(Load, atom))
