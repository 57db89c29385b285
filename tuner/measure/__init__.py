"""Compiling, checking and timing candidates, in isolation."""
