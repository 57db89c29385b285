"""The folder that the user takes away."""
