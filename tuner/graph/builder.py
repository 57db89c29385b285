"""Builds a Graph one checked operation at a time. Every frontend goes through here."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import ArrayLike

from tuner.errors import InputError, NeedsRuntimeError
from tuner.graph.compressed import check_structure
from tuner.graph.foreign import cut_open, foreign_operation, is_consequence, lacks
from tuner.graph.graph import Comparison, Graph, Operation
from tuner.graph.index_checks import check_known_indices
from tuner.graph.limits import Tally, check_arguments, check_operands
from tuner.graph.operators.draft import Draft
from tuner.graph.operators.registry import OPERATORS, Operator, drafted, find_operator
from tuner.graph.operators.rules import PRIVATE, checked_shape
from tuner.graph.tensor import Array, DType, Scalar, Tensor, computable
from tuner.graph.wide import WIDE, WIDEST, narrowed
from tuner.graph.work import MAX_STEPS, check_work

REFUSED_IN_NAMES = re.compile(f"[\0\ud800-\udfff{PRIVATE}]")
_NAMES_IN_A_MESSAGE = 8
_CAUSES_IN_A_MESSAGE, _NAMES_OF_A_CAUSE = 40, 2


@contextmanager
def blaming(subject: str) -> Iterator[None]:
    """Says which part of the input an InputError is about."""
    try:
        yield
    except InputError as error:
        kind = NeedsRuntimeError if isinstance(error, NeedsRuntimeError) else InputError
        raise kind(f"{subject}: {error}") from None


def some(names: Sequence[str], most: int = _NAMES_IN_A_MESSAGE) -> str:
    """The first few names, for a message."""
    more = len(names) - most
    return ", ".join(map(repr, names[:most])) + (f" and {more} more" if more > 0 else "")


def listing(lacking: Mapping[str, Sequence[str]]) -> str:
    """The root causes of what is not supported, each with a few of its nodes, for a message."""
    roots = {what: names for what, names in lacking.items() if not is_consequence(what)} or lacking
    causes = [f"{what} in {some(names, _NAMES_OF_A_CAUSE)}" for what, names in roots.items()]
    if len(causes) > _CAUSES_IN_A_MESSAGE:
        causes[_CAUSES_IN_A_MESSAGE:] = [f"and {len(causes) - _CAUSES_IN_A_MESSAGE} more causes"]
    if following := sum(len(names) for what, names in lacking.items() if what not in roots):
        causes.append(f"and so {following} more, which depend on results of unknown size or type")
    return "; ".join(causes)


def check_name(name: str) -> None:
    if not name:
        raise InputError("a name must not be empty")
    if found := REFUSED_IN_NAMES.search(name):
        raise InputError(f"the name {name!r} must not contain {found[0]!a}")


def typed(value: ArrayLike, dtype: DType) -> Array:
    """`value` as an array of `dtype`. Floats may round; nothing else may change."""
    try:
        given = np.asarray(value)
    except ValueError:
        raise InputError("the values are not rectangular") from None
    if given.dtype == dtype.numpy:  # a file's bools may hold any byte, and kernels expect 0 or 1
        return np.asarray(given.view(np.uint8) != 0) if dtype is DType.BOOL else given
    given = computable(given)
    if given.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            made = given.astype(dtype.numpy)
        if np.array_equal(np.isinf(made), np.isinf(given)) if dtype.is_float else np.array_equal(made, given):
            return made
    raise InputError(f"{'the values do' if given.ndim else f'{value!r} does'} not fit {dtype}")


class GraphBuilder:
    def __init__(self, name: str) -> None:
        with blaming("the graph's name"):
            check_name(name)
        self._name = name
        self._tensors: dict[str, Tensor] = {}
        self._inputs: dict[Tensor, None] = {}
        self._constants: list[Tensor] = []
        self._values: dict[str, Array] = {}
        self._operations: dict[str, Operation] = {}
        self.added: list[str] = []
        """The names of the operations so far, in order."""
        self._unnamed: Counter[str] = Counter()
        self._notes: list[str] = []
        self._groups: list[Sequence[str]] = []
        self._tally = Tally()
        self.absorbed: set[str] = set()
        """Operations whose work their readers may have taken over. They are dropped without a note."""
        self.comparisons: dict[str, Comparison] = {}

    def input(self, name: str, shape: Sequence[int], dtype: str = "float32") -> Tensor:
        with blaming(f"input {name!r}"):
            tensor = self._declare(Tensor(name, checked_shape(shape), _dtype(dtype)))
        self._inputs[tensor] = None
        return tensor

    def constant(
        self,
        name: str,
        value: ArrayLike | None = None,
        *,
        shape: Sequence[int] | None = None,
        dtype: str | None = None,
    ) -> Tensor:
        """A weight, whose value may be left out. A single number fills `shape`, and takes no memory."""
        with blaming(f"constant {name!r}"):
            if value is None:
                if shape is None:
                    raise InputError("give a value or a shape")
                tensor = Tensor(name, checked_shape(shape), _dtype(dtype or "float32"))
            else:
                element_type = _dtype(dtype) if dtype else _natural_type(value)
                array = typed(value, element_type)
                sizes = checked_shape(array.shape if shape is None else shape)
                if array.ndim == 0:
                    return self._declare(Tensor(name, sizes, element_type, array.item()))
                if sizes != array.shape:
                    raise InputError(f"the values have shape {list(array.shape)}, not {list(sizes)}")
                tensor = Tensor(name, sizes, element_type)
                is_one_number = not any(array.strides)  # broadcast, so it takes no memory yet
                self._values[name] = array if is_one_number else np.ascontiguousarray(array)
            self._constants.append(self._declare(tensor))
        return tensor

    def add(
        self, operator: str, /, *operands: Tensor | Scalar, name: str | None = None, **attributes: object
    ) -> Tensor:
        """Applies an operator with one output, which is named as the operation is."""
        name = self._fresh_name(operator) if name is None else name
        return self.apply(operator, operands, attributes, name=name, outputs=[name])[0]

    def add_many(
        self, operator: str, /, *operands: Tensor | Scalar, name: str | None = None, **attributes: object
    ) -> tuple[Tensor, ...]:
        """Applies an operator with several outputs: `name.0`, `name.1` and so on."""
        return self.apply(operator, operands, attributes, name=name)

    def apply(
        self,
        operator: str,
        operands: Sequence[Tensor | Scalar],
        attributes: Mapping[str, object],
        *,
        name: str | None = None,
        outputs: Sequence[str] | None = None,
    ) -> tuple[Tensor, ...]:
        """The general form of `add`, in which the outputs have names of their own."""
        name = self._fresh_name(operator) if name is None else name
        with blaming(f"node {name!r}" + f" ({operator})" * (operator in OPERATORS)):
            return self.include(self.draft(operator, operands, attributes, name, outputs))

    def draft(
        self,
        operator: str,
        operands: Sequence[Tensor | Scalar],
        attributes: Mapping[str, object],
        name: str,
        outputs: Sequence[str] | None,
    ) -> Operation:
        """A checked operation that is not in the graph yet, for a frontend that may fold it instead."""
        check_name(name)
        definition = find_operator(operator)
        definition.check_operand_count(len(operands))
        check_operands(len(operands))
        inputs = self._as_tensors(definition, operands)
        return drafted(definition, Draft(name, outputs, inputs), attributes)

    def include(self, operation: Operation) -> tuple[Tensor, ...]:
        if self._operations.setdefault(operation.name, operation) is not operation:
            raise InputError("another node has this name")
        self.added.append(operation.name)
        self._tally.add(len(operation.inputs), len(operation.outputs))
        return tuple(map(self._declare, operation.outputs))

    def foreign(
        self, name: str, lack: str, operands: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> tuple[Tensor, ...]:
        """Stands for a node that fusetune cannot compute. `lack` says why: "operator 'Det'".

        `outputs` are new tensors, which get made-up values. No kernel reaches across the node, and the graph
        can be tuned but not exported.
        """
        check_name(name)
        for tensor in outputs:
            checked_shape(tensor.shape)
        return self.include(foreign_operation(name, lack, [*map(self._known, operands)], outputs))

    @property
    def operations(self) -> list[Operation]:
        return list(self._operations.values())

    def is_input(self, tensor: Tensor) -> bool:
        return tensor in self._inputs

    def value_of(self, tensor: Tensor) -> Array | None:
        """Of a constant that has one. A filled tensor's is its one number."""
        return (
            self._values.get(tensor.name)
            if tensor.fill is None
            else np.asarray(tensor.fill, tensor.dtype.numpy)
        )

    def note(self, text: str) -> None:
        self._notes.append(text)

    def group(self, operations: Sequence[str]) -> None:
        """Records that the input has these operations in one kernel. Of groups that overlap, the first wins."""
        self._groups.append(operations)

    def finish(self, *outputs: Tensor, is_hosted: bool = False) -> Graph:
        if not outputs:
            raise InputError("the graph has no outputs")
        check_arguments(len(self._inputs) + len(self._constants) + len(outputs))
        needed = {self._known(tensor).name for tensor in outputs}
        live: list[Operation] = []
        dead: list[str] = []
        for operation in reversed(self._operations.values()):
            if any(tensor.name in needed for tensor in operation.outputs):
                live.append(
                    operation.giving({tensor for tensor in operation.outputs if tensor.name in needed})
                )
                needed.update(tensor.name for tensor in operation.inputs)
            elif operation.name not in self.absorbed:
                dead.append(operation.name)
        check_work(live, MAX_STEPS)
        pieces = {operation.name: narrowed(operation) for operation in reversed(live)}
        live = [piece for own in pieces.values() for piece in own]
        groups = [[piece.name for name in group for piece in pieces.get(name, ())] for group in self._groups]
        if wide := [name for name, own in pieces.items() if len(own) > 1 and own[-1].operator in WIDE]:
            self.note(f"nodes of over {WIDEST} parts are computed in several pieces: {some(wide)}")
        for operation in live:
            for stage in operation.stages:
                stage.check()
        dropped = [f"dropped nodes that no output depends on: {some(dead[::-1])}"] if dead else []
        graph = Graph(
            name=self._name,
            inputs=tuple(self._inputs),
            constants=tuple(tensor for tensor in self._constants if tensor.name in needed),
            operations=tuple(live),
            outputs=outputs,
            values={name: value for name, value in self._values.items() if name in needed},
            notes=(*self._notes, *dropped),
            submitted=_disjoint(groups, live) if groups else None,
            comparisons=self.comparisons,
        )
        if lacking := lacks(graph.operations):
            if not is_hosted and all(operation.lack for operation in live):  # no runtime will tell more
                way_on = [f"some could be tuned with {what}" for what in lacking if is_consequence(what)][:1]
                kind = NeedsRuntimeError if way_on else InputError
                raise kind("; ".join([f"not supported: {listing(lacking)}", *way_on]))
            graph = cut_open(graph)
        check_structure(graph, graph.values)
        check_known_indices(graph, {})
        return graph

    def _declare(self, tensor: Tensor) -> Tensor:
        check_name(tensor.name)
        if self._tensors.setdefault(tensor.name, tensor) is not tensor:
            raise InputError(f"tensor {tensor.name!r} is defined twice")
        return tensor

    def _known(self, tensor: Tensor) -> Tensor:
        if self._tensors.get(tensor.name) != tensor:
            raise InputError(f"tensor {tensor.name!r} is not of this graph")
        return tensor

    def _fresh_name(self, operator: str) -> str:
        name = operator
        while name in self._tensors or name in self._operations:
            self._unnamed[operator] += 1
            name = f"{operator}_{self._unnamed[operator]}"
        return name

    def _as_tensors(self, operator: Operator, operands: Sequence[Tensor | Scalar]) -> list[Tensor]:
        tensors = [self._known(operand) for operand in operands if isinstance(operand, Tensor)]
        types = [tensor.dtype for tensor in tensors if tensor.dtype is not DType.BOOL]
        natural = DType.INT64 if all(isinstance(each, Tensor | int) for each in operands) else DType.FLOAT32
        shared = operator.numbers or next(iter(types), natural)
        return [
            operand
            if isinstance(operand, Tensor)
            else self._number(operand, DType.BOOL if isinstance(operand, bool) else shared)
            for operand in operands
        ]

    def _number(self, value: Scalar, dtype: DType) -> Tensor:
        fill = typed(value, dtype).item()
        name = f"{fill!r}{PRIVATE}{dtype}"
        return self._tensors.setdefault(name, Tensor(name, (), dtype, fill))


def _disjoint(groups: Sequence[Sequence[str]], live: Sequence[Operation]) -> tuple[tuple[str, ...], ...]:
    free = {operation.name: True for operation in live}
    kept = (tuple(name for name in group if free.pop(name, False)) for group in groups)
    return tuple(filter(None, kept))


def _dtype(name: str) -> DType:
    try:
        return DType(name)
    except ValueError:
        raise InputError(f"type {name} is not supported; use {', '.join(DType)}") from None


def _natural_type(value: ArrayLike) -> DType:
    """An array's own type. Python's floats, and NumPy's float64 likewise, become float32."""
    try:
        dtype = np.asarray(value).dtype
    except ValueError:
        raise InputError("the values are not rectangular") from None
    return DType.FLOAT32 if dtype in (np.float64, object) else _dtype(dtype.name)
