"""What every request passes first: checks of its token, host name and size. It also sets the security headers."""

from collections.abc import Mapping

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dashboard.access import Access, host_name, needs_token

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
