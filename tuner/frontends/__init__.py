"""Turns the files that users have into graphs. docs/graphs.md describes the formats."""

from tuner.frontends.formats import FORMATS, read_graph

__all__ = ["FORMATS", "read_graph"]
