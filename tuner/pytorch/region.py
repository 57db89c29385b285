"""A part of Dynamo's graph, as a callable that compiles itself for the operands that it meets."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any

import torch
from torch import Tensor, fx

from tuner.errors import InputError, TuningError, UnsupportedError
from tuner.pytorch import nodes
from tuner.pytorch.cache import cached
from tuner.pytorch.executable import Call, Executable
from tuner.pytorch.native import Bundle
from tuner.pytorch.nodes import example
from tuner.pytorch.partition import Cut
from tuner.pytorch.request import Request
from tuner.pytorch.signature import Signature, narrow_range, wide_range

MOST_BUNDLES = 16
_MOST_CALLS = 1024
_CHANGES_OF_A_STATE = 4
"""A buffer that differs in so many calls in a row is no weight."""
_AGREEMENT = {torch.float32: 1e-3, torch.float16: 2e-2, torch.bfloat16: 1e-1}
"""Relative L2 distances from PyTorch's results. Kernels have their own checks: these are for the exporter's faults."""
_REFUSAL = "refusal.txt"

_log = logging.getLogger("fusetune.torch")


class Region:
    """It runs in PyTorch wherever a bundle would not give PyTorch's results."""

    def __init__(self, name: str, cut: Cut, request: Request) -> None:
        self.__name__, self._request = name, request
        self._in_pytorch = nodes.module_of(cut.operands, cut.nodes, cut.results)
        self._examples = [example(node) for node in cut.operands]
        self._orders = [nodes.memory_order(example(node)) for node in cut.results]
        self._text = f"{nodes.text_of(cut.operands, cut.nodes)}\n{[cut.nodes.index(n) for n in cut.results]}"
        self._tensors = [n for n, each in enumerate(self._examples) if isinstance(each, Tensor)]
        self._lock, self._changes = Lock(), 0
        self._executables: dict[str, Executable | None] = {}
        self._take_as_weights({n for n, node in enumerate(cut.operands) if _is_weight(node, cut.nodes)})

    def __call__(self, *operands: Any) -> Sequence[Tensor]:
        if not self._needs_pytorch(operands):
            layout = tuple([_layout(operands[number]) for number in self._inputs])
            if (found := self._calls.get(layout, ...)) is ...:
                found = self._prepare(layout, operands)
            if found:
                executable, call = found
                model, changed = executable.model_for(operands)
                self._note(changed, operands)
                if (results := executable.run(model, call, operands)) is not None:
                    return results
        return tuple(self._in_pytorch.forward(*operands))

    def _needs_pytorch(self, operands: Sequence[Any]) -> bool:
        return bool(
            (torch.is_grad_enabled() and any(operands[number].requires_grad for number in self._tensors))
            or torch.is_autocast_enabled("cpu")
            or torch._C._are_functorch_transforms_active()
            or torch.autograd.forward_ad._current_level >= 0
        )

    def _take_as_weights(self, weights: set[int]) -> None:
        self._weights, self._inputs = weights, [n for n in range(len(self._examples)) if n not in weights]
        self._calls: dict[object, tuple[Executable, Call] | None] = {}

    def _note(self, changed: Sequence[int], operands: Sequence[Any]) -> None:
        """Packing all weights again in each call would be slow."""
        are_buffers = changed and not any(isinstance(operands[n], torch.nn.Parameter) for n in changed)
        self._changes = self._changes + 1 if are_buffers else 0
        if self._changes >= _CHANGES_OF_A_STATE:
            with self._lock:
                self._executables.clear()
                self._take_as_weights(self._weights.difference(changed))

    def _prepare(self, layout: object, operands: Sequence[Any]) -> tuple[Executable, Call] | None:
        with self._lock:
            if len(self._calls) >= _MOST_CALLS:
                self._calls.clear()
            self._calls[layout] = found = self._first_that_serves(operands)
            return found

    def _first_that_serves(self, operands: Sequence[Any]) -> tuple[Executable, Call] | None:
        # An empty tensor has no memory, and neither have the zeros that autograd gives for some gradients.
        if not all(operands[n].numel() and operands[n].const_data_ptr() for n in self._tensors):
            return None
        for ranging in (wide_range, narrow_range, None):
            signature, sizes = Signature.of(self._examples, operands, self._weights, ranging)
            if (key := repr(signature)) not in self._executables:
                if sum(map(bool, self._executables.values())) >= MOST_BUNDLES:
                    self._warn(f"it has {MOST_BUNDLES} bundles already, for other sizes, layouts or numbers")
                    return None
                self._executables[key] = self._compiled(signature, sizes, operands)
            if executable := self._executables[key]:
                return executable, executable.call_for(operands, sizes)
        return None

    def _compiled(
        self, signature: Signature, sizes: dict[str, int], operands: Sequence[Any]
    ) -> Executable | None:
        text = f"{self._text}\n{signature}\n{self._request.text}"
        fill = partial(self._fill, signature, sizes, operands)
        try:
            folder = cached(text, fill, anew=self._request.options.retune)
            if (folder / _REFUSAL).exists():
                raise UnsupportedError((folder / _REFUSAL).read_text(encoding="utf-8"))
        except (InputError, TuningError) as error:
            if signature.ranges:
                _log.info("%s has no bundle for %s: %s", self.__name__, signature.ranges, error)
            else:
                self._warn(str(error))
            return None
        _log.info("%s runs the bundle in %s", self.__name__, folder)
        return self._loaded(folder, signature)

    def _fill(
        self, signature: Signature, sizes: dict[str, int], operands: Sequence[Any], folder: Path
    ) -> None:
        """With a bundle that agrees with PyTorch on these operands, or with the reason why ranges have none."""
        from tuner.pytorch.export import exported  # the exporter takes seconds to load

        expected = self._in_pytorch.forward(*operands)  # first, since its errors are the caller's
        _log.info("compiling %s for %s", self.__name__, signature.ranges or "fixed sizes")
        try:
            graph = exported(self._in_pytorch, signature, self._orders)
            self._request.make_bundle(self.__name__, graph, signature.ranges, folder)
        except InputError as error:
            if not signature.ranges:
                raise
            (folder / _REFUSAL).write_text(str(error), encoding="utf-8")
            return
        executable = self._loaded(folder, signature)
        (model, _), call = executable.model_for(operands), executable.call_for(operands, sizes)
        results = executable.run(model, call, operands)
        if results is None or not all(map(_agree, results, expected)):
            raise UnsupportedError("its bundle does not give PyTorch's results")

    def _loaded(self, folder: Path, signature: Signature) -> Executable:
        return Executable(Bundle(folder), signature, self._orders)

    def _warn(self, cause: str) -> None:
        _log.warning("%s runs in PyTorch: %s", self.__name__, cause)


