"""Turns expected errors into answers: JSON under /api, and a page elsewhere."""

import errno
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from dashboard.auth import Refused, actor_of
from dashboard.rendering import address_of, render, sign_in_page
from orchestrator.model.errors import BadInput, FarmError, NotFound


class Error(BaseModel):
    detail: str
    """The cause, and the fix."""


ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Error, "description": "Bad input, nothing by that name, or no token with the role"},
    503: {"model": Error, "description": "The database or a host can't be used"},
}


def handle_errors(app: FastAPI) -> None:
    @app.exception_handler(FarmError)
    def farm_error(request: Request, error: FarmError) -> Response:
        return _answer(request, status_of(error), str(error))

    @app.exception_handler(OSError)
    def os_error(request: Request, error: OSError) -> Response:
        return _answer(request, 400 if error.errno == errno.ENAMETOOLONG else 503, str(error))

    @app.exception_handler(RequestValidationError)
    def invalid(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        name = first["loc"][1] if isinstance((*first["loc"], None)[1], str) else first["loc"][0]
        return _answer(request, 422, f"{name}: {first['msg'].removeprefix('Value error, ')}")

    @app.exception_handler(HTTPException)
    def refused(request: Request, error: HTTPException) -> Response:
        detail = "Nothing is at this address; /docs lists the routes" if error.status_code == 404 else error.detail
        return _answer(request, error.status_code, detail, error.headers)

    app.exception_handler(Refused)(answer_refusal)


def status_of(error: FarmError) -> int:
    return 404 if isinstance(error, NotFound) else 400 if isinstance(error, BadInput) else 503


def answer_refusal(request: Request, refused: Refused) -> Response:
    """A browser gets the sign-in form, which leads back to where it was going, under the same status as a program."""
    if request.scope["path"].startswith("/api/") and "text/html" not in request.headers.get("accept", ""):
        return _answer(request, refused.status_code, refused.detail, refused.headers)
    back = address_of(request) if request.method == "GET" else _referring_page(request)
    notice = refused.detail if actor_of(request).name else f"{refused.doing} needs a token with the role {refused.role}"
    response = sign_in_page(request, back, f"{notice}.", refused.role)
    response.status_code = refused.status_code
    response.headers.update(refused.headers or {})
    return response


def _referring_page(request: Request) -> str:
    try:
        return urlsplit(request.headers.get("referer", ""))._replace(scheme="", netloc="").geturl()
    except ValueError:
        return "/"


def _answer(request: Request, status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    # A request's JSON can hold a lone surrogate, which UTF-8 can't encode.
    detail = detail.encode(errors="backslashreplace").decode()
    response: Response
    if request.scope["path"].startswith("/api/"):
        response = JSONResponse({"detail": detail})
    else:
        response = render(request, "error.html", title=HTTPStatus(status).phrase, detail=detail)
    response.status_code = status
    response.headers.update(headers or {})
    return response
