"""Which blocks of an online softmax a constant mask removes.

A score is the mask plus a part that depends on data. Tables made at load time give the range of blocks in which the
mask leaves something. The largest operands give a bound on the other part. Blocks are skipped only if that proves all
their weights to be 0 and all their values finite, so no result changes, NaN included.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil, inf, prod

from tuner.graph.expr import (
    Apply,
    Const,
    Expr,
    Position,
    apply,
    cast,
    const,
    is_finite,
    load,
    lookup,
    select,
    widen,
)
from tuner.graph.index import Axis, Index
from tuner.graph.node import replace, substitute
from tuner.graph.reduction import Monoid, Reduce, Result, Shortened, reduce
from tuner.graph.stage import Stage
from tuner.graph.tensor import DType

FEWEST_BLOCKS = 3
_REMOVED, _LEFT = -5000, -500
"""A key may be skipped if its mask is at most the first, and that of another key of the row at least the second."""
_ZERO = const(0, DType.FLOAT32)


@dataclass(frozen=True)
class Masked:
    """An online softmax, whose scores lie within `spread` of `mask`, apart from rounding."""

    softmax: Reduce
    slot: Axis
    mask: Expr
    spread: Expr
    sizes: tuple[Expr, ...]
    """The absolute values of operands, the weighed ones last. In `spread`, each stands for its largest."""

    def shortened(
        self,
        batch: Sequence[Axis],
        row: Axis,
        rows: int,
        largest: Callable[[Expr], Expr],
        stages: list[Stage],
    ) -> Reduce:
        """Over the blocks that each run of so many `rows` needs. Its tables are appended to `stages`."""
        (loop,), keys = self.softmax.loops, (*self.softmax.binds(), self.slot)
        batch, within = [axis for axis in batch if axis in self.mask.free], Axis("own_row", rows)

        def table(op: Monoid, term: Expr) -> Expr:
            def element(at: tuple[Index, ...]) -> Expr:
                own = (at[-1] * rows + within).clamp(0, row.extent - 1)
                return reduce(
                    op,
                    [within, *keys],
                    substitute(term, dict(zip([*batch, row], [*at[:-1], own], strict=True))),
                )

            shape = *(axis.extent for axis in batch), ceil(row.extent / rows)
            stages.append(Stage.define(f"needed{len(stages)}", shape, element))
            return load(stages[-1].output, [*batch, row // rows])

        others = [Axis(f"other_{axis}", axis.extent) for axis in keys]
        highest = reduce("max", others, substitute(self.mask, dict(zip(keys, others, strict=True))))
        is_removed = apply("and", apply("le", self.mask, _REMOVED), apply("le", _LEFT, highest))
        block, final = Position(loop.axis, DType.INT32), loop.span - 1
        first, last = (
            table("min", select(is_removed, loop.span, block)),
            table("max", select(is_removed, 0, block)),
        )
        highest_removed = table("max", select(is_removed, self.mask, -inf))

        spread = replace(self.spread, {size: largest(size) for size in self.sizes[:-1]})
        # A skipped score then lies over 500 below its row's largest, with a tenth to spare for rounding.
        is_negligible = apply("lt", 3 * spread - 2 * _LEFT, -0.9 * highest_removed)
        may_skip = apply("and", is_negligible, is_finite(largest(self.sizes[-1])))
        start, stop = (
            lookup(select(may_skip, first, 0), final),
            lookup(select(may_skip, last, final), final) + 1,
        )
        return self.softmax.with_loops([Shortened(loop.axis, start, stop, loop.steps)])


@dataclass(frozen=True)
class MaskFinder:
    formula: Callable[[Expr], Expr]
    """Gives what computes a value."""
    factors: Callable[[Reduce], Sequence[Expr]]
    """Gives those of a product, and nothing for another reduction."""
    is_constant: Callable[[Expr], bool]

    def __call__(self, softmax: Reduce) -> Masked | None:
        """If its scores are made of products and constants by scaling, adding and choosing."""
        match softmax.reducer.name, [self.formula(term) for term in softmax.terms]:
            case "online_softmax", (Result(top), _, Result(weighed)) if factors := self.factors(weighed):
                (block,), (slot,), sizes = softmax.binds(), top.binds(), list[Expr]()
                split = self._split(top.terms[0], sizes)
                if split and block in split[0].free and block.extent >= FEWEST_BLOCKS:
                    return Masked(softmax, slot, *split, (*sizes, apply("abs", factors[1])))
        return None

    def _split(self, score: Expr, sizes: list[Expr]) -> tuple[Expr, Expr] | None:
        """Its mask and its spread."""
        if self.is_constant(score):
            return widen(score), _ZERO
        match self.formula(score):
            case Result(product) if factors := self.factors(product):
                left, right = (apply("abs", factor) for factor in factors)
                sizes += [left, right]
                return _ZERO, left * right * prod(loop.span for loop in product.loops)
            case Apply("cast", (inner,)) if inner.dtype.wide is DType.FLOAT32 and (
                split := self._split(inner, sizes)
            ):
                # Where a score could overflow its type, so does the spread.
                return widen(cast(split[0], score.dtype)), widen(cast(split[1] * 1.01, score.dtype))
            case Apply("mul" | "div" as op, (inner, Const(factor))) | Apply(
                "mul" as op, (Const(factor), inner)
            ):
                if 0 < factor < inf and (split := self._split(inner, sizes)):
                    return apply(op, split[0], factor), apply(op, split[1], factor)
            case Apply("add" | "sub" as op, (a, b)) if (one := self._split(a, sizes)) and (
                other := self._split(b, sizes)
            ):
                return apply(op, one[0], other[0]), one[1] + other[1]
            case Apply("select", (condition, a, b)) if self.is_constant(condition):
                if (one := self._split(a, sizes)) and (other := self._split(b, sizes)):
                    return select(condition, one[0], other[0]), one[1] + other[1]
        return None
