"""Keeps other sites from using a visitor's browser against the service."""

import ipaddress
import re

from starlette.exceptions import HTTPException
from starlette.requests import Request

SAFE_METHODS = ("GET", "HEAD")

_HOST = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9_.-]+))(?::[0-9]{1,5})?")
_ORIGIN = re.compile(r"(?P<scheme>https?)://(?P<host>.+)")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")
_PROXY_ADVICE = "behind a proxy, set FUSETUNE_PUBLIC_URL"


def is_loopback(host: str) -> bool:
    """Never looks a name up: an attacker's own name may resolve to loopback."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in ("localhost", "localhost.")


def host_of(request: Request) -> str:
    found = _HOST.fullmatch(request.headers.get("host", "").lower())
    if found is None:
        raise HTTPException(400, "the Host header is missing or malformed")
    return found["ipv6"] or found["name"]


def require_local(request: Request, host: str) -> None:
    """Any port will do, so that a tunnel may choose its own."""
    if not is_loopback(host):
        raise HTTPException(403, f"the Host header names {host}, which is not loopback; {_PROXY_ADVICE}")
    if any(name in request.headers for name in _PROXY_HEADERS):
        raise HTTPException(403, f"the request was forwarded, and no token is required; {_PROXY_ADVICE}")


def require_same_origin(request: Request, public_origin: str | None) -> None:
    """Another site may link to a page, and do nothing else. Another port is another site."""
    origin = request.headers.get("origin")
    if origin is not None and origin != public_origin and not _is_of(origin, request.headers["host"]):
        raise HTTPException(403, f"the Origin header names another site; {_PROXY_ADVICE}")
    # A browser sends no Origin for an image or a script.
    following_link = request.method in SAFE_METHODS and request.headers.get("sec-fetch-mode") == "navigate"
    if request.headers.get("sec-fetch-site") in ("cross-site", "same-site") and not following_link:
        raise HTTPException(403, "the request was made by another site")


def _is_of(origin: str, host: str) -> bool:
    """Of either scheme, since a proxy may have taken TLS off."""
    found = _ORIGIN.fullmatch(origin.lower())
    if found is None:
        return False
    default_port = _DEFAULT_PORTS[found["scheme"]]
    return found["host"].removesuffix(default_port) == host.lower().removesuffix(default_port)
