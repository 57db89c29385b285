"""The grouping that TVM's FuseOps pass (v0.19) gives.

A node tries to join its immediate post-dominator, together with every node on the way there.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from tuner.fusion.dataflow import Dataflow, Group
from tuner.fusion.plan import MAX_GROUP, Plan
from tuner.graph.stage import Kind
from tuner.graph.tensor import Shape


@dataclass(eq=False)
class _Node:
    units: Group
    kind: Kind
    uses: list[tuple[_Node, Kind]] = field(default_factory=list)
    is_output: bool = False
    dominator: _Node | None = None
    relation: Kind = Kind.opaque
    """The highest kind of edge between this node and its dominator."""
    depth: int = 0
    joined: _Node | None = None
    group_size: int = 1

    def __post_init__(self) -> None:
        self.group_kind = self.kind

    @property
    def leader(self) -> _Node:
        """The node whose `group_kind` and `group_size` speak for this one's group."""
        if self.joined is None:
            return self
        self.joined = self.joined.leader
        return self.joined


def tvm_plan(flow: Dataflow, injective_limit: Kind = Kind.injective) -> Plan:
    """`injective_limit` is the highest kind that an injective node may fuse through and into."""
    nodes = _nodes(flow)
    for node in reversed(nodes):
        _find_dominator(node)
    for phase in (1, 2, 3):
        for node in nodes:
            if node.dominator and node.leader is not node.dominator.leader:
                _try_to_join(node, node.dominator, phase, injective_limit)
    members: dict[_Node, Group] = defaultdict(frozenset)
    for node in nodes:
        members[node.leader] |= node.units
    unfused = Plan.unfused(flow)
    fusable = [group for group in unfused.groups if flow.is_fusable(min(group))]
    return unfused.replacing(fusable, filter(None, members.values()))


def kernels_in_tvm(plan: Plan) -> int:
    """TVM runs one for each group, even of reshapes alone. It folds constants, and copies no output."""
    return sum(plan.flow.is_fusable(min(group)) for group in plan.groups)


def _nodes(flow: Dataflow) -> list[_Node]:
    """In order. Set-up is left out, as TVM folds constants first, and only the norms are taken apart."""
    nodes = []
    of_unit: dict[int, _Node] = {}
    outputs = set(flow.outputs)
    for operation, units in zip(flow.graph.operations, flow.units_of, strict=True):
        for members in [frozenset([unit]) for unit in sorted(units)] if operation.stage_kinds else [units]:
            if not flow.is_fusable(last := max(members)):
                continue
            node = entry = _Node(members, flow.units[last].kind)
            node.is_output = any(s.output in outputs for unit in members for s in flow.units[unit].stages)
            # Set-up may read a view of a constant, which then has no dominator either.
            node.is_output |= not all(flow.is_fusable(c) for unit in members for c in flow.consumers[unit])
            if operation.operator == "concat":  # Relay packs its operands first
                entry = _Node(frozenset(), Kind.tuple, [(node, Kind.injective)])
                nodes.append(entry)
            for producer in sorted({p for unit in members for p in flow.producers[unit] if p in of_unit}):
                same_shape = node.kind is Kind.broadcast and _shape(flow, producer) == _shape(flow, last)
                of_unit[producer].uses.append((entry, Kind.elemwise if same_shape else node.kind))
            nodes.append(node)
            of_unit |= dict.fromkeys(members, node)
    return nodes


def _shape(flow: Dataflow, unit: int) -> Shape:
    return flow.units[unit].stages[-1].output.shape


def _find_dominator(node: _Node) -> None:
    """The nearest common ancestor of the node's uses in the post-dominator tree."""
    if node.is_output or not node.uses:
        return
    meeting: _Node | None = node.uses[0][0]
    relation = max(kind for _, kind in node.uses)
    for use, _ in node.uses[1:]:
        other: _Node | None = use
        while meeting and other and meeting is not other:
            if meeting.depth < other.depth:
                meeting, other = other, meeting
            relation, meeting = max(relation, meeting.relation), meeting.dominator
        if not (meeting and other):
            return
    assert meeting is not None
    node.dominator, node.relation, node.depth = meeting, relation, meeting.depth + 1


def _try_to_join(node: _Node, sink: _Node, phase: int, injective_limit: Kind) -> None:
    limits = _limits(node, sink, phase, injective_limit)
    if limits is None:
        return
    path, frontier = {node}, [node]
    while frontier and len(path) <= MAX_GROUP:
        further = {use for use, _ in frontier.pop().uses if use is not sink} - path
        path |= further
        frontier.extend(further)
    target = sink.leader
    joining = {member.leader for member in path} - {target}
    if (
        all(member.leader.group_kind <= limits[0] for member in path - {node})
        and target.group_kind <= limits[1]
        and sum(group.group_size for group in (target, *joining)) <= MAX_GROUP
    ):
        for group in joining:
            group.joined = target
            target.group_size += group.group_size
            if group.group_kind is Kind.outEWiseFusable:
                target.group_kind = max(target.group_kind, group.group_kind)


def _limits(node: _Node, sink: _Node, phase: int, injective_limit: Kind) -> tuple[Kind, Kind] | None:
    """The highest kinds of group allowed on the path and at the sink, if the node tries to join at all."""
    kind = node.group_kind
    if phase == 3:
        into_fused_tuple = sink.kind is Kind.tuple and sink.leader.group_kind <= injective_limit
        return (injective_limit, injective_limit) if kind <= Kind.injective and into_fused_tuple else None
    if sink.kind is Kind.tuple:
        return None
    if kind is Kind.outEWiseFusable:
        return (Kind.broadcast, Kind.broadcast) if phase == 1 and node.relation is Kind.elemwise else None
    if kind <= Kind.broadcast:
        return (Kind.injective, Kind.outEWiseFusable) if node.relation <= Kind.commReduce else None
    if kind in (Kind.injective, Kind.tuple) and phase == 2:
        return injective_limit, injective_limit
    return None