def _is_weight(node: fx.Node, region: Sequence[fx.Node]) -> bool:
    """Whether it is worth packing. A table is read where it lies, and one element would be written into kernels."""
    value = example(node)
    is_static = "_dynamo_static_input_type" in node.meta.get("tensor_dict", ())
    is_given = node.op == "placeholder" and (is_static or isinstance(value, torch.nn.Parameter))
    if not (is_given or node.op == "get_attr"):  # as they are while Inductor's freezing is on
        return False
    if any(nodes.formula_of(size) is not None for size in value.shape) or not value.is_floating_point():
        return False
    readers = (nodes.name_of(user) or "" for user in node.users if user in region)
    is_table = all(name.endswith(".embedding") for name in readers)
    return value.numel() > 1 and not is_table and (value.is_inference() or not value._version)


def _layout(operand: Any) -> object:
    """By its text, since -0.0 equals 0.0, and NaN nothing."""
    return (operand.shape, operand.stride(), operand.dtype) if isinstance(operand, Tensor) else repr(operand)


def _agree(ours: Tensor, theirs: Tensor) -> bool:
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return False
    if ours.dtype not in _AGREEMENT:
        return torch.equal(ours, theirs)
    differences = torch.where((ours == theirs) | (ours.isnan() & theirs.isnan()), 0, ours.double() - theirs)
    return bool(differences.norm() <= _AGREEMENT[ours.dtype] * theirs.nan_to_num(0, 0, 0).double().norm())
