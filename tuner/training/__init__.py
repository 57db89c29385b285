"""Makes and measures graphs for the cost model to learn from."""
