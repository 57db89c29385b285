"""Finds the plan that the costs favour."""

from collections.abc import Iterable
from functools import cached_property
from graphlib import CycleError

from tuner.fusion.constraints import Constraints
from tuner.fusion.dataflow import Edge
from tuner.fusion.partition import Partition
from tuner.fusion.plan import Grouping, Move, Plan
from tuner.loops.contraction import count_products
from tuner.measure.statistics import NEGLIGIBLE
from tuner.options import PlanName
from tuner.search.baselines import fixed_plans
from tuner.search.compound_moves import NOISE_OF_ESTIMATES, CompoundMoves, Preference
from tuner.search.contest import Contest, differences
from tuner.search.costs import Costs
from tuner.search.legality import Legality
from tuner.search.rivals import Rivals
from tuner.search.scale import Scale

_LIKELY = 0.8


class Planner:
    def __init__(
        self, costs: Costs, constraints: Constraints, scale: Scale, exported: PlanName = "best"
    ) -> None:
        """`constraints` bind the best plan only."""
        self.flow, self.costs, self.constraints, self.scale = costs.flow, costs, constraints, scale
        self.exported = exported
        self.legality = Legality(self.flow, costs.device, costs.estimator.drafts, costs.estimator.rewrites)
        self.rivals = Rivals(self.legality, constraints, scale.largest_weighed)

    @property
    def baselines(self) -> dict[PlanName, Plan]:
        return self._fixed[0]

    @property
    def notes(self) -> list[str]:
        return [*self.constraints.notes, *self._fixed[1]]

    def contests(self, plan: Partition) -> dict[Edge, list[Contest]]:
        """For each edge, `plan` against the rivals that work, the closest first."""
        found = {edge: self.rivals.of(plan, edge) for edge in self.flow.edges}
        self.costs.prepare((), (contest for own in found.values() for contest in own))
        return {edge: self._ranked(plan, own) for edge, own in found.items()}

    def cheapest(self) -> Plan:
        """By all that the costs know. No fixed plan that grants the requests is expected to be quicker."""
        ruled = self.baselines["tvm-reduce"]
        plan = self.rivals.granting(self.repaired(self._after_compound_moves(ruled)))
        for _ in range(2):
            plan = self.rivals.granting(
                self.legality.confirmed(self._climbed(plan, self._looks_better), ruled)
            )
            if (overtaking := self._behind_no_baseline(plan)) == plan:
                break
            plan = overtaking
        return plan

    def improved(self, plan: Plan) -> Plan:
        """By comparisons alone."""
        for fixed in self.baselines.values():
            won = (contest for contest in differences(plan, fixed) if self._proved_better(contest, plan))
            plan = self._after(plan, won) or plan
        return self._climbed(plan, self._proved_better)

    def repaired(self, plan: Plan) -> Plan:
        """With a group for each operation, in place of each group that has no working kernel."""
        self.costs.history.recall(call.kernel for call in plan.calls)
        broken = [
            group for group in plan.groups if not self.costs.works(filter(None, [self.flow.call(group)]))
        ]
        apart = self.baselines["unfused"].group_of
        return plan.replacing(broken, {group & apart[unit] for group in broken for unit in group})

    @cached_property
    def _fixed(self) -> tuple[dict[PlanName, Plan], list[str]]:
        def may_be_built(fused: Plan, ruled: Plan) -> bool:
            return self.exported == "fused" or self.costs.plan_ms(fused, beside=ruled) < self.costs.ms(
                ruled.calls
            )

        return fixed_plans(self.legality, self.scale, may_be_built)

    def _looks_better(self, contest: Contest, plan: Grouping) -> bool:
        """The model's verdict, unless that is a tie. Then fewer groups win, but a chain of products must gain.

        So must any change to a product in a model, where it could lose far more with its first schedule.
        """
        speedup, is_fused = self.costs.speedup(contest), contest.is_fused_in(plan)
        if self.costs.estimator.model and not speedup.decided().is_tie:
            return (speedup.value > 1) != is_fused
        noise = NOISE_OF_ESTIMATES * (not self.costs.estimator.drafts or self.costs.is_tried(contest.calls))
        if is_fused:
            return speedup.value < 1 - NEGLIGIBLE - noise
        fused, split = (max(map(count_products, side), default=0) for side in contest.sides)
        is_risky = fused > max(split, 1) or (fused > 0 and self.scale.is_model)
        return speedup.value >= (1 + NEGLIGIBLE + noise if is_risky else 1 - NEGLIGIBLE)

    def _proved_better(self, contest: Contest, plan: Grouping) -> bool:
        """Each change brings new edges to compare, so none is made on a reading that noise could well have given."""
        if contest.key not in self.costs.history.comparisons:
            return False
        chance = self.costs.speedup(contest).chance_above_one
        is_likely = (1 - chance if contest.is_fused_in(plan) else chance) >= _LIKELY
        return is_likely and self.costs.slowdown(contest, plan) < 1 - NEGLIGIBLE

    def _climbed(self, start: Plan, prefers: Preference) -> Plan:
        """Flips one edge at a time, and never flips one back."""
        plan, made = Partition(start), set[Move]()

        def flip(contests: list[Contest]) -> Move | None:
            moves = (contest.move_from(plan) for contest in contests if prefers(contest, plan))
            return next(
                (move for move in moves if move not in made and self.constraints.admit(move.new)), None
            )

        # The others are not weighed again after each flip.
        while promising := [edge for edge, own in self.contests(plan).items() if flip(own)]:
            for edge in sorted(promising, key=self._traffic, reverse=True):
                if move := flip(self._ranked(plan, self.rivals.of(plan, edge))):
                    plan.apply(move)
                    made |= {move, Move(move.new, move.old)}
        return plan.plan

    def _ranked(self, plan: Grouping, contests: list[Contest]) -> list[Contest]:
        working = [contest for contest in contests if self.costs.works(contest.calls_from(plan)[1])]
        return sorted(working, key=lambda each: self.costs.slowdown(each, plan)) if working[1:] else working

    def _traffic(self, edge: Edge) -> int:
        return sum(tensor.bytes for tensor in self.flow.graph.operations[edge.first].outputs)

    def _behind_no_baseline(self, plan: Plan) -> Plan:
        """Takes the better parts of each that is ahead."""
        seen: set[Plan] = set()
        while plan not in seen:
            seen.add(plan)
            for fixed in self.baselines.values():
                if self.costs.plan_ms(fixed, beside=plan) < self.costs.ms(plan.calls):
                    better = (
                        each for each in differences(plan, fixed) if self.costs.slowdown(each, plan) < 1
                    )
                    plan = self._after(plan, better) or (fixed if self.constraints.admit(fixed) else plan)
        return plan

    def _after(self, plan: Plan, contests: Iterable[Contest]) -> Plan | None:
        """With the other side of each that works and grants the requests. None if those would need each other first."""
        moves = (contest.move_from(plan) for contest in contests)
        allowed = [
            move for move in moves if self.constraints.admit(move.new) and self.costs.works(move.new.calls)
        ]
        old, new = ([group for move in allowed for group in move[side].groups] for side in (0, 1))
        changed = plan.replacing(old, new) if allowed else plan
        try:
            return changed if changed.ordered else plan
        except CycleError:
            return None

    def _after_compound_moves(self, plan: Plan) -> Plan:
        ways = CompoundMoves(self.costs, self.legality, self._looks_better)
        for way in (ways.rejoining, ways.narrowing, ways.as_attention, ways.taking_apart):
            for operation, units in zip(self.flow.graph.operations, self.flow.units_of, strict=True):
                if contest := way(plan, operation, units):
                    plan = self._after(plan, [contest]) or plan
        return plan
