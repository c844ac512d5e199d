"""Each environment's counts over time."""

from dataclasses import dataclass

from pydantic import Field

from orchestrator.dispatch.context import Farm
from orchestrator.service.views.parts import Paged, Paging, View, page_of
from orchestrator.service.views.scopes import BranchScope, Scoped, lines_in
from orchestrator.store import timelines
from orchestrator.store.timelines import Point

SERIES_ON_A_PAGE = 12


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
        scoped, lines = lines_in(connection, query, length=1)
        shown, paging = page_of(lines, query.page, SERIES_ON_A_PAGE)
        points = [timelines.timeline(connection, line.series_id, scoped.branch, query.runs) for line in shown]
    trends = [Trend(line.suite, line.environment, its[::-1]) for line, its in zip(shown, points, strict=True)]
    return TrendsView(scoped, trends, paging)
