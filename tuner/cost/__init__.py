"""Predicting a kernel's time without running it."""
