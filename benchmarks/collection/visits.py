"""Spends a time on real models and drawn graphs, on each of this machine's devices in turn."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import get_args

from benchmarks.collection.journal import REAL, Journal, Visit
from benchmarks.collection.real import Model, measure_edges, time_whole
from tuner.errors import UnavailableError
from tuner.fusion.dataflow import Dataflow
from tuner.measure.host import allowed_cores, host_instruction_sets
from tuner.measure.lab import open_lab
from tuner.measure.measurer import LabMeasurer
from tuner.measure.memory import require_room_to_check
from tuner.measure.turns import turn_on
from tuner.options import Arch, Options
from tuner.search.site import BUSY, Site
from tuner.training.campaign import Campaign
from tuner.training.drawing import Style
from tuner.training.graphs import drawn_graph

_FIRST_SEED = 10_000
"""Past the graphs of `model collect --seed 0`, and short of those of `benchmarks.verdicts`."""
_STYLES: Sequence[Style] = (
    *("ragged", "losing", "quantised", "ragged", "losing", "float16"),
    *("ragged", "losing", "quantised", "ragged", "bfloat16"),
)
_SHARE_OF_MODELS = 0.7
_VISIT_OVER_SETUP = 5
"""At least. Reading a model, its reference and its whole plan give no duel."""
_MOST_DISTURBED = 10
"""Visits in a row."""


def local_devices() -> list[Options]:
    """Each instruction set that this machine runs, with one thread and, twice as often, with all."""
    threads = allowed_cores(), 1, allowed_cores()
    isas = [isa.name for isa in host_instruction_sets() if isa.name in get_args(Arch)]
    return [Options.of(arch=isa, threads=count) for count in threads for isa in isas]


@dataclass
class Collection:
    journal: Journal
    models: Sequence[Model]
    devices: Sequence[Options]
    seconds: float
    """In all, with those that the journal has."""
    clock: Callable[[], float] = time.monotonic
    earlier: int = 0
    """The visits behind the present starter. So many seeds are passed over, or its graphs would be drawn again."""
    _disturbed: int = 0

    def run(self) -> Iterator[Visit]:
        """The last visit may run over. Raises UnavailableError if the machine stays busy."""
        visits = self.journal.visits
        while (spent := sum(visit.seconds for visit in visits)) < self.seconds:
            real = [visit for visit in visits if visit.kind == REAL]
            if self.models and sum(visit.seconds for visit in real) <= _SHARE_OF_MODELS * spent:
                yield self._real(len(real), self.seconds - spent)
            else:
                yield self._drawn(len(visits) - len(real))
            if self._disturbed >= _MOST_DISTURBED:
                raise UnavailableError(BUSY)

    def _real(self, number: int, left: float) -> Visit:
        """Each model meets each device once before any meets one again."""
        turn, place = divmod(number, len(self.models))
        model, device = self.models[place], self.devices[(turn + place) % len(self.devices)]
        share = _SHARE_OF_MODELS * self.seconds / (len(self.models) * len(self.devices))
        began = self.clock()
        with self._visiting(Visit(kind=REAL, name=model.file.stem, family=model.family)) as visit:
            visit.name, flow = model.drawn(number)
            with self._campaign(flow, device, visit) as (campaign, measurer):
                visit.plan = time_whole(campaign, measurer, plan := campaign.planner.cheapest())
                until = began + min(max(share, _VISIT_OVER_SETUP * (self.clock() - began)), left)
                measure_edges(campaign, plan, lambda: self.clock() < until)
        return visit

    def _drawn(self, number: int) -> Visit:
        turn, place = divmod(number, len(self.devices))
        style, seed = _STYLES[(turn + place) % len(_STYLES)], _FIRST_SEED + self.earlier + number
        with self._visiting(Visit(kind=style, name=f"drawn{seed}")) as visit:
            flow = Dataflow(drawn_graph(seed, style=style))
            with self._campaign(flow, self.devices[place], visit) as (campaign, _):
                campaign.run()
        return visit

    @contextmanager
    def _visiting(self, visit: Visit) -> Iterator[Visit]:
        """A graph that cannot be measured is noted, and the others go on."""
        began = self.clock()
        try:
            yield visit
        except UnavailableError:
            raise
        except Exception as error:  # or every later run would stop at the same graph
            visit.problem = f"{type(error).__name__}: {error}"
        visit.seconds = self.clock() - began
        self.journal.add(visit)

    @contextmanager
    def _campaign(
        self, flow: Dataflow, device: Options, visit: Visit
    ) -> Iterator[tuple[Campaign, LabMeasurer]]:
        require_room_to_check(flow)
        site = Site.local(device)
        assert site.compiler is not None
        with turn_on("cpu"), open_lab(site.compiler, site.rig.device) as lab:
            site, measurer = site.with_roofline(lab), LabMeasurer(lab, flow, {}, site.rig.device)
            visit.graph_key, visit.device_key = flow.key, site.rig.key
            campaign = Campaign(flow, site, measurer, None, is_brisk=True)
            yield campaign, measurer
        trials = campaign.trials
        visit.trials, visit.speedups = len(trials.timed), campaign.speedups
        if campaign.history.failures:
            visit.problem = f"{campaign.history.failures} trials failed"
        self._disturbed = self._disturbed + 1 if trials.disturbed_races > trials.races / 2 else 0
