"""From loops to source text."""
