"""What a command was asked to work on."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import tuner
from service.cli.text import printable
from tuner.errors import InputError
from tuner.options import Options
from workers.job import Submission, Task, parse_dims

if TYPE_CHECKING:
    from tuner.graph.graph import Graph

_STANDARD_INPUT = "-"


@dataclass(frozen=True)
class Request:
    """A task with the names of its files."""

    task: Task
    graph: str
    constants: Path | None = None
    inputs: Path | None = None

    def load_graph(self) -> "Graph":
        """Reads a file by its path, so that the weights which an ONNX model keeps beside it are found."""
        source = sys.stdin.buffer.read() if self.graph == _STANDARD_INPUT else Path(self.graph)
        task = self.task
        return tuner.load_graph(
            source, format=task.format, dims=task.dims, const=task.const, constants=self.constants
        )

    def submission(self) -> Submission:
        if self.graph == _STANDARD_INPUT:
            name, graph = None, sys.stdin.buffer.read()
        else:
            name, graph = printable(Path(self.graph).stem), _read(Path(self.graph))
        return Submission(
            self.task.model_copy(update={"name": name}),
            graph,
            constants=_read(self.constants) if self.constants else None,
            inputs=_read(self.inputs) if self.inputs else None,
        )


def make_task(
    format: str | None,
    dim: list[str] | None,
    const: list[str] | None,
    *,
    kind: Literal["tune", "build"] = "tune",
    **options: object,
) -> Task:
    given = {name: value for name, value in options.items() if value is not None}
    return Task(
        kind=kind,
        format=format,
        dims=parse_dims(dim or ()),
        const=tuple(const or ()),
        options=Options.of(**given),
    )


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
