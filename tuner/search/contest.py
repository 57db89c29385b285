"""Two plans that differ in one edge, and the kernels in which they differ."""

from dataclasses import dataclass
from functools import cached_property

from tuner.fusion.dataflow import Edge
from tuner.fusion.kernel import Call, Kernel
from tuner.fusion.plan import Plan


@dataclass(frozen=True)
class Contest:
    edge: Edge
    fused: Plan
    split: Plan

    @staticmethod
    def between(edge: Edge, plan: Plan, rival: Plan) -> "Contest":
        return Contest(edge, plan, rival) if plan.fuses(edge) else Contest(edge, rival, plan)

    @cached_property
    def fused_calls(self) -> list[Call]:
        return self.fused.calls_not_in(self.split)

    @cached_property
    def split_calls(self) -> list[Call]:
        return self.split.calls_not_in(self.fused)

    @property
    def calls(self) -> list[Call]:
        return [*self.split_calls, *self.fused_calls]

    @cached_property
    def sides(self) -> tuple[tuple[Kernel, ...], tuple[Kernel, ...]]:
        """Fused, and split."""
        return tuple([c.kernel for c in self.fused_calls]), tuple([c.kernel for c in self.split_calls])

    @property
    def is_empty(self) -> bool:
        """Whether both plans run the very same kernels, as when only a view changes groups."""
        return not self.fused_calls and not self.split_calls

    def other_than(self, plan: Plan) -> Plan:
        return self.split if plan == self.fused else self.fused

    def also_flipped(self) -> list[Edge]:
        changed = {unit for group in self.fused.groups - self.split.groups for unit in group}
        return [
            edge
            for edge in self.fused.flow.edges
            if edge != self.edge
            and edge.links[0][0] in changed
            and self.fused.fuses(edge) != self.split.fuses(edge)
        ]
