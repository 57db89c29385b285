"""Times a few fusions on a device that the cost model does not know, so that it can be corrected for it."""

from contextlib import suppress

from tuner.fusion.constraints import Constraints
from tuner.fusion.dataflow import Dataflow
from tuner.fusion.partition import Partition
from tuner.fusion.plan import Plan
from tuner.graph.builder import GraphBuilder
from tuner.graph.graph import Graph
from tuner.graph.tensor import Tensor
from tuner.measure.failure import OutOfTime
from tuner.measure.lab import open_lab
from tuner.measure.measurer import LabMeasurer
from tuner.search.assembly import Assembly, distinct
from tuner.search.budget import Budget
from tuner.search.comparison import compare
from tuner.search.contest import Contest
from tuner.search.misses import record_misses
from tuner.search.site import Site
from tuner.search.trials import Candidate, Trials
from tuner.settings import Settings
from tuner.target.device import Device

LONGEST = 5
"""In seconds."""
_SHORTEST = 2
_AT_A_TIME = 2
"""Fusions, whose kernels are compiled together."""
_SLOWEST_MS, _DUEL_SECONDS = 30, 0.03
_WIDTH, _MOST_ROWS = 384, 4096


def wants_calibration(site: Site, seconds: float) -> bool:
    """Whether the model in use has yet to be calibrated for this CPU, and so many seconds are enough."""
    device = site.rig.device
    if seconds < _SHORTEST or not (Settings().adapt and site.is_logged and device.target == "cpu"):
        return False
    model = site.models.in_use()
    return bool(model and not site.log.has_misses(model.id, Dataflow(_graph(device)).key))


def calibrate(site: Site, seconds: float) -> None:
    """The caller has its turn on the device. No trial is logged, and nothing at all if the machine is busy."""
    budget, device = Budget(seconds), site.rig.device
    flow = Dataflow(_graph(device))
    costs, plan = site.planner(Constraints(flow), reads=False).costs, Partition(Plan.unfused(flow))
    contests = [Contest.over(edge, plan.merging(edge)) for edge in flow.edges]
    assert site.compiler is not None
    with open_lab(site.compiler, device) as lab, suppress(OutOfTime):
        measurer = LabMeasurer(lab, flow, {}, device)
        trials = Trials(Assembly(costs), measurer, budget)
        measurer.expect(0, lambda: seconds - budget.elapsed)
        for first in range(0, len(contests), _AT_A_TIME):
            batch = contests[first : first + _AT_A_TIME]
            trials.run(
                Candidate(call, draft, _SLOWEST_MS)
                for call in distinct(call for contest in batch for call in contest.calls)
                for _, draft in costs.estimator.ranking.starts(call.kernel)[:1]
            )
            for contest in batch:
                if costs.is_tried(contest.calls):
                    compare(contest, trials, _DUEL_SECONDS)
    if 2 * trials.disturbed_races < trials.races:  # on a shared host, a few brief races always are
        record_misses(contests, trials)


def _graph(device: Device) -> Graph:
    """Separate pairs of operators that between them show each term of a correction, the most telling first."""
    g = GraphBuilder("calibration")
    # So many rows fill the threads' own caches.
    rows = min(max(device.l2_bytes * device.threads // (4 * _WIDTH), 64), _MOST_ROWS // 3)
    near, far, tiny = rows // 4, 3 * rows, 12

    def x(name: str, height: int, width: int = _WIDTH) -> Tensor:
        return g.input(name, [height, width])

    def weight(name: str, *shape: int) -> Tensor:
        return g.constant(name, shape=shape)

    return g.finish(
        g.add("relu", g.add("add", x("a", near), x("b", near))),
        g.add("relu", g.add("dense", x("c", 96), weight("u", 192, _WIDTH))),
        g.add("sum", g.add("square", x("d", far)), axis=1),
        g.add("max", g.add("mul", x("e", tiny), weight("v", _WIDTH)), axis=1),
        g.add("softmax", g.add("abs", x("f", rows))),
        g.add("add", g.add("transpose", x("g", near), perm=[1, 0]), x("h", _WIDTH, near)),
        g.add("gather", g.add("tanh", x("i", tiny * 4)), g.input("j", [near], "int64"), axis=0),
        g.add("dense", g.add("sigmoid", x("k", 2)), weight("w", rows, _WIDTH)),
    )
