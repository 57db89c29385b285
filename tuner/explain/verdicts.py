"""The report: measurements where the history holds them, and estimates, called so, for the rest."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

from tuner.analysis.static import static_features
from tuner.cost.attribution import Factors
from tuner.explain.drivers import drivers
from tuner.explain.form_notes import exactness_notes, precision_notes, sparse_notes, winograd_notes
from tuner.explain.headroom import headroom_ms
from tuner.explain.obstacles import obstacle
from tuner.explain.reasons import REWRITE_REMARKS, Effort, reason
from tuner.fusion.dataflow import Edge
from tuner.fusion.kernel import Call, Kernel
from tuner.fusion.partition import Partition
from tuner.fusion.plan import Plan
from tuner.fusion.rewrites.sparse import is_sparse
from tuner.fusion.rewrites.winograd import winograd_saving
from tuner.fusion.tvm import kernels_in_tvm
from tuner.graph.builder import listing
from tuner.graph.foreign import is_consequence, lacks
from tuner.loops.schedule import Schedule
from tuner.measure.statistics import NEGLIGIBLE, SURE, Ratio
from tuner.options import PlanName
from tuner.report import (
    LEFT_OUT,
    Alternative,
    DeviceSummary,
    Fusion,
    GraphSummary,
    How,
    KernelSummary,
    ModelSummary,
    PlanSummary,
    Report,
    Side,
    Source,
    TrialCounts,
    Unsupported,
    rounded,
)
from tuner.search.assembly import distinct
from tuner.search.contest import Contest, Sides
from tuner.search.forms import family_of
from tuner.search.fused_edge import FusedEdge
from tuner.search.planner import Planner


class Verdicts:
    def __init__(self, planner: Planner) -> None:
        self.planner, self.flow, self.costs = planner, planner.flow, planner.costs
        self.history, self.estimator = self.costs.history, self.costs.estimator
        self.best = self.history.best_plan(self.flow) or planner.cheapest()
        self.partition = Partition(self.best)
        self.plans: dict[PlanName, Plan] = {"best": self.best, **planner.baselines}
        self.contests = planner.contests(self.partition)
        self.costs.prepare(self.best.calls)
        self._known_efforts: dict[str, list[Effort]] = {}

    def report(self, exported: PlanName = "best") -> Report:
        graph, model, lacking = self.flow.graph, self.estimator.model, lacks(self.flow.graph.operations)
        notes = [*graph.notes, *self.planner.notes, *self._notes_on_forms()]
        if lacking:
            notes.insert(0, f"{LEFT_OUT}: {listing(lacking)}")
        history, plans = self.history, {name: self._summary(name) for name in self.plans}
        notes += [
            f"the plan {name} looks quicker than best, but the search had no time to confirm it: raise --budget"
            for name, plan in plans.items()
            if plan.ms < (1 - NEGLIGIBLE) * plans["best"].ms
            and self.planner.constraints.admit(self.plans[name])
        ]
        fusions = [self._fusion(edge) for edge in self.flow.edges]
        return Report(
            graph=GraphSummary(name=graph.name, hash=self.flow.key),
            device=DeviceSummary.model_validate(self.costs.device, from_attributes=True),
            plans=plans,
            fusions=fusions,
            exported=exported,
            precision=self.flow.precision,
            kernels=sorted(self.kernels(exported).values(), key=lambda each: -each.count * each.ms),
            trials=TrialCounts(measured=history.passes, reused=history.reused, failed=history.failures),
            model=ModelSummary(id=model.id, trained_on=model.trained_on) if model and model.id else None,
            notes=notes,
            unsupported=[
                Unsupported(what=what, nodes=nodes, is_consequence=is_consequence(what))
                for what, nodes in lacking.items()
            ],
            headroom_ms=rounded(min(self._headroom_ms(fusions), plans["best"].ms)),
        )

    def kernels(self, name: PlanName) -> dict[Kernel, KernelSummary]:
        """They divide the plan's time between them, by their own."""
        plan, (ms, source) = self.plans[name], self._time_of(name)
        self.costs.prepare(plan.calls)
        counts, scale = Counter(call.kernel for call in plan.calls), ms / (self.costs.ms(plan.calls) or 1)
        return {
            call.kernel: KernelSummary(
                operators=list(call.covers),
                count=counts[call.kernel],
                ms=rounded(scale * self.costs.ms([call])),
                source=source if len(counts) == 1 or self.costs.is_tried([call]) else self.estimator.source,
                types=[operation.operator for operation in self.flow.operations_of(call)],
                shape=max(call.outputs, key=lambda tensor: tensor.elements).shape,
            )
            for call in distinct(plan.calls)
        }

    def _headroom_ms(self, fusions: Sequence[Fusion]) -> float:
        """At least what any edge that is still split would save."""
        kernel_ms = {kernel: each.ms for kernel, each in self.kernels("best").items()}
        split = (row for edge, row in zip(self.flow.edges, fusions, strict=True) if not self.best.fuses(edge))
        return max(
            [headroom_ms(self.best, kernel_ms, self.costs.device), *(row.saves_ms or 0 for row in split)]
        )

    def _notes_on_forms(self) -> Iterator[str]:
        calls = self.best.calls
        sparse = [call for call in calls if call.pruned and is_sparse(self._schedule(call).rewrites)]
        yield from sparse_notes(
            self.flow.graph, "best", (weight for call in sparse for weight in call.pruned)
        )
        yield from self._dense_against_sparse()
        yield from precision_notes(self.flow, self.costs.device)
        yield from winograd_notes("best", (self._schedule(c) for c in calls if winograd_saving(c.kernel) > 1))
        if self.estimator.rewrites and self.costs.device.target == "cpu":
            yield from exactness_notes(calls)

    def _dense_against_sparse(self) -> Iterator[str]:
        """This choice lies within one operator, so no row of an edge could tell of it."""
        for call in self.best.calls:
            key = self.history.code_key([call])
            for other, ms in self.history.findings.other_forms.get(key, ()):
                if (is_sparse := "sparse" in family_of(other)) != (
                    "sparse" in family_of(self._schedule(call))
                ):
                    yield (
                        f"a {'sparse' if is_sparse else 'dense'} kernel for {', '.join(call.covers)} was measured: "
                        f"{ms / self.history.findings.kernel_ms[key]:.2f}x the time"
                    )
                    break

    def _summary(self, name: PlanName) -> PlanSummary:
        plan, (ms, source) = self.plans[name], self._time_of(name)
        return PlanSummary(
            kernels=len(plan.calls),
            ms=rounded(ms),
            source=source,
            groups=[names for group in plan.ordered if (names := self.flow.names(group))],
            named=self.planner.constraints.named if name == "best" else {},
            kernels_in_tvm=kernels_in_tvm(plan) if name in ("tvm", "tvm-reduce") else None,
        )

    def _time_of(self, name: PlanName) -> tuple[float, Source]:
        if (measured := self.history.plan_ms(plan := self.plans[name])) is not None:
            return measured, "measured"
        return self._scale * self.costs.plan_ms(plan, beside=self.best), self.estimator.source

    @cached_property
    def _best_ms(self) -> float | None:
        return self.history.plan_ms(self.best)

    @cached_property
    def _scale(self) -> float:
        """The best plan's measured time over the sum of its kernels', so that other times can be set beside it."""
        return self._best_ms / self.costs.ms(self.best.calls) if self._best_ms and self.best.calls else 1

    def _fusion(self, edge: Edge) -> Fusion:
        first, second = (self.flow.graph.operations[number] for number in (edge.first, edge.second))
        passed = edge.shared or next((t for t in first.outputs if t in second.inputs), first.outputs[0])
        row = partial(
            Fusion,
            producer=first.name,
            consumer=second.name,
            kinds=(first.kind.name, second.kind.name),
            types=(first.operator, second.operator),
            shape=passed.shape,
            in_tvm=_side(self.plans["tvm"], edge),
        )
        side = _side(self.best, edge)
        if not self.contests[edge]:
            verdict, cause = obstacle(self.planner, self.partition, edge)
            how = self._how(FusedEdge(self.best, edge)) if self.best.fuses(edge) else None
            requested = side if self.planner.constraints.settle(edge) and side == "fuse" else None
            return row(how=how, verdict=verdict, source="analytic", reason=cause, requested=requested)
        contest = self.costs.deciding(self.contests[edge])
        # Where one set of kernels is both sides, the plan's time is the time of each.
        is_measured = self._best_ms is not None if contest.is_empty else self.costs.is_measured(contest)
        speedup, extra_ms = self.costs.speedup(contest), self._scale * self.costs.extra_ms(contest, self.best)
        request = self.planner.constraints.broken_by(contest.move_from(self.best).new)
        source: Source = "measured" if is_measured else self.estimator.source
        is_predicted, chance = source == "predicted", speedup.chance_above_one
        speedup = speedup.decided() if is_predicted else speedup
        overruled = not (request or speedup.is_tie) and (speedup.value > 1) != self.best.fuses(edge)
        if overruled:  # other evidence chose the best plan, so this cannot be called settled
            speedup = Ratio(value=speedup.value, low=min(speedup.low, 0.99), high=max(speedup.high, 1.01))
            chance = min(max(chance, 1 - SURE), SURE) if is_predicted else speedup.chance_above_one
        verdict = "tie" if speedup.is_tie else "fuse" if speedup.value > 1 else "split"
        fused_edge = FusedEdge(contest.fused, edge)
        how, alternatives = self._how(fused_edge), list(self._alternatives(fused_edge))
        remark = REWRITE_REMARKS.get(how, "") + "".join(remark for _, remark in alternatives)
        if overruled and is_measured:
            remark += "; it came too late to change the best plan, or another timing disagreed, so it counts as a tie"
        if request:
            agrees = speedup.is_tie or verdict == side
            doing = "fuses" if side == "fuse" else "splits"
            remark += f"; the best plan {doing} them{'' if agrees else ' all the same'}, as {request} asks"
        return row(
            how=how,
            verdict=verdict,
            speedup=rounded(speedup.value),
            interval=(rounded(speedup.low), rounded(speedup.high)),
            chance=round(chance, 4),
            saves_ms=rounded(extra_ms if side == "fuse" else -extra_ms) or 0.0,
            source=source,
            reason=reason(edge, contest, verdict, speedup, *self._efforts(contest), source=source)
            + (self._grounds(contest) if is_predicted and not contest.is_empty else "")
            + remark,
            also=[self._names(other) for other in contest.flipped_edges() if other != edge],
            alternatives=[alternative for alternative, _ in alternatives],
            requested=side if request else None,
        )

    def _grounds(self, contest: Contest) -> str:
        """Of a predicted speed-up."""
        speedup = self.costs.speedup(contest)
        if speedup != self.estimator.speedup(contest.sides):
            return "; worked out from earlier timings of its kernels"
        return drivers(self._factors[contest.sides], speedup.value)

    @cached_property
    def _factors(self) -> dict[Sides, Factors]:
        deciding = (self.costs.deciding(own) for own in self.contests.values() if own)
        return self.estimator.factors(each.sides for each in deciding if not each.is_empty)

    def _how(self, fused_edge: FusedEdge) -> How:
        return fused_edge.how(self._schedule(fused_edge.carried[0]) if fused_edge.carried else Schedule())

    def _alternatives(self, fused_edge: FusedEdge) -> Iterator[tuple[Alternative, str]]:
        """Those that were timed, each with a remark for the reason."""
        if fused_edge.carried is None:
            return
        call, tensor = fused_edge.carried
        key, schedule = self.history.code_key([call]), self._schedule(call)
        timed: dict[How, tuple[float, str]] = {}
        ms = self.history.findings.other_placements.get(key, {}).get(fused_edge.stage)
        if ms is not None and not fused_edge.tiles_a_copy(schedule):
            (name,) = self.flow.names(frozenset([self.flow.writer[tensor]]))
            if fused_edge.stage in schedule.tiles:
                timed["inline"] = ms, f"inlining {name} instead"
            else:
                timed["tile"] = ms, f"tiling {name} instead"
        for other, ms in self.history.findings.other_forms.get(key, ()):
            if (rewrite := fused_edge.rewrite(other)) != fused_edge.rewrite(schedule):
                name = rewrite or " and ".join(family_of(other))
                timed.setdefault(
                    fused_edge.how(other), (ms, f"the {name} form" if name else "the form as written")
                )
        for how, (ms, what) in timed.items():
            remark = f"; {what} was measured: {ms / self.history.findings.kernel_ms[key]:.2f}x the time"
            yield Alternative(how=how, ms=rounded(ms), source="measured"), remark

    def _schedule(self, call: Call) -> Schedule:
        """One with its tiles alone, if it would have to be drafted in a large graph."""
        history, kernel = self.history, call.kernel
        if self.estimator.drafts or history.chosen(kernel) or history.passed(kernel):
            return next(self.costs.schedules(kernel), Schedule())
        return Schedule(
            tiles={tensor.name: 0 for tensor in static_features(kernel, self.costs.device.lanes).steps.tiles}
        )

    def _efforts(self, contest: Contest) -> list[Effort]:
        """Of the fused side and of the split one."""
        if contest.key not in self._known_efforts:
            estimator, space = self.estimator, self.estimator.ranking.space
            if estimator.drafts and all(space(call.kernel).starts for call in contest.calls):
                sides = contest.fused_calls, contest.split_calls
                efforts = [
                    Effort.drafted([space(c.kernel).replay(self._schedule(c)) for c in side])
                    for side in sides
                ]
            else:
                efforts = [
                    Effort.static(side, estimator.device, rewrites=estimator.rewrites)
                    for side in contest.sides
                ]
            self._known_efforts[contest.key] = efforts
        return self._known_efforts[contest.key]

    def _names(self, edge: Edge) -> tuple[str, str]:
        operations = self.flow.graph.operations
        return operations[edge.first].name, operations[edge.second].name


def _side(plan: Plan, edge: Edge) -> Side:
    return "fuse" if plan.fuses(edge) else "split"
