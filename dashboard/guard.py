"""What every request passes first: checks of its role, host name and size. It also sets the security headers."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from fastapi import Request, Response
from fastapi.dependencies.models import Dependant
from fastapi.routing import APIRoute, iter_route_contexts
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dashboard.access import host_name, site_of
from dashboard.auth import Credential, Needs, Refused, actor_of, identify, require
from dashboard.errors import answer_refusal
from orchestrator.model.access import Role
from orchestrator.model.errors import FarmError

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
    # Other sites learn nothing, and a form that is refused can lead back to its page.
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


class Rule(NamedTuple):
    method: str
    route: str
    pattern: re.Pattern[str]
    role: Role | None


def rules_of(routes: Sequence[BaseRoute]) -> list[Rule]:
    """In the router's order. A route that could change something and names no role is an error."""
    rules = []
    for route in iter_route_contexts(routes):
        needs = list(_needs_of(route.dependant)) if isinstance(route.original_route, APIRoute) else []
        for method in sorted((route.methods or set()) - {"HEAD"}):
            if method != "GET" and not needs:
                raise TypeError(f"{method} {route.path} names no role; give it a parameter of MayTriage or MayRun")
            rules.append(Rule(method, str(route.path_format), route.path_regex, needs[0].role if needs else None))
    return rules


def _needs_of(dependant: Dependant) -> Iterator[Needs]:
    if isinstance(dependant.call, Needs):
        yield dependant.call
    for inner in dependant.dependencies:
        yield from _needs_of(inner)


class Guard:
    """Gives each request its actor. FastAPI would read a body, of any client, before it asks a route's `Needs`."""

    def __init__(self, app: ASGIApp, routes: Sequence[BaseRoute]) -> None:
        self._app = app
        self._rules = rules_of(routes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        limit = UPLOAD_BYTES.get(scope["path"], BODY_BYTES)
        # The server drops the body of an answer to HEAD by itself.
        scope = {**scope, "method": "GET"} if scope["method"] == "HEAD" else scope
        request = Request(scope)
        try:
            # The health check mustn't wait for a thread, and without credentials nothing is looked up.
            if scope["path"] == "/healthz" and _is_bare(request):
                refusal = self._refusal(request, limit)
            else:
                refusal = await run_in_threadpool(self._refusal, request, limit)
        except FarmError as error:
            refusal = _as_json(HTTPException(503, str(error)))
        await (refusal or self._app)(scope, _limited(receive, limit), _with_headers(send, _POLICY))

    def _refusal(self, request: Request, limit: int) -> Response | None:
        request.scope["actor"] = identify(request)
        has_bearer = actor_of(request).credential is Credential.BEARER
        is_answered = has_bearer or site_of(request).access.answers_to(request.headers)
        try:
            if (role := self._role_for(request)) and (is_answered or request.method != "GET"):
                require(request, role)
        except Refused as refused:
            return answer_refusal(request, refused) if is_answered else _as_json(refused)
        if not is_answered:
            name = host_name(request.headers["host"]) or "NAME"
            detail = f"This server doesn't answer to that name; start it with --allow-host {name}"
            return _as_json(HTTPException(403, detail))
        length = request.headers.get("content-length", "")
        return _as_json(_too_large(limit)) if length.isdecimal() and float(length) > limit else None

    def _role_for(self, request: Request) -> Role | None:
        matching = (it for it in self._rules if it.method == request.method and it.pattern.match(request.scope["path"]))
        return next((rule.role for rule in matching), None)


def _is_bare(request: Request) -> bool:
    return "authorization" not in request.headers and not request.session


def _as_json(error: HTTPException) -> Response:
    return JSONResponse({"detail": error.detail}, error.status_code, error.headers)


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
