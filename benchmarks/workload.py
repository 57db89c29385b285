"""What a row of the benchmark is, and the work that it gives every system."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from benchmarks.builder import GraphBuilder

TorchForms = dict[str, Callable[..., Any]]
"""Ways to write the graph in PyTorch, by name. Each takes `torch`, the inputs, then the weights.

The module is an argument so that a row can be defined where PyTorch is not installed.
"""


@dataclass(frozen=True)
class Workload:
    name: str
    ragged: bool
    sizes: tuple[int, ...]
    graph: GraphBuilder
    torch_forms: TorchForms


@dataclass(frozen=True)
class Row:
    define: Callable[..., TorchForms]
    """Takes a builder and the sizes, and fills the builder."""
    sizes: tuple[int, ...]
    ragged_sizes: tuple[int, ...]

    @property
    def name(self) -> str:
        return self.define.__name__

    def workload(self, ragged: bool) -> Workload:
        """The same values in every process: the builder's seed is fixed."""
        sizes = self.ragged_sizes if ragged else self.sizes
        graph = GraphBuilder(self.name)
        return Workload(self.name, ragged, sizes, graph, self.define(graph, *sizes))
