"""Routines in order, with the memory between them."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property

from tuner.fusion.kernel import Call
from tuner.fusion.rewrites.rounded import is_rounded
from tuner.fusion.rewrites.sparse import is_sparse
from tuner.graph.index_checks import IndexCheck
from tuner.graph.operators.rules import PRIVATE
from tuner.graph.tensor import Tensor
from tuner.loops.memory import Arena, whole_lines
from tuner.loops.statements import Let, Routine, statements_in
from tuner.options import Precision

Place = tuple[str, int]
"""A kind of argument with its number, or "memory" with an offset into the workspace."""


@dataclass(frozen=True)
class Launch:
    call: Call
    routine: Routine
    _: KW_ONLY
    lender: Call | None = None
    """An earlier call, whose preparations serve this one too."""

    @cached_property
    def inputs(self) -> list[Tensor]:
        return [self.bound(tensor) for tensor in self.routine.kernel.inputs]

    @cached_property
    def outputs(self) -> list[Tensor]:
        return [self.bound(tensor) for tensor in self.routine.kernel.outputs]

    @cached_property
    def preparations(self) -> list["Launch"]:
        """What the routine needs done at load time."""
        return [] if self.lender else [Launch(self.call, routine) for routine in self.routine.setup]

    @property
    def precision(self) -> Precision:
        """What it does round operands to."""
        return self.call.kernel.precision if is_rounded(self.routine.schedule.rewrites) else "float32"

    @property
    def is_preparation(self) -> bool:
        return self.routine.kernel.outputs != self.call.kernel.outputs

    @property
    def tables(self) -> dict[Tensor, bytes]:
        return {self.bound(tensor): table.tobytes() for tensor, table in self.routine.kernel.tables.items()}

    def bound(self, parameter: Tensor) -> Tensor:
        """The call's tensor, or else one that belongs to this call or its lender."""
        if (given := self.call.arguments.get(parameter.name)) is not None:
            return given
        name = f"{(self.lender or self.call).outputs[0].name}{PRIVATE * 2}{parameter.name}"
        return Tensor(name, (parameter.elements,), parameter.dtype)


def sharing_preparations(launches: Iterable[Launch]) -> Iterator[Launch]:
    """A weight that many calls of a routine read, as the steps of an LSTM do, is packed once and stays in cache."""
    first: dict[object, Call] = {}
    for launch in launches:
        call, routine = launch.call, launch.routine
        sources = tuple(call.arguments.get(t.name) for each in routine.setup for t in each.kernel.inputs)
        lender = first.setdefault((routine, sources), call)
        yield replace(launch, lender=lender) if sources and lender is not call else launch


@dataclass(frozen=True)
class Workspace:
    offsets: dict[Tensor, int]
    bytes: int
    kept_bytes: int
    """The first part, which runs only read. Runs that overlap share it, and each needs its own copy of the rest."""


