"""One suite's checks and tests that ran in no environment."""

from collections import Counter
from dataclasses import dataclass, field, replace

from orchestrator.model.audits import GapKind, IdleCheck, IdleKind
from orchestrator.model.job import Status
from orchestrator.service.comparisons import coverage_among
from orchestrator.service.farm import Farm
from orchestrator.service.findings.refresh import Subjects, audit_changes
from orchestrator.service.views.parts import PAGE_SIZE, Paging, Searched, View, page_of
from orchestrator.service.views.scope import Scope, Scoped, jobs_in

GAPS_SHOWN = 50
TESTS_OF_A_GAP = 10


class CoverageQuery(Scope, Searched):
    kind: IdleKind | None = None


@dataclass(frozen=True)
class GapBrief:
    kind: GapKind
    title: str
    count: int
    tests: tuple[str, ...]
    """The first few."""


@dataclass(frozen=True)
class CoverageView(View):
    scope: Scoped
    """Of the first suite, where none was chosen."""
    checks: list[IdleCheck]
    paging: Paging
    total_checks: int | None = None
    """Null where no job recorded work."""
    idle_checks: dict[IdleKind, int] = field(default_factory=dict)
    """Whatever the search."""
    executed: int = 0
    never_executed: int = 0
    """As the audit counts them: without those that are broken or inapplicable."""
    total_tests: int = 0
    gaps: list[GapBrief] = field(default_factory=list)
    gap_count: int = 0
    not_full: int = 0
    """How many of the jobs are narrowed or incomplete, so that their environments may run more."""


def coverage_view(farm: Farm, query: CoverageQuery) -> CoverageView:
    audit_changes(farm)
    with farm.database.read() as connection:
        scoped, chosen = jobs_in(connection, query)
        suite = query.suite or min((job.suite for job in chosen), default=None)
        found = coverage_among(Subjects(farm, connection), chosen, suite) if suite else None
    scoped = replace(scoped, suite=suite)
    idle = found.checks.idle if found and found.checks else []
    wanted = [it for it in idle if query.kind in (None, it.kind) and query.finds(it.file, it.function, it.text)]
    view = CoverageView(scoped, *page_of(wanted, query.page, PAGE_SIZE))
    if found is None:
        return view
    gaps = [gap for gap in found.gaps if query.finds(gap.title, *gap.tests)]
    return replace(
        view,
        total_checks=found.checks.total if found.checks else None,
        idle_checks=dict(Counter(it.kind for it in idle)),
        executed=found.executed,
        never_executed=found.never_executed,
        total_tests=found.total,
        gaps=[GapBrief(it.kind, it.title, len(it.tests), it.tests[:TESTS_OF_A_GAP]) for it in gaps[:GAPS_SHOWN]],
        gap_count=len(gaps),
        not_full=sum(job.partial or job.status is not Status.COMPLETE for job in chosen if job.suite == suite),
    )
