"""What multiplies fragments: tensor cores, or the ordinary multiply-add units."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from tuner.graph.expr import Apply, Const, Expr, apply, const, select
from tuner.graph.index import Index
from tuner.graph.tensor import DType
from tuner.loops.schedule import WarpTiling
from tuner.loops.statements import Address, Register, Write
from tuner.lowering.fragments.matrices import Matrices
from tuner.lowering.fragments.pipeline import Staged
from tuner.lowering.fragments.spans import LANES, QUAD, QUADS, Span, Thread
from tuner.lowering.values import Value, Values
from tuner.target.device import WARP, Device

HALVES = frozenset(["float16", "bfloat16"])
_FIRST_CAPABILITY = {"float16": 75, "bfloat16": 80, "tf32": 80, "float32": 80}
"""Whose tensor cores take each type."""


@dataclass(frozen=True)
class Step:
    """16 terms of one product, for all the fragments of a warp."""

    values: Values
    thread: Thread
    rows: Span
    columns: Span
    first: Index
    """Its first term, in the tiles."""
    left: Staged | Sequence[Expr]
    """Or a vector of terms for each of the thread's rows."""
    right: Staged
    accumulators: Mapping[tuple[int, int], Register]
    """By the number of the thread's row, and of its vector in that row."""

    def read(self, staged: Staged, line: Index, term: Index) -> Expr:
        return staged.read(self.values, line, self.first + term)


@dataclass(frozen=True)
class Unit(ABC):
    operands: str | None = None
    """Their type on tensor cores."""

    @abstractmethod
    def multiply(self, step: Step) -> None:
        """The accumulators hold the result after `finish`."""

    def finish(self, values: Values, accumulators: Collection[Register]) -> None:
        return


class TensorCores(Unit):
    def multiply(self, step: Step) -> None:
        lefts = self._lefts(step)
        for column, first in enumerate(step.columns.fragments):
            right = self._load(step, step.right, first)
            for number, left in enumerate(lefts):
                halves = (step.accumulators[2 * number + half, column] for half in (0, 1))
                step.values.add(Write(f"mma_{self.operands}", (*halves, *left, *right)))

    def _lefts(self, step: Step) -> list[list[Value]]:
        if isinstance(step.left, Staged):
            return [self._load(step, step.left, first) for first in step.rows.fragments]
        return [self._pack(step.values, step.left[n : n + 2]) for n in range(0, len(step.left), 2)]

    def _load(self, step: Step, staged: Staged, first: Index) -> list[Value]:
        thread, tile = step.thread, staged.tile
        if not tile.operand.value.dtype.is_half:
            terms = thread.columns_of(thread.member)
            return self._pack(
                step.values, [step.read(staged, first + thread.quad + n, terms) for n in (0, QUADS)]
            )
        # Each eight threads name the runs of one quarter of the fragment. Quarters go down the lines first.
        quarter, run = thread.number % WARP // 8, thread.number % 8
        line, term = first + quarter % 2 * 8, step.first + quarter // 2 * 8
        offset = staged.offset(line + run, term) if tile.is_along_terms else staged.offset(line, term + run)
        op = "load_fragment" if tile.is_along_terms else "load_fragment_transposed"
        return [
            step.values.let(DType.UINT32, True, op, Address(staged.array, step.values.scalar_index(offset)))
        ]

    def _pack(self, values: Values, halves: Sequence[Expr]) -> list[Value]:
        if self.operands not in HALVES:
            return [
                values.of(apply("tf32", x) if self.operands == "tf32" else x, vector=True) for x in halves
            ]
        return [
            values.let(DType.UINT32, True, "fragment", *(values.of(half, vector=True) for half in halves))
        ]


class WarpGroups(TensorCores):
    """One instruction takes a power of two of fragments, and reads their right operands from the tile itself."""

    def multiply(self, step: Step) -> None:
        values, right, tile = step.values, step.right, step.right.tile
        layout = tile.run_bytes, tile.panel_bytes, int(not tile.is_along_terms)
        for number, left in enumerate(self._lefts(step)):
            first, fragments = 0, step.columns.fragments
            while first < len(fragments):
                end = first + (1 << (len(fragments) - first).bit_length() - 1)
                start = Address(right.array, values.scalar_index(right.offset(fragments[first], step.first)))
                sums = (step.accumulators[2 * number + half, n] for n in range(first, end) for half in (0, 1))
                values.add(Write(f"group_mma_{self.operands}", (start, *layout, *left, *sums)))
                first = end

    def finish(self, values: Values, accumulators: Collection[Register]) -> None:
        values.add(Write("commit_products", ()))
        values.add(Write("wait_for_products", tuple(accumulators)))


class MultiplyAdds(Unit):
    def multiply(self, step: Step) -> None:
        """Takes the terms that each member of a quad would hold in turn, as outer products."""
        values, thread, is_along_terms = step.values, step.thread, step.right.tile.is_along_terms
        for member in range(QUAD):
            terms = thread.columns_of(member)
            if isinstance(step.left, Staged):
                lefts = [values.of(step.read(step.left, row, terms)) for row in thread.rows(step.rows)]
            else:
                held = (values.of(vector, vector=True) for vector in step.left)
                lefts = [values.let(vector.dtype, True, "from_member", vector, member) for vector in held]
            for column, first in enumerate(step.columns.fragments):
                if is_along_terms:
                    places = [(thread.columns_of(thread.member, n), terms) for n in range(LANES)]
                else:
                    places = [
                        (thread.columns_of(thread.member), thread.columns_of(member, n)) for n in range(LANES)
                    ]
                square = [values.of(step.read(step.right, first + line, term)) for line, term in places]
                for row, left in enumerate(lefts):
                    op = "dot_columns" if is_along_terms else "dot_rows"
                    values.add(Write(op, (step.accumulators[row, column], left, *square)))


def unit_for(factors: Sequence[Expr], tiling: WarpTiling) -> Unit:
    if (operands := operand_type(factors)) not in tiling.tensor_cores:
        return MultiplyAdds()
    return WarpGroups(operands) if tiling.in_groups and operands in HALVES else TensorCores(operands)


def tensor_cores_for(matrices: Matrices, device: Device, *, splits: bool = False) -> tuple[str, ...]:
    """The types of its operands that the device's tensor cores take: float32 only if it may be split in two."""
    types = {operand_type(factors) for factors in matrices.products.values()}
    types -= set() if splits else {"float32"}
    return tuple(
        name for name, first in _FIRST_CAPABILITY.items() if name in types and device.capability >= first
    )


def operand_type(factors: Sequence[Expr]) -> str | None:
    """The one that holds both factors exactly, of those that tensor cores take."""
    if all(isinstance(factor, Apply) and factor.op == "tf32" for factor in factors):
        return "tf32"
    dtype, *others = {narrowed(factor).dtype for factor in factors}
    return None if others else str(dtype)


def stored(factor: Expr, unit: Unit) -> Expr:
    """What a unit takes for a factor. It rounds to tf32 itself, so that such a tile can be a plain copy."""
    return factor.args[0] if unit.operands == "tf32" and isinstance(factor, Apply) else narrowed(factor)


def narrowed(value: Expr) -> Expr:
    """The same number as a half, if it was widened from one."""
    match value:
        case Apply("cast", (source,)) if source.dtype.is_half:
            return source
        case Apply("select", (condition, inner, Const(filler))):
            if (half := narrowed(inner)).dtype.is_half and half.dtype.holds(filler):
                return select(condition, half, const(filler, half.dtype))
    return value
