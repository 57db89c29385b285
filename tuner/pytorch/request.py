"""The options of `torch.compile`, and how they turn a region's model into a bundle."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import torch

import tuner
from tuner.errors import InputError
from tuner.measure.host import host_instruction_sets
from tuner.options import Options

_LEAST_BUDGET = 1.0
"""A region with a smaller share could try no schedule in it."""
_WHY_NOT = {
    **dict.fromkeys(
        ("export", "regroup", "baseline", "inputs", "against"), "it is for one file: save a .pt2 file"
    ),
    "runtime": "the regions run inside PyTorch",
    "bind_constants": "a module's weights may change",
}


class Order(NamedTuple):
    """For one bundle."""

    kind: Literal["tune", "build"]
    name: str
    model: bytes
    dims: dict[str, tuple[int, int]]
    const: tuple[str, ...]
    options: Options


OnServer = Callable[[str, Order, Path], None]
"""Has the service at a URL make the bundle, and puts it in the folder."""


@dataclass(frozen=True)
class Request:
    options: Options
    budget: float
    server: str | None
    on_server: OnServer
    progress: Any

    @classmethod
    def of(cls, given: Mapping[str, Any], on_server: OnServer) -> Self:
        """Raises InputError."""
        values = dict(given)
        for name in values.keys() & _WHY_NOT:
            if values.pop(name):
                raise InputError(f"option {name}: it does not go with torch.compile, since {_WHY_NOT[name]}")
        server, progress = values.pop("server", None), values.pop("progress", None)
        if not isinstance(server, str | None):
            raise InputError("option server: it must be a URL")
        if is_untuned := values.get("budget") == 0:
            del values["budget"]
        if (options := Options.of(**values)).target != "cpu":
            raise InputError("option target: the back end compiles for the CPU")
        here = {
            "threads": torch.get_num_threads(),
            "arch": host_instruction_sets()[0].name if server else None,
        }
        options = options.model_copy(update={k: v for k, v in here.items() if getattr(options, k) is None})
        return cls(options, 0 if is_untuned else options.budget, server or None, on_server, progress)

    def share(self, part: float) -> Self:
        """For one of a graph's regions."""
        return (
            self
            if part == 1
            else replace(self, budget=budget if (budget := self.budget * part) >= _LEAST_BUDGET else 0)
        )

    @property
    def text(self) -> str:
        """All of it that bears on a bundle."""
        return repr((self.options.model_dump(exclude={"budget", "retune"}), self.budget, self.server))

    def make_bundle(self, name: str, model: bytes, ranges: dict[str, tuple[int, int]], folder: Path) -> None:
        options = self.options.model_copy(update={"budget": self.budget or self.options.budget})
        order = Order("tune" if self.budget else "build", name, model, ranges, ("weight_*",), options)
        if self.server:
            return self.on_server(self.server, order, folder)
        graph = tuner.load_graph(model, name=name, dims=ranges, const=order.const)
        getattr(tuner, order.kind)(graph, export=folder, progress=self.progress, **options.model_dump())
        return None
