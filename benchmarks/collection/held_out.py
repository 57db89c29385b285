"""How a model does on what it has not seen: kinds of graphs, instruction sets, machines and whole models."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property

import numpy as np

from benchmarks.collection.journal import REAL, Visit
from tuner.cost.correction import Correction, Misses
from tuner.cost.evidence import Evidence
from tuner.cost.forecast import STATIC, Forecast, duel_rows
from tuner.cost.kernel_model import both_rows
from tuner.cost.model import CostModel
from tuner.cost.scores import Scores
from tuner.cost.training import can_train, train
from tuner.graph.tensor import Array
from tuner.target.device import Device

_KINDS = {
    "Real models": [REAL],
    "Ragged graphs": ["ragged"],
    "Graphs that often lose": ["losing"],
    "Quantised graphs": ["quantised"],
    "Graphs in halves": ["float16", "bfloat16"],
}
_CORRECTIONS = {"as trained": 0, "calibrated": 3, "after 40 graphs": 40}
"""By how many graphs. Three have about as many kernels and duels as a calibration."""
_NEAR = np.log2(1.25)
_COLUMNS = (
    *("Held out", "Clear edges", "Losses", "No tie", "Right, of those", "Losses called `split`"),
    *("Quicker side: model", "Roofline", "Always fuse", "TVM's rule", "Kernels within 25%"),
)


@dataclass
class HeldOut:
    evidence: Evidence
    forecast: Forecast
    """Of each family, by a model that was trained without it."""
    origins: Sequence[tuple[str, str, str]]
    """As `Gathering.origins`."""
    devices: Mapping[str, Device]
    visits: Sequence[Visit]
    """If there are any, only their graphs are judged."""

    def tables(self) -> Iterator[str]:
        yield from (_row(_COLUMNS), _row(["---", *["---:"] * (len(_COLUMNS) - 1)]))
        for title, kinds in _KINDS.items():
            yield from self._rows(title, self.forecast, np.isin(self._kinds, kinds))
        yield from self._rows("All", self.forecast, self._judged)
        for isa in sorted(set(self._isas[self._judged])):
            own = self._judged & (self._isas == isa)
            yield from self._rows(f"{isa}, which the model has seen", self.forecast, own)
            for title, forecast in self._unseen(own, self._isas != isa).items():
                yield from self._rows(f"{isa} unseen, {title}", forecast, own)
        is_earlier = ~np.isin(self._devices, self._devices[self._judged])
        for title, forecast in self._unseen(self._judged, is_earlier).items():
            yield from self._rows(f"The machine unseen, {title}", forecast, self._judged)
        yield from self._calibration()
        yield from self._whole_models()

    def _as_predicted(self, forecast: Forecast, kernels: Array) -> tuple[Forecast, Evidence]:
        """Either way of the result judges real models by static features, and drawn graphs by drafts."""
        is_real = self._kinds == REAL
        ways = (is_real, *[is_real[self.evidence.fused.kernels[:, 0]]] * 3)
        schedules, *parts = astuple(forecast)
        said = (np.stack([np.where(way, *part)] * 2) for way, part in zip(ways, parts, strict=True))
        return Forecast(schedules, *said).within(self.evidence, kernels), self.evidence.within(kernels)

    def _calibration(self) -> Iterator[str]:
        is_real = self._kinds == REAL
        real, drawn = (
            Scores.of(*self._as_predicted(self.forecast, kernels)).intervals["drafts"].calibration
            for kernels in (is_real, self._judged & ~is_real)
        )
        titles = [
            each for kind in ("real models", "drawn graphs") for each in (f"Mean, {kind}", "Won", "Duels")
        ]
        yield from ("", _row(["Chance from", *titles]), _row(["---", *["---:"] * len(titles)]))
        for bands in zip(real, drawn, strict=True):
            cells = (cell for b in bands for cell in (_percent(b.chance), _percent(b.won), f"{b.duels:,}"))
            yield _row([f"{bands[0].lowest:.0%}", *cells])

    def _rows(self, title: str, forecast: Forecast, kernels: Array) -> Iterator[str]:
        forecast, evidence = self._as_predicted(forecast, kernels)
        if not len(evidence.speedups):
            return
        scores = Scores.of(forecast, evidence)
        own = scores.intervals["drafts"]
        shares = (
            *(own.decided, own.decided_right, own.losses_decided),
            *(scores.verdicts[way].all for way in ("drafts", "roofline", "always fuse", "tvm")),
            np.mean(abs(forecast.kernels[STATIC] - evidence.least(evidence.times)) < _NEAR),
        )
        counts = (f"{count:,}" for count in (scores.winning + scores.losing, scores.losing))
        yield _row([title, *counts, *map(_percent, shares)])

    def _unseen(self, judged: Array, others: Array) -> dict[str, Forecast]:
        """Each half of the judged families, by a model of the other kernels that is corrected by the other half."""
        evidence, found = self.evidence, dict.fromkeys(_CORRECTIONS, self.forecast)
        for half in evidence.folds(2):
            held_out = np.isin(evidence.families, evidence.families[half & judged])
            if not can_train(known := evidence.within(others & ~held_out)):
                return {}
            model = train(known)[0]
            for device in np.unique(self._devices[judged]):
                own = judged & (self._devices == device)
                misses = self._misses(model, own & ~half & (self._kinds != REAL))
                for title, graphs in _CORRECTIONS.items():
                    corrected = replace(model, correction=Correction.of(misses[:graphs]))
                    found[title] = self._with(found[title], corrected, own & half)
        return found

    def _misses(self, model: CostModel, kernels: Array) -> list[Misses]:
        """Of the first few families among those, as drafted."""
        found = []
        for family in np.unique(self.evidence.families[kernels])[: max(_CORRECTIONS.values())]:
            own = self.evidence.within(kernels & (self.evidence.families == family))
            forecast = Forecast.of(model, own)
            rows = both_rows(own, forecast.schedules)
            contests = duel_rows(own, rows, forecast.kernels)[len(own.speedups) :]
            of_kernels = model.kernel_misses(rows[len(own.static) :], own.least(own.times))
            found.append(Misses(kernels=of_kernels, duels=model.duel_misses(contests, own.speedups)))
        return found

    def _with(self, forecast: Forecast, model: CostModel, kernels: Array) -> Forecast:
        """With what this model says of those kernels and their duels."""
        schedules, *parts = astuple(forecast)
        if kernels.any():
            masks = (kernels, *[self.evidence.duels_within(kernels)] * 3)
            said = astuple(Forecast.of(model, self.evidence.within(kernels)))[1:]
            for part, mask, own in zip(parts, masks, said, strict=True):
                part[:, mask] = own
        return Forecast(schedules, *parts)

    def _whole_models(self) -> Iterator[str]:
        times = np.exp2(self.forecast.kernels[STATIC])
        ms = {origin[:2]: each for origin, each in reversed(list(zip(self.origins, times, strict=True)))}
        rows = [
            (
                visit,
                plan.ms,
                sum(k.count * max(ms[k.key, visit.device_key], k.least_ms) for k in plan.kernels),
            )
            for visit in self.visits
            if (plan := visit.plan) and all((k.key, visit.device_key) in ms for k in plan.kernels)
        ]
        if not rows:
            return
        near = sum(abs(predicted / measured - 1) <= 0.25 for _, measured, predicted in rows)
        yield from (
            "",
            f"The predicted time is within 25% of the whole plan's for {near} of {len(rows)} models.",
            "",
        )
        yield from (_row(["Model", "Device", "Measured (ms)", "Predicted (ms)"]), "|---|---|---:|---:|")
        for visit, measured, predicted in rows:
            device = self.devices[visit.device_key]
            yield _row([visit.name, f"{device.isa}, {device.threads}", f"{measured:.3g}", f"{predicted:.3g}"])

    @cached_property
    def _devices(self) -> Array:
        return np.array([device for _, device, _ in self.origins])

    @cached_property
    def _isas(self) -> Array:
        return np.array([self.devices[key].isa for key in self._devices])

    @cached_property
    def _kinds(self) -> Array:
        kinds = {visit.graph_key: visit.kind for visit in self.visits}
        return np.array([kinds.get(graph, "") for _, _, graph in self.origins])

    @cached_property
    def _judged(self) -> Array:
        return np.asarray((self._kinds != "") | (not self.visits))


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
