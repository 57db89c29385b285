"""Assembles the API."""

from collections.abc import Callable
from importlib.metadata import version

from fastapi import FastAPI

from service import dashboard
from service.api import fleet, health, jobs, log, models, predict, problems
from service.api.context import Context
from tuner.settings import Settings
from workers.queue import Queue


def create_app(
    queue: Queue,
    *,
    settings: Settings | None = None,
    upload_limit: int | None = None,
    stopping: Callable[[], bool] = lambda: False,
) -> FastAPI:
    """`settings` default to the environment's. `upload_limit`, in bytes, overrides theirs."""
    settings = settings or Settings()
    if upload_limit is not None:
        settings = settings.model_copy(update={"max_upload_mib": upload_limit / 2**20})
    # FastAPI's documentation pages load scripts from other hosts.
    app = FastAPI(title="fusetune", version=version("fusetune"), docs_url=None, redoc_url=None)
    app.state.context = Context(queue, settings, stopping)
    problems.install_handlers(app)
    for resource in (jobs, predict, log, models, fleet, health):
        app.include_router(resource.router)
    dashboard.install(app)
    return app
