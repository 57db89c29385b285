"""Relay's operators on single elements, its reductions, and those that make constants."""

import math

import numpy as np

from tuner.errors import InputError
from tuner.frontends.recipes import arithmetic as recipes
from tuner.frontends.relay.call import Call, Flag, Integers, Real, converter, element_type
from tuner.graph.operators.rules import dimensions
from tuner.graph.stage import Kind
from tuner.graph.tensor import Array, DType, Tensor

_UNARY = recipes.TVM_UNARY | {
    "copy": "identity",
    "fast_erf": "erf",
    "fast_exp": "exp",
    "fast_tanh": "tanh",
    "logical_not": "not",
}
_BINARY = recipes.TVM_BINARY | {"trunc_mod": "fmod"} | {f"logical_{op}": op for op in ("and", "or", "xor")}
_REDUCTIONS = recipes.namesakes("sum mean prod max min") | {"any": "max", "all": "min"}


def _register_unary(name: str, ours: str) -> None:
    @converter(Kind.elemwise, name)
    def convert(call: Call, x: Tensor) -> Tensor:
        return call.step(ours, x)


def _register_binary(name: str, ours: str) -> None:
    @converter(Kind.broadcast, name)
    def convert(call: Call, a: Tensor, b: Tensor) -> Tensor:
        return call.step(ours, *_alike(call, a, b))


def _register_reduction(name: str, ours: str) -> None:
    @converter(Kind.commReduce, name)
    def convert(
        call: Call, x: Tensor, *, axis: Integers | None = None, keepdims: Flag = False, exclude: Flag = False
    ) -> Tensor:
        return call.step(ours, x, axis=_reduced(x, axis, exclude), keepdims=keepdims)


def _register_search(name: str, ours: str) -> None:
    @converter(Kind.commReduce, name)
    def convert(
        call: Call,
        x: Tensor,
        *,
        axis: Integers | None = None,
        keepdims: Flag = False,
        exclude: Flag = False,
        select_last_index: Flag = False,
    ) -> Tensor:
        """Over several axes, the place counts through all of them."""
        along = _reduced(x, axis, exclude)
        if len(along) == 1:
            places = call.step(ours, x, axis=along[0], keepdims=keepdims, last=select_last_index)
        else:
            kept = [d for d in range(x.rank) if d not in along]
            shape = [1 if d in along else n for d, n in enumerate(x.shape) if keepdims or d in kept]
            length = math.prod(x.shape[d] for d in along)
            rows = call.step("reshape", call.step("transpose", x, perm=kept + along), shape=[*shape, length])
            places = call.step(ours, rows, axis=-1, last=select_last_index)
        return call.step("cast", places, to=DType.INT32)


for _register, _table in (
    (_register_unary, _UNARY),
    (_register_binary, _BINARY),
    (_register_reduction, _REDUCTIONS),
    (_register_search, {"argmax": "argmax", "argmin": "argmin"}),
):
    for _name, _ours in _table.items():
        _register(_name, _ours)


