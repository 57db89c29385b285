"""Fills the log with trials and duels of drawn graphs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import inf

from tuner.fusion.dataflow import Dataflow
from tuner.measure.lab import open_lab
from tuner.measure.memory import can_check
from tuner.measure.turns import turn_on
from tuner.options import Options
from tuner.search.clock import Clock
from tuner.search.site import Site
from tuner.training.campaign import Campaign
from tuner.training.graphs import drawn_graph


@dataclass
class Harvest:
    graphs: int = 0
    trials: int = 0
    failed: int = 0


def collect(
    options: Options,
    seeds: Iterable[int],
    trials: float,
    on_graph: Callable[[Harvest], None] = lambda _: None,
) -> Harvest:
    """Until so many trials have passed. Graphs that this device has measured are skipped, so a run can resume."""
    site, harvest = Site.local(options), Harvest()
    assert site.compiler is not None
    for seed in seeds:
        flow = Dataflow(drawn_graph(seed))
        if site.log.has_measured(flow.key) or not can_check(flow):
            continue
        with turn_on(options.target), open_lab(site.compiler, site.rig.device) as lab:
            site = site.probed(lab)
            campaign = Campaign(flow, site, lab, Clock(inf))
            campaign.run()
        assert site.compiler is not None
        harvest.graphs += 1
        harvest.trials += campaign.trials.measured
        harvest.failed += campaign.trials.failed
        on_graph(harvest)
        if harvest.trials >= trials:
            break
    return harvest
