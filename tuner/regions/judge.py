"""Decides, by running them in ONNX Runtime, which custom operators a model keeps."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from math import inf, sqrt, ulp
from operator import gt, le
from pathlib import Path
from statistics import median
from typing import Self

import numpy as np
import onnx

from tuner.errors import UnavailableError
from tuner.graph.sizes import Box
from tuner.graph.tensor import Array, DType
from tuner.measure.checking.tolerance import MARGIN, RELATIVE_L2, relative_error
from tuner.measure.failure import Failure
from tuner.measure.runner import LONGEST_RUN
from tuner.measure.statistics import EVEN, Ratio
from tuner.options import Runtime
from tuner.regions.feeds import resized
from tuner.regions.operator import Operator
from tuner.regions.process import Feeds, Refusal, RuntimeProcess
from tuner.regions.race import Race, race
from tuner.regions.rewrite import disturbed, region_alone, whole_model
from tuner.regions.source import Source
from tuner.regions.survey import Survey, seeded
from tuner.report import RuntimeTiming, rounded
from tuner.runtimes.contestant import Contestant

Results = Sequence[dict[str, Array]]
"""A model's outputs on each sample that is checked."""

_ROUNDINGS = 10
"""Of a half type, that an output may be off by. The runtime computes runs of float16 nodes in float32, so it rounds in
other places than a region does, and it knows nothing of `precision`."""


@dataclass(frozen=True)
class Heat:
    """A region against the runtime's own nodes, at sizes within one box."""

    box: Box
    sizes: dict[str, int]
    ms: float
    runtime_ms: float
    speedup: Ratio
    is_sampled: bool
    """The sizes are those at which the whole model is timed."""


