"""A graph as the user gives it: a path or a file's content, and the options that say how to read it."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from tuner.errors import InputError, NeedsRuntimeError
from tuner.frontends.arrays import read_arrays
from tuner.frontends.bindings import Bindings
from tuner.frontends.folder import Folder
from tuner.frontends.formats import read_graph
from tuner.graph.graph import Graph
from tuner.graph.limits import check_bytes
from tuner.graph.origin import Arrays, Origin
from tuner.graph.tensor import Array


class GraphFile(Origin):
    """Nothing is read before it is asked for."""

    @staticmethod
    def of(graph: Graph) -> "GraphFile":
        if not isinstance(graph.origin, GraphFile):
            raise InputError("the graph was not read by load_graph, so it has no file")
        return graph.origin

    @property
    def path(self) -> Path | None:
        return None if isinstance(self.source, bytes) else Path(self.source)

    def graph(self, unfolded: Collection[str] = ()) -> Graph:
        content, stem = self.content(), self.path and self.path.stem.encode(errors="replace").decode()
        constants = arrays_in(self.constants)
        read = partial(
            read_graph,
            content,
            name=self.name or stem or "graph",
            format=self.format,
            dims=self.highest,
            const=self._globs,
            constants=constants,
            folder=self.folder(content),
            unfolded=unfolded,
        )
        try:
            graph = read(is_hosted=self.runtime is not None)
        except NeedsRuntimeError as error:
            if self.runtime or not (graph := read(is_hosted=True)).is_onnx:
                raise
            graph = replace(graph, needs_runtime=str(error))
        # A regular file is read again when it is needed, so that its weights are not held twice. A pipe cannot be.
        source, given = _regular(self.source) or content, _regular(self.constants) or constants
        return replace(graph, origin=replace(self, source=source, constants=given))

    def content(self) -> bytes:
        if self.path:
            with suppress(OSError):  # reading it tells why
                check_bytes(self.path.stat().st_size)
        return content_of(self.source)

    def bindings(self) -> Bindings:
        return Bindings(self.highest, self._globs, arrays_in(self.constants))

    def folder(self, content: bytes) -> Folder | None:
        """Where the external data of the model in `content` may lie."""
        if self.external_data is None:
            return self.path and self.path.parent
        if not self.external_data:
            return {}
        from tuner.frontends.onnx.external import match_files  # importing onnx is slow

        return match_files(content, {name: Path(file) for name, file in self.external_data.items()})

    @property
    def _globs(self) -> Sequence[str]:
        return [self.const] if isinstance(self.const, str) else self.const


def arrays_in(source: Arrays | None) -> Mapping[str, Array]:
    return read_arrays(content_of(source)) if isinstance(source, str | Path | bytes) else source or {}


def _regular(source: object) -> Path | None:
    return Path(source).absolute() if isinstance(source, str | Path) and Path(source).is_file() else None


def content_of(source: str | Path | bytes) -> bytes:
    try:
        return source if isinstance(source, bytes) else Path(source).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {source!s}: {error.strerror}") from None
