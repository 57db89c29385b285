"""One operator of a source format rounds once, however many of ours it becomes.

Each reader first takes an operator as its types stand. If that rounds twice, it takes it again with its operands
widened, and narrows the results to the types that they had the first time.
"""

from collections.abc import Iterable

from tuner.graph.expr import Apply, Load
from tuner.graph.graph import Operation
from tuner.graph.node import find
from tuner.graph.tensor import Tensor


def rounds_twice(operations: Iterable[Operation]) -> bool:
    """Whether a value that one of them has narrowed is computed with again. Moving it does not count."""
    rounded: set[Tensor] = set()
    for stage in (stage for operation in operations for stage in operation.stages):
        casts = [step for step in find(Apply, stage.body) if step.op == "cast"]
        widened = [cast.args[0] for cast in casts if cast.args[0].dtype.is_narrow]
        if any(read.tensor in rounded for read in find(Load, *widened)):
            return True
        if any(cast.dtype.is_narrow for cast in casts) or not rounded.isdisjoint(stage.inputs):
            rounded.add(stage.output)
    return False
