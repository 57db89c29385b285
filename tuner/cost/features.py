"""The version of what the models see, and what they see of a kernel's graph."""

FEATURE_VERSION = 5
"""Raise this with any change to a feature, to a count or an estimate behind one, or to a correction's terms."""

GRAPH_WEIGHTS = "graph_weight_bytes"
"""Logged among a trial's features, since the graph's other weights push a kernel's own out of the caches."""
