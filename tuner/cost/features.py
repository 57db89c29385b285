"""The version of what the models see, and what they see of a kernel's graph."""

from collections.abc import Mapping

FEATURE_VERSION = 7
"""Raise this with any change to a feature, to a count or an estimate behind one, or to a correction's terms."""

GRAPH_WEIGHTS = "graph_weight_bytes"
"""Logged among a trial's features, since the graph's other weights push a kernel's own out of the caches."""


def graph_weights_in(features: Mapping[str, float]) -> int:
    """A trial that does not say is taken to have had the caches to itself."""
    return int(features.get(GRAPH_WEIGHTS, 0))
