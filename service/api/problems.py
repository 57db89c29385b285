"""Every error leaves as RFC 9457 problem details."""

import json
import logging
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from tuner.errors import FusetuneError, InputError, UnavailableError

log = logging.getLogger("fusetune.api")


def install_handlers(app: FastAPI) -> None:
    expected = (FusetuneError, HTTPException, RequestValidationError, OperationalError, ClientDisconnect)
    # Starlette answers with the handler of `Exception` too, but then lets the server log the traceback.
    for kind in (*expected, Exception):
        app.add_exception_handler(kind, _answer)


async def _answer(_request: Request, error: Exception) -> Response:
    match error:
        case InputError():
            return _problem(422, str(error))
        case UnavailableError():
            return _problem(503, str(error))
        case FusetuneError():
            return _problem(500, str(error))
        case HTTPException():
            return _problem(error.status_code, error.detail, error.headers)
        case RequestValidationError():
            return _problem(422, "; ".join(f"{cause['loc'][-1]}: {cause['msg']}" for cause in error.errors()))
        case ClientDisconnect():
            return _problem(400, "the request was cut short")
        case OperationalError():
            log.warning("the database is unavailable: %s", error.orig)
            return _problem(503, "the service's database is unavailable")
        case _:
            return _problem(500, "internal error; the service's log has the details")


def _problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    body = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": detail}
    # Escaped to ASCII: the detail may quote a name that is not valid Unicode.
    return Response(json.dumps(body), status, headers, media_type="application/problem+json")
