"""Cuts Dynamo's graph into regions for fusetune, and nodes that stay with PyTorch.

A region is a run of consecutive nodes that writes only to tensors of its own. So everything that has an effect keeps
its order, and a region may be given tensors that share memory.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import fx

from tuner.pytorch import nodes
from tuner.pytorch.nodes import example, storage_of, tensors_of

_log = logging.getLogger("fusetune.torch")


@dataclass(frozen=True)
class Cut:
    nodes: Sequence[fx.Node]
    operands: Sequence[fx.Node]
    results: Sequence[fx.Node]
    """Tensors that share memory with nothing else."""
    repeated: Sequence[fx.Node]
    """Views and sizes that are used later. PyTorch makes them again, from the operands and the results."""
    aliases: dict[fx.Node, fx.Node]
    """For a node that is used later and gave the very tensor of an earlier one, as `relu_` does, that one."""


def changes_metadata(graph: fx.Graph) -> bool:
    """As `unsqueeze_` does. Dynamo's examples then show tensors as they end up, not as each node saw them."""

    def does(name: str) -> bool:
        packet = getattr(torch.ops.aten, name, None) if name.endswith("_") and name[0] != "_" else None
        overloads = [getattr(packet, each) for each in packet.overloads()] if packet else []
        return name == "requires_grad_" or any(torch.Tag.inplace_view in each.tags for each in overloads)

    calls = (node for node in graph.nodes if node.op in ("call_function", "call_method"))
    return any(does(getattr(node.target, "__name__", str(node.target)).partition(".")[0]) for node in calls)


def body_of(graph: fx.Graph) -> list[fx.Node]:
    """The nodes that may be in regions. It first moves those out of the way that would cut one for no reason."""
    head = [node for node in graph.nodes if _may_come_first(node)]
    ahead = set(head)
    first = next(node for node in graph.nodes if node not in ahead)
    for node in head:
        first.prepend(node)
    for node in reversed(list(graph.nodes)):
        if nodes.is_item(node) and tensors_of(node) and node.args[0].op != "placeholder":
            node.args[0].append(node)
    return [node for node in graph.nodes if node.op != "output" and node not in ahead]


def _may_come_first(node: fx.Node) -> bool:
    is_log = node.target is torch._C._log_api_usage_once  # Dynamo keeps the call that making a module has
    return node.op in ("placeholder", "get_attr") or is_log or _unwraps_a_float(node)


def _unwraps_a_float(node: fx.Node) -> bool:
    """Dynamo passes a float that may change as a tensor."""
    argument = node.args[0].meta.get("grapharg") if node.target == "item" else None
    return bool(argument and argument.pass_arg_as_tensor)


def runs_in(body: Sequence[fx.Node]) -> Iterator[tuple[int, int]]:
    """Where each region starts and stops."""
    from tuner.pytorch.support import Support  # the exporter takes seconds to load

    support, start, inside, made = Support(), 0, set[fx.Node](), set[int]()
    for number, node in enumerate(body):
        answer, operands = support.of(node), node.all_input_nodes
        if not isinstance(answer, str):
            if any(storage_of(example(operands[n])) not in made for n in answer):
                answer = "it writes to a tensor from outside its region"
            elif any(nodes.is_empty(each) and each not in inside for each in operands):
                answer = "it is given an empty tensor"
            elif nodes.is_item(node) and not (
                node.args[0] in inside or nodes.is_numeric(example(node.args[0]))
            ):
                answer = "so is the node that it takes a result of"
        if isinstance(answer, str):
            _log.info("%s is left to PyTorch: %s", node.name, answer)
            if start < number:
                yield start, number
            start, inside, made = number + 1, set(), set()
        else:
            inside.add(node)
            made |= _storages([node]) - _storages(operands)
    if start < len(body):
        yield start, len(body)


def cut(run: Sequence[fx.Node]) -> Cut:
    operands, inside = nodes.operands_of(run), set(run)
    tensors = [node for node in (*operands, *run) if isinstance(example(node), torch.Tensor)]
    owners = set({storage_of(example(node)): node for node in reversed(tensors)}.values())
    firsts = {id(example(node)): node for node in reversed(tensors)}
    wanted = {node for node in run if not inside.issuperset(node.users)}
    results, repeated, aliases = [], [], {}
    for node in reversed(run):
        if node not in wanted:
            continue
        if (first := firsts.get(id(example(node)), node)) is not node:
            aliases[node] = first
            wanted.add(first)
        elif node in owners and not nodes.is_empty(node):
            results.append(node)
        else:
            repeated.append(node)
            wanted.update(node.all_input_nodes)
    return Cut(run, operands, results[::-1], repeated[::-1], aliases)


def replace(graph: fx.Graph, part: Cut, region: Callable[..., Sequence[torch.Tensor]]) -> None:
    """Makes the graph call `region` in place of those nodes."""
    with graph.inserting_before(part.nodes[-1].next):
        call = graph.call_function(region, tuple(part.operands))
        new = {node: node for node in part.operands}
        for number, node in enumerate(part.results):
            new[node] = fx.Proxy(call)[number].node
            new[node].meta = node.meta
        for node in part.nodes:
            if node in part.aliases:
                new[node] = new[part.aliases[node]]
            elif node in part.repeated:
                new[node] = graph.node_copy(node, new.__getitem__)
    for node in reversed(part.nodes):
        if node.users:
            node.replace_all_uses_with(new[node])
        graph.erase_node(node)


def _storages(some: Sequence[fx.Node]) -> set[int]:
    return {storage_of(tensor) for node in some for tensor in tensors_of(node) if nodes.is_plain(tensor)}
