"""Runs plans and schedules without a search."""

from contextlib import suppress

from tuner.fusion.plan import Plan
from tuner.lowering.lower import lower
from tuner.lowering.program import Launch, Program
from tuner.lowering.schedule import Unschedulable
from tuner.lowering.space import space_of


def random_plan(flow, rng):
    plan = Plan.unfused(flow)
    eagerness = rng.choice([0.5, 0.8, 1, 1])
    for edge in rng.sample(flow.edges, len(flow.edges)):
        merged = plan if plan.fuses(edge) or rng.random() > eagerness else plan.merging(edge)
        if all(flow.is_fusable(unit) for group in merged.groups - plan.groups for unit in group):
            plan = merged
    return plan


def random_schedule(kernel, device, rng):
    """A random walk through the space, from one of its starts."""
    space = space_of(kernel, device)
    draft = rng.choice(space.starts)
    for _ in range(rng.choice([0, 2, 5, 10])):
        if choices := [choice for choice in draft.choices if len(choice.options) > 1]:
            choice = rng.choice(choices)
            with suppress(Unschedulable):
                moved = space.draft({choice.name: rng.choice(choice.options)}, draft.schedule)
                if moved.workload.code_size < 600:
                    draft = moved
    return draft.schedule


def program_of(plan, device, choose=None):
    choose = choose or (lambda kernel: space_of(kernel, device).starts[0].schedule)

    def launches(calls):
        return tuple(Launch(call, lower(call.kernel, choose(call.kernel), device.lanes)) for call in calls)

    graph = plan.flow.graph
    setup, run = launches(plan.setup_calls), launches(plan.calls)
    return Program(graph.inputs, graph.constants, plan.flow.outputs, setup, run, device.lanes)