def _alike(call: Call, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """A number takes the type of the tensor beside it, since people write `2` for `2f`."""
    if a.dtype is not b.dtype:
        if b.fill is not None and not b.rank and (a.fill is None or a.rank or a.dtype.is_float):
            return a, call.filled(b.fill, a.dtype)
        if a.fill is not None and not a.rank:
            return call.filled(a.fill, b.dtype), b
    return a, b


def _reduced(x: Tensor, axis: Integers | None, exclude: bool) -> list[int]:
    """No axes stand for all, with `exclude` too."""
    if axis is None or axis == []:
        return list(range(x.rank))
    listed = dimensions(axis, x.rank)
    return [d for d in range(x.rank) if (d in listed) != exclude]


@converter(Kind.commReduce)
def variance(
    call: Call,
    x: Tensor,
    mean: Tensor,
    *,
    axis: Integers | None = None,
    keepdims: Flag = False,
    exclude: Flag = False,
    unbiased: Flag = False,
) -> Tensor:
    return recipes.variance(call, x, mean, _reduced(x, axis, exclude), keepdims, unbiased)


@converter(Kind.opaque)
def cumsum(
    call: Call, x: Tensor, *, axis: int | None = None, dtype: str | None = None, exclusive: Flag | None = None
) -> Tensor:
    if dtype and dtype != x.dtype:
        x = call.step("cast", x, to=element_type(dtype))
    if axis is None:
        x = call.step("reshape", x, shape=[-1])
    return call.step("cumsum", x, axis=axis or 0, exclusive=bool(exclusive))


@converter(Kind.elemwise)
def log2(call: Call, x: Tensor) -> Tensor:
    return call.step("div", call.step("log", x), math.log(2))


@converter(Kind.elemwise)
def log10(call: Call, x: Tensor) -> Tensor:
    return call.step("div", call.step("log", x), math.log(10))


converter(Kind.elemwise)(recipes.isfinite)
converter(Kind.elemwise)(recipes.trunc)


@converter(Kind.elemwise)
def round_(call: Call, x: Tensor) -> Tensor:
    """Halves go away from zero, where ours go to the even neighbour."""
    nearest = call.step("round", x)
    is_half = call.step("equal", call.step("abs", call.step("sub", x, nearest)), 0.5)
    return call.step(
        "where", is_half, call.step("add", x, call.step("mul", call.step("sign", x), 0.5)), nearest
    )


@converter(Kind.broadcast)
def floor_divide(call: Call, a: Tensor, b: Tensor) -> Tensor:
    return recipes.floor_divide(call, *_alike(call, a, b))


@converter(Kind.broadcast)
def trunc_divide(call: Call, a: Tensor, b: Tensor) -> Tensor:
    quotient = call.step("div", *_alike(call, a, b))
    return recipes.trunc(call, quotient) if quotient.dtype.is_float else quotient


@converter(Kind.elemwise)
def clip(call: Call, x: Tensor, *, a_min: Real, a_max: Real) -> Tensor:
    if x.dtype.is_narrow and x.dtype.is_integer:  # a cast would wrap a bound that the type does not reach
        limits = np.iinfo(x.dtype.numpy)
        a_min, a_max = np.clip([a_min, a_max], limits.min, limits.max)
    return call.step("clip", x, call.cast_number(a_min, x.dtype), call.cast_number(a_max, x.dtype))


@converter(Kind.broadcast)
def where(call: Call, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    if condition.dtype is not DType.BOOL:
        condition = call.step("not_equal", condition, 0)
    return call.step("where", condition, *_alike(call, a, b))


@converter(Kind.elemwise)
def cast(call: Call, x: Tensor, *, dtype: str) -> Tensor:
    return call.step("cast", x, to=element_type(dtype))


@converter(Kind.elemwise)
def cast_like(call: Call, x: Tensor, like: Tensor) -> Tensor:
    return call.step("cast", x, to=like.dtype)


@converter(Kind.elemwise)
def full(call: Call, value: Tensor, *, shape: list[int], dtype: str | None = None) -> Tensor:
    to = element_type(dtype) if dtype else value.dtype
    if value.fill is not None:
        return call.cast_number(value.fill, to, shape)
    return call.step("broadcast_to", call.as_type(value, to), shape=shape)


@converter(Kind.elemwise, "dyn.full")
def dynamic_full(call: Call, value: Tensor, shape: Tensor, *, dtype: str | None = None) -> Tensor:
    return full(call, value, shape=call.integers(shape), dtype=dtype)


@converter(Kind.elemwise)
def full_like(call: Call, like: Tensor, value: Tensor) -> Tensor:
    return full(call, value, shape=list(like.shape), dtype=like.dtype)


def _register_filled(name: str, value: int) -> None:
    @converter(Kind.elemwise, name)
    def filled(call: Call, *, shape: list[int], dtype: str = "float32") -> Tensor:
        return call.filled(value, element_type(dtype), shape)

    @converter(Kind.elemwise, f"{name}_like")
    def filled_like(call: Call, like: Tensor) -> Tensor:
        return call.filled(value, like.dtype, like.shape)


_register_filled("zeros", 0)
_register_filled("ones", 1)


@converter(Kind.opaque)
def arange(call: Call, start: Tensor, stop: Tensor, step: Tensor, *, dtype: str = "float32") -> Array:
    bounds = [call.value(each) for each in (start, stop, step)]
    if any(each.size != 1 for each in bounds):
        raise InputError("start, stop and step must be single numbers")
    first, last, stride = (each.item() for each in bounds)
    return call.folding.arange(first, last, stride, element_type(dtype))


@converter(Kind.opaque)
def shape_of(call: Call, x: Tensor, *, dtype: str = "int32") -> Array:
    return np.array(x.shape).astype(element_type(dtype).numpy)


@converter(Kind.injective)
def ndarray_size(call: Call, x: Tensor, *, dtype: str = "int32") -> Tensor:
    return call.filled(x.elements, element_type(dtype))
