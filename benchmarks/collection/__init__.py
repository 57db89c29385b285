"""Collects a starter model's data afresh, from real models and drawn graphs, and judges the model that it trains."""
