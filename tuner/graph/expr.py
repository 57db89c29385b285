"""Value formulas: pure expressions over loads.

Every load is in bounds wherever it stands. A guarded load (padding, concatenation) clamps its index and
selects afterwards, so no expression depends on control flow and any may be moved out of a loop.

No arithmetic has a narrow type: `apply` and `reduce` widen their operands, and only `cast` narrows. Values of
a carried type are only loaded, selected and cast.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property, partial, reduce
from math import inf

from tuner.graph.index import Index, as_index, flatten
from tuner.graph.node import N, Node, Replacements, node, postorder, rewrite
from tuner.graph.primitives import PRIMITIVES
from tuner.graph.tensor import CARRIED, DType, Scalar, Tensor

_DIRECT_CASTS = {
    DType.FLOAT32: (DType.FLOAT64,),
    DType.FLOAT64: (DType.FLOAT32, DType.FLOAT16, DType.BFLOAT16, DType.INT64, DType.UINT64, DType.BOOL),
    DType.INT64: CARRIED,
    DType.UINT32: (DType.INT64,),
    DType.UINT64: (DType.INT64, DType.FLOAT32, DType.FLOAT64),
}
"""Those from and to carried types that every back end provides."""


class Expr(Node):
    dtype: DType

    def __add__(self, other: Operand) -> Expr:
        return apply("add", self, other)

    def __radd__(self, other: Scalar) -> Expr:
        return apply("add", other, self)

    def __sub__(self, other: Operand) -> Expr:
        return apply("sub", self, other)

    def __rsub__(self, other: Scalar) -> Expr:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return apply("mul", self, other)

    def __rmul__(self, other: Scalar) -> Expr:
        return apply("mul", other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return apply("div", self, other)

    def __rtruediv__(self, other: Scalar) -> Expr:
        return apply("div", other, self)

    def __neg__(self) -> Expr:
        return apply("neg", self)


Operand = Expr | Scalar


@node
class Const(Expr):
    tag = "Const"
    value: Scalar
    dtype: DType

    def __str__(self) -> str:
        return str(self.value)


@node
class Load(Expr):
    tag = "Load"
    tensor: Tensor
    indices: tuple[Index, ...]
    dtype: DType

    @cached_property
    def offset(self) -> Index:
        return flatten(self.indices, self.tensor.shape)

    def parts(self) -> tuple[Node, ...]:
        return self.indices

    def rebuild(self, new: Replacements) -> Expr:
        return Load(self.tensor, tuple([new(index) for index in self.indices]), self.dtype)

    def __str__(self) -> str:
        return f"{self.tensor.name}[{', '.join(map(str, self.indices))}]"


@node
class Apply(Expr):
    """A primitive, or `cast`, whose result has type `dtype`."""

    tag = "Apply"
    op: str
    args: tuple[Expr, ...]
    dtype: DType

    def parts(self) -> tuple[Node, ...]:
        return self.args

    def rebuild(self, new: Replacements) -> Expr:
        args = tuple([new(arg) for arg in self.args])
        return select(*args) if self.op == "select" else Apply(self.op, args, self.dtype)

    def __str__(self) -> str:
        return f"{self.dtype if self.op == 'cast' else self.op}({', '.join(map(str, self.args))})"


@node
class Within(Expr):
    """Whether `low <= index <= high`."""

    tag = "Within"
    index: Index
    low: int
    high: int
    dtype = DType.BOOL

    def parts(self) -> tuple[Node, ...]:
        return (self.index,)

    def rebuild(self, new: Replacements) -> Expr:
        return within(new(self.index), self.low, self.high)

    def __str__(self) -> str:
        return f"({self.low} <= {self.index} <= {self.high})"


@node
class Position(Expr):
    """An index, used as a value."""

    tag = "Position"
    index: Index
    dtype: DType

    def parts(self) -> tuple[Node, ...]:
        return (self.index,)

    def rebuild(self, new: Replacements) -> Expr:
        return Position(new(self.index), self.dtype)

    def __str__(self) -> str:
        return f"{self.dtype}({self.index})"


@node
class Case(Expr):
    """`options[index]`. It costs nothing where the loop over `index` is unrolled, and the options share their work."""

    tag = "Case"
    index: Index
    options: tuple[Expr, ...]
    dtype: DType

    @property
    def as_selects(self) -> Expr:
        value = self.options[-1]
        for number, option in enumerate(self.options[:-1]):
            value = select(within(self.index, number, number), option, value)
        return value

    def parts(self) -> tuple[Node, ...]:
        return self.index, *self.options

    def rebuild(self, new: Replacements) -> Expr:
        return case(new(self.index), [new(option) for option in self.options])

    def __str__(self) -> str:
        return f"case({self.index}: {', '.join(map(str, self.options))})"


@node
class Fallback(Expr):
    """`value`, which ordinary data never needs. Schedules are chosen as if it were not there."""

    tag = "Fallback"
    value: Expr
    dtype: DType

    def parts(self) -> tuple[Node, ...]:
        return (self.value,)

    def rebuild(self, new: Replacements) -> Expr:
        return Fallback(new(self.value), self.dtype)

    def __str__(self) -> str:
        return str(self.value)


@node
class Guarded(Expr):
    """`value`, or `fallback` where `fails`. The fallback is computed behind a branch, for a whole register tile."""

    tag = "Guarded"
    value: Expr
    fails: Expr
    fallback: Fallback
    dtype: DType

    @property
    def as_select(self) -> Expr:
        return select(self.fails, self.fallback.value, self.value)

    def parts(self) -> tuple[Node, ...]:
        return self.value, self.fails, self.fallback

    def rebuild(self, new: Replacements) -> Expr:
        return type(self)(new(self.value), new(self.fails), new(self.fallback), self.dtype)

    def __str__(self) -> str:
        return f"guarded({self.value}, if {self.fails}: {self.fallback})"


@node
class Alternative(Guarded):
    """Its fallback is right everywhere. Where a guard fails, the whole register tile takes that and skips `value`."""

    tag = "Alternative"


@node
class Lookup(Index):
    """An integer value, used as an index. It is clamped to 0..`high`, so no data can lead out of bounds."""

    tag = "Lookup"
    value: Expr
    high: int

    @cached_property
    def bounds(self) -> tuple[int, int]:
        return 0, self.high

    def parts(self) -> tuple[Node, ...]:
        return (self.value,)

    def rebuild(self, new: Replacements) -> Index:
        return lookup(new(self.value), self.high)

    def __str__(self) -> str:
        return f"clamp({self.value}, 0, {self.high})"


def const(value: Scalar, dtype: DType) -> Const:
    return Const(dtype.round(value), dtype)


def load(tensor: Tensor, indices: Sequence[Index | int]) -> Expr:
    if tensor.fill is not None:
        return const(tensor.fill, tensor.dtype)
    if tensor.elements == 0:  # only a loop of no steps or a false guard gets here
        return const(0, tensor.dtype)
    at = (as_index(0 if size == 1 else index) for index, size in zip(indices, tensor.shape, strict=True))
    return Load(tensor, tuple(at), tensor.dtype)


def redirected(formula: Expr, tensors: Mapping[Tensor, Tensor]) -> Expr:
    """Loads other tensors, of the same shapes or larger, in place of these."""

    def direct(part: Node) -> Node:
        if isinstance(part, Load) and part.tensor in tensors:
            return Load(tensors[part.tensor], part.indices, part.dtype)
        return part

    return rewrite(formula, direct)


def apply(op: str, *operands: Operand) -> Expr:
    """A primitive over operands of one type, which Python numbers take on."""
    dtype, args = _same_type(op, _widened(operands))
    return Apply(op, args, DType.BOOL if PRIMITIVES[op].compares else dtype)


def select(condition: Expr, then: Operand, otherwise: Operand) -> Expr:
    given = then, otherwise
    dtype, choices = _same_type("select", given if _fit_one_narrow_type(given) else _widened(given))
    if isinstance(condition, Const):
        return choices[not condition.value]
    return choices[0] if choices[0] is choices[1] else Apply("select", (condition, *choices), dtype)


def case(index: Index, options: Sequence[Expr]) -> Expr:
    return Case(index, tuple(options), options[0].dtype) if index.terms else options[index.constant]


def guarded(value: Expr, *, fails: Expr, fallback: Expr, kind: type[Guarded] = Guarded) -> Expr:
    return kind(value, fails, Fallback(fallback, value.dtype), value.dtype)


def is_usual(part: Node) -> bool:
    return not isinstance(part, Fallback)


def find_usual(kind: type[N], *roots: Node) -> list[N]:
    """As `find`, less what only a fallback needs."""
    return [found for found in postorder(roots, is_usual) if isinstance(found, kind)]


def all_of(tests: Sequence[Expr]) -> Expr:
    if const(False, DType.BOOL) in tests:
        return const(False, DType.BOOL)
    open_tests = [test for test in tests if not isinstance(test, Const)]
    return reduce(partial(apply, "and"), open_tests) if open_tests else const(True, DType.BOOL)


def is_finite(value: Expr) -> Expr:
    return apply("lt", apply("abs", value), inf)


def cast(value: Expr, dtype: DType) -> Expr:
    """A float becomes an integer by rounding toward zero and saturating, and NaN becomes 0.

    A narrow integer takes the low bits of an int32. A float that int32 cannot hold gives it 0, as on x86.
    """
    if value.dtype is dtype:
        return value
    if value.dtype in CARRIED or dtype in CARRIED:
        return _carried_cast(value, dtype)
    if value.dtype.is_narrow and dtype is not value.dtype.wide:
        return cast(widen(value), dtype)
    if dtype.is_narrow and value.dtype is not dtype.wide:
        if value.dtype.is_float and dtype.is_integer:
            value = select(apply("lt", value, 2.0**31), value, 0)
        return cast(cast(value, dtype.wide), dtype)
    if isinstance(value, Const) and (value.dtype.is_narrow or dtype.is_half):
        return const(value.value, dtype)
    return Apply("cast", (value,), dtype)


def _carried_cast(value: Expr, dtype: DType) -> Expr:
    """By way of int64 or float64, whichever loses nothing. An unsigned integer takes the low bits of an int64."""
    source = value.dtype
    if dtype in _DIRECT_CASTS.get(source, ()):
        return Apply("cast", (value,), dtype)
    if source.is_narrow:
        return cast(widen(value), dtype)
    if dtype.is_half or (source, dtype) == (DType.FLOAT32, DType.UINT64):
        return cast(cast(value, DType.FLOAT64), dtype)
    whole = cast(value, DType.INT64)
    if source.is_float and dtype.wide is DType.INT32:
        if dtype.is_narrow:
            whole = select(apply("lt", whole, 2**31), whole, 0)
        whole = apply("min", apply("max", whole, -(2**31)), 2**31 - 1)
    return cast(whole, dtype)


def widen(value: Expr) -> Expr:
    return cast(value, value.dtype.wide)


def within(index: Index, low: int, high: int) -> Expr:
    if index.within(low, high):
        return const(True, DType.BOOL)
    if high < low or index.bounds[1] < low or high < index.bounds[0]:
        return const(False, DType.BOOL)
    return Within(index, low, high)


def lookup(value: Expr, high: int) -> Index:
    if high <= 0:
        return as_index(0)
    value = widen(value)
    return as_index(int(value.value)).clamp(0, high) if isinstance(value, Const) else Lookup(value, high)


def _widened(operands: Sequence[Operand]) -> list[Operand]:
    return [widen(operand) if isinstance(operand, Expr) else operand for operand in operands]


def _fit_one_narrow_type(operands: Sequence[Operand]) -> bool:
    return any(
        all(each.dtype is narrow if isinstance(each, Expr) else narrow.holds(each) for each in operands)
        for narrow in [each.dtype for each in operands if isinstance(each, Expr) and each.dtype.is_narrow]
    )


def _same_type(op: str, operands: Sequence[Operand]) -> tuple[DType, tuple[Expr, ...]]:
    dtypes = {operand.dtype for operand in operands if isinstance(operand, Expr)}
    if len(dtypes) != 1:
        raise TypeError(f"{op} needs operands of one type, not {sorted(dtypes)}")
    dtype = dtypes.pop()
    return dtype, tuple(arg if isinstance(arg, Expr) else const(arg, dtype) for arg in operands)
