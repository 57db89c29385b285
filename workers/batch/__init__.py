"""Many graphs in one go, with no queue. docs/pipelines.md describes it."""
