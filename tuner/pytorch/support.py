"""Finds out whether fusetune can compute a node, by exporting it alone and reading the result."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_leaves

from tuner.errors import InputError
from tuner.frontends import read_graph
from tuner.frontends.pytorch.tracing import Argument, trace
from tuner.graph.foreign import lacks
from tuner.graph.operators.scatter import searches_long
from tuner.pytorch import nodes
from tuner.pytorch.nodes import example, hint, tensors_of

Answer = Sequence[int] | str
"""The positions of the operands that a node writes to, or else why it is left to PyTorch."""

_SIZE_QUERIES = "size", "numel", "dim", "shape"


class Support:
    def __init__(self) -> None:
        self._answers: dict[str, Answer] = {}

    def of(self, node: fx.Node) -> Answer:
        operands, results = list(map(example, node.all_input_nodes)), tensors_of(node)
        if not (nodes.name_of(node) and nodes.has_literal_arguments(node)):
            return "it is not one of PyTorch's own operators"
        if nodes.is_item(node) or _is_about_sizes(node):
            return ()
        if "empty" in (nodes.name_of(node) or ""):
            return "its values are undefined"
        if not (results or node.target is operator.setitem):
            return "it gives no tensor"
        if not all(nodes.is_plain(each) or nodes.is_numeric(each) for each in (*operands, *results)):
            return "it has a tensor that is sparse, of a subclass, on another device, or sized by data"
        if operands and nodes.is_empty(node):
            return "its result is empty"
        if any(each.requires_grad and not each.is_leaf for each in results):
            return "it needs gradients"
        if isinstance(example(node), tuple | list) and not all(map(nodes.is_item, node.users)):
            return "its results are used as one"
        if (text := nodes.text_of(node.all_input_nodes, [node])) not in self._answers:
            try:
                self._answers[text] = _tried(node)
            except InputError as error:
                self._answers[text] = str(error)
        return self._answers[text]


def _is_about_sizes(node: fx.Node) -> bool:
    operands = list(map(example, node.all_input_nodes))
    query = node.args[1] if node.target is getattr else node.target
    is_query = query in _SIZE_QUERIES and nodes.is_plain(operands[0])
    return nodes.is_numeric(example(node)) and (is_query or all(map(nodes.is_numeric, operands)))


def _tried(node: fx.Node) -> Answer:
    operands = list(map(example, node.all_input_nodes))
    places = [number for number, each in enumerate(operands) if isinstance(each, torch.Tensor)]
    module = nodes.module_of(node.all_input_nodes, [node], [node])

    def function(*tensors: torch.Tensor) -> dict[str, torch.Tensor]:
        given = dict(zip(places, tensors, strict=True))
        results = module(*(given[n] if n in given else _hinted(each) for n, each in enumerate(operands)))
        return {
            f"y{n}": each for n, each in enumerate(tree_leaves(results)) if isinstance(each, torch.Tensor)
        }

    traced = trace(
        function, [Argument(f"x{n}", _hinted(operands[n].shape), operands[n].dtype) for n in places]
    )
    graph = read_graph(traced.model, name=node.name)
    if lacking := lacks(graph.operations):
        return f"not supported: {', '.join(lacking)}"
    if any(map(searches_long, graph.operations)):
        return "it scatters many updates, which PyTorch does more quickly"
    expected = [*tensors_of(node), *(operands[places[n]] for n in traced.changed)]
    types = [(_hinted(each.shape), str(each.dtype).removeprefix("torch.")) for each in expected]
    if types != [(each.shape, str(each.dtype)) for each in graph.outputs]:
        return "it is exported with another shape or type"
    return [places[n] for n in traced.changed]


def _hinted(value: Any) -> Any:
    return tuple(map(hint, value)) if isinstance(value, tuple) else hint(value)
