"""A fused group in canonical form: what is lowered, timed and logged."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from hashlib import sha256

from tuner.fusion.layouts import Order, in_order
from tuner.fusion.structure import Structure
from tuner.fusion.wiring import Wired
from tuner.graph.expr import Lookup
from tuner.graph.node import find, fingerprint
from tuner.graph.sizes import Lengths, Padding
from tuner.graph.stage import Stage
from tuner.graph.tensor import Array, DType, Shape, Tensor
from tuner.options import Precision


@dataclass(frozen=True)
class Kernel:
    """Holds none of the user's names, so equal groups share trials and no name can reach generated code."""

    key: str
    inputs: tuple[Tensor, ...] = field(compare=False)
    wiring: tuple[Wired, ...] = field(compare=False)
    outputs: tuple[Tensor, ...] = field(compare=False)
    final: frozenset[Tensor] = field(compare=False)
    """The outputs that no later kernel reads."""
    constants: frozenset[Tensor] = field(default=frozenset(), compare=False)
    """The inputs that are the same in every run."""
    tables: Mapping[Tensor, Array] = field(default_factory=dict, compare=False)
    """Inputs whose values a rewrite has fixed. They follow the others, and no call supplies them."""
    structure: Mapping[Tensor, Structure] = field(default_factory=dict, compare=False)
    """Of the constants that are sparse, or that index a sparse matrix, where their values are known."""
    sensitive: frozenset[Tensor] = field(default=frozenset(), compare=False)
    """The sums of products whose last bits can decide a later step, here or in another kernel."""
    bulk: frozenset[Tensor] = field(default=frozenset(), compare=False)
    """The stages of a rewrite that gain only if they are never inlined. Each runs once for a whole task."""
    packed: frozenset[Tensor] = field(default=frozenset(), compare=False)
    """The stages of a rewrite that hold operands in words. Those of constants are kept from load time."""
    laid_out: frozenset[Tensor] = field(default=frozenset(), compare=False)
    """The constants that a rewrite has laid out for the loops. They are kept from load time, and not packed again."""
    roundable: frozenset[Tensor] = field(default=frozenset(), compare=False)
    """The stages whose dense products may take rounded operands."""
    precision: Precision = field(default="float32", compare=False)
    """What those may be rounded to. With no such stage it is float32, so the kernel is that of an exact request."""

    sizes: Tensor | None = field(default=None, compare=False)
    """In a padded graph: the input that holds the size of each dimension."""
    lengths: Mapping[Tensor, Lengths] = field(default_factory=dict, compare=False)
    """How much of the inputs and the stages is in use. Nothing need be computed beyond that."""

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        """Made when first needed: most of the kernels that a planner weighs are never lowered."""
        return tuple(wired.stage for wired in self.wiring)

    @cached_property
    def definitions(self) -> dict[Tensor, Stage]:
        return {stage.output: stage for stage in self.stages}

    @cached_property
    def bytes(self) -> int:
        return sum(tensor.bytes for tensor in (*self.inputs, *self.outputs))

    @cached_property
    def weights(self) -> frozenset[Tensor]:
        """The constants that a run reads through. Of a table, it only looks some rows up."""
        tables = {wired.operands[n] for wired in self.wiring for n in _looked_up(wired.formula, wired.formal)}
        return self.constants - tables

    def __str__(self) -> str:
        inputs, outputs = (", ".join(map(str, tensors)) for tensors in (self.inputs, self.outputs))
        return "\n  ".join([f"kernel({inputs}) -> {outputs}", *map(str, self.stages)])


