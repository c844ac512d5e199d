"""Runs and jobs: the routes that answer as `farm runs`, `show` and `audit` do, their pages, and raw output."""

from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse

from dashboard.access import Number, RunName, TheFarm
from dashboard.auth import MayReadLogs, ShowsRaw, require
from dashboard.rendering import link, render
from orchestrator.model.access import Role
from orchestrator.model.records import MAIN
from orchestrator.model.results import Outcome
from orchestrator.service import lookup
from orchestrator.service.findings.audits import audit_run
from orchestrator.service.findings.baselines import run_baselines
from orchestrator.service.remote.client import BaselineAnswer, SlottedAnswer, baseline_answer
from orchestrator.service.views.documents.audits import (
    AuditDocument,
    TalliedRunDocument,
    TalliedRunsDocument,
    audit_document,
    tallied_run_document,
    tallied_runs_document,
)
from orchestrator.service.views.parts import Paged
from orchestrator.service.views.runs import (
    RUNS_ON_A_PAGE,
    JobView,
    RunsQuery,
    job_file,
    job_log,
    job_view,
    run_view,
    runs_view,
)

router = APIRouter(tags=["Runs"])
job_router = APIRouter(tags=["Jobs"])
MAX_ROWS = 10**9
_BYTES = "application/octet-stream"


@router.get("/api/runs")
def list_runs(
    farm: TheFarm,
    branch: str | None = None,
    limit: Annotated[int | None, Query(ge=1, le=MAX_ROWS, description="Default: all.")] = None,
    offset: Annotated[int, Query(ge=0, le=MAX_ROWS)] = 0,
) -> TalliedRunsDocument:
    """What `farm runs --json` prints."""
    return tallied_runs_document(farm, lookup.each_run(farm, branch=branch or None, limit=limit, offset=offset))


@router.get("/api/runs/{run:path}/findings")
def audit(farm: TheFarm, run: RunName, against: str | None = None) -> AuditDocument:
    """What `farm audit --json` prints."""
    baselines = run_baselines(farm, lookup.find_run(farm, against)) if against else None
    return audit_document(audit_run(farm, lookup.find_run(farm, run), baselines))


@router.get("/api/runs/{run:path}")
def show(
    request: Request,
    farm: TheFarm,
    run: RunName,
    suite: str | None = None,
    env: str | None = None,
    tests: Annotated[bool, Query(description="List every test. Off loopback, this needs the role logs.")] = False,
) -> TalliedRunDocument:
    """What `farm show --json` prints."""
    if tests:
        require(request, Role.LOGS)
    found = lookup.find_run(farm, run)
    chosen = lookup.find_jobs(farm, found, suite or None, env or None)
    return tallied_run_document(farm, found, chosen, tests=set(Outcome) if tests else ())


@router.get("/api/baseline")
def get_baseline(
    farm: TheFarm,
    suite: str,
    env: str,
    branch: str = MAIN,
    named: bool = False,
    commits: Annotated[
        str, Query(max_length=10_000, pattern="^[0-9a-f,]*$", description="The asker's latest, in case it is behind.")
    ] = "",
) -> BaselineAnswer | SlottedAnswer:
    """What a branch knows of a suite in an environment, for `farm audit --baseline`. `named` gives all of it."""
    return baseline_answer(farm, suite, env, branch, named=named, commits=list(filter(None, commits.split(","))))


@router.get("/runs", include_in_schema=False)
def runs_page(request: Request, farm: TheFarm, query: Annotated[RunsQuery, Query()]) -> HTMLResponse:
    twin = link("/api/runs", branch=query.branch, limit=RUNS_ON_A_PAGE, offset=(query.page - 1) * RUNS_ON_A_PAGE)
    return render(request, "runs.html", view=runs_view(farm, query), twin=twin)


@router.get("/runs/{run:path}", include_in_schema=False)
def run_page(
    request: Request, farm: TheFarm, raw: ShowsRaw, run: RunName, query: Annotated[Paged, Query()]
) -> HTMLResponse:
    view = run_view(farm, lookup.find_run(farm, run), query)
    return render(request, "run.html", view=view, raw=raw, twin=f"/api/runs/{view.run.id}")


@job_router.get("/api/jobs/{job}")
def get_job(farm: TheFarm, raw: ShowsRaw, job: Number) -> JobView:
    """A job with its attempts, facts and files."""
    return job_view(farm, job, raw=raw)


@job_router.get("/api/jobs/{job}/log", response_class=PlainTextResponse)
def get_log(_: MayReadLogs, farm: TheFarm, job: Number) -> str:
    """The build's and pytest's output, also while the job runs. Off loopback, this needs the role logs."""
    return job_log(farm, job)


@job_router.get(
    "/api/jobs/{job}/files/{file}",
    response_class=Response,
    responses={200: {"content": {_BYTES: {}}}},
)
def get_file(_: MayReadLogs, farm: TheFarm, job: Number, file: Number) -> Response:
    """A raw report, log or event log, byte for byte. Off loopback, this needs the role logs."""
    artifact, content = job_file(farm, job, file)
    # Always a download: a browser would run the scripts in an XML report that it displayed.
    name = quote(artifact.name.rpartition("/")[2].removesuffix(".gz"), safe="")
    return Response(content, media_type=_BYTES, headers={"Content-Disposition": f"attachment; filename*=UTF-8''{name}"})


@job_router.get("/jobs/{job}", include_in_schema=False)
def job_page(request: Request, raw: ShowsRaw, view: Annotated[JobView, Depends(get_job)]) -> HTMLResponse:
    return render(request, "job.html", view=view, raw=raw)
