"""Turns formulas into instructions, each once, in the outermost block where its operands exist."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import count

from tuner.fusion.kernel import Kernel
from tuner.graph.expr import Apply, Case, Const, Expr, Load, Lookup, Position, Within, apply
from tuner.graph.index import Axis, Index, as_index
from tuner.graph.node import Node, node, postorder, replace, substitute
from tuner.graph.tensor import DType
from tuner.loops.memory import lay_out
from tuner.loops.nests import Fetch, OneArray, Prefetching, Request, Tile
from tuner.loops.schedule import Schedule, Unschedulable
from tuner.loops.statements import Address, Argument, Branch, Let, Register, Routine, Statement, Write
from tuner.lowering.lanes import (
    as_vector,
    as_vector_test,
    fits_32_bits,
    lane_axis,
    lane_of,
    rise_across_lanes,
    separate_lanes,
)
from tuner.lowering.saturation import before_rounding
from tuner.target.device import CACHE_LINE

MAX_INSTRUCTIONS = 12_000

Value = Register | Const


@dataclass
class Block:
    marker: Axis
    """What a formula depends on if it must be computed in this block: for a loop, its counter."""
    divides_team: bool = False
    """Whether the threads of a team are in different iterations here."""
    statements: list[Statement] = field(default_factory=list)


@node
class Current(Expr):
    """What a mutable register holds at one point of one block."""

    tag = "Current"
    moment: int
    dtype: DType
    axes: tuple[Axis, ...]

    def parts(self) -> tuple[Node, ...]:
        return self.axes


class Values:
    def __init__(self, lanes: int, *, on_gpu: bool) -> None:
        self.lanes, self._on_gpu = lanes, on_gpu
        self.indices: set[Index] = set()
        """All that are computed as scalars."""
        self.blocks = [Block(Axis("kernel", 1))]
        self.known: dict[Node, Value] = {}
        self.tiles: dict[Tile, str] = {}
        self.floor = 0
        """Nothing is hoisted out of the block at this depth."""
        self._splats: dict[tuple[Expr, int], Register] = {}
        self._numbers, self._moments = count(), count()

    def fresh_name(self, prefix: str) -> str:
        if (number := next(self._numbers)) > MAX_INSTRUCTIONS:
            raise Unschedulable(f"the kernel has more than {MAX_INSTRUCTIONS} instructions")
        return f"{prefix}{number}"

    def add(self, statement: Statement) -> None:
        self.blocks[-1].statements.append(statement)

    def let(self, dtype: DType, vector: bool, op: str, *args: Argument, prefix: str = "") -> Register:
        register = Register(self.fresh_name(prefix or ("v" if vector else "s")), dtype, vector)
        self.add(Let(register, op, args))
        return register

    def accumulator(self, initial: Const, vector: bool) -> Register:
        return self.let(initial.dtype, vector, "accumulator", self.of(initial, vector), prefix="acc")

    def any_of(self, conditions: Sequence[Expr]) -> Value:
        """A scalar: whether one of them holds in some lane."""
        either = reduce(partial(apply, "or"), dict.fromkeys(conditions))
        if lane_of(either) is None:
            return self.of(either)
        with self.hoisted_to(self.depth_of(either)):
            return self.let(DType.BOOL, False, "any", self.of(either))

    def current(self, register: Register) -> Expr:
        lanes = (lane_axis(self.lanes),) * register.vector
        snapshot = Current(next(self._moments), register.dtype, (self.blocks[-1].marker, *lanes))
        self.known[snapshot] = register
        return snapshot

    def depth_of(self, formula: Node) -> int:
        inner = range(len(self.blocks) - 1, self.floor, -1)
        return next((depth for depth in inner if self.blocks[depth].marker in formula.free), self.floor)

    @property
    def team_is_divided(self) -> bool:
        return any(block.divides_team for block in self.blocks)

    def is_computable(self, formula: Node) -> bool:
        unknown = formula.free.difference(block.marker for block in self.blocks)
        return not unknown or unknown == {lane_of(formula)}

    @contextmanager
    def inside(self, marker: Axis, *, divides_team: bool = False) -> Iterator[list[Statement]]:
        """A new block. The caller adds it to its parent afterwards, behind whatever was hoisted out of it."""
        self.blocks.append(Block(marker, divides_team))
        yield self.blocks[-1].statements
        self.blocks.pop()

    @contextmanager
    def hoisted_to(self, depth: int) -> Iterator[None]:
        blocks, self.blocks = self.blocks, self.blocks[: depth + 1]
        yield
        self.blocks = blocks

    @contextmanager
    def sealed(self) -> Iterator[list[Statement]]:
        """A block that no value leaves, other than through a shared tile."""
        known, tiles, splats, floor = dict(self.known), dict(self.tiles), dict(self._splats), self.floor
        with self.inside(Axis(self.fresh_name("sealed"), 1)) as statements:
            self.floor = len(self.blocks) - 1
            yield statements
            self.floor = floor
        tiles |= {tile: name for tile, name in self.tiles.items() if tile.is_shared}
        self.known, self.tiles, self._splats = known, tiles, splats

    def of(self, formula: Expr, vector: bool = False) -> Value:
        """The formula's nests must have been run. With `vector`, a scalar is spread over the lanes."""
        if formula not in self.known:
            for part in postorder([formula], self._needs_computing):
                if isinstance(part, Expr) and part not in self.known:
                    with self.hoisted_to(self.depth_of(part)):
                        self.known[part] = self._compute(part)
        value = self.known[formula]
        if not vector or (isinstance(value, Register) and value.vector):
            return value
        key = formula, self.floor
        if key not in self._splats:
            with self.hoisted_to(self.depth_of(formula)):
                self._splats[key] = self.let(formula.dtype, True, "splat", value)
        return self._splats[key]

    def scalar_index(self, index: Index) -> Index:
        """`index`, with registers for the values that it looks up."""
        self.indices.add(index)
        parts = list(postorder([index], lambda part: isinstance(part, Index)))
        lookups = [part for part in parts if isinstance(part, Lookup)]
        return replace(index, {atom: Lookup(self.of(atom.value), atom.high) for atom in lookups})

    def write(self, buffer: str, offset: Index, formula: Expr, stream: bool = False) -> None:
        form, place, active = self._access(buffer, offset)
        if form == "" and active and not self._on_gpu and (quantiser := before_rounding(formula)):
            self.add(
                Write("store_rounded", (*place, self.of(quantiser[0], vector=True), quantiser[1], *active))
            )
            return
        value = self.of(formula, vector=bool(active))
        if stream and form == "" and active == [self.lanes] and formula.dtype is DType.FLOAT32:
            self.add(Write("stream", (*place, value)))
        else:
            self.add(Write("scatter" if form == "gather" else f"store{form}", (*place, value, *active)))

    def write_where(self, condition: Expr, buffer: str, offset: Index, formula: Expr) -> None:
        if lane_of(condition):
            vectors = (self.of(each, vector=True) for each in (as_vector(offset), condition, formula))
            self.add(Write("scatter_where", (Address(buffer, as_index(0)), *vectors)))
            return
        with self.only_if(condition):
            self.write(buffer, offset, formula)

    @contextmanager
    def only_if(self, condition: Expr) -> Iterator[None]:
        """For the statements that are added inside. Values are computed outside."""
        with self.inside(Axis("branch", 1)) as body:
            yield
        if not isinstance(condition, Const):
            self.add(Branch(self.of(condition), tuple(body), ()))
        elif condition.value:
            self.blocks[-1].statements += body

    def forget(self, marker: Axis) -> None:
        """So that a block can be opened again, for statements that go ahead of those it has."""
        self.known = {formula: value for formula, value in self.known.items() if marker not in formula.free}
        self._splats = {key: value for key, value in self._splats.items() if marker not in key[0].free}

    def routine(self, kernel: Kernel, schedule: Schedule) -> Routine:
        """Of all the statements so far, with a place for each array."""
        body, scratch_bytes = lay_out(self.blocks[0].statements, "scratch")
        body, shared_bytes = lay_out(body, "shared")
        needs_64_bits = schedule.sharing != "grid" or not all(map(fits_32_bits, self.indices))
        return Routine(kernel, schedule, body, self.lanes, scratch_bytes, shared_bytes, needs_64_bits)

    def place_in_tile(self, tile: Tile, offset: Index) -> Index:
        """A tile that differs by lane holds whole vectors."""
        lane = lane_of(tile)
        return offset * self.lanes + lane if lane else offset

    def _needs_computing(self, part: Node) -> bool:
        return part not in self.known and not isinstance(part, Tile)

    def _compute(self, formula: Expr) -> Value:
        vector = lane_of(formula) is not None
        match formula:
            case Const():
                return formula
            case Apply(op, args):
                return self.let(formula.dtype, vector, op, *[self.of(arg, vector) for arg in args])
            case Load(tensor):
                return self.read(tensor.name, formula.offset, formula.dtype)
            case Fetch(tile, offset):
                return self.read(self.tiles[tile], self.place_in_tile(tile, offset), formula.dtype)
            case OneArray(source, result):
                starts = (Address(tensor.name, as_index(0)) for tensor in (source, result))
                return self.let(DType.BOOL, False, "is_same", *starts)
            case Request(tensor, offset, beyond, level):
                if offset.constant % (CACHE_LINE // tensor.dtype.size) < self.lanes:  # once for each line
                    address = Address(tensor.name, self.scalar_index(separate_lanes(offset)[0]))
                    self.add(
                        Write("prefetch", (address, self.scalar_index(separate_lanes(beyond)[0]), level))
                    )
                return Const(True, DType.BOOL)
            case Prefetching(value):
                return self.of(value, vector)
            case Case():
                return self.of(formula.as_selects, vector)
            case Position(Axis(name="lane")):
                return self.let(formula.dtype, True, "iota")
            case Position(index) if vector:
                value = as_vector(index)
                return self.of(
                    value if value.dtype is formula.dtype else Apply("cast", (value,), formula.dtype)
                )
            case Position(index):
                return self.let(formula.dtype, False, "position", self.scalar_index(index))
            case Within() if vector:
                return self.of(as_vector_test(formula))
            case Within(index, low, high):
                return self.let(DType.BOOL, False, "within", self.scalar_index(index), low, high)
        raise TypeError(f"cannot compute {formula}")

    def read(self, buffer: str, offset: Index, dtype: DType) -> Register:
        if dtype in (DType.FLOAT32, DType.INT32) and (window := self._window(buffer, offset)):
            return self.let(dtype, True, "gather_window", *window)
        form, place, active = self._access(buffer, offset)
        return self.let(dtype, bool(active), form if form == "gather" else f"load{form}", *place, *active)

    def _window(self, buffer: str, offset: Index) -> list[Argument]:
        """If uneven lanes lie within two vectors, as at a border: the first, each one's place, and their length."""
        lane = lane_of(offset)
        if self._on_gpu or lane is None or offset.stride(lane) is not None:
            return []
        if rise_across_lanes(offset) >= 2 * self.lanes:
            return []
        first, last = (substitute(offset, {lane: as_index(n)}) for n in (0, lane.extent - 1))
        if not fits_32_bits(offset - first):
            return []
        places = self.of(as_vector(offset - first))
        return [Address(buffer, self.scalar_index(first)), places, self.scalar_index(last - first + 1)]

    def _access(self, buffer: str, offset: Index) -> tuple[str, list[Argument], list[int]]:
        """How lanes lie in memory, the arguments that say where, and the number of active lanes if any."""
        lane = lane_of(offset)
        if lane is None:
            return "", [Address(buffer, self.scalar_index(offset))], []
        shared, varying = separate_lanes(offset)
        address = Address(buffer, self.scalar_index(shared))
        match offset.stride(lane):
            case 1 if self._on_gpu and lane.extent == self.lanes and (shared % self.lanes).within(0, 0):
                return "_aligned", [address], [lane.extent]
            case 1:
                return "", [address], [lane.extent]
            case None if self._on_gpu and (gap := _gap_between_pairs(shared, varying, lane)):
                return "_pairs", [address, gap], [lane.extent]
            case None:
                if min(shared.bounds[0], varying.bounds[0]) < 0:  # not even a pointer may leave its array
                    address, varying = Address(buffer, as_index(0)), offset
                return "gather", [address, self.of(as_vector(varying))], [lane.extent]
            case stride:
                return "_strided", [address, stride], [lane.extent]


def _gap_between_pairs(shared: Index, varying: Index, lane: Axis) -> int | None:
    """If the lanes lie in aligned pairs, the distance from each pair to the next."""
    gap = varying.coefficient(lane // 2)
    is_aligned = lane.extent % 2 == gap % 2 == 0 and (shared % 2).within(0, 0)
    return gap if is_aligned and varying is lane // 2 * gap + lane % 2 else None
