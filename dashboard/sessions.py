"""What a browser keeps in its signed cookie: its session's secret, the seed of its forms' tokens, and a message."""

import hashlib
import hmac
import re
from typing import Any

from fastapi import Request
from fastapi.responses import RedirectResponse
from starlette.datastructures import FormData, Headers
from starlette.exceptions import HTTPException
from starlette.middleware.sessions import SessionMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send
from wtforms import Form

from orchestrator.service.admin.tokens import SESSION_LASTS

SECRET = "secret"
FORM_FIELD = "csrf_token"
_MESSAGE = "message"
# A browser drops a cookie past 4 kB, and a character can take 16 bytes in it.
_MAX_MESSAGE = 200
# Browsers read `//host` and `/\host` as other sites, also with a tab in between.
_OWN_ADDRESS = re.compile(r"/(?![/\\])[^\x00-\x1f\x7f\ud800-\udfff]*")


class Cookies:
    """Starlette's sessions. A request that came by HTTPS gets a cookie that plain HTTP can neither read nor set."""

    def __init__(self, app: ASGIApp, key: str) -> None:
        # Cookies ignore ports, so two farms on one machine need two names.
        name = f"farm-{hashlib.sha256(key.encode()).hexdigest()[:8]}"
        seconds = int(SESSION_LASTS.total_seconds())
        self._plain = SessionMiddleware(app, key, name, seconds)
        self._secure = SessionMiddleware(app, key, f"__Host-{name}", seconds, https_only=True)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Believed from anyone: a client that lies only locks itself out.
        if scope["type"] == "http" and _came_by_https(Headers(scope=scope)):
            scope = {**scope, "scheme": "https"}
        await (self._secure if scope.get("scheme") == "https" else self._plain)(scope, receive, send)


def _came_by_https(headers: Headers) -> bool:
    """Where proxies are chained, the first value is the browser's."""
    proto, forwarded = (headers.get(name, "").partition(",")[0].lower() for name in ("x-forwarded-proto", "forwarded"))
    return proto.strip() == "https" or "proto=https" in forwarded.replace('"', "")


def form_token(request: Request, user: str | None) -> str:
    return str(_form(request, user)[FORM_FIELD].current_token)  # type: ignore[attr-defined]


async def check_form(request: Request, user: str | None) -> None:
    given = (await request.form()).get(FORM_FIELD)
    if not (isinstance(given, str) and given.isascii() and _form(request, user, given).validate()):
        fix = "reload its page and send it again. A program sends `Authorization: Bearer TOKEN` instead"
        raise HTTPException(403, f"Nothing was changed: the form is out of date, or from another site; {fix}")


def _form(request: Request, user: str | None, given: str = "") -> Form:
    """Its token holds for one user, so a cookie that a neighbouring site plants is of no use against another."""
    secret = hmac.digest(request.app.state.cookie_key.encode(), (user or "").encode(), "sha256")
    meta: dict[str, Any] = {
        "csrf": True,
        "csrf_secret": secret,
        "csrf_context": request.session,
        "csrf_time_limit": None,
    }
    return Form(FormData({FORM_FIELD: given}), meta=meta)


def own_address(given: str | None) -> str:
    """A path on this server, or else the overview."""
    return given if given and _OWN_ADDRESS.fullmatch(given) else "/"


def redirect(request: Request, back: str | None, message: str | None = None) -> RedirectResponse:
    """The answer to a form. The next page shows the message, once."""
    if message:
        request.session[_MESSAGE] = message if len(message) <= _MAX_MESSAGE else f"{message[:_MAX_MESSAGE]}…"
    return RedirectResponse(own_address(back), 303)


def take_message(request: Request) -> str | None:
    message: str | None = request.session.pop(_MESSAGE, None)
    return message
