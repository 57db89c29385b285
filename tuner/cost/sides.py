"""One side of each of many contests, as an array."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tuner.graph.tensor import Array

_NO_KERNEL = -1


@dataclass(frozen=True, eq=False)
class Side:
    kernels: Array
    """A row for each contest: the numbers of its kernels in the order that they run, and then padding."""

    @staticmethod
    def of(contests: Sequence[Sequence[int]]) -> Side:
        width = max(map(len, contests), default=1)
        padded = [[*kernels, *[_NO_KERNEL] * (width - len(kernels))] for kernels in contests]
        return Side(np.array(padded, int).reshape(-1, width))

    @property
    def is_kernel(self) -> Array:
        return np.asarray(self.kernels != _NO_KERNEL)

    def each(self, of_kernels: Array, padding: float = 0) -> Array:
        return np.where(self.is_kernel, of_kernels[self.kernels], padding)

    def total(self, of_kernels: Array) -> Array:
        return np.asarray(self.each(of_kernels).sum(1))

    def greatest(self, of_kernels: Array) -> Array:
        """The number of that kernel, for each contest."""
        return np.asarray(
            self.kernels[np.arange(len(self.kernels)), self.each(of_kernels, -np.inf).argmax(1)]
        )

    def spread(self, of_contests: Array, kernels: int) -> Array:
        """For each kernel, the sum over the contests that run it."""
        contests, places = np.nonzero(self.is_kernel)
        return np.bincount(self.kernels[contests, places], of_contests[contests], kernels)

    def within(self, contests: Array, kernels: Array) -> Side:
        """Both are masks."""
        return Side(self.each(np.cumsum(kernels) - 1, _NO_KERNEL)[contests])


def summed_speedups(fused: Side, split: Side, kernel_times: Array) -> Array:
    """If each side took the sum of its kernels' times. In logarithms."""
    ms = np.exp2(kernel_times)
    return np.asarray(np.log2(split.total(ms) / fused.total(ms)))
