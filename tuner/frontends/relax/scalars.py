"""TIR's scalar operations. Each result is the simplest thing that can hold it: a number, an index or a formula."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce

import numpy as np

from tuner.errors import InputError, UnsupportedError
from tuner.graph import expr
from tuner.graph.expr import Apply, Const, Expr, Position, Within, apply, const, within
from tuner.graph.index import Index, as_index
from tuner.graph.operators import activations, arithmetic, logic
from tuner.graph.primitives import PRIMITIVES
from tuner.graph.tensor import COMPUTED, DType

Value = bool | int | float | Index | Expr

_FLOAT_FUNCTIONS = (
    "exp log log1p sqrt tanh erf sin cos tan asin acos atan sinh cosh asinh acosh atanh floor ceil"
)


def element_type(name: object) -> DType:
    if not isinstance(name, str):
        raise InputError('a type must be a name, such as "float32"')
    if name not in COMPUTED:
        raise lacking(name)
    return DType(name)


def lacking(name: str) -> InputError:
    return InputError(f"type {name} is not supported; use {', '.join(COMPUTED)}")


def inner_type(name: str | None) -> DType:
    """Of a value inside a `prim_func`, which can be foreign as a whole."""
    try:
        return element_type(name)
    except InputError as error:
        raise UnsupportedError(str(error)) from None


def as_expr(value: Value, dtype: DType) -> Expr:
    if isinstance(value, Index):
        narrow = dtype is not DType.INT64 and value.within(-(2**31), 2**31 - 1)
        value = Position(value, DType.INT32 if narrow else DType.INT64)
    return expr.cast(value, dtype) if isinstance(value, Expr) else const(value, dtype)


def conjuncts(condition: Expr) -> Iterator[Expr]:
    seen, waiting = {condition}, [condition]
    while waiting:
        part = waiting.pop()
        if isinstance(part, Apply) and part.op == "and":
            waiting += [arg for arg in reversed(part.args) if arg not in seen]
            seen.update(part.args)
        else:
            yield part


def select(condition: Value, then: Value, otherwise: Value) -> Value:
    """One selection for each conjunct, as our own padding has them."""
    if not isinstance(condition, Index | Expr):
        return then if condition else otherwise
    alike = isinstance(then, Expr) and isinstance(otherwise, Expr) and then.dtype is otherwise.dtype
    chosen, other = (then, otherwise) if alike else _promoted(then, otherwise)
    for part in reversed(list(conjuncts(as_expr(condition, DType.BOOL)))):
        chosen = expr.select(part, chosen, other)  # type: ignore[arg-type]
    return chosen


def _promoted(*values: Value, least: DType = DType.BOOL) -> list[Expr]:
    """In the widest of their types. Plain integers and indices take on the type of the formulas."""
    types = {least, *[value.dtype for value in values if isinstance(value, Expr)]}
    if any(dtype.is_float for dtype in types) or any(isinstance(value, float) for value in values):
        dtype = DType.FLOAT32
    elif types == {DType.BOOL} and all(isinstance(value, Expr | bool) for value in values):
        dtype = DType.BOOL
    else:
        is_narrow = any(isinstance(value, Expr) for value in values) and DType.INT64 not in types
        dtype = DType.INT32 if is_narrow else DType.INT64
    return [as_expr(value, dtype) for value in values]


def _plain(value: Value) -> Value:
    """A number, if that is all it is."""
    if isinstance(value, Index) and not value.terms:
        return value.constant
    if isinstance(value, Const) and value.dtype is DType.BOOL:
        return value.value
    if isinstance(value, Index) and not value.within(-(2**63), 2**63 - 1):
        raise OverflowError
    if isinstance(value, int) and abs(value) > 2**64:
        raise OverflowError
    return value


def _binary(
    on_numbers: Callable[..., Value],
    on_formulas: Callable[..., Expr],
    on_indices: Callable[[Index, Index], Value | None] = lambda a, b: None,
) -> Callable[[Value, Value], Value]:
    def operate(a: Value, b: Value) -> Value:
        if isinstance(a, int | float) and isinstance(b, int | float):
            return _plain(on_numbers(a, b))
        result = None
        if isinstance(a, int | Index) and isinstance(b, int | Index):
            result = on_indices(as_index(a), as_index(b))
        return on_formulas(*_promoted(a, b, least=DType.INT32)) if result is None else _plain(result)

    return operate


def _scaled(a: Index, b: Index) -> Index | None:
    return a * b.constant if not b.terms else b * a.constant if not a.terms else None


def _by_constant(
    divide: Callable[[Index, int], Index], signed: bool
) -> Callable[[Index, Index], Index | None]:
    """Indices round down. Rounding toward zero is the same where nothing is negative."""
    return lambda a, b: (
        divide(a, b.constant) if not b.terms and b.constant > 0 and (signed or a.bounds[0] >= 0) else None
    )


def _smaller(a: Index, b: Index) -> Index:
    if not a.terms:
        a, b = b, a
    excess = a - b
    return (
        a.clamp(min(a.bounds[0], b.constant), b.constant)
        if not b.terms
        else b + _smaller(excess, as_index(0))
    )


def _larger(a: Index, b: Index) -> Index:
    if not a.terms:
        a, b = b, a
    excess = a - b
    return (
        a.clamp(b.constant, max(a.bounds[1], b.constant)) if not b.terms else b + _larger(excess, as_index(0))
    )


def _differ_by(low: float, high: float, a: Index, b: Index) -> Expr:
    """Whether `low <= a - b <= high`, as a range of an index with no constant."""
    difference = a - b
    if difference.terms and difference.terms[0][1] < 0:
        difference, low, high = b - a, -high, -low
    index, shift = difference - difference.constant, difference.constant
    return within(index, int(max(low - shift, index.bounds[0])), int(min(high - shift, index.bounds[1])))


def _floor_quotient(a: Expr, b: Expr) -> Expr:
    return apply("floor", a / b) if a.dtype.is_float else (a - arithmetic.mod(a, b)) / b


def _true_quotient(a: Expr, b: Expr) -> Expr:
    if not a.dtype.is_float:
        raise InputError("'/' between integers is ambiguous; write '//', or cast them")
    return a / b


def _truncated(a: float, b: float) -> float:
    return a / b if isinstance(a + b, float) else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _power(a: float, b: float) -> float:
    """By way of a float, which overflows where an integer would fill the memory."""
    power = math.pow(a, b)
    return int(a**b) if isinstance(a + b, int) and b >= 0 else power


def _logical(op: str, on_numbers: Callable[[int, int], int]) -> Callable[[Value, Value], Value]:
    def operate(a: Value, b: Value) -> Value:
        if isinstance(a, int) and isinstance(b, int):
            return on_numbers(a, b)
        left, right = _promoted(a, b)
        if left.dtype.is_float:
            raise InputError(f"'{op}' takes no floats")
        return _both(left, right) if op == "and" and left.dtype is DType.BOOL else apply(op, left, right)

    return operate


def _both(a: Expr, b: Expr) -> Value:
    """Ranges of one index become one range."""
    parts: dict[Expr | Index, Expr] = {}
    for part in (*conjuncts(a), *conjuncts(b)):
        if isinstance(part, Within) and isinstance(known := parts.get(part.index, part), Within):
            parts[part.index] = within(part.index, max(part.low, known.low), min(part.high, known.high))
        else:
            parts[part] = part
    if const(False, DType.BOOL) in parts.values():
        return False
    varying = [part for part in parts.values() if not isinstance(part, Const)]
    return reduce(partial(apply, "and"), varying) if varying else True


def _not(x: Value) -> Value:
    return apply("not", as_expr(x, DType.BOOL)) if isinstance(x, Index | Expr) else not x


def _of_a_float(name: str) -> Callable[[Value], Value]:
    def operate(x: Value) -> Value:
        if isinstance(x, Index | Expr):
            return apply(name, as_expr(x, DType.FLOAT32))
        with np.errstate(all="ignore"):
            return float(PRIMITIVES[name].meaning(float(x)))

    return operate


def _composed(formula: Callable[[Expr], Expr]) -> Callable[[Value], Value]:
    return lambda x: formula(as_expr(x, DType.FLOAT32))


def _cast(dtype: str, x: Value | str) -> Value:
    """Integers stay plain, since they may be sizes or indices."""
    if isinstance(x, str):
        x = float(x)  # "-inf"
    if dtype in ("int32", "int64") and not isinstance(x, Expr):
        return x if isinstance(x, Index) else int(x)
    if dtype == "float64" and isinstance(x, int | float):  # the type of a printed attribute
        return float(x)
    return _plain(as_expr(x, inner_type(dtype)))


def _extreme(dtype: str, which: str) -> Value:
    element = element_type(dtype)
    return const(getattr(element.float_limits if element.is_float else np.iinfo(dtype), which), element)


def _ordering(on_numbers: Callable[..., bool], op: str, low: float, high: float) -> Callable[..., Value]:
    return _binary(on_numbers, partial(apply, op), partial(_differ_by, low, high))


_add = _binary(operator.add, operator.add, operator.add)
_sub = _binary(operator.sub, operator.sub, operator.sub)
_floordiv = _binary(operator.floordiv, _floor_quotient, _by_constant(operator.floordiv, signed=True))
_truncdiv = _binary(_truncated, operator.truediv, _by_constant(operator.floordiv, signed=False))
_truncmod = _binary(
    lambda a, b: a - _truncated(a, b) * b if isinstance(a + b, int) else math.fmod(a, b),
    partial(apply, "rem"),
    _by_constant(operator.mod, signed=False),
)
_less, _at_most = _ordering(operator.lt, "lt", -math.inf, -1), _ordering(operator.le, "le", -math.inf, 0)
_and, _or = _logical("and", operator.and_), _logical("or", operator.or_)
_max = _binary(max, partial(apply, "max"), _larger)
_FLOATS = {name: _of_a_float(name) for name in (*_FLOAT_FUNCTIONS.split(), "round")}

INTRINSICS: dict[str, Callable[..., Value]] = {
    **_FLOATS,
    **{name: partial(_cast, name) for name in (*COMPUTED, "float64")},
    "add": _add,
    "sub": _sub,
    "mul": _binary(operator.mul, operator.mul, _scaled),
    "truediv": _binary(operator.truediv, _true_quotient),
    "div": _truncdiv,
    "truncdiv": _truncdiv,
    "floordiv": _floordiv,
    "ceildiv": lambda a, b: _floordiv(_sub(_add(a, b), 1), b),
    "floormod": _binary(operator.mod, arithmetic.mod, _by_constant(operator.mod, signed=True)),
    "mod": _truncmod,
    "truncmod": _truncmod,
    "fmod": _truncmod,
    "pow": _binary(_power, arithmetic.pow_),
    "min": _binary(min, partial(apply, "min"), _smaller),
    "max": _max,
    "lt": _less,
    "le": _at_most,
    "gt": lambda a, b: _less(b, a),
    "ge": lambda a, b: _at_most(b, a),
    "eq": _ordering(operator.eq, "eq", 0, 0),
    "ne": _binary(operator.ne, partial(apply, "ne")),
    "and": _and,
    "or": _or,
    "not": _not,
    "bitwise_and": _and,
    "bitwise_or": _or,
    "bitwise_xor": _logical("xor", operator.xor),
    "bitwise_not": lambda x: apply("not", x) if isinstance(x, Expr) and not x.dtype.is_float else _sub(-1, x),
    "neg": lambda x: -x if isinstance(x, float | Expr) else _sub(0, x),
    "abs": lambda x: apply("abs", x) if isinstance(x, Expr) else _max(x, _sub(0, x)),
    "fabs": _composed(partial(apply, "abs")),
    "nearbyint": _FLOATS["round"],
    "trunc": _composed(lambda x: expr.select(apply("lt", x, 0), apply("ceil", x), apply("floor", x))),
    "exp2": _composed(lambda x: apply("exp", x * math.log(2))),
    "exp10": _composed(lambda x: apply("exp", x * math.log(10))),
    "log2": _composed(lambda x: apply("log", x) / math.log(2)),
    "log10": _composed(lambda x: apply("log", x) / math.log(10)),
    "rsqrt": _composed(arithmetic.rsqrt),
    "sigmoid": _composed(activations.sigmoid),
    "isnan": _composed(logic.isnan),
    "isinf": _composed(logic.isinf),
    "isfinite": _composed(expr.is_finite),
    "select": select,
    "if_then_else": select,
    "cast": lambda a, b: _cast(b, a) if isinstance(b, str) else _cast(a, b),  # T.cast(x, t), T.Cast(t, x)
    "astype": lambda x, dtype: _cast(dtype, x),
    "intimm": _cast,
    "floatimm": _cast,
    "float": partial(_cast, "float64"),
    "int": partial(_cast, "int64"),
    "min_value": partial(_extreme, which="min"),
    "max_value": partial(_extreme, which="max"),
    "infinity": lambda dtype: _cast(dtype, math.inf),
    "likely": lambda x: x,
}
"""By their names in lower case."""


def _wrapped(result: Value, arguments: Sequence[object]) -> Value:
    """Arithmetic on narrow integers of one type gives that type, so it wraps round at each step."""
    types = {each.dtype for each in arguments if isinstance(each, Expr)} - {DType.BOOL}
    if isinstance(result, Expr) and result.dtype is DType.INT32 and len(types) == 1:
        (dtype,) = types
        if dtype.wide is DType.INT32 and not any(isinstance(each, Index) for each in arguments):
            return expr.cast(result, dtype)
    return result


def intrinsic(name: str, *arguments: object) -> Value:
    if name.lower() not in INTRINSICS:
        raise UnsupportedError(f"the function {name!r} is not supported")
    if all(isinstance(each, int | float | str | Index | Expr) for each in arguments):
        try:
            if name.lower() in _TAKING_TEXT:
                return INTRINSICS[name.lower()](*arguments)
            if not any(isinstance(each, str) for each in arguments):
                return _wrapped(INTRINSICS[name.lower()](*arguments), arguments)
        except ZeroDivisionError:
            raise InputError("division by zero") from None
        except OverflowError:
            raise InputError("a number is too large for its type") from None
        except (TypeError, ValueError):
            pass
    raise InputError(f"{name!r} cannot take these arguments")


_TAKING_TEXT = {*COMPUTED, "float64", "float", "cast", "astype", "intimm", "floatimm"}
_TAKING_TEXT |= {"min_value", "max_value", "infinity"}
