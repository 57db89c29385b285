"""Which groups can be one kernel, and why the others cannot."""

from collections.abc import Callable, Iterable
from functools import cached_property

from tuner.fusion.dataflow import Dataflow, Edge, Group
from tuner.fusion.fused import is_fusable
from tuner.fusion.plan import MAX_GROUP, Plan
from tuner.lowering.contraction import count_products
from tuner.lowering.space import MOST_PRODUCTS
from tuner.report import Verdict
from tuner.search.costs import Costs

LEGAL_WORK_LIMIT = 32
"""Recomputing on a greater scale is no fusion, only a stand-in for the barrier that a kernel cannot have."""
PRODUCTS_IN_A_MODEL = 2
"""In one group. Longer chains are slow to draft, and a sketch misses what they cost."""
_FEW_PRODUCTS, _FEW_OPERATIONS = 12, 200
_FEW_TO_PREDICT = 12
"""Operators. Drafting the rivals of more would keep a prediction waiting for seconds."""


class Legality:
    def __init__(self, flow: Dataflow, costs: Costs, *, builds: bool) -> None:
        """`builds` says that plans may be compiled, so that each of their kernels must prove to have a schedule."""
        self.flow, self.costs, self.builds = flow, costs, builds
        is_large = self.is_model or (not builds and len(flow.graph.operations) > _FEW_TO_PREDICT)
        self.sketches = is_large and costs.model is not None
        """Whether the cost model judges rivals by their sketches, with no allowance for drafting them."""
        if self.sketches:
            costs.allowance = 0

    @cached_property
    def has_many_products(self) -> bool:
        return sum(count_products(call.kernel) for call in Plan.unfused(self.flow).calls) > _FEW_PRODUCTS

    @property
    def is_model(self) -> bool:
        """Whether it is too large for every rival kernel to be drafted."""
        return self.has_many_products or len(self.flow.graph.operations) > _FEW_OPERATIONS

    def works(self, plan: Plan) -> bool:
        return not any(self.costs.is_broken(call.kernel) for call in plan.calls)

    def could_be_a_kernel(self, group: Group) -> bool:
        """By its size and its operators alone."""
        if not is_fusable(self.flow, group):
            return False
        return (call := self.flow.call(group)) is None or count_products(call.kernel) <= MOST_PRODUCTS

    def is_legal(self, group: Group) -> bool:
        """A sketch is not sure enough to forbid a fusion. The cost model sees what it would recompute."""
        if not self.could_be_a_kernel(group):
            return False
        if (call := self.flow.call(group)) is None:
            return True
        if self.costs.is_broken(call.kernel):
            return False
        if not self.costs.knows(call.kernel) or len(self.flow.names(group)) == 1:
            return True
        return self.recomputation(group, drafted=True) <= LEGAL_WORK_LIMIT

    def proves_legal(self, group: Group) -> bool:
        """Drafts it, whatever the allowance."""
        if self.could_be_a_kernel(group) and (call := self.flow.call(group)):
            self.costs.space(call.kernel)
        return self.is_legal(group)

    def confirmed(self, plan: Plan, ruled: Plan, holds: Callable[[Group], bool]) -> Plan:
        """A group that only its sketch has vouched for, and that its drafts refute, is split as in `ruled`."""
        for group in sorted(plan.groups - ruled.groups, key=min) if self.sketches and self.builds else ():
            if not holds(group):
                plan = plan.replacing([group], {group & ruled.group_of[unit] for unit in group})
        return plan

    def recomputation(self, group: Group, *, drafted: bool = False) -> float:
        """Where sketches judge, it is drafted only if that is asked for."""
        if (call := self.flow.call(group)) is None:
            return 1
        if count_products(call.kernel) > MOST_PRODUCTS:
            return float("inf")
        if drafted or not self.sketches:
            self.costs.space(call.kernel)
        return self.costs.recomputation(call.kernel)

    def excess(self, group: Group) -> str:
        if (factor := self.recomputation(group)) == float("inf"):
            return "the kernel would be too large to generate"
        return f"one kernel has no device-wide barrier, and would do {factor:.3g}x the work instead"

    def obstacle(self, plan: Plan, edge: Edge) -> tuple[Verdict, str]:
        """Why an edge has no contest."""
        flow = self.flow
        rivals = plan.splittings(edge) if plan.fuses(edge) else [plan.merging(edge)]
        if plan.fuses(edge) and all(map(self.works, rivals)):
            return "unsupported", "no legal plan separates them with one cut"
        ends = plan.touched_by(edge)
        for foreign in flow.foreign(map(min, ends)):
            return "unsupported", f"{foreign.name} has no kernel: fusetune lacks {foreign.lack}"
        if setup := self._names(filter(flow.is_setup, ends)):
            return "illegal", f"{setup[0]} depends on constants alone, so it runs once, when the bundle loads"
        group = frozenset[int]().union(*ends, *plan.between(ends))
        for foreign in flow.foreign(group):
            return (
                "illegal",
                f"a path leaves the group through {foreign.name}, which has no kernel, and comes back",
            )
        if len(group) > MAX_GROUP:
            cause = f"the group would have more than {MAX_GROUP} operators"
        elif not all(map(self.works, rivals)):
            return "unsupported", "no kernel for the other side compiles and passes its check; see the log"
        else:
            cause = self.excess(group)
        if detour := ", ".join(self._names(plan.between(ends))[:3]):
            cause = f"a path leaves the group through {detour} and comes back; with that taken in, {cause}"
        return "illegal", cause

    def _names(self, groups: Iterable[Group]) -> list[str]:
        return [name for group in sorted(groups, key=min) for name in self.flow.names(group)]
