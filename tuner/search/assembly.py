"""Makes plans into programs, and finds the kernel at fault when one fails its check."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from tuner.errors import TuningError
from tuner.fusion.kernel import Call, Kernel
from tuner.fusion.plan import Plan
from tuner.loops.program import Launch, Program, sharing_preparations
from tuner.loops.schedule import Schedule, Unschedulable
from tuner.loops.statements import Routine
from tuner.loops.verify import InvalidRoutineError
from tuner.lowering.lower import lower
from tuner.measure.failure import Failure
from tuner.measure.measurer import Measurer
from tuner.search.costs import Costs
from tuner.store.log import Trial

Check = Callable[[Program], object]
"""Raises Failure unless the program passes."""


class Assembly:
    def __init__(self, costs: Costs, climb: int = 0) -> None:
        """`climb` is as for `Ranking.climbed`, for each kernel that has no trial."""
        self.costs, self.history, self._climb = costs, costs.history, climb
        self._routines: dict[tuple[Kernel, Schedule], Routine] = {}
        self._vetted: set[Program | Routine] = set()

    def schedule(self, call: Call) -> Schedule:
        if (schedule := next(self.costs.schedules(call.kernel, self._climb), None)) is None:
            causes = [trial.detail for trial in self.history.trials(call.kernel).values()] or [
                "it is too large"
            ]
            raise TuningError(f"no kernel for {', '.join(call.covers) or 'an output'} works: {causes[-1]}")
        self.history.choose(call.kernel, schedule)
        return schedule

    def alone(self, call: Call, schedule: Schedule | None = None) -> Program:
        """By default with its chosen schedule. Raises Failure if another cannot be lowered."""
        routine = self._lowered(call.kernel, schedule) if schedule else self._launch(call).routine
        # Without the user's names, so that equal kernels are compiled once.
        return Program.of(Launch(replace(call, covers=()), routine), self.costs.device.lanes)

    def program(self, plan: Plan) -> Program:
        flow, graph, lanes = plan.flow, plan.flow.graph, self.costs.device.lanes
        setup, run = (tuple(map(self._launch, calls)) for calls in (plan.setup_calls, plan.calls))
        run = tuple(sharing_preparations(run))
        return Program(graph.inputs, graph.constants, flow.outputs, setup, run, lanes, flow.index_checks)

    def is_vetted(self, routine: Routine) -> bool:
        return routine in self._vetted

    def unvetted(self, plan: Plan) -> list[Call]:
        """One for each of its kernels whose chosen schedule has yet to bear stress."""
        routines = (
            self._routines.get((c.kernel, self.history.chosen(c.kernel) or Schedule())) for c in plan.calls
        )
        return distinct(
            call for call, routine in zip(plan.calls, routines, strict=True) if routine not in self._vetted
        )

    def vetted(
        self, plan: Plan, measurer: Measurer, on_step: Callable[[str], None] = lambda _: None
    ) -> Program:
        """The plan's program, right on ordinary and hostile values, and each of its kernels under stress."""

        def check(program: Program) -> None:
            measurer.check(program)
            if program not in self._vetted:
                measurer.check_hostile(program)

        while True:
            for number, call in enumerate(fresh := self.unvetted(plan), 1):
                on_step(f"compiling kernel {number} of {len(fresh)}")
                measurer.start_building(self.alone(call))
            on_step("checking the plan against the reference")
            self._vetted.add(program := self.checked(plan, check))
            for number, call in enumerate(fresh := self.unvetted(plan), 1):
                on_step(f"checking kernel {number} of {len(fresh)}")
                if self._passes(call, measurer.stress):
                    self._vetted.add(self._launch(call).routine)
            if not self.unvetted(plan):
                return program

    def checked(self, plan: Plan, check: Check) -> Program:
        """The plan's program, once it passes. A kernel that does not gives way to its next schedule."""
        while True:
            try:
                check(program := self.program(plan))
                return program
            except Failure as failure:
                if all(self._passes(call, check) for call in (*plan.setup_calls, *plan.calls)):
                    raise TuningError(
                        f"each kernel is right by itself, but not all together: {failure}"
                    ) from None

    def _passes(self, call: Call, check: Check) -> bool:
        try:
            check(self.alone(call))
        except Failure as failure:
            self._reject(call, failure)
            return False
        return True

    def _launch(self, call: Call) -> Launch:
        while True:
            try:
                return Launch(call, self._lowered(call.kernel, self.schedule(call)))
            except Failure as failure:
                self._reject(call, failure)

    def _lowered(self, kernel: Kernel, schedule: Schedule) -> Routine:
        try:
            if (kernel, schedule) not in self._routines:
                self._routines[kernel, schedule] = lower(kernel, schedule, self.costs.device.lanes)
        except Unschedulable as error:
            raise Failure("unschedulable", str(error)) from None
        except InvalidRoutineError as error:
            raise Failure("wrong", f"the verifier refuses it: {error}") from None
        return self._routines[kernel, schedule]

    def _reject(self, call: Call, failure: Failure) -> None:
        self.history.tell(call.kernel, Trial(self.schedule(call), failure.kind, failure.detail))


def distinct(calls: Iterable[Call]) -> list[Call]:
    """The first for each kernel."""
    first: dict[Kernel, Call] = {}
    for call in calls:
        first.setdefault(call.kernel, call)
    return list(first.values())
