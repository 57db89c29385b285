"""From a functional graph of ATen operators to an ONNX model, node by node, with PyTorch's exporter.

`torch.onnx.export` takes seconds for any graph, and gives up at the first operator that it lacks.
"""

import logging
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes import common as passes
from torch import fx
from torch._functorch.compile_utils import fx_graph_cse
from torch.onnx._internal.exporter import _core, _errors, _fx_passes, _ir_passes, _registration
from torch.utils._pytree import tree_leaves

DOMAIN = "torch"
"""Of the nodes that have no translation. The reader of ONNX takes them as foreign."""
_OPSET = 20
"""The first with Gelu."""
_UNFAITHFUL = {
    "angle",
    "as_strided",
    "as_strided_copy",
    "as_strided_scatter",
    "atan2",
    "logcumsumexp",
    "signbit",
}
"""Their translations depend on strides, or are wrong at zeros or for large numbers."""
_ROUNDING = {"floor_divide", "remainder"}
"""Their translations round a quotient of floats first, so that `1 // 0.1` would be 10."""


@contextmanager
def silenced(module: ModuleType) -> Iterator[None]:
    """The logger of one of PyTorch's modules."""
    logger = logging.getLogger(module.__name__)
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


@cache
def _registry() -> Any:
    with silenced(_registration):  # it warns of each operator of torchvision
        return _registration.ONNXRegistry.from_torchlib(_OPSET)


def has_translation(target: object) -> bool:
    return bool(_registry().is_registered(target))


def translated(module: fx.GraphModule, inputs: Sequence[str], outputs: Sequence[str]) -> ir.Model:
    """With those names for its inputs and outputs. `module` is changed."""
    _fx_passes.remove_assertion_nodes(module)
    module.graph.eliminate_dead_code()
    module.graph = fx_graph_cse(module.graph)  # layers that share a mask then share what is made of it
    _fx_passes.insert_type_promotion_nodes(module)
    translation = _Translation(module)
    for node in module.graph.nodes:
        translation.add(node)
    model = translation.model
    _ir_passes.add_opset_imports(model)
    model.opset_imports.update({"": _OPSET, DOMAIN: 1})
    ir.passes.Sequential(
        passes.IdentityEliminationPass(),
        passes.RemoveUnusedNodesPass(),
        passes.ClearMetadataAndDocStringPass(),
    )(model)
    for value, name in zip((*model.graph.inputs, *model.graph.outputs), (*inputs, *outputs), strict=True):
        value.name = name
    return passes.NameFixPass()(model).model


class _Translation:
    def __init__(self, module: fx.GraphModule) -> None:
        self.model = ir.Model(ir.Graph([], [], nodes=[], name="graph"), ir_version=10)
        self._module, self._opset = module, _core._get_onnxscript_opset(_OPSET)
        self._values: dict[str, Any] = {}
        self._numbers: dict[Any, ir.Value] = {}

    def add(self, node: fx.Node) -> None:
        graph, values = self.model.graph, self._values
        if node.op == "placeholder":
            _core._handle_placeholder_node(node, values, graph_like=graph, lower="none", opset=self._opset)
        elif node.op == "get_attr":
            constant = _core.TorchTensor(getattr(self._module, node.target))
            self._append(node, "", "Constant", [], value=constant)
        elif node.op == "output":
            for result in node.args[0]:  # each its own value, even if one is an input
                graph.append(copy := ir.node("Identity", [values[result.name]]))
                _core._set_shape_type(copy.outputs[0], result.meta["val"], complex_to_float=False)
                graph.outputs.append(copy.outputs[0])
        elif not self._translate(node):
            operands = [values[each.name] for each in node.all_input_nodes]
            self._append(node, DOMAIN, _name_of(node), operands)

    def _translate(self, node: fx.Node) -> bool:
        if node.target is not operator.getitem and not _is_translatable(node):
            return False
        graph, first = self.model.graph, len(self.model.graph)
        node.meta.setdefault("nn_module_stack", {})  # or the exporter warns
        try:
            _core._handle_call_function_node_with_lowering(
                self.model,
                node,
                self._values,
                graph_like=graph,
                constant_farm=self._numbers,
                registry=_registry(),
                opset=self._opset,
                node_name_to_local_functions={},
            )
        except (_errors.DispatchError, _errors.GraphConstructionError):
            self._numbers.clear()  # some may be of nodes that were never added
            return False
        for number in range(first, len(graph)):
            added = graph[number - len(graph)]
            added.name = node.name if added is graph[-1] else f"{node.name}/{added.op_type}_{number - first}"
        return True

    def _append(
        self, node: fx.Node, domain: str, kind: str, operands: Sequence[ir.Value], **attributes: Any
    ) -> None:
        example = node.meta["val"]
        examples = example if isinstance(example, Sequence) else [example]
        results = [_core._tensors.SymbolicTensor(self._opset) for _ in examples]
        for result, each in zip(results, examples, strict=True):
            _core._set_shape_type(result, each, complex_to_float=False)
        self.model.graph.append(
            ir.node(kind, operands, attributes, domain=domain, outputs=results, name=node.name)
        )
        self._values[node.name] = results if examples is example else results[0]


def _is_translatable(node: fx.Node) -> bool:
    """The exporter would ignore a write, or PyTorch's generator of random numbers."""
    if not isinstance(target := node.target, torch._ops.OpOverload):
        return True
    if target._schema.is_mutable or torch.Tag.nondeterministic_seeded in target.tags:
        return False
    examples = tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)])
    tensors = [each for each in examples if isinstance(each, torch.Tensor)]
    names = (each.name for each in target._schema.arguments)
    given = dict(zip(names, node.args, strict=False)) | dict(node.kwargs)
    name = target.overloadpacket.__name__
    rounds = name in _ROUNDING or given.get("rounding_mode") == "floor"
    return not (
        name in _UNFAITHFUL
        or any(each.is_complex() or (rounds and each.is_floating_point()) for each in tensors)
        or given.get("divisor_override") is not None
    )


def _name_of(node: fx.Node) -> str:
    return str(node.args[0] if node.target is torch.ops.fusetune.foreign.default else node.target)


@torch.library.custom_op("fusetune::foreign", mutates_args=())
def foreign(name: str, operands: list[torch.Tensor], results: list[torch.Tensor]) -> list[torch.Tensor]:
    """Stands in a trace for an operator that is not called. It gives tensors like `results`."""
    raise NotImplementedError(f"{name} can only be traced")


@foreign.register_fake
def _(name: str, operands: list[torch.Tensor], results: list[torch.Tensor]) -> list[torch.Tensor]:
    return [torch.empty_like(each) for each in results]
