"""Which plans are legal, and which of them the costs favour."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from tuner.errors import InputError
from tuner.fusion.constraints import Constraints
from tuner.fusion.dataflow import Dataflow, Edge, Group
from tuner.fusion.fused import coarsened, fused_plan, is_fusable
from tuner.fusion.kernel import Call
from tuner.fusion.plan import MAX_GROUP, Plan
from tuner.fusion.submitted import submitted_plan
from tuner.fusion.tvm import tvm_plan
from tuner.graph.builder import some
from tuner.graph.stage import Kind
from tuner.lowering.contraction import count_products
from tuner.lowering.space import MOST_PRODUCTS, space_of
from tuner.measure.statistics import NEGLIGIBLE
from tuner.options import PlanName
from tuner.report import Verdict
from tuner.search.contest import Contest
from tuner.search.costs import Costs

FUSED_WORK_LIMIT = 4
"""The plan `fused` merges while a group's work stays within this factor of its stages' own."""
LEGAL_WORK_LIMIT = 32
"""Recomputing on a greater scale is no fusion, only a stand-in for the barrier that a kernel cannot have."""
_NOISE_OF_TRIALS = 0.07
"""Trials of different kernels are not interleaved. A smaller lead of the split side is left to the duel."""
_NOISE_OF_SKETCHES = 0.1
"""Of many rivals, some look better by chance. So much more is asked of a split, or of a chain of products."""
_FEW_TO_PREDICT = 12
"""Operators. Drafting the rivals of more would keep a prediction waiting for seconds."""
_FEW_PRODUCTS, _FEW_OPERATIONS = 12, 200
_PRODUCTS_IN_A_MODEL = 2


class Planner:
    def __init__(
        self, flow: Dataflow, costs: Costs, constraints: Constraints | None = None, *, builds: bool = True
    ) -> None:
        """`builds` says that its plans may be compiled, so that each of their kernels must prove to have a schedule."""
        self.flow, self.costs, self._builds = flow, costs, builds
        self.constraints = constraints or Constraints(flow)
        """They bind the best plan only."""
        self.notes = list(self.constraints.notes)
        self._imposed: dict[tuple[Plan, Edge | None], Plan] = {}
        self._flips: dict[tuple[Plan, Edge], list[Contest]] = {}
        is_large = self.is_model or (not builds and len(flow.graph.operations) > _FEW_TO_PREDICT)
        self.sketches = is_large and costs.model is not None
        """Whether the cost model judges rivals by their sketches, and none is drafted."""
        if self.sketches:
            costs.allowance = 0

    def require_possible(self) -> None:
        """Raises InputError if a group that the user asks for cannot be one kernel on this device."""
        for request in self.constraints.requests:
            group = self.constraints.least.group_of[min(request.units)]
            names = self.flow.names(group)
            if (
                request.joins
                and len(names) > 1
                and self._recomputation(group, drafted=True) > LEGAL_WORK_LIMIT
            ):
                detour = self.constraints.detour(group)
                cause = f"{detour}; with that taken in, " * bool(detour) + self._excess(group)
                raise InputError(f"option {request}: {some(names)} cannot be one kernel: {cause}")

    @cached_property
    def is_model(self) -> bool:
        """Whether it is too large for every rival kernel to be drafted."""
        return self._products > _FEW_PRODUCTS or len(self.flow.graph.operations) > _FEW_OPERATIONS

    @cached_property
    def _products(self) -> int:
        return sum(count_products(call.kernel) for call in Plan.unfused(self.flow).calls)

    @cached_property
    def edges(self) -> list[Edge]:
        """In a model, those that carry most come first, since the time may not reach them all."""

        def traffic(edge: Edge) -> int:
            return sum(tensor.bytes for tensor in self.flow.graph.operations[edge.first].outputs)

        return sorted(self.flow.edges, key=traffic, reverse=True) if self.is_model else self.flow.edges

    @cached_property
    def baselines(self) -> dict[PlanName, Plan]:
        plans: dict[PlanName, Plan] = {
            "unfused": Plan.unfused(self.flow),
            "fused": self._fused(),
            "tvm": self._lowerable("tvm", tvm_plan(self.flow)),
            "tvm-reduce": self._lowerable("tvm-reduce", tvm_plan(self.flow, Kind.commReduce)),
        }
        if self.flow.graph.submitted is not None:
            plan, split = submitted_plan(self.flow, self._is_legal)
            plans["submitted"] = self._lowerable("submitted", plan)
            self.notes += [
                f"submitted: {some(self.flow.names(group))} cannot be one kernel, and are split"
                for group in split
            ]
        return plans

    def cheapest(self, start: Plan | None = None, out_of_time: Callable[[], bool] = lambda: False) -> Plan:
        """Flips one edge at a time while that pays. Where it makes no difference, fewer groups win."""
        starts = [self._granting(plan) for plan in self._starts(start)]
        self.costs.prepare(call for plan in starts for call in plan.calls)
        plan = self._climbed(
            min(starts, key=lambda p: (not self.works(p), self.costs.ms(p.calls))), out_of_time
        )
        return self._granting(self._confirmed(plan, self.baselines["tvm-reduce"], self._proves_legal))

    def prepare(self, plan: Plan) -> None:
        """For weighing each of its edges."""
        self.costs.prepare(plan.calls, [flip for edge in self.edges for flip in self._flipped(plan, edge)])

    def _climbed(self, plan: Plan, out_of_time: Callable[[], bool]) -> Plan:
        seen = {plan}
        open_edges = [edge for edge in self.edges if not self.constraints.settle(edge)]
        # Where drafts are scarce, they go first to the fusions that a rule refused. Those that it made seldom lose.
        is_rationed = self.is_model and not self.sketches
        for is_due in (self._merges_simply, self._merges_hopefully) if is_rationed else (lambda *_: True,):
            settled = None
            while settled != plan and not out_of_time():
                settled = plan
                if self.sketches:
                    self.prepare(plan)
                for edge in self._promising(plan, open_edges) if self.sketches else open_edges:
                    if out_of_time():
                        return plan
                    if is_due(plan, edge) and (flipped := self._if_flipped(plan, edge, seen)):
                        seen.add(plan := flipped)
        return plan

    def _promising(self, plan: Plan, edges: Sequence[Edge]) -> list[Edge]:
        """Those worth flipping in this plan, so that the others are not weighed again after each flip."""
        return [edge for edge in edges if self._if_flipped(plan, edge, {plan})]

    def _merges_simply(self, plan: Plan, edge: Edge) -> bool:
        calls = filter(None, map(self.flow.call, plan.touched_by(edge)))
        return not plan.fuses(edge) and sum(count_products(call.kernel) for call in calls) <= 1

    def _merges_hopefully(self, plan: Plan, edge: Edge) -> bool:
        """Or splits, where trials have shown something of both sides."""
        if plan.fuses(edge):
            sides = (rival.calls_not_in(plan) for rival in plan.splittings(edge))
            return any(calls and all(self.costs.passed(call.kernel) for call in calls) for calls in sides)
        contest = Contest(edge, plan.merging(edge), plan)
        is_possible = all(is_fusable(self.flow, group) for group in contest.fused.groups - plan.groups)
        return is_possible and (contest.is_empty or self.costs.analytic.rough_speedup(contest.sides) > 1)

    def least_gain(self, contest: Contest) -> float:
        """The speed-up from which to fuse. Chains of products are slow to tune, so in a model a tie is not enough."""
        is_chain = any(count_products(call.kernel) > 1 for call in contest.fused_calls)
        return 1 + NEGLIGIBLE if self.is_model and is_chain else 1 - NEGLIGIBLE

    def _starts(self, start: Plan | None) -> list[Plan]:
        given = [start] if start else []
        if not self.is_model:
            fixed = [*self.baselines.values(), self._taken_apart()]
            return [
                *given,
                *(
                    plan
                    for plan in fixed
                    if not self.sketches or plan is fixed[0] or self._is_foreseeable(plan.calls)
                ),
            ]
        ruled = self.baselines["tvm-reduce"]
        if not self.sketches:
            self.costs.draft_in_any_case((start or ruled).calls)
        return [*given, ruled]

    def _if_flipped(self, plan: Plan, edge: Edge, seen: set[Plan]) -> Plan | None:
        """The plan with `edge` flipped, if that is new and to be preferred."""
        for contest in self.contests(plan, edge)[:1]:
            enough = self.least_gain(contest)
            if self.costs.is_tried(contest):
                enough -= _NOISE_OF_TRIALS
            elif self.sketches and plan.fuses(edge):
                enough -= _NOISE_OF_SKETCHES
            elif self.sketches and enough > 1:
                enough += _NOISE_OF_SKETCHES
            preferred = contest.fused if self.speedup(contest) >= enough else contest.split
            is_new = preferred not in seen and self.constraints.admit(preferred)
            if is_new and self._is_foreseeable(preferred.calls_not_in(plan)):
                return preferred
        return None

    def _is_foreseeable(self, calls: Sequence[Call]) -> bool:
        """Whether their estimates may decide a plan. A sketch misses what a long chain of products costs."""
        if self.sketches:
            return all(
                count_products(c.kernel) <= _PRODUCTS_IN_A_MODEL or self.costs.passed(c.kernel) for c in calls
            )
        return all(self.costs.knows(call.kernel) for call in calls)

    def works(self, plan: Plan) -> bool:
        return not any(self.costs.is_broken(call.kernel) for call in plan.calls)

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
            cause = self._excess(group)
        if detour := ", ".join(self._names(plan.between(ends))[:3]):
            cause = f"a path leaves the group through {detour} and comes back; with that taken in, {cause}"
        return "illegal", cause

    def _fused(self) -> Plan:
        if self._products <= _FEW_PRODUCTS:
            return fused_plan(
                self.flow, lambda group: self._recomputation(group, drafted=self._builds) <= FUSED_WORK_LIMIT
            )

        def is_drafted_well(group: Group) -> bool:
            if (call := self.flow.call(group)) is None:
                return True
            draft = space_of(call.kernel, self.costs.device, False).default
            return draft is not None and draft.recomputation <= FUSED_WORK_LIMIT

        def accepts(group: Group) -> bool:
            if (call := self.flow.call(group)) and count_products(call.kernel) > _PRODUCTS_IN_A_MODEL:
                return False
            return self._recomputation(group) <= FUSED_WORK_LIMIT if self.sketches else is_drafted_well(group)

        self.notes.append(
            f"fused: in a model of this size, a group holds at most {_PRODUCTS_IN_A_MODEL} products"
        )
        ruled = self._lowerable("fused", tvm_plan(self.flow, Kind.commReduce))
        return self._confirmed(coarsened(ruled, accepts), ruled, is_drafted_well)

    def _excess(self, group: Group) -> str:
        if (factor := self._recomputation(group)) == float("inf"):
            return "the kernel would be too large to generate"
        return f"one kernel has no device-wide barrier, and would do {factor:.3g}x the work instead"

    def _granting(self, plan: Plan, keeping: Edge | None = None) -> Plan:
        if self.constraints.admit(plan):
            return plan
        if (plan, keeping) not in self._imposed:
            self._imposed[plan, keeping] = self.constraints.imposed_on(plan, self._is_legal, keeping)
        return self._imposed[plan, keeping]

    def _flipped(self, plan: Plan, edge: Edge) -> list[Contest]:
        """Against each least change that flips the edge, legal or not."""
        if (plan, edge) not in self._flips:
            if len(self._flips) > 4 * len(self.edges):
                self._flips.clear()
            rivals = plan.splittings(edge) if plan.fuses(edge) else [plan.merging(edge)]
            self._flips[plan, edge] = [
                Contest.between(edge, plan, rival)
                for rival in rivals
                if all(self._could_be_a_kernel(group) for group in rival.groups - plan.groups)
            ]
        return self._flips[plan, edge]

    def _granted(self, plan: Plan, flip: Contest) -> Contest:
        rival = flip.other_than(plan)
        return (
            flip
            if self.constraints.admit(rival)
            else Contest.between(flip.edge, plan, self._granting(rival, flip.edge))
        )

    def _legal(self, plan: Plan, contests: Iterable[Contest]) -> list[Contest]:
        return [
            contest
            for contest in dict.fromkeys(contests)
            if contest.fused.fuses(contest.edge) != contest.split.fuses(contest.edge)
            and all(map(self._is_legal, contest.other_than(plan).groups - plan.groups))
        ]

    def _names(self, groups: Iterable[Group]) -> list[str]:
        return [name for group in sorted(groups, key=min) for name in self.flow.names(group)]

    def _taken_apart(self) -> Plan:
        """The unfused plan with a kernel for each stage, wherever rows too few for the device make that quicker."""
        flow, plan = self.flow, self.baselines["unfused"]
        for units in flow.units_of:
            if len(units) == 1 or not (whole := flow.call(units)):
                continue
            if flow.units[min(units)].stages[0].output.elements < 4 * self.costs.device.threads:
                stages = [frozenset([unit]) for unit in units]
                if self.costs.ms(filter(None, map(flow.call, stages))) < 0.8 * self.costs.ms([whole]):
                    plan = plan.replacing([units], stages)
        return plan

    def _could_be_a_kernel(self, group: Group) -> bool:
        if not is_fusable(self.flow, group):
            return False
        return (call := self.flow.call(group)) is None or count_products(call.kernel) <= MOST_PRODUCTS

    def _is_legal(self, group: Group) -> bool:
        """A sketch is not sure enough to forbid a fusion. The cost model sees what it would recompute."""
        if not self._could_be_a_kernel(group):
            return False
        if (call := self.flow.call(group)) is None:
            return True
        if self.costs.is_broken(call.kernel):
            return False
        if not self.costs.can_draft(call.kernel) or len(self.flow.names(group)) == 1:
            return True
        return self._recomputation(group) <= LEGAL_WORK_LIMIT

    def _recomputation(self, group: Group, *, drafted: bool = False) -> float:
        """A planner that goes by sketches drafts it only if asked to."""
        if (call := self.flow.call(group)) is None:
            return 1
        if count_products(call.kernel) > MOST_PRODUCTS:
            return float("inf")
        if drafted or not self.sketches:
            self.costs.space(call.kernel)
        return self.costs.recomputation(call.kernel)

    def _confirmed(self, plan: Plan, ruled: Plan, holds: Callable[[Group], bool]) -> Plan:
        """A group that only its sketch has vouched for, and that its drafts refute, is split as in `ruled`."""
        for group in sorted(plan.groups - ruled.groups, key=min) if self.sketches and self._builds else ():
            if not holds(group):
                plan = plan.replacing([group], {group & ruled.group_of[unit] for unit in group})
        return plan

    def _proves_legal(self, group: Group) -> bool:
        if call := self.flow.call(group):
            self.costs.space(call.kernel)
        return self._is_legal(group)

    def _lowerable(self, name: PlanName, plan: Plan) -> Plan:
        for group in sorted(plan.groups, key=min):
            call = self.flow.call(group) if len(group) > 8 and (self._builds or not self.sketches) else None
            if call and not space_of(call.kernel, self.costs.device, False).default:
                self.notes.append(
                    f"{name}: the group from {self.flow.names(group)[0]} on is too large to generate, and is split"
                )
                plan = plan.replacing([group], [frozenset([unit]) for unit in group])
        return plan
