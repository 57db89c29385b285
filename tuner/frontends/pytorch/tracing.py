"""Runs a function of tensors on fake ones, and gives what it did as an ONNX model."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import onnx_ir as ir
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._subclasses import fake_tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
from torch.export.exported_program import _override_composite_implicit_decomp
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from tuner.errors import FusetuneError, UnsupportedError
from tuner.frontends.pytorch.decompositions import composites, decompositions
from tuner.frontends.pytorch.translation import silenced, translated

_ONE_AT_A_TIME = threading.RLock()
"""A trace changes the dispatcher's tables."""
_LONGEST_CAUSE = 200


class Argument(NamedTuple):
    """A contiguous tensor. Text in its shape names a dimension that varies."""

    name: str
    shape: tuple[int | str, ...]
    dtype: torch.dtype


class Dimension(NamedTuple):
    """It is traced at `size`. The others are what the trace may take for granted, and start from 2."""

    size: int
    lowest: int
    highest: int | None


class Condition(NamedTuple):
    """On the sizes of dimensions. The trace is of no use where it fails."""

    formula: Any
    symbols: Mapping[str, Any]
    """Those in the formula, by the names of their dimensions."""

    def holds_at(self, sizes: Mapping[str, int]) -> bool:
        values = {symbol: sizes[name] for name, symbol in self.symbols.items()}
        return bool(sympy_interp(PythonReferenceAnalysis, values, self.formula))


@dataclass(frozen=True)
class Trace:
    model: bytes
    """Its outputs are the function's results, and then the last values of the arguments that it changed."""
    changed: Sequence[int]
    """The positions of those."""
    results: Sequence[torch.Tensor]
    """A fake tensor for each output."""
    conditions: Sequence[Condition]


def trace(
    function: Callable[..., Mapping[str, torch.Tensor]],
    arguments: Sequence[Argument],
    dims: Mapping[str, Dimension] = {},
) -> Trace:
    """`function` gives its results by name. Raises UnsupportedError if PyTorch cannot trace or translate it."""
    changed: list[int] = []
    results: list[str] = []

    def with_changes(*tensors: Any) -> list[torch.Tensor]:
        named = function(*tensors)
        changed[:] = [
            n for n, each in enumerate(tensors) if torch._functionalize_has_data_mutation(each.elem)
        ]
        results[:] = [*named, *(f"{arguments[n].name}.after" for n in changed)]
        return [*named.values(), *(tensors[n] for n in changed)]

    with _apart_from_the_caller(), _as_unsupported():
        shapes = ShapeEnv(duck_shape=False)
        sizes: dict[Any, Any] = {name: _symbol(shapes, name, dimension) for name, dimension in dims.items()}
        symbols = {name: size.node.expr for name, size in sizes.items()}
        with FakeTensorMode(shape_env=shapes, allow_fallback_kernels=False, allow_non_fake_inputs=True):
            tensors = [
                torch.empty([sizes.get(n, n) for n in each.shape], dtype=each.dtype, device="cpu")
                for each in arguments
            ]
        with _override_composite_implicit_decomp(composites()), enable_python_dispatcher():
            functional = dispatch_functionalize(with_changes, FunctionalTensorMode())
            module = make_fx(
                functional, decompositions(), tracing_mode="symbolic", _allow_non_fake_inputs=True
            )(*tensors)
        examples = [each.meta["val"] for each in module.graph.output_node().args[0]]
        model = translated(module, [each.name for each in arguments], results)
        for value, argument in zip(model.graph.inputs, arguments, strict=True):
            value.shape = ir.Shape(argument.shape)
        conditions = [
            Condition(guard.expr, {name: s for name, s in symbols.items() if s in guard.expr.free_symbols})
            for guard in shapes.guards
        ]
        return Trace(ir.to_proto(model).SerializeToString(), changed, examples, conditions)


def _symbol(shapes: ShapeEnv, name: str, dimension: Dimension) -> Any:
    symbol = shapes.create_symbol(
        dimension.size, ConstantSource(f"d{len(shapes.var_to_range)}"), DimDynamic.DYNAMIC
    )
    highest = dimension.highest or shapes.var_to_range[symbol].upper
    shapes.constrain_symbol_range(symbol, dimension.lowest, highest)
    return shapes.create_symintnode(symbol, hint=dimension.size)


@contextmanager
def _apart_from_the_caller() -> Iterator[None]:
    """Whatever it is tracing itself, and whatever its modes."""
    with (
        _ONE_AT_A_TIME,
        torch._guards.tracing(None),
        torch.utils._python_dispatch._disable_current_modes(),
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
    ):
        yield


@contextmanager
def _as_unsupported() -> Iterator[None]:
    try:
        with silenced(fake_tensor):  # it logs the traceback of each error that it raises
            yield
    except (FusetuneError, MemoryError):
        raise
    except Exception as error:  # operators raise any type for what they cannot do
        cause = str(error).strip().partition("\n")[0][:_LONGEST_CAUSE]
        raise UnsupportedError(f"PyTorch cannot export it: {cause or type(error).__name__}") from error
