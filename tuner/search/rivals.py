"""The plans that differ from another in one edge, and that the user's requests allow."""

from collections.abc import Iterable
from functools import cached_property

from tuner.errors import InputError
from tuner.fusion.constraints import Constraints
from tuner.fusion.dataflow import Dataflow, Edge
from tuner.fusion.plan import Plan
from tuner.graph.builder import some
from tuner.search.contest import Contest
from tuner.search.costs import Costs
from tuner.search.legality import LEGAL_WORK_LIMIT, Legality

_PLANS_REMEMBERED = 4


class Rivals(Legality):
    def __init__(
        self, flow: Dataflow, costs: Costs, constraints: Constraints | None = None, *, builds: bool = True
    ) -> None:
        super().__init__(flow, costs, builds=builds)
        self.constraints = constraints or Constraints(flow)
        """They bind the best plan only."""
        self.notes = list(self.constraints.notes)
        self._imposed: dict[tuple[Plan, Edge | None], Plan] = {}
        self._flips: dict[tuple[Plan, Edge], list[Contest]] = {}

    def require_possible(self) -> None:
        """Raises InputError if a group that the user asks for cannot be one kernel on this device."""
        for request in self.constraints.requests:
            group = self.constraints.least.group_of[min(request.units)]
            names = self.flow.names(group)
            if (
                request.joins
                and len(names) > 1
                and self.recomputation(group, drafted=True) > LEGAL_WORK_LIMIT
            ):
                detour = self.constraints.detour(group)
                cause = f"{detour}; with that taken in, " * bool(detour) + self.excess(group)
                raise InputError(f"option {request}: {some(names)} cannot be one kernel: {cause}")

    @cached_property
    def edges(self) -> list[Edge]:
        """In a model, those that carry most come first, since the time may not reach them all."""

        def traffic(edge: Edge) -> int:
            return sum(tensor.bytes for tensor in self.flow.graph.operations[edge.first].outputs)

        return sorted(self.flow.edges, key=traffic, reverse=True) if self.is_model else self.flow.edges

    def prepare(self, plan: Plan) -> None:
        """For weighing each of its edges."""
        self.costs.prepare(plan.calls, [flip for edge in self.edges for flip in self._flipped(plan, edge)])

    def contests(self, plan: Plan, edge: Edge) -> list[Contest]:
        """`plan` against each legal plan with `edge` flipped, the cheapest first.

        The rivals grant the user's requests if any can. Otherwise they can be measured, but not chosen.
        """
        flips = self._flipped(plan, edge)
        granted = [] if self.constraints.settle(edge) else [self._granted(plan, flip) for flip in flips]
        contests = self._legal(plan, granted) or self._legal(plan, flips)
        return sorted(contests, key=self.speedup) if len(contests) > 1 else contests

    def close_contests(self, plan: Plan, edge: Edge) -> list[Contest]:
        """The cheapest rival, and the next too where the costs could have ranked them wrongly."""
        contests = self.contests(plan, edge)[:2]
        return [contest for contest in contests if self.speedup(contest) <= 1.5 * self.speedup(contests[0])]

    def speedup(self, contest: Contest) -> float:
        return self.costs.speedup(contest).value

    def granting(self, plan: Plan, keeping: Edge | None = None) -> Plan:
        if self.constraints.admit(plan):
            return plan
        if (plan, keeping) not in self._imposed:
            self._imposed[plan, keeping] = self.constraints.imposed_on(plan, self.is_legal, keeping)
        return self._imposed[plan, keeping]

    def _flipped(self, plan: Plan, edge: Edge) -> list[Contest]:
        """Against each least change that flips the edge, legal or not."""
        if (plan, edge) not in self._flips:
            if len(self._flips) > _PLANS_REMEMBERED * len(self.edges):
                self._flips.clear()
            rivals = plan.splittings(edge) if plan.fuses(edge) else [plan.merging(edge)]
            self._flips[plan, edge] = [
                Contest.between(edge, plan, rival)
                for rival in rivals
                if all(self.could_be_a_kernel(group) for group in rival.groups - plan.groups)
            ]
        return self._flips[plan, edge]

    def _granted(self, plan: Plan, flip: Contest) -> Contest:
        rival = flip.other_than(plan)
        return (
            flip
            if self.constraints.admit(rival)
            else Contest.between(flip.edge, plan, self.granting(rival, flip.edge))
        )

    def _legal(self, plan: Plan, contests: Iterable[Contest]) -> list[Contest]:
        return [
            contest
            for contest in dict.fromkeys(contests)
            if contest.fused.fuses(contest.edge) != contest.split.fuses(contest.edge)
            and all(map(self.is_legal, contest.other_than(plan).groups - plan.groups))
        ]
