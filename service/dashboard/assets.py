"""/static: our own files, and Plotly's script from its Python package."""

from importlib.metadata import distribution
from pathlib import Path

from fastapi import FastAPI, Response
from starlette.middleware.gzip import GZipMiddleware
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

_PLOTLY = distribution("plotly")
_PLOTLY_FOLDER = f"/static/plotly-{_PLOTLY.version}"
PLOTLY_SCRIPT = f"{_PLOTLY_FOLDER}/plotly.min.js"
_POLICY_OF_A_WORKER = "default-src 'none'; script-src 'self'"


class _Files(StaticFiles):
    def __init__(self, folder: Path, caching: str) -> None:
        super().__init__(directory=folder, follow_symlink=True)
        self._headers = {"Cache-Control": caching, "Content-Security-Policy": _POLICY_OF_A_WORKER}

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(self._headers)
        return response


def mount(app: FastAPI) -> None:
    plotly = _Files(Path(str(_PLOTLY.locate_file("plotly/package_data"))), "max-age=31536000, immutable")
    app.mount(_PLOTLY_FOLDER, GZipMiddleware(plotly, compresslevel=1))
    app.mount("/static", _Files(Path(__file__).with_name("static"), "no-cache"))
