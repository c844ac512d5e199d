"""Runs: the routes that answer as `farm runs`, `show` and `audit` do, and the pages made from them."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse

from dashboard.guard import needs_token
from dashboard.rendering import link, render
from dashboard.site import RunName, ShowsRaw, TheFarm, site_of
from orchestrator.model.records import MAIN
from orchestrator.model.results import Outcome
from orchestrator.service import browsing
from orchestrator.service.audit_documents import audit_document
from orchestrator.service.auditing import audit_run
from orchestrator.service.baselines import run_baselines
from orchestrator.service.documents import Document, run_document, runs_document
from orchestrator.service.remote import BaselineAnswer, baseline_answer
from orchestrator.service.views.parts import Paged
from orchestrator.service.views.runs import RUNS_ON_A_PAGE, RunsQuery, run_view, runs_view

router = APIRouter(tags=["Runs"])
MAX_ROWS = 10**9


@router.get("/api/runs")
def list_runs(
    farm: TheFarm,
    branch: str | None = None,
    limit: Annotated[int | None, Query(ge=1, le=MAX_ROWS, description="Default: all.")] = None,
    offset: Annotated[int, Query(ge=0, le=MAX_ROWS)] = 0,
) -> Document:
    """What `farm runs --json` prints."""
    return runs_document(browsing.each_run(farm, branch=branch or None, limit=limit, offset=offset))


@router.get("/api/runs/{run:path}/findings")
def audit(farm: TheFarm, run: RunName, against: str | None = None) -> Document:
    """What `farm audit --json` prints."""
    baselines = run_baselines(farm, browsing.find_run(farm, against)) if against else None
    return audit_document(audit_run(farm, browsing.find_run(farm, run), baselines))


@router.get("/api/runs/{run:path}")
def show(
    request: Request,
    farm: TheFarm,
    raw: ShowsRaw,
    run: RunName,
    suite: str | None = None,
    env: str | None = None,
    tests: Annotated[bool, Query(description="List every test. Off loopback, this needs the token.")] = False,
) -> Document:
    """What `farm show --json` prints."""
    if tests and not raw:
        raise needs_token(site_of(request).access, "A list with tracebacks, unlike /api/tests,")
    found = browsing.find_run(farm, run)
    chosen = browsing.find_jobs(farm, found, suite or None, env or None)
    return run_document(farm, found, chosen, tests=set(Outcome) if tests else ())


@router.get("/api/baseline")
def get_baseline(farm: TheFarm, suite: str, env: str, branch: str = MAIN) -> BaselineAnswer:
    """What a branch knows of a suite in an environment, for `farm audit --baseline`."""
    return baseline_answer(farm, suite, env, branch)


@router.get("/runs", include_in_schema=False)
def runs_page(request: Request, farm: TheFarm, query: Annotated[RunsQuery, Query()]) -> HTMLResponse:
    twin = link("/api/runs", branch=query.branch, limit=RUNS_ON_A_PAGE, offset=(query.page - 1) * RUNS_ON_A_PAGE)
    return render(request, "runs.html", view=runs_view(farm, query), twin=twin)


@router.get("/runs/{run:path}", include_in_schema=False)
def run_page(
    request: Request, farm: TheFarm, raw: ShowsRaw, run: RunName, query: Annotated[Paged, Query()]
) -> HTMLResponse:
    view = run_view(farm, browsing.find_run(farm, run), query)
    return render(request, "run.html", view=view, raw=raw, twin=f"/api/runs/{view.run.id}")