@dataclass(frozen=True)
class Call:
    """A kernel, bound to the tensors of a graph."""

    kernel: Kernel
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    computes: tuple[Tensor, ...]
    """The graph's tensor for each of the kernel's stages."""
    covers: tuple[str, ...] = field(default=(), compare=False)
    """The user's names for the operations."""
    name: str | None = field(default=None, compare=False)
    """The user's name for the group, if a pattern made it."""

    @cached_property
    def arguments(self) -> dict[str, Tensor]:
        """By the names of the kernel's inputs and outputs."""
        formal = (tensor.name for tensor in (*self.kernel.inputs, *self.kernel.outputs))
        return dict(zip(formal, (*self.inputs, *self.outputs), strict=True))

    @cached_property
    def weights(self) -> list[Tensor]:
        return [self.arguments[formal.name] for formal in self.kernel.inputs if formal in self.kernel.weights]

    @property
    def title(self) -> str:
        operations = ", ".join(self.covers)
        return f"{self.name}: {operations}" if self.name else operations

    @property
    def pruned(self) -> list[Tensor]:
        """The weights whose zeros a sparse form of the kernel skips."""
        known = [self.kernel.structure.get(formal) for formal in self.kernel.inputs]
        return [t for t, each in zip(self.inputs, known, strict=True) if each and each.dtype is DType.BOOL]

    @property
    def roundable(self) -> list[Tensor]:
        """The graph's tensors for the kernel's."""
        pairs = zip(self.computes, self.kernel.wiring, strict=True)
        return [tensor for tensor, wired in pairs if wired.output in self.kernel.roundable]

    @staticmethod
    def of(
        stages: Sequence[Wired],
        outputs: Sequence[Tensor],
        *,
        constants: Collection[Tensor] = (),
        structure: Mapping[Tensor, Structure] = {},
        layouts: Mapping[Tensor, Order] = {},
        final: Collection[Tensor] = (),
        sensitive: Collection[Tensor] = (),
        roundable: Collection[Tensor] = (),
        precision: Precision = "float32",
        padding: Padding | None = None,
        covers: Sequence[str] = (),
    ) -> Call:
        """`stages` are anonymous. The kernel's tensors are row-major, so `layouts` permute their shapes."""
        computes = tuple(stage.output for stage in stages)
        read = dict.fromkeys(tensor for stage in stages for tensor in stage.operands)
        computed = set(computes)
        read |= dict.fromkeys([padding.sizes] if padding else [])
        inputs = tuple(tensor for tensor in read if tensor not in computed)
        canonical = {
            tensor: _numbered(prefix, number, in_order(tensor, layouts).shape, tensor.dtype)
            for prefix, tensors in (("t", computes), ("in", inputs), ("out", outputs))
            for number, tensor in enumerate(tensors)
        }
        wiring = tuple(
            Wired(s.formula, s.formal, tuple([canonical[t] for t in s.operands]), canonical[s.output])
            for s in stages
        )
        known = {canonical[tensor]: structure[tensor] for tensor in inputs if tensor in structure}
        exact = [canonical[tensor] for tensor in computes if tensor in sensitive]
        inexact = [canonical[tensor] for tensor in computes if tensor in roundable]
        lengths = {
            canonical[tensor]: tuple(own[d] for d in layouts.get(tensor, range(tensor.rank)))
            for tensor in (*inputs, *computes)
            if padding and (own := padding.lengths.get(tensor))
        }
        described = (
            [
                (fingerprint(w.formula.body), w.output.name, w.output.shape, [t.name for t in w.operands])
                for w in wiring
            ],
            [tensor in constants for tensor in inputs],
            [tensor in final for tensor in outputs],
            *[(tensor.name, each.digest) for tensor, each in known.items()],
            *[tensor.name for tensor in exact],
            *[(tensor.name, precision) for tensor in inexact],
            *[(tensor.name, own) for tensor, own in lengths.items()],
        )
        kernel = Kernel(
            key=sha256(repr(described).encode()).hexdigest()[:32],
            inputs=tuple(canonical[tensor] for tensor in inputs),
            wiring=wiring,
            outputs=tuple(canonical[tensor] for tensor in outputs),
            final=frozenset(canonical[tensor] for tensor in outputs if tensor in final),
            constants=frozenset(canonical[tensor] for tensor in inputs if tensor in constants),
            structure=known,
            sensitive=frozenset(exact),
            roundable=frozenset(inexact),
            precision=precision if inexact else "float32",
            sizes=canonical[padding.sizes] if padding else None,
            lengths=lengths,
        )
        return Call(kernel, inputs, tuple(outputs), computes, tuple(covers))


@lru_cache(maxsize=1 << 14)
def _numbered(prefix: str, number: int, shape: Shape, dtype: DType) -> Tensor:
    return Tensor(f"{prefix}{number}", shape, dtype)


@lru_cache(maxsize=4096)
def _looked_up(formula: Stage, formal: tuple[Tensor, ...]) -> list[int]:
    return [formal.index(read.tensor) for read in formula.loads if find(Lookup, *read.indices)]
