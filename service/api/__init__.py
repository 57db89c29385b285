"""The REST API. docs/http.md describes it."""
