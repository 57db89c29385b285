"""What one graph is at all sizes within some bounds, learnt from reading it at a few of them.

No frontend knows of ranges. Shapes, formulas and constants are compared between the readings, and each number that
differs is given the simplest formula that fits them all. A reading whose formula has another outline, as where an axis
has one element, must give the same values as the general formula does.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from tuner.graph.evaluate import evaluate_stage
from tuner.graph.expr import Expr, Load, Within, redirected
from tuner.graph.graph import Graph, Operation
from tuner.graph.index import Index
from tuner.graph.node import find, postorder
from tuner.graph.sizes import Bounds, Size, Sizes
from tuner.graph.stage import Stage
from tuner.graph.tensor import Array, DType, Tensor
from tuner.ranges.comparisons import require_each_outcome
from tuner.ranges.constants import Element, formula_of
from tuner.ranges.fitting import FEWEST_READINGS, Fitter, NoFormula
from tuner.ranges.formulas import Generaliser, RunTime, clamped_load, outline
from tuner.ranges.refusals import Refused, blaming


@dataclass(frozen=True)
class Template:
    """A stage's bodies, at the sizes where they have their fullest outline."""

    sizes: tuple[Sizes, ...]
    bodies: tuple[Expr, ...]


class Family:
    """Raises Refused, or Undecided if it needs another reading."""

    def __init__(self, readings: Mapping[Sizes, Graph], bounds: Sequence[Bounds], sizes: Tensor) -> None:
        self.fitter, self._readings, self._sizes_tensor = Fitter(bounds, readings), readings, sizes
        self._bounds = bounds
        self.shapes: dict[str, tuple[Size, ...]] = {}
        """By the names of tensors, like the next two."""
        self.computed: dict[str, Element] = {}
        """The constants that are computed at run time."""
        self.templates: dict[str, Template] = {}
        self._tensors = {at: tensors_of(graph) for at, graph in readings.items()}
        self._is_complete = len(readings) == np.prod([high - low + 1 for low, high in bounds], dtype=object)
        self._agreeing: set[object] = set()
        highest = readings[max(readings)]
        for tensor in highest.inputs:
            self._fit_shape(tensor.name, tensor.name)
        for operations in self._matched():
            self._learn(operations)
        for tensor in highest.outputs:
            self._fit_argument(tensor, tensor.name)
            self._fit_fill(tensor.name)
        if not self._is_complete:
            require_each_outcome(readings, bounds, self.fitter)

    def _matched(self) -> Iterator[dict[Sizes, Operation]]:
        named = {at: {each.name: each for each in graph.operations} for at, graph in self._readings.items()}
        highest = named[max(named)]
        for at, own in named.items():
            for name in {**highest, **own}:
                if name not in highest or name not in own or _names(own[name]) != _names(highest[name]):
                    raise Refused(name, "it is another computation at other sizes", at)
        return ({at: own[name] for at, own in named.items()} for name in highest)

    def _learn(self, operations: Mapping[Sizes, Operation]) -> None:
        highest = operations[max(operations)]
        for tensor in highest.inputs:
            self._fit_argument(tensor, highest.name)
        for stages in zip(*(each.stages for each in operations.values()), strict=True):
            self._fit_shape(stages[0].output.name, highest.name)
            with blaming(highest.name):
                self._learn_stage(dict(zip(operations, stages, strict=True)), highest.name)

    def _each(self, name: str, node: str) -> dict[Sizes, Tensor]:
        for at, tensors in self._tensors.items():
            if name not in tensors or tensors[name].rank != self._tensors[max(self._tensors)][name].rank:
                raise Refused(node, f"{name!r} is another tensor at other sizes", at)
        return {at: tensors[name] for at, tensors in self._tensors.items()}

    def _fit_shape(self, name: str, node: str) -> None:
        shapes = {at: tensor.shape for at, tensor in self._each(name, node).items()}
        with blaming(node):
            lengths = zip(*shapes.values(), strict=True)
            self.shapes[name] = tuple(self.fitter.length(dict(zip(shapes, n, strict=True))) for n in lengths)
        corners = list(product(*self._bounds))
        if any(size.at(corner) > size.at(corners[-1]) for size in self.shapes[name] for corner in corners):
            raise Refused(node, f"{name!r} gets shorter as a size grows")  # no capacity would hold it

    def _fit_argument(self, tensor: Tensor, node: str) -> None:
        if tensor.name in self.shapes or tensor.fill is not None:
            return
        self._fit_shape(tensor.name, node)
        values = {at: graph.values.get(tensor.name) for at, graph in self._readings.items()}
        given = {at: value for at, value in values.items() if value is not None}
        if len(given) < len(values) and not all(size.is_fixed for size in self.shapes[tensor.name]):
            raise Refused(node, f"the shape of the constant {tensor.name!r} varies")
        with blaming(node):
            if given and (element := formula_of(given, tensor.dtype, self.fitter)):
                self.computed[tensor.name] = element

    def _fit_fill(self, name: str) -> None:
        """Of an output that is one number throughout. Any other such tensor is only a number in formulas."""
        tensors = self._each(name, name)
        if any(tensor.fill is None for tensor in tensors.values()):
            return
        self._fit_shape(name, name)
        fills = {at: np.asarray(tensor.fill, tensor.dtype.numpy) for at, tensor in tensors.items()}
        with blaming(name):
            if element := formula_of(fills, tensors[max(tensors)].dtype, self.fitter):
                self.computed[name] = lambda run_time, _: element(run_time, ())

    def _learn_stage(self, stages: Mapping[Sizes, Stage], node: str) -> None:
        outlines = {at: outline(stage.body) for at, stage in stages.items()}
        counts = Counter(outlines.values())
        fullest = outlines[max(stages, key=lambda at: (_guards(stages[at]), counts[outlines[at]], at))]
        alike = tuple(at for at in stages if outlines[at] == fullest)
        if len(alike) < FEWEST_READINGS and not self._is_complete:
            self.fitter.ask(self.fitter.others)
            raise NoFormula("it is another computation at other sizes")
        template = Template(alike, tuple(stages[at].body for at in alike))
        self.templates[stages[alike[0]].output.name] = template
        for at in stages.keys() - alike:
            if not self._agrees(template, stages[at], at):
                raise Refused(node, "it is another computation at other sizes", at)

    def _agrees(self, template: Template, stage: Stage, at: Sizes) -> bool:
        """On random values. Equal layers are compared once."""
        tensors, run_time = self._tensors[at], RunTime(self._sizes_tensor, tuple((size, size) for size in at))
        if any(
            read.tensor.name not in tensors
            for read in postorder(template.bodies[:1])
            if isinstance(read, Load)
        ):
            return False

        def read(name: str, indices: Sequence[Index]) -> Expr:
            return clamped_load(tensors[name], indices)

        general = Generaliser(self.fitter, template.sizes, run_time, read)(template.bodies)
        operands = _numbered(stage.body, general)
        bodies = [redirected(body, operands) for body in (stage.body, general)]
        if (key := (*bodies, stage.output.shape)) not in self._agreeing:
            random = np.random.default_rng(0)
            values = {tensor.name: _made_up(tensor, random) for tensor in operands.values()}
            want, got = (evaluate_stage(Stage(stage.output, stage.axes, body), values) for body in bodies)
            if not np.allclose(got, want, rtol=1e-9, atol=1e-9, equal_nan=True):
                return False
            self._agreeing.add(key)
        return True


def tensors_of(graph: Graph) -> dict[str, Tensor]:
    computed = (stage.output for operation in graph.operations for stage in operation.stages)
    return {tensor.name: tensor for tensor in (*graph.inputs, *graph.constants, *computed, *graph.outputs)}


def _names(operation: Operation) -> object:
    return operation.operator, [stage.output.name for stage in operation.stages]


def _guards(stage: Stage) -> int:
    """A size for which a guard always holds has none, so the general formula is one with the most."""
    return len(find(Within, stage.body))


def _numbered(*bodies: Expr) -> dict[Tensor, Tensor]:
    tensors = dict.fromkeys(part.tensor for part in postorder(bodies) if isinstance(part, Load))
    return {tensor: Tensor(f"x{number}", tensor.shape, tensor.dtype) for number, tensor in enumerate(tensors)}


def _made_up(tensor: Tensor, random: np.random.Generator) -> Array:
    if tensor.dtype.is_float:
        return random.uniform(0.25, 1, tensor.shape)
    low, stop = (0, 2) if tensor.dtype is DType.BOOL else (-3, 6)
    return random.integers(low, stop, tensor.shape).astype(tensor.dtype.numpy)
