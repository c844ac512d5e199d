"""Turns expected errors into answers: JSON under /api, and a page elsewhere."""

import errno
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from dashboard.rendering import render
from orchestrator.model.errors import BadInput, FarmError, NotFound


class Error(BaseModel):
    detail: str
    """The cause, and the fix."""


ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Error, "description": "Bad input, nothing by that name, or no token"},
    503: {"model": Error, "description": "The database or a host can't be used"},
}


def handle_errors(app: FastAPI) -> None:
    @app.exception_handler(FarmError)
    def farm_error(request: Request, error: FarmError) -> Response:
        status = 404 if isinstance(error, NotFound) else 400 if isinstance(error, BadInput) else 503
        return _answer(request, status, str(error))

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
