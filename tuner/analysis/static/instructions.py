"""Counts a kernel's instructions. A stage that is not reused joins its reader's nest, and each nest picks its lanes."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from math import ceil, log2, prod
from typing import NamedTuple

from tuner.analysis.static.profile import Read
from tuner.analysis.static.steps import Step, Steps, union
from tuner.graph.tensor import Shape

_MOVE, _SHUFFLE = 0.7, 4
"""Issue slots for a vector."""
_SCATTER, _GATHER = 1, 2
"""Issue slots for an element."""
_SMALLEST_SQUARE = 4


@dataclass
class Instructions:
    needed: float = 0
    """This and the next three are in single elements. The work of the stages, each by itself."""
    done: float = 0
    """With what is gathered computed at each load."""
    done_inlined: float = 0
    """With nothing kept in a tile."""
    work: dict[str, float] = field(default_factory=dict)
    """Each stage's part of `done`."""

    arithmetic: float = 0
    """From here on, in issue slots."""
    multiply_adds: float = 0
    library_calls: float = 0
    divisions: float = 0
    """Their part of the arithmetic."""
    moves: float = 0
    stores: float = 0
    """This and the next two count vectors, whose slots are among the other moves."""
    strided_stores: float = 0
    tile_moves: float = 0
    shuffles: float = 0
    scattered: float = 0
    lane_gathers: float = 0
    merges: float = 0
    lane_guards: float = 0
    other_guards: float = 0
    reduced_guards: float = 0
    irregular: float = 0
    gathered: float = 0
    epilogue: float = 0
    """The arithmetic in the nests of products."""
    prologue: float = 0
    """That on their operands."""
    in_reductions: float = 0
    loop_starts: float = 0

    nests: int = 0
    lane_extent: int = 1
    """Of the loop along the lanes, in the nest with most work."""
    lanes_reduce: bool = False
    products: list[Product] = field(default_factory=list)

    @property
    def issues(self) -> float:
        computing = self.arithmetic + self.multiply_adds + self.library_calls + self.merges
        return computing + self.moves + self.shuffles + self.scattered + self.lane_gathers


class Product(NamedTuple):
    step: Step
    multiply_adds: float
    is_reduced: bool
    """Whether another reduction reads it."""
    is_regrouped: bool
    """Whether it is read at indices that are divided or wrap around."""
    is_repeated: bool
    """Whether it is part of a stage in `Steps.repeated`."""
    nest: Nest

    @property
    def grid(self) -> tuple[int, int]:
        """The columns that share an element of its first operand, and the rows that share one of its last."""
        shape, reads = self.step.output.shape, self.step.profile.reduced_reads
        columns, rows = (
            prod([size for axis, size in enumerate(shape) if axis not in read.loops])
            for read in (reads[0], reads[-1])
        )
        return columns, rows


class _Access(NamedTuple):
    times: float
    varies: int
    """This and the rest are sets of loops."""
    contiguous: int
    strided: int = 0
    """By so little that a shuffle makes up for it."""
    looked_up: int = 0
    writes: bool = False
    is_tile: bool = False


class _Site(NamedTuple):
    """Where a stage is computed."""

    nest: Nest
    walks: list[int]
    """For each of its own loops, those of the nest that move it."""
    units: list[int]
    """Those that move it by one."""
    evaluations: float
    is_reduced: bool = False
    feeds_product: bool = False
    is_gathered: bool = False
    is_regrouped: bool = False
    is_repeated: bool = False


class _Member(NamedTuple):
    step: Step
    site: _Site
    operations: float
    varies: int
    merges: float


