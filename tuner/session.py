"""One request about one graph, from the log's answer to a checked program."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from hashlib import sha256
from math import inf

import numpy as np

from tuner.errors import TuningError
from tuner.explain.anatomy import Anatomy, outline
from tuner.explain.dissection import dissect
from tuner.explain.form_notes import sparse_notes, winograd_notes
from tuner.explain.verdicts import Verdicts
from tuner.fusion.constraints import Constraints
from tuner.fusion.dataflow import Dataflow
from tuner.fusion.plan import Plan
from tuner.gate.recipe import Recipe
from tuner.gate.rematch import Rematch
from tuner.gate.rule import judge
from tuner.gate.timing import Stopwatch
from tuner.graph.tensor import Array
from tuner.loops.program import Program
from tuner.measure.checking.sample import Sample
from tuner.measure.checking.tolerance import MARGIN, RELATIVE_L2
from tuner.measure.failure import Failure, OutOfTime
from tuner.measure.gpu.nvrtc import Nvrtc
from tuner.measure.lab import Lab, open_lab
from tuner.measure.measurer import LabMeasurer
from tuner.measure.memory import can_check, format_bytes, require_room_to_run
from tuner.options import Options
from tuner.report import Report
from tuner.runtimes.race import Runtimes
from tuner.search.assembly import Assembly, distinct
from tuner.search.budget import Budget
from tuner.search.findings import Findings
from tuner.search.site import Site
from tuner.search.tune import Search
from tuner.store.log import Tuning
from tuner.store.retraining import train_a_first_model, wants_a_first_model
from tuner.training.calibration import LONGEST, calibrate, wants_calibration

_SLOW_TO_BIND = 8 << 20
_CLIMB_OF_A_BUILD, _CLIMB_OF_A_KERNEL = 2400, 200
"""Stages to draft, for the cost model to pick the schedules of kernels that have no trial: in all, and for each."""
_MOST_CLIMBED = 60
"""Distinct kernels. In a plan of more, they share the stages of so many."""
_LEAST_FOR_TIMING = 1.5
"""Seconds for a timing after the search, however late that has ended."""


class Session(ExitStack):
    """Starts from what the log holds. Nothing is compiled or run until a method needs it."""

    def __init__(
        self,
        constraints: Constraints,
        site: Site,
        options: Options,
        inputs: Mapping[str, Array] = {},
        baseline: Report | None = None,
    ) -> None:
        super().__init__()
        self.constraints, self.site, self.options, self.inputs = constraints, site, options, inputs
        self.flow, self.notes = constraints.flow, list(site.notes)
        self._inputs_key, self._question = _digest(self.flow, inputs), _question(constraints, options)
        tunings = site.log.tunings_of(self._question)
        self._earlier = [tuning for tuning in tunings if tuning.inputs_key == self._inputs_key]
        stored = next(iter(self._earlier or tunings), None)
        findings = Findings.model_validate_json(stored.findings) if stored else None
        self._planner = site.planner(constraints, findings, exported=options.plan, rewrites=options.rewrites)
        self._planner.rivals.require_possible()
        self._search: Search | None = None
        self._error: float | None = None
        self._baseline, self._runtimes = baseline, self.enter_context(Runtimes())
        self._over_baseline: float | None = None
        """The best program's time over that of the baseline's, if they were timed in turn."""

    @property
    def is_answered_by_log(self) -> bool:
        return not self.options.retune and any(past.budget >= self.options.budget for past in self._earlier)

    @property
    def first_plan_seconds(self) -> float:
        """0 if there was no search."""
        return self._search.first_plan_seconds if self._search else 0

    def load_runtimes(self, budget: Budget) -> None:
        """Before a search, whose time is then what is left beside that for racing them."""
        with budget.turn("cpu", "loading other runtimes"):
            sample, share = self._measurer.sample, 1 if self.is_answered_by_log else 0.4
            limit = share * budget.seconds + 3 - min(budget.elapsed, 1)
            self._runtimes.load(self.options.against, sample, self.site.rig.device.threads, limit)
        budget.reserved += self._runtimes.seconds_to_race(budget.seconds)

    def search(self, budget: Budget, *, is_first: bool = True, is_brief: bool = False) -> None:
        """Of a request's searches, only the first measures the machine itself. `is_brief` is as for `Search.run`."""
        options, earlier = self.options, self._planner.costs.history
        if is_first or not self.site.is_logged:
            with budget.turn(options.target, "measuring the device"):
                self.site = self.site.probed(self._measurer.watch, anew=options.retune)
        if is_first and wants_calibration(
            self.site, seconds := min(options.budget / 10, LONGEST, budget.left / 4)
        ):
            with budget.turn("cpu", "calibrating the cost model"):
                calibrate(self.site, seconds)
        resumed = Findings() if options.retune else Findings(schedules=earlier.findings.schedules)
        if self._earlier and not options.retune:
            resumed.speedups = earlier.findings.speedups
        self._planner = self.site.planner(
            self.constraints,
            resumed,
            exported=options.plan,
            rewrites=options.rewrites,
            reads=not options.retune,
            writes=self.site.is_logged,
        )

        def usual_start() -> Plan:
            return earlier.best_plan(self.flow) or self._planner.cheapest()

        with budget.turn(options.target, "planning"):
            rematch = Rematch.of(self._baseline, self._planner)
            start = rematch.start(usual_start) if rematch else usual_start()
        self._measurer.expect(len(distinct(start.calls)), budget.until_deadline)
        self._search = search = Search(self._planner, self._measurer, budget)
        search.run(start, is_brief=is_brief)
        if options.target == "cpu" and is_first:
            with budget.turn("cpu", "timing the reference kernels"), suppress(Failure, OutOfTime):
                stopwatch, holder = self._stopwatch(budget), search.holder
                resumed.calibration = stopwatch.calibration(self._measurer.build(holder.program), holder.ms)
        self._error = (
            self._measurer.error_of(search.assembly.program(self._exported)) if self._was_raced else None
        )
        self.notes += _sample_notes(self._measurer.sample, bool(self.inputs))
        search.is_fact &= self.site.is_logged  # or its probe was disturbed
        if search.is_fact:
            spent = options.budget / (1 + search.holder.was_cut_short)  # halved, so that a repeat goes on
            self.site.log.add_tuning(
                self._question, Tuning(self._inputs_key, spent, resumed.model_dump_json())
            )
        if (
            self._planner.costs.estimator.model is None
            and budget.left > 0
            and wants_a_first_model(self.site.models)
        ):
            with budget.turn("cpu", "training a cost model"):
                train_a_first_model(self.site.models)

    def meet_baseline(self, budget: Budget) -> None:
        """Times the best program in turn with the baseline's own, if that is of this graph and differs."""
        rematch = Rematch.of(self._baseline, self._planner)
        if not (rematch and rematch.is_due(self.site.rig)):
            return
        margin, turn = (
            1 + self.options.tolerance / 100,
            budget.turn(self.options.target, "timing the baseline"),
        )
        with turn, suppress(Failure, OutOfTime, TuningError):  # the reference kernels are left to judge by
            self._over_baseline = rematch.run(self._assembly, self._measurer, self._stopwatch(budget), margin)
        if rematch.notes:  # its plan is now the best
            self.notes += rematch.notes
            del self._verdicts
            self._error = self._measurer.error_of(self._assembly.program(self._exported))

    def race_runtimes(self, budget: Budget) -> None:
        if not (seconds := self._runtimes.seconds_to_race(budget.seconds)):
            return
        measurer, plan, budget.reserved = self._measurer, self._exported, 0
        with budget.turn("cpu", "timing other runtimes"):
            measurer.expect(len(distinct(plan.calls)), lambda: inf)  # as for any first plan
            program = self._assembly.checked(plan, measurer.check)
            self._lab.check(measurer.build(program), measurer.sample)  # later checks overwrite its results
            outputs, self._error = list(map(self._lab.result, program.outputs)), measurer.error_of(program)
            self._lab.time_left = budget.until_the_end(max(seconds, _LEAST_FOR_TIMING))
            self._runtimes.race(program, outputs, measurer, budget.seconds, self._lab.time_left)

    def report(self) -> Report:
        require_room_to_run(self.flow, [t for call in self._verdicts.best.calls for t in call.outputs])
        report, search = self._verdicts.report(self.options.plan), self._search
        runtimes, history = self._runtimes, self._planner.costs.history
        notes = [
            *report.notes,
            *runtimes.notes,
            *self.notes,
            *(_search_notes(search, report) if search else ()),
        ]
        report.notes, report.error = list(dict.fromkeys(notes)), self._error
        report.disturbed = bool(search and not search.is_fact) or runtimes.was_disturbed
        report.runtimes = runtimes.timings
        if report.plans["best"].source == "measured":
            report.calibration = history.findings.calibration
            report.recipe = Recipe.of(self._verdicts.best, history, self.site.rig).text
        if self._baseline:
            report.comparison = judge(self._baseline, report, self.options, self._over_baseline)
        history.log.note_reuse()
        return report

    def exportable(self, budget: Budget) -> tuple[Program, bool]:
        """The program of the plan asked for, and whether it has been checked against the reference."""
        plan, weights = self._exported, sum(tensor.bytes for tensor in self.flow.graph.constants)
        if self.options.bind_constants and weights > _SLOW_TO_BIND:
            self.notes.append(f"{format_bytes(weights)} of bound constants make the source slow to compile")
        require_room_to_run(self.flow, [tensor for call in plan.calls for tensor in call.outputs])
        if not self.site.can_run or not can_check(self.flow):
            cause = (
                "its reference does not fit in memory" if self.site.can_run else "it is for another device"
            )
            self.notes.append(f"the bundle was not run against the reference: {cause}")
            return self._named(self._noted(self._unchecked(plan))), False
        self._measurer.expect(len(distinct(plan.calls)), lambda: inf)
        with budget.turn(self.options.target, "writing the bundle"):
            program = self._assembly.vetted(plan, self._measurer)
        self._error = self._measurer.error_of(program)
        self.notes += _sample_notes(self._measurer.sample, bool(self.inputs))
        return self._named(self._noted(program)), True

    def anatomy(self) -> Anatomy:
        """After `report`: it settles the schedules that are still open."""
        try:
            program = self._named(self._assembly.program(self._exported))
            return dissect(self._verdicts, self.options.plan, program, probed=self.site.is_logged)
        except Exception:  # a page with less on it is better than a lost result
            logging.getLogger("fusetune.anatomy").exception("the kernels could not be described")
            return outline(self.flow.graph)

    def _noted(self, program: Program) -> Program:
        self.notes += sparse_notes(self.flow.graph, self.options.plan, program.pruned)
        self.notes += winograd_notes(self.options.plan, (launch.routine.schedule for launch in program.run))
        return program

    def _named(self, program: Program) -> Program:
        """With the names that patterns give to the best plan's groups."""
        named = self.constraints.named if self.options.plan == "best" else {}
        names = {tuple(operators): name for name, operators in named.items()}
        run = (
            replace(each, call=replace(each.call, name=names.get(each.call.covers))) for each in program.run
        )
        return replace(program, run=tuple(run))

    def _unchecked(self, plan: Plan) -> Program:
        """NVRTC needs no GPU, so even then it can drop the schedules that spill or would not launch."""
        if isinstance(self.site.compiler, Nvrtc):
            return self._assembly.checked(plan, self._measurer.build)
        if self.site.compiler is None:
            isa = self.site.rig.device.isa
            self.notes.append(
                f"no NVRTC for {isa} is installed, so the kernels were not compiled, and may spill registers"
                if self.options.target == "cuda"
                else f"no compiler for {isa} is installed, so the bundle has no library: "
                "run `make` in it on the device, or `make CC=...` with a cross-compiler"
            )
        return self._assembly.program(plan)

    def _stopwatch(self, budget: Budget) -> Stopwatch:
        """What it times ends with the time that is allowed after a search."""
        self._measurer.expect(
            len(distinct(self._verdicts.best.calls)), budget.until_the_end(_LEAST_FOR_TIMING)
        )
        seconds = min(budget.seconds / 25, 1.5)
        return Stopwatch(self._lab, self._measurer.sample, self.site.rig.device.threads, seconds)

    @property
    def _exported(self) -> Plan:
        return self._verdicts.plans[self.options.plan]

    @property
    def _was_raced(self) -> bool:
        return self._planner.costs.history.plan_ms(self._exported) is not None

    @cached_property
    def _verdicts(self) -> Verdicts:
        return Verdicts(self._planner)

    @cached_property
    def _assembly(self) -> Assembly:
        if self._search:
            return self._search.assembly
        kernels = len(distinct(self._exported.calls)) or 1
        stages = _CLIMB_OF_A_BUILD + _CLIMB_OF_A_KERNEL * min(kernels, _MOST_CLIMBED)
        return Assembly(self._planner.costs, climb=stages // kernels)

    @cached_property
    def _measurer(self) -> LabMeasurer:
        return LabMeasurer(self._lab, self.flow, self.inputs, self.site.rig.device)

    @cached_property
    def _lab(self) -> Lab:
        assert self.site.compiler is not None
        return self.enter_context(open_lab(self.site.compiler, self.site.rig.device))


def _search_notes(search: Search, report: Report) -> Iterator[str]:
    if search.first_plan_seconds > search.budget.seconds + 3:
        yield f"making and checking one plan took {search.first_plan_seconds:.0f} s, which is over the budget"
    if search.holder.was_cut_short:
        yield "time ran out before a plan that may be quicker was checked and timed: tune again, or raise --budget"
    if not search.is_fact:
        yield "the machine was busy, so these figures are rough, and are not kept: tune again when it is quiet"
    if estimated := sum(row.speedup is not None and row.source != "measured" for row in report.fusions):
        yield f"the budget left {estimated} of {len(report.fusions)} verdicts to estimates: raise --budget"


def _sample_notes(sample: Sample, is_given: bool) -> Iterator[str]:
    if max(each.telling for each in sample.with_hostile[:2]) < 0.9:
        advice = "" if is_given else "; give --inputs"
        yield f"an output is all zeros or often not finite on the values tried, so checks say less{advice}"
    if sample.ill_conditioned:
        error = max(sample.ill_conditioned.values())
        bound = RELATIVE_L2 + MARGIN * error
        held = f"were held to {bound:.1g}" if bound < 0.3 else "could hardly be judged"
        yield (
            f"the graph is ill-conditioned on {sample.description}: rounding alone moves the reference by "
            f"{error:.1g} (relative L2), so on these, kernels {held}, and not on elements that rounding can flip"
        )


def _question(constraints: Constraints, options: Options) -> str:
    """What a finished search is filed under: the graph's key, mixed with all that narrowed the search."""
    narrowing = constraints.key + ("" if options.rewrites else "as written")
    key = constraints.flow.key
    return sha256((key + narrowing).encode()).hexdigest()[:32] if narrowing else key


def _digest(flow: Dataflow, inputs: Mapping[str, Array]) -> str:
    digest = sha256()
    for number, tensor in enumerate(flow.graph.inputs):
        if tensor.name in inputs:
            digest.update(number.to_bytes(4))
            digest.update(np.ascontiguousarray(inputs[tensor.name]).tobytes())
    return digest.hexdigest()[:32]
