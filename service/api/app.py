"""Assembles the API."""

from collections.abc import Callable
from importlib.metadata import version

from fastapi import FastAPI

from service import dashboard
from service.api import fleet, health, jobs, log, models, predict, problems
from service.api.context import Context
from workers.queue import Queue

# A file is one value in the database, where SQLite and PostgreSQL both stop at about 1 GB.
UPLOAD_LIMIT = 512 * 2**20


def create_app(
    queue: Queue, *, upload_limit: int = UPLOAD_LIMIT, stopping: Callable[[], bool] = lambda: False
) -> FastAPI:
    # FastAPI's documentation pages load scripts from other hosts.
    app = FastAPI(title="fusetune", version=version("fusetune"), docs_url=None, redoc_url=None)
    app.state.context = Context(queue, upload_limit, stopping)
    problems.install_handlers(app)
    for resource in (jobs, predict, log, models, fleet, health):
        app.include_router(resource.router)
    dashboard.install(app)
    return app
