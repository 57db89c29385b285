"""What every route may depend on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from workers.queue import Queue


@dataclass(frozen=True)
class Context:
    queue: Queue
    upload_limit: int
    """Bytes in one request's body."""
    stopping: Callable[[], bool]
    """Whether the server wants waiting requests to answer now."""


async def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


AppContext = Annotated[Context, Depends(_context)]
