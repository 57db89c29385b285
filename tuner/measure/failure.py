"""How a candidate can fail without ending the search."""

from typing import Literal

FailureKind = Literal["unschedulable", "compile_error", "over_limit", "spill", "crash", "timeout", "wrong"]


class Failure(Exception):
    def __init__(self, kind: FailureKind, detail: str) -> None:
        super().__init__(f"{kind}: {detail}")
        self.kind, self.detail = kind, detail
