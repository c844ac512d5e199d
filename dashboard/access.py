"""Who may do what: the token, the host names that the server answers to, and the guard before every route."""

import hmac
import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, Path, Request
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from orchestrator.service.farm import Farm, recover
from orchestrator.service.remote.launcher import Launcher

_PROXY_HEADERS = ("forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip")
MIB = 1024 * 1024
BODY_BYTES = MIB
UPLOAD_BYTES = {"/api/imports": 64 * MIB, "/api/pushes": 256 * MIB}

_POLICY = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src 'self';"
        " form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


@dataclass(frozen=True)
class Access:
    token: str | None = None
    on_loopback: bool = True
    allowed_hosts: frozenset[str] = frozenset()
    """The names under which a proxy or a published port offers the server."""
    public_host: str | None = None
    """The name in the links that notifications carry."""

    def has_token(self, headers: Headers) -> bool:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if not self.token or scheme.lower() != "bearer":
            return False
        return hmac.compare_digest(given.strip().encode("latin-1"), self.token.encode(errors="surrogateescape"))

    def answers_to(self, headers: Headers) -> bool:
        """Another site can point its own name at this machine, but can't make a browser send any other."""
        if not self.on_loopback and not self.allowed_hosts:
            return True
        name = host_name(headers.get("host", "localhost"))
        is_known = _is_localhost(name) or _is_address(name) or name in (self.public_host, *self.allowed_hosts)
        return is_known or self.has_token(headers)

    def shows_raw(self, headers: Headers) -> bool:
        """Reports, logs and tracebacks can hold secrets. Any sign of a proxy counts as being off loopback."""
        proxied = self.allowed_hosts or any(header in headers for header in _PROXY_HEADERS)
        is_local = self.on_loopback and not proxied and is_loopback(host_name(headers.get("host", "localhost")))
        return is_local or self.has_token(headers)


def host_name(host: str) -> str:
    """Of a URL or a Host header. Empty where it has none."""
    try:
        return (urlsplit(host if "://" in host else f"//{host}").hostname or "").rstrip(".")
    except ValueError:
        return ""


def is_loopback(name: str) -> bool:
    return _is_localhost(name) or (_is_address(name) and ipaddress.ip_address(name).is_loopback)


def _is_localhost(name: str) -> bool:
    return name == "localhost" or name.endswith(".localhost")


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


class Guard:
    """A route added later can't forget the token: every method that could change something needs it."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        limit = UPLOAD_BYTES.get(scope["path"], BODY_BYTES)
        app = self._app
        if refusal := self._refusal(scope["method"], Headers(scope=scope), limit):
            app = JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
        # The server drops the body of an answer to HEAD by itself.
        scope = {**scope, "method": "GET"} if scope["method"] == "HEAD" else scope
        await app(scope, _limited(receive, limit), _with_headers(send, _POLICY))

    def _refusal(self, method: str, headers: Headers, limit: int) -> HTTPException | None:
        if method not in ("GET", "HEAD") and not self._access.has_token(headers):
            return needs_token(self._access, "Changing something")
        if not self._access.answers_to(headers):
            name = host_name(headers["host"]) or "NAME"
            return HTTPException(403, f"This server doesn't answer to that name; start it with --allow-host {name}")
        length = headers.get("content-length", "")
        return _too_large(limit) if length.isdecimal() and float(length) > limit else None


def needs_token(access: Access, what: str) -> HTTPException:
    if not access.token:
        return HTTPException(403, f"{what} needs a token, and this server has none; start it with FARM_TOKEN set")
    detail = f"{what} needs the header `Authorization: Bearer TOKEN`, with this server's FARM_TOKEN"
    return HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})


def _too_large(limit: int) -> HTTPException:
    return HTTPException(413, f"The body is past this route's limit of {limit // MIB} MiB")


def _limited(receive: Receive, limit: int) -> Receive:
    received = 0

    async def counting() -> Message:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        if received > limit:
            raise _too_large(limit)
        return message

    return counting


def _with_headers(send: Send, defaults: Mapping[str, str]) -> Send:
    async def sending(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            for name, value in defaults.items():
                headers.setdefault(name, value)
        await send(message)

    return sending


@dataclass(frozen=True)
class Site:
    farm: Farm
    access: Access
    launcher: Launcher
    is_demo: bool = False


def site_of(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


def _farm(request: Request) -> Farm:
    farm = site_of(request).farm
    recover(farm)
    return farm


def _shows_raw(request: Request) -> bool:
    return site_of(request).access.shows_raw(request.headers)


TheFarm = Annotated[Farm, Depends(_farm)]
ShowsRaw = Annotated[bool, Depends(_shows_raw)]
RunName = Annotated[str, Path(description="An id or a label.")]
Number = Annotated[int, Path(ge=1, lt=2**63)]
