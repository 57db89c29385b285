"""What a row of the benchmark is, and the work that it gives every system."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from benchmarks.builder import GraphBuilder

Target = Literal["cpu", "cuda"]
Sizes = tuple[int, ...]


@dataclass(frozen=True)
class Forms:
    """The graph as a user of each library would write it. A form takes modules, the inputs, then the weights.

    The modules are arguments so that a row can be defined where they are not installed.
    """

    torch: dict[str, Callable[..., Any]]
    """By name. Each takes `torch`."""
    array: Callable[..., Any]
    """Takes `cupy` and `cupyx.scipy.special`, or `numpy` and `scipy.special`."""


@dataclass(frozen=True)
class Workload:
    name: str
    target: Target
    ragged: bool
    sizes: Sizes
    graph: GraphBuilder
    forms: Forms


@dataclass(frozen=True)
class Row:
    define: Callable[..., Forms]
    """Takes a builder and the sizes, and fills the builder."""
    sizes: dict[Target, tuple[Sizes, Sizes]]
    """The standard ones, and the ragged."""
    memory_bound: bool

    @property
    def name(self) -> str:
        return self.define.__name__

    def workload(self, ragged: bool, target: Target = "cpu", sizes: Sizes | None = None) -> Workload:
        """The same values in every process: the builder's seed is fixed."""
        sizes = sizes or self.sizes[target][ragged]
        graph = GraphBuilder(self.name)
        return Workload(self.name, target, ragged, sizes, graph, self.define(graph, *sizes))