@dataclass(frozen=True)
class Program:
    inputs: tuple[Tensor, ...]
    constants: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    setup: tuple[Launch, ...]
    """Of the operations on constants alone."""
    run: tuple[Launch, ...]
    lanes: int
    index_checks: tuple[IndexCheck, ...] = ()
    """Each tensor is an argument, or is to be checked straight after the launch that writes it."""

    @staticmethod
    def of(launch: Launch, lanes: int) -> "Program":
        call = launch.call
        pairs = list(zip(call.kernel.inputs, call.inputs, strict=True))
        constants = tuple(tensor for formal, tensor in pairs if formal in call.kernel.constants)
        inputs = tuple(tensor for formal, tensor in pairs if formal not in call.kernel.constants)
        return Program(inputs, constants, call.outputs, (), (launch,), lanes)

    @cached_property
    def exposed(self) -> "Program":
        """The same launches, with all that they write in a run as outputs."""
        written = (tensor for launch in self.run for tensor in launch.call.outputs)
        return replace(self, outputs=tuple(dict.fromkeys([*self.outputs, *written])))

    @cached_property
    def at_load(self) -> Sequence[Launch]:
        """Run once, when the program loads. Large weights go first, and later ones fill the gaps they leave."""
        prepared = (each for launch in self.setup for each in (*launch.preparations, launch))
        of_runs = [launch.preparations for launch in self.run]
        of_runs.sort(key=lambda own: -sum(each.outputs[0].bytes for each in own))
        return *prepared, *(each for own in of_runs for each in own)

    @property
    def launches(self) -> Sequence[Launch]:
        return *self.at_load, *self.run

    @cached_property
    def routines(self) -> list[Routine]:
        """Each once, without those that prepare another's constants."""
        return list(dict.fromkeys(launch.routine for launch in (*self.setup, *self.run)))

    @cached_property
    def primitives(self) -> set[str]:
        """Those that its kernels call, at load time too."""
        bodies = (each.body for routine in self.routines for each in (routine, *routine.setup))
        return {each.op for body in bodies for each in statements_in(body) if isinstance(each, Let)}

    @cached_property
    def streamed(self) -> list[int]:
        """The numbers of the constants that each run reads through, as they were given."""
        read = {tensor for launch in self.run for tensor in launch.inputs if tensor in launch.call.weights}
        return [number for number, tensor in enumerate(self.constants) if tensor in read]

    @cached_property
    def spent_constants(self) -> dict[Launch, list[int]]:
        """For launches at load, the numbers of the constants that nothing reads afterwards."""
        last_reader = {tensor: launch for launch in self.launches for tensor in launch.inputs}
        spent: dict[Launch, list[int]] = {launch: [] for launch in self.at_load}
        for number, tensor in enumerate(self.constants):
            if tensor in last_reader and last_reader[tensor] in spent:
                spent[last_reader[tensor]].append(number)
        return spent

    @cached_property
    def tables(self) -> dict[Tensor, bytes]:
        """What rewrites have fixed, such as sparse structure. They are part of the source."""
        return {tensor: table for launch in self.launches for tensor, table in launch.tables.items()}

    @property
    def pruned(self) -> list[Tensor]:
        """The weights whose zeros its kernels skip."""
        sparse = (launch.call for launch in self.run if is_sparse(launch.routine.schedule.rewrites))
        return [weight for call in sparse for weight in call.pruned]

    @cached_property
    def rounded(self) -> frozenset[Tensor]:
        """The products whose operands its kernels round."""
        calls = (launch.call for launch in self.run if launch.precision != "float32")
        return frozenset(product for call in calls for product in call.roundable)

    @property
    def scratch_bytes(self) -> int:
        """For each thread of a CPU, or for all of a GPU."""
        return max((launch.routine.scratch_bytes for launch in self.launches), default=0)

    def places(self, bound: Collection[Tensor] = ()) -> dict[Tensor, Place]:
        """The constants in `bound` are in the source. So are the tables, which are numbered after all constants."""
        places = {tensor: ("memory", offset) for tensor, offset in self.workspace.offsets.items()}
        places |= {tensor: ("inputs", number) for number, tensor in enumerate(self.inputs)}
        places |= {tensor: ("outputs", number) for number, tensor in enumerate(self.outputs)}
        places |= {
            tensor: ("bound", number) for number, tensor in enumerate(self.tables, len(self.constants))
        }
        return places | {t: ("bound" if t in bound else "constants", n) for n, t in enumerate(self.constants)}

    def embedded(self, bound: Mapping[Tensor, bytes]) -> dict[int, bytes]:
        """The content of each "bound" place."""
        contents = {**bound, **self.tables}
        return {n: contents[t] for n, t in enumerate((*self.constants, *self.tables)) if t in contents}

    @cached_property
    def workspace(self) -> Workspace:
        """What runs read of set-up never dies, and their own intermediates lie beyond it."""
        read = {tensor for launch in self.launches[len(self.at_load) :] for tensor in launch.inputs}
        offsets = self._lay_out(self.at_load, read)
        kept_bytes = _end({tensor: at for tensor, at in offsets.items() if tensor in read})
        offsets |= {tensor: kept_bytes + at for tensor, at in self._lay_out(self.run, ()).items()}
        return Workspace(offsets, _end(offsets), kept_bytes)

    def _lay_out(self, launches: Sequence[Launch], kept: Collection[Tensor]) -> dict[Tensor, int]:
        """Each intermediate takes the lowest gap that is free while it lives."""
        last_use = {tensor: n for n, launch in enumerate(launches) for tensor in launch.inputs}
        offsets: dict[Tensor, int] = {}
        arena, returned = Arena(), set(self.outputs)
        for number, launch in enumerate(launches):
            offsets.update((t, arena.take(t.bytes)) for t in launch.outputs if t not in returned)
            for tensor in dict.fromkeys([*launch.inputs, *launch.outputs]):
                if tensor in offsets and tensor not in kept and last_use.get(tensor, -1) <= number:
                    arena.release(offsets[tensor], tensor.bytes)
        return offsets


def _end(offsets: Mapping[Tensor, int]) -> int:
    return max((at + whole_lines(tensor.bytes) for tensor, at in offsets.items()), default=0)
