"""Changes round one operation that no flip of a single edge would find."""

from collections.abc import Callable
from dataclasses import dataclass

from tuner.fusion.dataflow import Group
from tuner.fusion.kernel import Kernel
from tuner.fusion.plan import Grouping, Plan, components
from tuner.fusion.rewrites.online import online_forms
from tuner.graph.graph import Operation
from tuner.graph.stage import Kind
from tuner.loops.contraction import count_products
from tuner.measure.statistics import NEGLIGIBLE
from tuner.search.contest import Contest
from tuner.search.costs import Costs
from tuner.search.legality import Legality

NOISE_OF_ESTIMATES = 0.1
"""Of many rivals, some look better by chance. So much more is asked of a split, or of a risky fusion."""
_WORTH_TAKING_APART = 0.8

Preference = Callable[[Contest, Grouping], bool]
"""Whether a plan should take the other side of a contest."""


@dataclass(frozen=True)
class CompoundMoves:
    """Each method takes a plan, an operation and its units, and gives a contest whose other side looks better."""

    costs: Costs
    legality: Legality
    prefers: Preference

    def rejoining(self, plan: Plan, _: Operation, units: Group) -> Contest | None:
        """One kernel for an operation that TVM's rules cut up. No edge lies between its stages."""
        parts = {plan.group_of[unit] for unit in units}
        if len(parts) == 1 or not self.legality.is_legal(whole := units.union(*parts)):
            return None
        contest = Contest(Plan.of(plan.flow, [whole]), Plan.of(plan.flow, parts))
        return contest if self.prefers(contest, plan) else None

    def narrowing(self, plan: Plan, operation: Operation, units: Group) -> Contest | None:
        """A widening that ends a kernel, such as a dequantisation, moves to its reader: the narrow tensor is stored.

        That splits one edge and fuses the next.
        """
        if not _widens(operation):
            return None
        flow, own = plan.flow, plan.group_of[min(units)]
        readers = {plan.group_of[reader] for unit in units for reader in flow.consumers[unit]}
        if len(readers) != 1 or own in readers or not units < own:
            return None
        old = Plan.of(flow, [own, *readers])
        new = Plan.of(flow, [*components(flow, own - units), units.union(*readers)])
        if not (all(map(flow.is_fusable, new.group_of)) and all(map(self.legality.is_legal, new.groups))):
            return None
        is_no_slower = self.costs.ms(new.calls) < (1 + NOISE_OF_ESTIMATES) * self.costs.ms(old.calls)
        return Contest(new, old) if is_no_slower else None

    def as_attention(self, plan: Plan, operation: Operation, units: Group) -> Contest | None:
        """A softmax in one kernel with both its products, where the scores would leave the second cache.

        That fuses two edges, and neither pays by itself.
        """
        flow, device = plan.flow, self.costs.device
        cached = device.l2_bytes * (1 if device.limits else device.threads)
        if len(units) == 1 or sum(tensor.bytes for tensor in operation.outputs) <= cached / 2:
            return None
        linked = (other for unit in units for other in (*flow.producers[unit], *flow.consumers[unit]))
        whole = units.union(*(parts := {plan.group_of[other] for other in linked}))
        call = flow.call(whole) if all(map(flow.is_fusable, whole)) else None
        if not (call and _is_attention(call.kernel) and self.legality.is_legal(whole)):
            return None
        contest = Contest(Plan.of(flow, [whole]), Plan.of(flow, parts))
        return contest if self.costs.speedup(contest).value >= 1 - NEGLIGIBLE else None

    def taking_apart(self, plan: Plan, _: Operation, units: Group) -> Contest | None:
        """A kernel for each stage of an operation whose rows are too few for the device."""
        flow = plan.flow
        rows = flow.units[min(units)].stages[0].output.elements if len(units) > 1 else None
        if rows is None or rows >= 4 * self.costs.device.threads or units not in plan.groups:
            return None
        contest = Contest(Plan.of(flow, [units]), Plan.of(flow, (frozenset([unit]) for unit in units)))
        return contest if self.costs.speedup(contest).value < _WORTH_TAKING_APART else None


def _is_attention(kernel: Kernel) -> bool:
    return count_products(kernel) == 2 and any(online_forms(kernel))


def _widens(operation: Operation) -> bool:
    if operation.kind > Kind.broadcast or len(operation.outputs) != 1:
        return False
    (result,) = operation.outputs
    return (
        any(x.shape == result.shape for x in operation.inputs)
        and 2 * sum(x.bytes for x in operation.inputs) < result.bytes
    )
