"""One set of arguments for a graph, with the right value of every tensor."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from tuner.fusion.dataflow import Dataflow
from tuner.graph.evaluate import evaluate_stage
from tuner.graph.reference import Disturbance, evaluate
from tuner.graph.stage import Stage
from tuner.graph.tensor import Array, DType, Tensor
from tuner.measure.feeds import Feeds, hostile_feeds, ordinary_feeds
from tuner.measure.tolerance import Slack, mismatch

_ROUNDING = 2.0**-22
"""The relative error that an operation in float32 may have: a few units in the last place."""


class _Reference:
    """Tensors private to an operation have no NumPy meaning, and come from evaluating their stages."""

    def __init__(
        self,
        flow: Dataflow,
        feeds: Feeds,
        precision: DTypeLike,
        disturb: Disturbance | None = None,
    ) -> None:
        self._flow, self._precision = flow, precision
        self._values = evaluate(flow.graph, feeds, precision, disturb)

    def exact(self, tensor: Tensor) -> Array:
        if tensor.name not in self._values:
            stages = self._flow.units[self._flow.writer[tensor]].stages
            stage: Stage = next(stage for stage in stages if stage.output == tensor)
            operands = {operand.name: self.exact(operand) for operand in stage.inputs}
            self._values[tensor.name] = evaluate_stage(stage, operands, self._precision)
        return self._values[tensor.name]

    def stored(self, tensor: Tensor) -> Array:
        with np.errstate(over="ignore"):
            return np.ascontiguousarray(self.exact(tensor), tensor.dtype.numpy).reshape(-1)


class Sample:
    def __init__(self, flow: Dataflow, feeds: Feeds, description: str) -> None:
        self.flow, self.feeds, self.description = flow, feeds, description
        self.ill_conditioned: dict[Tensor, float] = {}
        """The tensors that were right only within their slack, with its size relative to theirs."""
        self._reference = _Reference(flow, feeds, np.float64)
        self._stored: dict[Tensor, Array] = {}
        self._slack: dict[Tensor, Slack] = {}

    @staticmethod
    def ordinary(flow: Dataflow, given: Mapping[str, Array]) -> Sample:
        """The first draw whose outputs would show a fault, or else the best."""
        best = None
        for feeds in ordinary_feeds(flow.graph, given):
            sample = Sample(flow, feeds, "the given inputs" if given else "random values")
            if best is None or sample.telling > best.telling:
                best = sample
            if best.telling >= 0.9:
                break
        assert best is not None
        return best

    @cached_property
    def with_hostile(self) -> list[Sample]:
        hostile = hostile_feeds(self.flow.graph, self.feeds)
        return [self, *(Sample(self.flow, feeds, description) for description, feeds in hostile)]

    @cached_property
    def telling(self) -> float:
        """The share of finite elements in the worst output. One that is all zeros counts half."""
        outputs = [self.value(t) for t in self.flow.outputs if t.dtype.is_float and t.elements]
        return min(
            (float(np.isfinite(value).mean()) / (1 if value.any() else 2) for value in outputs), default=1
        )

    def value(self, tensor: Tensor) -> Array:
        """Flat, and rounded to the tensor's type."""
        if tensor not in self._stored:
            fed = self.feeds.get(tensor.name)
            self._stored[tensor] = self._reference.stored(tensor) if fed is None else np.ravel(fed)
        return self._stored[tensor]

    def fault(self, tensor: Tensor, got: Array) -> str | None:
        want = self.value(tensor)
        if mismatch(got, want) is None:
            return None
        if tensor not in self._slack:
            self._slack[tensor] = Slack.between(want, [rounded.stored(tensor) for rounded in self._rounded])
        slack = self._slack[tensor]
        if (fault := mismatch(got, want, slack)) is None:
            scale = float(np.sqrt(np.square(want[np.isfinite(want)], dtype=float).sum() / want.size))
            self.ill_conditioned[tensor] = slack.typical / scale if scale else 0
        return fault

    @cached_property
    def _rounded(self) -> list[_Reference]:
        """The reference in float32, and twice more with every rounding pushed one way and then the other."""
        return [_Reference(self.flow, self.feeds, np.float32), self._disturbed(1), self._disturbed(-1)]

    def _disturbed(self, direction: int) -> _Reference:
        random = np.random.default_rng(2)

        def disturb(value: Array, dtype: DType = DType.FLOAT32) -> Array:
            signs = random.integers(0, 2, np.shape(value), np.int8) * 2 - 1
            return np.asarray(value * (1 + direction * _ROUNDING * signs))

        feeds = {name: disturb(fed) if fed.dtype.kind == "f" else fed for name, fed in self.feeds.items()}
        return _Reference(self.flow, feeds, np.float64, disturb)
