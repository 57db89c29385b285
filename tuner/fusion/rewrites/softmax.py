"""Recognises a sum that a softmax weighs, by its formulas: whatever operators wrote them, through any reshape."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf, prod

from tuner.fusion.kernel import Kernel
from tuner.fusion.rewrites.formulas import Formulas
from tuner.graph.expr import Apply, Const, Expr, const, select
from tuner.graph.index import Axis, unflatten
from tuner.graph.node import substitute
from tuner.graph.reduction import Limited, Monoid, Reduce, Result, reducer_of
from tuner.graph.sizes import Size
from tuner.graph.stage import Stage
from tuner.graph.tensor import DType


@dataclass(frozen=True)
class SoftmaxSum:
    """`result` is the sum over `key` of `value` times the softmax of `score`."""

    result: Result
    key: Axis
    score: Expr
    value: Expr
    dtype: DType
    """Of both factors. A half's weights are rounded to it."""

    nan_is_zero: bool = False
    """Whether weights that are NaN are replaced by 0, as PyTorch's attention does for a row that is wholly masked."""
    length: Size | None = None
    """How many keys are in use, if the others are padding. There, the score is -inf and the value 0."""


class SoftmaxFinder:
    def __init__(self, kernel: Kernel) -> None:
        formulas, self._sizes = Formulas(kernel), kernel.sizes
        self._formula, self._source = formulas.of, formulas.source

    def sums_in(self, stage: Stage) -> Iterator[SoftmaxSum]:
        for reduce in stage.reductions:
            result, key = reduce.results[0], Axis("key", prod(axis.extent for axis in reduce.binds()))
            if reduce.free <= set(stage.axes) and (term := self._term(result, "add", key, reduce)):
                match self._formula(term):
                    case Apply("mul", (a, b)):
                        if found := self._weighing(result, key, a, b) or self._weighing(result, key, b, a):
                            yield from filter(None, [self._masked(found)])

    def _masked(self, found: SoftmaxSum) -> SoftmaxSum | None:
        reduce = found.result.reduce
        if not (loop := _limited_loop(reduce)) or not self._sizes:
            return found
        if not (mask := loop.mask_in(reduce.terms[0], self._sizes)):
            return None
        in_use = substitute(mask, {loop.axis: found.key})
        score, value = select(in_use, found.score, -inf), select(in_use, found.value, 0)
        return replace(found, score=score, value=value, length=loop.length)

    def _weighing(self, result: Result, key: Axis, weight: Expr, value: Expr) -> SoftmaxSum | None:
        dtype, replaced = DType.FLOAT32, self._before_zero_for_nan(weight)
        weight = replaced or weight
        match self._formula(weight), self._formula(value):
            case Apply("cast", (half,)), Apply("cast", (other,)) if (
                other.dtype is half.dtype and half.dtype.is_half
            ):
                match self._formula(half):
                    case Apply("cast", (unrounded,)) if unrounded.dtype is DType.FLOAT32:
                        weight, dtype = unrounded, half.dtype
        if not (quotient := self._quotient(weight)):
            return None
        exponential, total = quotient
        like = result.reduce
        score, summed = self._score(exponential, key, like), self._term(total, "add", key, like)
        if score and summed and self._score(summed, key, like) is score:
            return SoftmaxSum(result, key, score, value, dtype, nan_is_zero=bool(replaced))
        return None

    def _before_zero_for_nan(self, value: Expr) -> Expr | None:
        match self._formula(value):
            case Apply("select", (test, zero, weight)) if self._formula(zero) is const(0, DType.FLOAT32):
                match self._formula(test):
                    case Apply("ne", pair) if {self._source(each) for each in pair} == {self._source(weight)}:
                        return weight
        return None

    def _quotient(self, value: Expr) -> tuple[Expr, Expr] | None:
        match self._formula(value):
            case Apply("div", (dividend, divisor)):
                return dividend, divisor
            case Apply("mul", (a, b)):
                for dividend, reciprocal in ((a, b), (b, a)):
                    match self._formula(reciprocal):
                        case Apply("div", (Const(1), divisor)):
                            return dividend, divisor
        return None

    def _score(self, exponential: Expr, key: Axis, like: Reduce) -> Expr | None:
        """The `x` of `exp(x - max(x))`, where the maximum is over `key`."""
        match self._formula(exponential):
            case Apply("exp", (shifted,)):
                match self._formula(shifted):
                    case Apply("sub", (score, top)) if compared := self._term(
                        self._unfloored(top), "max", key, like
                    ):
                        return self._source(score) if self._source(score) is self._source(compared) else None
        return None

    def _unfloored(self, top: Expr) -> Expr:
        """TVM starts a maximum at the lowest finite float. That shows only in a row of -inf: NaN either way."""
        match self._formula(top):
            case Apply("max", (Const(floor), maximum)) if floor == DType.FLOAT32.float_limits.min:
                return maximum
        return top

    def _term(self, value: Expr, op: Monoid, key: Axis, like: Reduce) -> Expr | None:
        """What `value` combines at `key`, if it is one such reduction over the keys that `like` takes.

        Several loops count as one.
        """
        match self._formula(value):
            case Result(reduce) if reduce.reducer is reducer_of(op, DType.FLOAT32) and key not in reduce.free:
                extents, loop, other = [a.extent for a in reduce.binds()], *map(_limited_loop, (reduce, like))
                if loop and other and self._sizes and loop.length == other.length:
                    reduce = reduce.unmasked(loop, self._sizes)
                elif loop or other:
                    return None
                if prod(extents) == key.extent and all(loop.is_whole for loop in reduce.loops):
                    place = dict(zip(reduce.binds(), unflatten(key, extents), strict=True))
                    return substitute(reduce.terms[0], place)
        return None


def _limited_loop(reduce: Reduce) -> Limited | None:
    loop, *others = reduce.loops
    return loop if isinstance(loop, Limited) and not others else None