class Nest:
    """Stages that run in the same loops."""

    def __init__(self, *, is_tile: bool) -> None:
        self.is_tile = is_tile
        """Whether its result is kept for other nests."""
        self.extents: dict[int, int] = {}
        """Of each loop."""
        self.reduced = 0
        self.members: list[_Member] = []
        self.accesses: list[_Access] = []

    @property
    def writes(self) -> bool:
        return any(access.writes for access in self.accesses)

    def extent(self, along: int) -> int:
        """Output loops that all stages walk together become one."""
        first = self.members[0]
        if along and not self.reduced and along == union(first.site.units, first.step.profile.innermost):
            return max(min([member.step.profile.run for member in self.members]), self.extents[along])
        return self.extents.get(along, 1)

    def moving(self, along: int, share: float) -> tuple[float, float, float, float]:
        """The slots for moves, shuffles, scattered elements and gathered ones. An element is `share` of a vector."""
        moved = shuffled = scattered = gathered = 0.0
        for times, varies, contiguous, strided, looked_up, _, _ in self.accesses:
            if contiguous & along or not varies & along:
                moved += times
            elif looked_up & along:
                gathered += times
            elif strided & along or self.extents.get(contiguous, 0) >= _SMALLEST_SQUARE:
                shuffled += times
            else:
                scattered += times
        return _MOVE * share * moved, _SHUFFLE * share * shuffled, _SCATTER * scattered, _GATHER * gathered

    def merging(self, along: int) -> float:
        """Across the lanes of accumulators."""
        if not along & self.reduced:
            return 0
        return sum(
            [m.merges for m in self.members if m.merges and along in m.site.walks[m.step.output.rank :]]
        )

    def issues(self, along: int, lanes: int) -> float:
        share = _share(self.extent(along), lanes)
        computing = sum([m.operations * share if m.varies & along else m.operations for m in self.members])
        return computing + self.merging(along) + sum(self.moving(along, share))


def count_instructions(steps: Steps, lanes: int) -> Instructions:
    walk = _Walk(steps, lanes)
    for step in steps.backwards:
        walk.take(step)
    counts, heaviest = walk.counts, 0.0
    counts.done, counts.nests = sum(counts.work.values()), len(walk.nests)
    for nest in walk.nests:
        issues = {
            loop: nest.issues(loop, lanes)
            for loop in (*reversed(nest.extents), 0)
            if nest.extents.get(loop) != 1
        }
        along = min(issues, key=issues.__getitem__)
        _tally(counts, nest, along, lanes)
        if issues[along] > heaviest:
            heaviest, counts.lane_extent, counts.lanes_reduce = (
                issues[along],
                nest.extent(along),
                bool(along & nest.reduced),
            )
    return counts


