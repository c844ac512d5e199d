"""The tests behind a number: a scope's results, filtered and paged."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from orchestrator.audit.reasons import shapes_of
from orchestrator.dispatch.context import Farm
from orchestrator.model.known_failures import why_by_test
from orchestrator.model.records import Job
from orchestrator.model.results import FAILING, Outcome, Result
from orchestrator.service.known_failures import KnownFailures
from orchestrator.service.views.parts import PAGE_SIZE, JobBrief, Paging, Searched, View, job_briefs
from orchestrator.service.views.scopes import Scope, Scoped, jobs_in
from orchestrator.store import outcomes
from orchestrator.store.database import Connection

NO_REASON = "(no reason given)"


class TestsQuery(Scope, Searched):
    outcome: Outcome | Literal["failing"] | None = None
    """`failing` is failed, error, crashed and timeout."""
    reason: str | None = None
    """As the list of skip reasons spells it."""

    @property
    def outcomes(self) -> frozenset[Outcome]:
        return FAILING if self.outcome == "failing" else frozenset([self.outcome] if self.outcome else Outcome)


@dataclass(frozen=True)
class Listed:
    job: int
    id: str
    outcome: Outcome
    reason: str | None
    duration: float
    collector: bool
    known: str | None
    """Why it fails, where it is a known failure."""


@dataclass(frozen=True)
class TestsView(View):
    scope: Scoped
    jobs: list[JobBrief]
    tests: list[Listed]
    """By job, then by id."""
    paging: Paging


def tests_view(farm: Farm, query: TestsQuery) -> TestsView:
    start, end = (query.page - 1) * PAGE_SIZE, query.page * PAGE_SIZE
    listed: list[Listed] = []
    total = 0
    with farm.database.read() as connection:
        scoped, chosen = jobs_in(connection, query)
        known = KnownFailures(farm, connection)
        for job in chosen:
            count = sum(job.counts.get(outcome, 0) for outcome in query.outcomes)
            # A job's stored counts say whether it reaches this page, unless text has to be matched.
            if count and (query.q or query.reason or (total < end and start < total + count)):
                found = list(_matching(connection, job, query))
                count = len(found)
                shown = found[max(start - total, 0) : max(end - total, 0)]
                whys = why_by_test(known.to_show(job) if any(it.outcome in FAILING for it in shown) else ())
                listed += (_listed(job, result, whys.get(result.id)) for result in shown)
            total += count
        paging = Paging(query.page, PAGE_SIZE, end < total, total)
        return TestsView(scoped, job_briefs(connection, chosen), listed, paging)


def _matching(connection: Connection, job: Job, query: TestsQuery) -> Iterator[Result]:
    found = outcomes.results_having(connection, job.id, query.outcomes)
    shapes = shapes_of(found) if query.reason else {}
    for result in found:
        if query.reason in (None, shapes.get(result.id) or NO_REASON) and query.finds(result.id, result.reason):
            yield result


def _listed(job: Job, result: Result, known: str | None) -> Listed:
    return Listed(job.id, result.id, result.outcome, result.reason, result.duration, result.collector, known)
