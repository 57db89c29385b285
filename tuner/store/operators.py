"""Which operators a kernel holds. It keeps no names, so they are recognised by their formulas."""

from collections.abc import Iterable, Set
from contextlib import suppress
from functools import cache
from itertools import count
from typing import Any

from tuner.errors import InputError
from tuner.fusion.kernel import Kernel
from tuner.fusion.spellings import operators_called
from tuner.graph.builder import GraphBuilder
from tuner.graph.expr import Apply, Const, Load, Lookup, Within
from tuner.graph.index import Clamp
from tuner.graph.node import Node, find, postorder
from tuner.graph.operators import OPERATORS
from tuner.graph.operators.quantization import QUANTIZED
from tuner.graph.reduction import Reduce, Result
from tuner.graph.stage import Stage

_ALIKE = {
    "transpose": (
        "reshape",
        "flatten",
        "squeeze",
        "expand_dims",
        "broadcast_to",
        "tile",
        "slice",
        "split",
        "identity",
    ),
    "pad": ("trilu",),
    "less": ("greater",),
    "less_equal": ("greater_equal",),
    "elu": ("celu",),
    "div": ("reciprocal",),
    "matmul": ("dense", "gemm", "einsum", "matmul_integer", "matmul_nbits", "matmul_nbits_integer"),
    "conv2d": (
        "conv1d",
        "conv3d",
        "conv1d_transpose",
        "conv2d_transpose",
        "conv3d_transpose",
        *(f"conv{rank}d_integer" for rank in "123"),
    ),
    "max_pool2d": ("max_pool1d", "max_pool3d", *(f"adaptive_max_pool{rank}d" for rank in "123")),
    "avg_pool2d": ("lrn", "avg_pool1d", "avg_pool3d", *(f"adaptive_avg_pool{rank}d" for rank in "123")),
    "max": ("global_max_pool1d", "global_max_pool2d", "global_max_pool3d"),
    "mean": ("global_avg_pool1d", "global_avg_pool2d", "global_avg_pool3d"),
    "gather": ("gather_elements", "gather_nd", "scatter", "scatter_elements", "scatter_nd", "update_slice"),
    "concat": ("slice_scatter",),
    "add": ("bias_add",),
    "quantize": ("block_quantize",),
    "argmax": ("argmin",),
}
"""Operators that a formula cannot tell apart go by the first one's name."""
_VARIANTS: tuple[tuple[str, dict[str, object]], ...] = (
    ("gelu", {"approximate": "tanh"}),
    ("argmax", {"axis": 1}),
    ("cumsum", {"axis": 1}),
)
_TYPES = {"f": "float32", "b": "bool"}
_OPERANDS = ("f", "ff", "fn", "nf", "fff", "fnn", "fffff", "b", "bb", "bff", "bfn", "bnf")
"""A letter each: a tensor of one of `_TYPES`, or a number."""


def family_of(operator: str) -> str:
    return next((first for first, others in _ALIKE.items() if operator in others), operator)


def families_called(word: str) -> set[str]:
    """In our spelling, ONNX's or Relay's. Raises InputError, with a hint, for a word that is none."""
    return set(map(family_of, [word] if word in OPERATORS else operators_called(word)))


def types_holding(families: Set[str]) -> list[str]:
    """The types of operator whose kernels hold one of these: their members, and those made of such a part."""
    return sorted(name for name, held in _families_by_type().items() if held & families)


def operators_in(kernel: Kernel) -> set[str]:
    """The families of those that it computes, in whole or in their most telling stage."""
    return _families_in(wired.formula for wired in kernel.wiring)


@cache
def _families_by_type() -> dict[str, set[str]]:
    found = {}
    for name in OPERATORS:
        parts = [_families_in(stages) for stages in _specimens(name, {}) if len(stages) > 1]
        found[name] = {family_of(name)} | (set.intersection(*parts) if parts else set())
    return found


def _families_in(stages: Iterable[Stage]) -> set[str]:
    return {name for stage in stages if (name := _by_operands(stage) or _outlines().get(_outline(stage)))}


def _by_operands(stage: Stage) -> str | None:
    """For the operators whose arithmetic says less than their indices or their types."""
    arithmetic = {part.op for part in find(Apply, stage.body)} - {"select", "cast", "and"}
    if stage.reductions:
        return _by_window(stage, stage.reductions[0])
    if "round" in arithmetic and not stage.output.dtype.is_float:
        return "quantize"
    if find(Lookup, stage.body):
        return "gather"
    has_levels = any(load.tensor.dtype in QUANTIZED for load in stage.loads)
    if "mul" in arithmetic and stage.output.dtype.is_float and has_levels:
        return "dequantize"
    if isinstance(stage.body, Apply) and stage.body.op == "cast" and not arithmetic:
        return "cast"
    if not arithmetic and find(Within, stage.body):
        return "concat" if len(stage.inputs) > 1 else "pad"
    if isinstance(stage.body, Load):
        return "pad" if find(Clamp, stage.body) else "transpose"
    return None


def _by_window(stage: Stage, reduce: Reduce) -> str | None:
    if any(loop.loads for loop in reduce.loops):
        return "sparse_dense"
    loads, inner = find(Load, *reduce.terms), set(reduce.binds())
    slides = any(index.free & inner and index.free - inner for load in loads for index in load.indices)
    is_pointwise = any(load.tensor.rank == 4 and load.tensor.shape[2:] == (1, 1) for load in loads[1:])
    if len(loads) == 2 and "mul(a, b)" in _outline(stage):
        return "conv2d" if slides or is_pointwise else "matmul"
    if slides:
        return "max_pool2d" if _outline(stage).startswith("max") else "avg_pool2d"
    return None


def _outline(stage: Stage) -> str:
    """Its arithmetic alone, with letters for what it loads."""
    shown: dict[Node, str] = {}
    letters = map(chr, count(ord("a")))
    is_single = sum(part.op != "cast" for part in find(Apply, stage.body)) == 1

    def listed(parts: Iterable[Node]) -> str:
        return ", ".join(shown.get(part, "number") for part in parts)[
            :1000
        ]  # or shared parts could double it

    for part in postorder([stage.body]):
        match part:
            case Apply(op="cast") | Result():
                shown[part] = listed(part.children)
            case Apply(op="max", args=(operand, Const(value=0))) if is_single:
                shown[part] = f"relu({listed([operand])})"
            case Apply():
                shown[part] = f"{part.op}({listed(part.args)})"
            case Reduce():
                shown[part] = f"{part.reducer.name}[{listed(part.terms)}]"
            case Load():
                shown[part] = next(letters)
    return listed([stage.body])


@cache
def _outlines() -> dict[str, str]:
    """From a specimen of each operator that takes plain operands."""
    found: dict[str, str] = {}
    for name, attributes in (*((name, {}) for name in OPERATORS), *_VARIANTS):
        for stages in _specimens(name, attributes):
            if outlines := [_outline(stage) for stage in stages if not _by_operands(stage)]:
                found.setdefault(max(outlines, key=len), family_of(name))
    return found


def _specimens(name: str, attributes: dict[str, Any]) -> Iterable[tuple[Stage, ...]]:
    for operands in _OPERANDS:
        builder = GraphBuilder(name)
        given = [
            0.5 if kind == "n" else builder.input(f"x{n}", (3,) if n else (3, 3), _TYPES[kind])
            for n, kind in enumerate(operands)
        ]
        with suppress(InputError):
            yield builder.finish(builder.add(name, *given, **attributes)).operations[-1].stages