class _Walk:
    def __init__(self, steps: Steps, lanes: int) -> None:
        self.counts, self.nests = Instructions(), list[Nest]()
        self._steps, self._lanes, self._next_loop = steps, lanes, 1
        self._sites: dict[str, _Site] = {}
        self._outputs: dict[Shape, _Site] = {}
        """Those of one shape share their loops."""
        self._inlined: dict[str, float] = defaultdict(float)
        """How often each stage's formula would be evaluated if nothing were kept."""
        self._feeding: set[str] = set()
        self._reduced: set[str] = set()

    def take(self, step: Step) -> None:
        """After all its readers."""
        name, profile, counts = step.output.name, step.profile, self.counts
        site = self._site_of(step)
        site = site._replace(is_repeated=True) if name in self._steps.repeated else site
        nest, times = site.nest, site.evaluations
        operations = times * profile.operations * step.density / (1 + profile.is_product)
        merges = times * log2(self._lanes) * (profile.merge_cost + 1) * profile.reduces
        nest.members.append(
            _Member(step, site, operations, union(site.walks, range(len(site.walks))), merges)
        )
        if name in self._steps.stored:
            self._inlined[name] = max(self._inlined[name], profile.elements)
            written = union(site.walks, range(step.output.rank))
            nest.accesses.append(_Access(times, written, union(site.units, profile.innermost), writes=True))
        elif len(nest.members) == 1:
            nest.accesses.append(_Access(times, 0, 0, is_tile=True))
        each = (profile.operations + profile.loads) * step.density + 1
        counts.work[name] = times * each
        counts.needed += profile.elements * each
        counts.done_inlined += self._inlined[name] * each
        if profile.is_product:
            counts.products.append(
                Product(step, operations, name in self._reduced, site.is_regrouped, site.is_repeated, nest)
            )
        for read in profile.reads:
            self._follow(read, step, site)

    def _site_of(self, step: Step) -> _Site:
        """With new loops for those that no reader has given it."""
        name, shape = step.output.name, step.output.shape
        is_tile = name in self._steps.reused
        if (site := self._sites.get(name)) is None and not is_tile and shape in self._outputs:
            beside = self._outputs[shape]
            site = beside._replace(walks=beside.walks[: len(shape)], units=beside.units[: len(shape)])
        elif site is None:
            self.nests.append(Nest(is_tile=is_tile))
            site = _Site(self.nests[-1], [], [], self._steps.wanted[name], False, name in self._feeding)
            if not is_tile:
                self._outputs[shape] = site
        for number in range(len(site.walks), len(step.profile.extents)):
            loop, self._next_loop = self._next_loop, 2 * self._next_loop
            site.walks.append(loop)
            site.units.append(loop)
            site.nest.extents[loop] = step.profile.extents[number]
            site.nest.reduced |= loop * (number >= step.output.rank)
        return site

    def _follow(self, read: Read, step: Step, site: _Site) -> None:
        name, profile, walks = step.operands[read.operand].name, step.profile, site.walks
        times, is_factor = site.evaluations * read.times, profile.is_product and read.is_reduced
        if read.is_irregular:
            self.counts.irregular += times / (self._lanes if profile.is_product else 1)
        if read.looked_up and not profile.is_sparse:
            self.counts.gathered += times
        is_computed = name in self._steps.computed
        is_tile = is_computed and name in self._steps.reused and not read.looked_up
        # A register tile saves most loads of a factor, but gathered results are computed one by one.
        if (is_tile or not is_computed) and (site.is_gathered or not is_factor):
            varies = union(walks, read.loops)
            strided = varies if is_tile else union(walks, read.strided)
            contiguous, looked_up = union(site.units, read.contiguous), union(walks, read.looked_up)
            site.nest.accesses.append(_Access(times, varies, contiguous, strided, looked_up, is_tile=is_tile))
        if not is_computed:
            return
        self._inlined[name] = max(self._inlined[name], self._inlined[step.output.name] * read.times)
        if feeds := site.feeds_product or is_factor:
            self._feeding.add(name)
        if read.is_reduced or step.output.name in self._reduced:
            self._reduced.add(name)
        is_wanted_whole = name in self._steps.stored and times < step.operands[read.operand].elements
        if not (is_tile or is_wanted_whole) and name not in self._sites:
            own_walks = [union(walks, dimension.loops) for dimension in read.dimensions]
            units = [union(site.units, dimension.unit) for dimension in read.dimensions]
            is_reduced = site.is_reduced or read.is_reduced
            is_gathered = site.is_gathered or bool(read.looked_up)
            flags = is_reduced, feeds, is_gathered, site.is_regrouped or read.is_irregular, site.is_repeated
            self._sites[name] = _Site(site.nest, own_walks, units, times, *flags)


def _tally(counts: Instructions, nest: Nest, along: int, lanes: int) -> None:
    extent = nest.extent(along)
    share, has_product = _share(extent, lanes), any(member.step.profile.is_product for member in nest.members)
    for (_, _, profile, _), site, operations, varies, _ in nest.members:
        width, calls = share if varies & along else 1, site.evaluations * profile.library_operations
        issues = (operations - calls) * width
        counts.library_calls += calls / lanes
        if profile.is_product:
            counts.multiply_adds += issues
        else:
            counts.arithmetic += issues
            counts.divisions += site.evaluations * profile.divisions * width
            counts.prologue += issues * site.feeds_product
            counts.epilogue += issues * (has_product and not site.feeds_product)
            counts.in_reductions += issues * site.is_reduced
        if profile.guards:
            guards, guarded = site.evaluations * profile.guards * width, union(site.walks, profile.guarded)
            counts.lane_guards += guards * bool(guarded & along)
            counts.other_guards += guards * (not guarded & along)
            counts.reduced_guards += guards * (site.is_reduced or bool(guarded & nest.reduced))
    moves, shuffles, scattered, gathered = nest.moving(along, share)
    counts.moves += moves
    for access in nest.accesses:
        if access.is_tile:
            counts.tile_moves += access.times * share
        elif access.writes:
            counts.stores += access.times * share
            counts.strided_stores += access.times * share * bool(access.varies & along & ~access.contiguous)
    counts.shuffles += shuffles
    counts.scattered += scattered
    counts.lane_gathers += gathered
    counts.merges += nest.merging(along)
    if not has_product:
        steps = max([member.site.evaluations * max(member.step.profile.terms, 1) for member in nest.members])
        counts.loop_starts += steps / max(extent, 1)


def _share(extent: int, lanes: int) -> float:
    return ceil(extent / lanes) / max(extent, 1)
