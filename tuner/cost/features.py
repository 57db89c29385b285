"""The version of what the models see."""

FEATURE_VERSION = 5
"""Raise this with any change to a feature, to a count or an estimate behind one, or to a correction's terms."""
