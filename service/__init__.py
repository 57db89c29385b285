"""The REST API, its client and the command line."""
