"""The pages that show one view each, and their JSON twins."""

from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Annotated, TypeVar

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse, RedirectResponse

from dashboard.access import TheFarm
from dashboard.auth import ShowsRaw
from dashboard.rendering import link, render
from orchestrator.model.errors import NotFound
from orchestrator.service.views import (
    comparison,
    coverage,
    environments,
    finding,
    grids,
    hosts,
    news,
    overview,
    problems,
    results,
    skips,
    triage,
)
from orchestrator.service.views.bug_report import bug_report
from orchestrator.service.views.parts import Paged, View
from orchestrator.service.views.scope import BranchScope, Scope

Shows = TypeVar("Shows", bound=Callable[..., View])
router = APIRouter(tags=["Twins of the pages"])


def page(path: str, template: str, twin: str | None = None) -> Callable[[Shows], Shows]:
    """Both routes call the same function, so a page and its twin can't disagree."""

    def register(view_of: Shows) -> Shows:
        def rendered(request: Request, view: Annotated[View, Depends(view_of)]) -> HTMLResponse:
            return render(request, template, view=view)

        router.add_api_route(twin or f"/api{path}", view_of)
        router.add_api_route(path, rendered, include_in_schema=False)
        return view_of

    return register


@page("/", "overview.html", twin="/api/overview")
def get_overview(farm: TheFarm, query: Annotated[BranchScope, Query()]) -> overview.OverviewView:
    """What is new, fixed and still open on a branch, its sweeps, and the matrix of suites and environments."""
    return overview.overview_view(farm, query)


@page("/findings", "findings.html")
def list_findings(farm: TheFarm, query: Annotated[problems.FindingsQuery, Query()]) -> problems.FindingsView:
    """Findings, folded into problems."""
    return problems.findings_view(farm, query)


@page("/findings/{key}", "finding.html")
def get_finding(
    farm: TheFarm, raw: ShowsRaw, key: str, query: Annotated[finding.FindingQuery, Query()]
) -> finding.FindingView:
    """One problem or finding: its tests, evidence and commands. Off loopback, its tracebacks need the role logs."""
    return finding.finding_view(farm, key, query, raw=raw)


@page("/waivers", "waivers.html")
def list_waivers(farm: TheFarm, query: Annotated[triage.WaiversQuery, Query()]) -> triage.WaiversView:
    """The waivers of waivers.toml and of the database, with their expiry and what they cover."""
    return triage.waivers_view(farm, query)


@page("/activity", "activity.html")
def list_activity(farm: TheFarm, query: Annotated[Paged, Query()]) -> triage.ActivityView:
    """Who did what, when and why."""
    return triage.activity_view(farm, query)


@page("/lost", "lost.html")
def list_lost(farm: TheFarm, query: Annotated[news.LostQuery, Query()]) -> news.LostView:
    """The tests that open problems have cost, as the overview's matrix counts them."""
    return news.lost_view(farm, query)


@router.get("/api/findings/{key}/report", response_class=PlainTextResponse)
def get_bug_report(farm: TheFarm, key: str, query: Annotated[Scope, Query()]) -> str:
    """A bug report in Markdown, as `farm issue` prints it."""
    return bug_report(farm, key, query)


@router.get("/api/tests")
def list_tests(farm: TheFarm, query: Annotated[results.TestsQuery, Query()]) -> results.TestsView:
    """The results of the jobs in scope, by outcome, reason or text."""
    return results.tests_view(farm, query)


@router.get("/tests", include_in_schema=False)
def search(request: Request, farm: TheFarm, query: Annotated[results.TestsQuery, Query()]) -> Response:
    """The search box also takes a finding's key. One that names no finding may be part of a test's id."""
    if finding.is_key(key := query.q.strip().lower()):
        with suppress(NotFound):
            found = finding.locate_finding(farm, key, query.branch)
            return RedirectResponse(link(f"/findings/{key}", branch=found.branch, run=found.run), HTTPStatus.SEE_OTHER)
    return render(request, "tests.html", view=list_tests(farm, query))


@page("/history", "history.html")
def get_history(farm: TheFarm, raw: ShowsRaw, query: Annotated[results.HistoryQuery, Query()]) -> results.HistoryView:
    """One test through time. Off loopback, its traceback needs the role logs."""
    return results.history_view(farm, query, raw=raw)


@page("/compare", "compare.html")
def compare(farm: TheFarm, query: Annotated[comparison.ComparisonQuery, Query()]) -> comparison.ComparisonView:
    """Two runs or environments: each test whose outcome differs, and the facts that do."""
    return comparison.comparison_view(farm, query)


@page("/grid/environments", "grid.html")
def get_environment_grid(farm: TheFarm, query: Annotated[grids.EnvironmentGridQuery, Query()]) -> grids.GridView:
    """One suite's tests by environments, folded by file."""
    return grids.environment_grid(farm, query)


@page("/grid/runs", "grid.html")
def get_run_grid(farm: TheFarm, query: Annotated[grids.RunGridQuery, Query()]) -> grids.GridView:
    """One suite's tests in one environment by runs, folded by file."""
    return grids.run_grid(farm, query)


@page("/skips", "skips.html")
def list_skips(farm: TheFarm, query: Annotated[skips.SkipsQuery, Query()]) -> skips.SkipsView:
    """Skip reasons, ranked, with their verdicts; and the skips that a challenge found stale."""
    return skips.skips_view(farm, query)


@page("/coverage", "coverage.html")
def get_coverage(farm: TheFarm, query: Annotated[coverage.CoverageQuery, Query()]) -> coverage.CoverageView:
    """One suite's checks and tests that ran in no environment."""
    return coverage.coverage_view(farm, query)


@page("/toolkits", "toolkits.html")
def list_toolkits(farm: TheFarm, query: Annotated[Scope, Query()]) -> environments.ToolkitsView:
    """Each environment's libraries, with their versions and the routes by which they were found."""
    return environments.toolkits_view(farm, query)


@page("/trends", "trends.html")
def list_trends(farm: TheFarm, query: Annotated[environments.TrendsQuery, Query()]) -> environments.TrendsView:
    """Each environment's counts over time."""
    return environments.trends_view(farm, query)


@page("/hosts", "hosts.html")
def list_hosts(farm: TheFarm) -> hosts.HostsView:
    """Each host and GPU as last seen, what it runs, what waits and why, and when the runs should end."""
    return hosts.hosts_view(farm)


@router.get("/docs", include_in_schema=False)
def docs(request: Request) -> HTMLResponse:
    return render(request, "docs.html", api=request.app.openapi(), twin="/openapi.json")
