"""Renders pages and errors: templates with their links, and their wording of numbers and times."""

import errno
from collections.abc import Mapping
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, urlencode

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from dashboard import charts
from dashboard.access import site_of
from orchestrator.audit.rules import RULES
from orchestrator.model.audits import Verdict
from orchestrator.model.errors import BadInput, FarmError, NotFound
from orchestrator.model.findings import Severity, State
from orchestrator.model.job import ACTIVE
from orchestrator.model.results import FAILING, Outcome
from orchestrator.service.findings.refresh import has_outdated_audits

_UNITS = (("d", 2 * 86400, 86400), ("h", 3600, 3600), ("min", 60, 60))


def render(request: Request, template: str, **context: Any) -> HTMLResponse:
    path, asked = request.scope["path"], dict(request.query_params)

    def here(**changes: object) -> str:
        return link(path, **(asked | {"page": None} | changes))

    site = site_of(request)
    twin = link("/api/overview" if path == "/" else f"/api{path}", **asked)
    demo_home = site.farm.config.home.root if site.is_demo else None
    shared = {"path": path, "asked": asked, "here": here, "twin": twin, "demo_home": demo_home}
    # An error page has no view, and may be about the database itself.
    shared["outdated"] = "view" in context and has_outdated_audits(site.farm)
    return HTMLResponse(_templates.get_template(template).render(shared | context))


def link(path: str, /, **parameters: object) -> str:
    """Users' text travels only in parameters, where no `/`, `?` or `..` can change the route."""
    given = {name: value for name, value in parameters.items() if value not in (None, "")}
    return f"{quote(path)}?{urlencode(given, safe='/:')}" if given else quote(path)


def count_of(counts: Mapping[Outcome, int], what: str) -> int:
    """Of an outcome, of `failing` or of `all`."""
    outcomes = FAILING if what == "failing" else counts if what == "all" else [Outcome(what)]
    return sum(counts.get(outcome, 0) for outcome in outcomes)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def moment(value: datetime | str) -> datetime:
    return datetime.fromisoformat(value) if isinstance(value, str) else value


def age(value: datetime | str) -> str:
    seconds = (datetime.now(UTC) - moment(value)).total_seconds()
    return next((f"{seconds // size:.0f} {unit} ago" for unit, least, size in _UNITS if seconds >= least), "just now")


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 100 else f"{seconds / 60:.0f} min"


_templates = Environment(
    loader=PackageLoader("dashboard"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {
    # Jinja's own gives an undefined value for an empty list, which a strict template may not even test.
    "first": lambda items: next(iter(items), None),
    "number": "{:,}".format,
    "signed": "{:+,}".format,
    "count_of": count_of,
    "counted": counted,
    "moment": moment,
    "age": age,
    "duration": duration,
}
_templates.globals |= {
    "link": link,
    "charts": charts,
    "ACTIVE": ACTIVE,
    "OUTCOMES": list(Outcome),
    "RULES": list(RULES),
    "SEVERITIES": list(Severity),
    "STATES": list(State),
    "VERDICTS": list(Verdict),
}


class Error(BaseModel):
    detail: str
    """The cause, and the fix."""


ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Error, "description": "Bad input, nothing by that name, or no token"},
    503: {"model": Error, "description": "The database or a host can't be used"},
}


def handle_errors(app: FastAPI) -> None:
    @app.exception_handler(FarmError)
    def expected(request: Request, error: FarmError) -> Response:
        status = 404 if isinstance(error, NotFound) else 400 if isinstance(error, BadInput) else 503
        return _answer(request, status, str(error))

    @app.exception_handler(OSError)
    def of_the_disk(request: Request, error: OSError) -> Response:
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
    # JSON can spell half a character, which then can't be sent back as it is.
    detail = detail.encode(errors="backslashreplace").decode()
    response: Response
    if request.scope["path"].startswith("/api/"):
        response = JSONResponse({"detail": detail})
    else:
        response = render(request, "error.html", title=HTTPStatus(status).phrase, detail=detail)
    response.status_code = status
    response.headers.update(headers or {})
    return response
