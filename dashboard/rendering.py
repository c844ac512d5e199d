"""Renders pages: the templates, their links, and how they show numbers and times."""

from collections.abc import Mapping
from datetime import UTC, date, datetime, timedelta
from typing import Any
from urllib.parse import quote, urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from dashboard import charts
from dashboard.access import site_of
from dashboard.auth import Credential, actor_of, allowed, has_tokens
from dashboard.sessions import FORM_FIELD, form_token, own_address, take_message
from orchestrator.audit.rules import RULES
from orchestrator.model.access import Role
from orchestrator.model.audits import Verdict
from orchestrator.model.findings import Severity, State
from orchestrator.model.job import ACTIVE
from orchestrator.model.results import FAILING, Outcome
from orchestrator.service.findings.activity import MAX_WHY_LENGTH
from orchestrator.service.findings.refresh import has_outdated_audits

_UNITS = (("d", 2 * 86400, 86400), ("h", 3600, 3600), ("min", 60, 60))


def render(request: Request, template: str, **context: Any) -> HTMLResponse:
    path, asked = request.scope["path"], dict(request.query_params)

    def here(**changes: object) -> str:
        return link(path, **(asked | {"page": None} | changes))

    site = site_of(request)
    twin = link("/api/overview" if path == "/" else f"/api{path}", **asked)
    demo_home = site.farm.config.home.root if site.is_demo else None
    shared: dict[str, Any] = {"path": path, "asked": asked, "here": here, "twin": twin, "demo_home": demo_home}
    actor = actor_of(request)
    shared |= {"actor": actor, "may": lambda role: allowed(actor, Role(role)), "address": address_of(request)}
    # Functions, so that a page without a form or a message leaves the cookie alone.
    shared |= {"form_token": lambda: form_token(request, actor.name), "take_message": lambda: take_message(request)}
    # An error page has no view, and may be about the database itself.
    shared["outdated"] = "view" in context and has_outdated_audits(site.farm)
    return HTMLResponse(_templates.get_template(template).render(shared | context))


def sign_in_page(request: Request, back: str, notice: str | None = None, wanted: Role | None = None) -> HTMLResponse:
    roles = ",".join(dict.fromkeys([Role.LOGS, wanted or Role.TRIAGE]))
    facts = {"has_tokens": has_tokens(site_of(request)), "by_proxy": actor_of(request).credential is Credential.PROXY}
    return render(request, "signin.html", back=own_address(back), notice=notice, roles=roles, twin=None, **facts)


def address_of(request: Request) -> str:
    """The path and query of the page, to come back to."""
    query = request.scope["query_string"].decode("latin-1")
    return (
        own_address(quote(request.scope["path"]) + (f"?{query}" if query else "")) if request.method == "GET" else "/"
    )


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


def ahead(value: datetime) -> str:
    seconds = (value - datetime.now(UTC)).total_seconds()
    if seconds < 45:
        return "any moment"
    return f"in about {seconds / 60:.0f} min" if seconds < 7200 else f"in about {seconds / 3600:.1f} h"


def day_in(days: int) -> date:
    return datetime.now(UTC).date() + timedelta(days)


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
    "ahead": ahead,
    "duration": duration,
}
_templates.globals |= {
    "link": link,
    "day_in": day_in,
    "MAX_WHY_LENGTH": MAX_WHY_LENGTH,
    "charts": charts,
    "FORM_FIELD": FORM_FIELD,
    "ACTIVE": ACTIVE,
    "OUTCOMES": list(Outcome),
    "RULES": list(RULES),
    "SEVERITIES": list(Severity),
    "STATES": list(State),
    "VERDICTS": list(Verdict),
}
