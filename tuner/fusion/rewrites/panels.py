"""Gives a padded kernel's weights one layout, whatever its schedule, so that all capacities share one copy."""

from collections.abc import Iterator, Sequence

from tuner.fusion.kernel import Kernel
from tuner.fusion.rewrites.derive import constants_of
from tuner.graph.expr import Apply, Expr, Load, load
from tuner.graph.index import Index
from tuner.graph.node import Node, find, rewrite
from tuner.graph.primitives import DOTS
from tuner.graph.stage import Stage
from tuner.graph.tensor import Tensor

PANEL = 32
"""Columns. It is a whole number of vectors, and of cache lines."""


def in_panels(kernel: Kernel) -> list[Stage]:
    """Its stages, after new ones that copy weights into panels of columns."""
    # A copy that only load time reads would still take room in the bundle.
    constants = constants_of(kernel)
    running = [stage for stage in kernel.stages if stage.output not in constants]
    columns = dict(found for stage in running for found in _columns_of_weights(kernel, stage))
    copies = {tensor: _panels(tensor, dimension) for tensor, dimension in columns.items()}

    def redirected(part: Node) -> Node:
        if not isinstance(part, Load) or part.tensor not in copies:
            return part
        others = list(part.indices)
        column = others.pop(columns[part.tensor])
        return load(copies[part.tensor].output, in_panel(column, others))

    stages = [copy for tensor, copy in copies.items() if tensor in kernel.inputs]
    for stage in kernel.stages:
        stages.append(Stage(stage.output, stage.axes, rewrite(stage.body, redirected)))
        stages += filter(None, [copies.get(stage.output)])
    return stages


def in_panel(column: Index, others: Sequence[Index]) -> list[Index]:
    return [column // PANEL, *others, column % PANEL]


def _columns_of_weights(kernel: Kernel, stage: Stage) -> Iterator[tuple[Tensor, int]]:
    """Each weight of a product, with the last dimension that only the result's axes index."""
    weights = kernel.weights | (kernel.packed and kernel.packed & constants_of(kernel))
    for product in stage.reductions:
        is_product = isinstance(term := product.terms[0], Apply) and term.op in ("mul", *DOTS)
        for read in find(Load, term) if is_product else ():
            free = [d for d, index in enumerate(read.indices) if index in stage.axes]
            is_weight = read.tensor in weights and read.tensor not in kernel.structure
            if (
                is_weight
                and free
                and not read.free.isdisjoint(product.binds())
                and read.tensor.shape[free[-1]] % PANEL == 0
            ):
                yield read.tensor, free[-1]


def _panels(tensor: Tensor, dimension: int) -> Stage:
    def element(at: Sequence[Index]) -> Expr:
        panel, *others, column = at
        return load(tensor, [*others[:dimension], panel * PANEL + column, *others[dimension:]])

    others = [size for d, size in enumerate(tensor.shape) if d != dimension]
    return Stage.define(f"{tensor.name}_panels", (tensor.shape[dimension] // PANEL, *others, PANEL), element)
