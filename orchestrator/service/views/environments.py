"""Each environment's toolkit as the probe found it, and its counts over time."""

from dataclasses import dataclass

from pydantic import Field

from orchestrator.model.facts import Facts, GpuFacts, LibraryFacts
from orchestrator.service.farm import Farm
from orchestrator.service.views.parts import JobBrief, Paged, Paging, View, job_briefs, page_of
from orchestrator.service.views.scope import BranchScope, Scope, Scoped, jobs_in, timelines_in
from orchestrator.store import jobs, lineage
from orchestrator.store.lineage import Point

SERIES_ON_A_PAGE = 12


@dataclass(frozen=True)
class ProbedToolkit:
    jobs: list[JobBrief]
    """Those of one environment whose probes agree."""
    driver: str | None
    driver_cuda: str | None
    gpus: list[GpuFacts] | None
    """Null where they are unknown."""
    libraries: dict[str, LibraryFacts | None]
    """A missing library is unknown; one that is null is absent."""


@dataclass(frozen=True)
class ToolkitsView(View):
    scope: Scoped
    libraries: list[str]
    toolkits: list[ProbedToolkit]


def toolkits_view(farm: Farm, scope: Scope) -> ToolkitsView:
    alike: dict[tuple[str, str], ProbedToolkit] = {}
    with farm.database.read() as connection:
        scoped, chosen = jobs_in(connection, scope)
        for brief in job_briefs(connection, chosen):
            facts = jobs.facts_of(connection, brief.id)
            found = ProbedToolkit(
                [], facts.get("driver"), facts.get("driver_cuda"), facts.get("gpus"), facts.get("libraries", {})
            )
            alike.setdefault((brief.environment, _signature(facts)), found).jobs.append(brief)
    toolkits = [alike[key] for key in sorted(alike)]
    return ToolkitsView(scoped, list(dict.fromkeys(name for it in toolkits for name in it.libraries)), toolkits)


def _signature(facts: Facts) -> str:
    """Without paths and UUIDs, which differ from suite to suite."""
    libraries = [
        (name, it and (it.get("version"), it.get("found_via"))) for name, it in facts.get("libraries", {}).items()
    ]
    return repr((facts.get("driver"), [gpu.get("name") for gpu in facts.get("gpus", [])], libraries))


class TrendsQuery(BranchScope, Paged):
    runs: int = Field(30, ge=2, le=365)
    """How far to look back."""


@dataclass(frozen=True)
class Trend:
    suite: str
    environment: str
    points: list[Point]
    """Oldest first."""


@dataclass(frozen=True)
class TrendsView(View):
    scope: Scoped
    trends: list[Trend]
    paging: Paging


def trends_view(farm: Farm, query: TrendsQuery) -> TrendsView:
    with farm.database.read() as connection:
        scoped, timelines = timelines_in(connection, query, length=1)
        shown, paging = page_of(timelines, query.page, SERIES_ON_A_PAGE)
        points = [lineage.timeline(connection, timeline.series_id, scoped.branch, query.runs) for timeline in shown]
    trends = [
        Trend(timeline.suite, timeline.environment, its[::-1]) for timeline, its in zip(shown, points, strict=True)
    ]
    return TrendsView(scoped, trends, paging)
