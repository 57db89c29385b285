"""Failures that a user can act on. Each message is complete without a traceback."""


class FusetuneError(Exception):
    exit_status = 4


class InputError(FusetuneError):
    """A graph, a file or an option is wrong."""

    exit_status = 2


class MalformedError(InputError):
    """A text breaks its format's syntax. It may yet hold a graph, as a mail or a post does."""


class UnsupportedError(InputError):
    """An operation may be right, but is beyond us. A reader can make it a foreign one."""


class NeedsRuntimeError(InputError):
    """A graph can be read only for a runtime that runs it, and so tells the shapes that depend on data."""


class UnavailableError(FusetuneError):
    """A compiler, device, database or server is missing, or cannot be used."""

    exit_status = 3


class DiskFullError(UnavailableError):
    def __init__(self, detail: str) -> None:
        super().__init__(f"the disk is full: {detail}")
        self.detail = detail


class TuningError(FusetuneError):
    """No checked kernel could be made."""
