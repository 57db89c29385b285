"""The max-plus form: the largest or least of some sums, with no test of each sum for NaN.

On x86 that test takes as long as the comparison. In a product, the far fewer operands can be tested instead.
"""

from collections.abc import Iterator
from dataclasses import replace as with_fields
from math import inf

from tuner.fusion.kernel import Kernel
from tuner.fusion.rewrites.derive import derive
from tuner.fusion.rewrites.formulas import Formulas
from tuner.fusion.rewrites.tabulate import tabulate
from tuner.graph.expr import Alternative, Apply, Expr, Load, all_of, apply, guarded
from tuner.graph.node import replace
from tuner.graph.reduction import Parameter, Reduce, Reducer, reducer_of
from tuner.graph.stage import Stage
from tuner.graph.tensor import DType

MAX_PLUS = "max-plus"
_EXTREMA = reducer_of("max", DType.FLOAT32), reducer_of("min", DType.FLOAT32)
_FEWEST_USES = 8
"""Of each element of an operand. With fewer, testing the operands saves little."""


def max_plus_forms(kernel: Kernel) -> Iterator[tuple[str, Kernel]]:
    if not any(each.reducer in _EXTREMA for wired in kernel.wiring for each in wired.formula.reductions):
        return
    formulas, stages = Formulas(kernel), list[Stage]()
    for stage in kernel.stages:
        new: dict[Expr, Expr] = {
            extremum.results[0]: _untested(extremum, operands, stage, stages)
            for extremum in stage.reductions
            if (operands := _operands(extremum, stage, formulas))
        }
        stages.append(with_fields(stage, body=replace(stage.body, new)))
    if len(stages) > len(kernel.stages):
        yield MAX_PLUS, derive(kernel, stages)


def _operands(extremum: Reduce, stage: Stage, formulas: Formulas) -> list[Expr]:
    """The two that are added, if this is a max-plus or min-plus product."""
    if extremum.reducer not in _EXTREMA or not extremum.free <= set(stage.axes):
        return []
    match formulas.of(extremum.terms[0]):
        case Apply("add", (Load(), Load()) as added) if all(loop.is_whole for loop in extremum.loops):
            operands = [formulas.source(each) for each in added]
            uses = (max((axis.extent for axis in extremum.free - each.free), default=1) for each in operands)
            return operands if min(uses) >= _FEWEST_USES else []
    return []


def _untested(extremum: Reduce, operands: list[Expr], stage: Stage, stages: list[Stage]) -> Expr:
    """A sum is NaN only with a NaN, or with both infinities. The one that marks a missing edge passes the guard."""
    exact, loops = extremum.reducer, extremum.loops

    def is_safe(operand: Expr) -> Expr:
        line = Reduce(loops, exact, (operand,)).results[0]
        own = tabulate(stages, f"extreme{len(stages)}", [a for a in stage.axes if a in line.free], line)
        return apply("lt", own, inf) if exact.name == "max" else apply("lt", -inf, own)

    so_far, term = Parameter("accumulator", 0, DType.FLOAT32), Parameter("next", 0, DType.FLOAT32)
    step, (left, right) = (apply(f"{exact.name}_number", term, so_far),), operands
    total = apply("fma", left, 1, right)  # the same sum, but AMD's adders are busy with the comparisons
    return guarded(
        Reduce(loops, Reducer(exact.name, exact.init, step, step), (total,)).results[0],
        fails=apply("not", all_of([is_safe(each) for each in operands])),
        fallback=Reduce(loops, exact, (left + right,)).results[0],
        kind=Alternative,
    )
