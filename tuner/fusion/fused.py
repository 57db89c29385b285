"""The plan that fuses all it may."""

from collections.abc import Callable, Sequence
from itertools import groupby

from tuner.fusion.dataflow import Dataflow, Group
from tuner.fusion.plan import MAX_GROUP, Plan, components


def fused_plan(flow: Dataflow, accepts: Callable[[Group], bool]) -> Plan:
    """Merges groups until `accepts` refuses every further merger."""

    def coarsen(operations: Sequence[Group]) -> list[Group]:
        # Trying whole runs first keeps long chains from being lowered once for each of their prefixes.
        groups = []
        for part in components(flow, frozenset[int]().union(*operations)):
            members = [operation for operation in operations if operation <= part]
            if len(members) == 1 or (is_fusable(flow, part) and accepts(part)):
                groups.append(part)
            else:
                half = len(members) // 2
                groups += coarsen(members[:half]) + coarsen(members[half:])
        return groups

    operations = [group for group in flow.units_of if flow.is_fusable(min(group))]
    # A run stops at a foreign operation, or a path through that could leave a group and come back.
    runs = groupby(flow.units_of, lambda group: bool(flow.foreign(group)))
    groups = [part for _, run in runs for part in coarsen([g for g in run if flow.is_fusable(min(g))])]
    return coarsened(Plan.unfused(flow).replacing(operations, groups), accepts)


def coarsened(plan: Plan, accepts: Callable[[Group], bool]) -> Plan:
    """The same, from a plan and one edge at a time."""
    flow, settled = plan.flow, None
    while settled != plan:
        settled = plan
        for edge in flow.edges:
            if not plan.fuses(edge):
                merged = plan.merging(edge)
                if all(is_fusable(flow, group) and accepts(group) for group in merged.groups - plan.groups):
                    plan = merged
    return plan


def is_fusable(flow: Dataflow, group: Group) -> bool:
    return len(group) <= MAX_GROUP and all(map(flow.is_fusable, group))
