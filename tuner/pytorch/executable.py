"""A region's bundle for one signature, with a model for each module that calls it."""

import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from threading import Lock
from typing import Any

import torch
from torch import Tensor

from tuner.pytorch.native import Bundle, Model
from tuner.pytorch.signature import Signature, is_dense
from tuner.pytorch.weights import Watch


@dataclass(frozen=True)
class Call:
    """What is the same for all calls whose operands have the same shapes, strides and numbers."""

    inputs: Sequence[tuple[int, bool]]
    """The operands' positions, and whether each must be copied."""
    sizes: Sequence[Tensor]
    """The last input of a bundle for ranges."""
    outputs: Sequence[tuple[Sequence[int], Sequence[int], torch.dtype]]
    """Shapes, strides and types."""


@dataclass
class _Instance:
    watch: Watch
    model: Model | None = None
    references: Sequence[object] = ()


class Executable:
    def __init__(self, bundle: Bundle, signature: Signature, orders: Sequence[tuple[int, ...]]) -> None:
        self._bundle, self._orders = bundle, orders
        positions = {signature.name(number): number for number in signature.tensors}
        self._inputs = [positions[each["name"]] for each in bundle.manifest["inputs"]]
        self._names = [each["name"] for each in bundle.manifest["constants"] if each["name"] in positions]
        self._weights = [positions[name] for name in self._names]
        self._instances: dict[object, _Instance] = {}
        self._lock = Lock()

    def call_for(self, operands: Sequence[Any], sizes: Mapping[str, int]) -> Call:
        outputs = []
        for number, shape in enumerate(self._bundle.output_shapes(sizes)):
            dtype = getattr(torch, self._bundle.manifest["outputs"][number]["dtype"])
            order = self._orders[number] if number < len(self._orders) else ()
            like = torch.empty(shape, device="meta").movedim(tuple(range(len(order))), order)
            outputs.append((like.shape, like.stride(), dtype))
        inputs = [(number, not is_dense(operands[number])) for number in self._inputs]
        return Call(inputs, [self._bundle.sizes(sizes)] if sizes else [], outputs)

    def model_for(self, operands: Sequence[Any]) -> tuple[Model, list[int]]:
        """One with the present values of the weights, and the positions of those that changed since their last call."""
        weights = [operands[number] for number in self._weights]
        storages = list(map(Tensor.untyped_storage, weights))
        key = *map(id, storages), *map(Tensor.const_data_ptr, weights)
        with self._lock:
            if not (instance := self._instances.get(key)):
                instance = self._instances[key] = _Instance(Watch(weights))
                _drop_with_any(storages, self._instances, key)
            changed = instance.watch.changed(weights)
            if instance.model and not changed:
                return instance.model, []
            changed, instance.model = changed if instance.model else [], None
            instance.model = Model(self._bundle, dict(zip(self._names, weights, strict=True)))
            return instance.model, [self._weights[number] for number in changed]

    def run(self, model: Model, call: Call, operands: Sequence[Any]) -> list[Tensor] | None:
        """None for an index that is out of range."""
        inputs = [
            operands[number].contiguous() if copied else operands[number] for number, copied in call.inputs
        ]
        outputs = [
            torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
            for shape, strides, dtype in call.outputs
        ]
        count = len(self._orders)
        if not model.run([*inputs, *call.sizes], outputs) or any(each.item() < 0 for each in outputs[count:]):
            return None
        return outputs[:count]


def _drop_with_any(storages: Sequence[Any], instances: dict[object, _Instance], key: object) -> None:
    """The references live in the instance, so they go with it, and it goes with its executable."""
    instances[key].references = [weakref.ref(each, lambda _: instances.pop(key, None)) for each in storages]