class Judge(ExitStack):
    """Its methods raise Failure if the runtime refuses a model, or crashes."""

    def __init__(self, source: Source, survey: Survey, quantisers: Collection[str], threads: int) -> None:
        super().__init__()
        self._quantisers = quantisers
        self._source, self._survey, self._threads = source, survey, threads
        self._theirs, self._ours = (
            RuntimeProcess(source.folder, each, threads) for each in ("theirs", "ours")
        )
        self.callback(self._theirs.stop)
        self.callback(self._ours.stop)
        self.was_disturbed = False
        self.notes: list[str] = []

    def heats(self, operator: Operator, library: Path, domain: str, seconds: float) -> list[Heat]:
        """One in each box: at the sample's sizes if they lie in it, and otherwise at its geometric middle.

        A box has none if the sample's values do not suit those sizes.
        """
        subgraph, boxes = operator.tuned.subgraph, operator.tuned.boxes
        self._theirs.load(self._saved(region_alone(operator, None), "theirs"))
        self._ours.load(self._saved(region_alone(operator, domain), "ours"), library)
        values = self._survey.values(subgraph.first.inputs)
        sampled = {
            stated: length
            for name, value in values.items()
            for stated, length in zip(subgraph.shape(name), value.shape, strict=True)
            if isinstance(stated, str)
        }
        heats = []
        for box in boxes:
            bounds = dict(zip(subgraph.ranges, box, strict=True))
            holds = all(low <= sampled[name] <= high for name, (low, high) in bounds.items())
            sizes = sampled if holds else {n: round(sqrt(low * high)) for n, (low, high) in bounds.items()}
            feeds = {
                name: resized(value, [sizes[n] if isinstance(n, str) else n for n in subgraph.shape(name)])
                for name, value in values.items()
            }
            try:
                for process in (self._theirs, self._ours):
                    process.run(feeds)
            except Refusal:
                continue
            is_sampled = all(feeds[name].shape == value.shape for name, value in values.items())
            timed = self._noted(race([self._theirs, self._ours], seconds / len(boxes)))
            heats.append(
                Heat(box, sizes, timed.median_ms(1), timed.median_ms(0), timed.speedup(1, 0), is_sampled)
            )
        return heats

    def check(self, operators: Sequence[Operator], library: Path, domain: str) -> tuple[float, bool]:
        """The whole model's distance from the original on the samples, and whether that is near enough.

        An output may be as far again as it is ill-conditioned, which `_disturbed` shows. So wide a limit would let a
        wrong region through, and each is then checked alone too, unless roundings to levels excuse it as well.
        """
        ours = self._results(self._ours, whole_model(self._source, operators, domain), library)
        types = {each.dtype for each in self._survey.seen.values()}
        types |= {kernel["precision"] for each in operators for kernel in each.tuned.manifest["kernels"]}
        halves = [float(DType(each).float_limits.eps) for each in types & {"float16", "bfloat16"}]
        of_floats = RELATIVE_L2 + _ROUNDINGS * max(halves, default=0)
        whole = _Comparison.of(ours, self._original, of_floats, lambda: self._disturbed)
        if whole.is_near and whole.is_widened:
            for operator in () if self._quantisers else operators:
                if not (alone := self._alone(operator, library, domain, of_floats)).is_near:
                    return alone.distance, False
            self.notes.append(
                f"the model's outputs differ from the original's by up to {whole.distance:.1g} (relative L2). "
                f"Rounding alone moves them so far that its check allows up to {whole.limit:.1g}"
                + ". Each region was also checked alone"
                * (not self._quantisers)
            )
        return whole.distance, whole.is_near

    def timings(
        self,
        operators: Sequence[Operator],
        library: Path,
        domain: str,
        seconds: float,
        against: Sequence[Runtime],
    ) -> dict[str, RuntimeTiming]:
        """Of the whole model on the first sample, against the original in each runtime."""
        entrants = [self._theirs, self._ours] if operators else [self._theirs]
        original, feeds = self._saved(whole_model(self._source, (), ""), "theirs"), self._survey.samples[0]
        self._theirs.load(original)
        if operators:
            self._ours.load(self._saved(whole_model(self._source, operators, domain), "ours"), library)
        results = [each.results(list(each.run(feeds).keys() & self._source.outputs)) for each in entrants]
        others = {name: loaded for name in against if (loaded := self._load_other(name, original))}
        turns = [
            lambda turn, process=process: process.ask("turn", LONGEST_RUN, seconds=turn)
            for process, _, _ in others.values()
        ]
        timed, ours = self._noted(race(entrants, seconds, turns)), len(entrants) - 1

        def timing(entrant: int, version: str, outputs: dict[str, Array]) -> RuntimeTiming:
            speedup = EVEN if entrant == ours else timed.speedup(ours, entrant)
            error = max(_distances([results[-1]], [outputs]), default=0)
            return RuntimeTiming(
                ms=rounded(median(timed.ms[entrant])),
                fusetune_ms=rounded(median(timed.ms[entrant]) / speedup.value),
                speedup=rounded(speedup.value),
                interval=(rounded(speedup.low), rounded(speedup.high)),
                error=rounded(error) if error < inf else None,
                version=version,
            )

        found = {"onnxruntime": timing(0, self._theirs.version, results[0])}
        for entrant, (name, (_, version, outputs)) in enumerate(others.items(), len(entrants)):
            found[name] = timing(entrant, version, outputs)
        return found

    def _alone(self, operator: Operator, library: Path, domain: str, of_floats: float) -> "_Comparison":
        """On the operands that the first sample gives it."""
        samples = [self._survey.values(operator.tuned.subgraph.first.inputs)]
        theirs = partial(self._results, self._theirs, region_alone(operator, None), samples=samples)
        ours = self._results(self._ours, region_alone(operator, domain), library, samples=samples)
        return _Comparison.of(ours, theirs(), of_floats, partial(theirs, optimises=False))

    def _load_other(self, name: Runtime, model: Path) -> tuple[Contestant, str, dict[str, Array]] | None:
        if name == "onnxruntime":
            return None
        folder, feeds = self._source.folder, self._survey.samples[0]
        inputs = {each: str(folder / f"input{number}.npy") for number, each in enumerate(feeds)}
        for each, file in inputs.items():
            np.save(file, feeds[each])
        process = Contestant("tuner.runtimes.child", name, errors=folder / f"{name}.log")
        self.callback(process.stop)
        try:
            order = {"model": str(model), "inputs": inputs, "threads": self._threads, "folder": str(folder)}
            loaded = process.ask("load", LONGEST_RUN, **order)
        except (Failure, UnavailableError) as failure:
            self.notes.append(f"{name} was not timed: {str(failure).replace(f'{folder}/', '')[:300]}")
            return None
        outputs = dict(zip(self._source.outputs, map(np.load, loaded["outputs"]), strict=False))
        return process, loaded["version"], outputs

    @cached_property
    def _original(self) -> Results:
        return self._results(self._theirs, whole_model(self._source, (), ""))

    @cached_property
    def _disturbed(self) -> Results:
        """Without the runtime's optimisations, and with the error that any kernel may have before each quantiser.

        That takes some values across a tie, as another order of a sum does.
        """
        model = disturbed(self._source, self._survey, self._quantisers, RELATIVE_L2)
        return self._results(self._theirs, model, optimises=False)

    def _results(
        self,
        process: RuntimeProcess,
        model: onnx.ModelProto,
        library: Path | None = None,
        *,
        optimises: bool = True,
        samples: Sequence[Feeds] = (),
    ) -> Results:
        """A sample on which it fails gives none."""
        process.load(self._saved(model, "checked"), library, optimises=optimises)
        samples = samples or self._survey.checked_samples
        results = [dict[str, Array]() for _ in samples]
        for own, feeds in zip(results, samples, strict=True):
            with suppress(Refusal):
                own |= process.results(list(process.run(feeds)))
        return results

    def _saved(self, model: onnx.ModelProto, stem: str) -> Path:
        return self._source.save(seeded(model), stem)

    def _noted(self, timed: Race) -> Race:
        self.was_disturbed |= timed.was_disturbed
        return timed


@dataclass(frozen=True)
class _Comparison:
    distance: float
    limit: float
    is_near: bool
    is_widened: bool

    @classmethod
    def of(cls, ours: Results, theirs: Results, of_floats: float, disturbed: Callable[[], Results]) -> Self:
        """If need be, each output's limit is widened by how far the `disturbed` one lies from theirs."""
        limits = [of_floats * (want.dtype.kind == "f") for own in theirs for want in own.values()]
        distances = _distances(ours, theirs)
        if is_widened := any(map(gt, distances, limits)):
            own = _distances(disturbed(), theirs)
            limits = [a + MARGIN * b if b < inf else a for a, b in zip(limits, own, strict=True)]
        return cls(
            max(distances, default=0), max(limits, default=0), all(map(le, distances, limits)), is_widened
        )


def _distances(results: Results, wanted: Results) -> list[float]:
    """Relative L2, of each wanted output. It is infinite unless shapes and what is finite agree."""

    def distance(got: Array | None, want: Array) -> float:
        if got is None or got.shape != want.shape:
            return inf
        exact = ~(np.isfinite(want) & np.isfinite(got))
        if not np.array_equal(got[exact], want[exact], equal_nan=True):
            return inf
        if np.array_equal(got, want, equal_nan=True):
            return 0
        return max(relative_error(got, want), ulp(0))  # large integers may differ, and be one float

    return [
        distance(own.get(name), want)
        for own, outputs in zip(results, wanted, strict=True)
        for name, want in outputs.items()
    ]
