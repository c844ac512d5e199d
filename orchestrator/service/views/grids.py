"""Tests by environments, and tests by runs, folded by file."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pydantic import Field

from orchestrator.model.job import Status
from orchestrator.model.records import Job
from orchestrator.model.results import Outcome
from orchestrator.service.farm import Farm
from orchestrator.service.views.parts import MAX_PAGE, JobBrief, Paging, Searched, View, job_briefs, page_of
from orchestrator.service.views.scope import BranchScope, Scope, Scoped, jobs_in, timelines_in
from orchestrator.store import jobs, lineage
from orchestrator.store.database import Connection
from orchestrator.store.outcomes import node_ids, outcomes_by_test
from pytest_cuda_farm.nodeids import collectors_over, file_of

ROWS_ON_A_PAGE = 200
UNFOLDED_UP_TO = 150
"""With so few tests, files only get in the way."""

Outcomes = tuple[Outcome | None, ...]


class GridQuery(Searched):
    differences: bool = False
    """Only the tests whose outcome isn't the same in every column."""
    file: str | None = None
    """Only this file, unfolded."""


class EnvironmentGridQuery(Scope, GridQuery):
    pass


class RunGridQuery(BranchScope, GridQuery):
    runs: int = Field(14, ge=1, le=60)
    """How many columns."""
    older: int = Field(0, ge=0, le=MAX_PAGE)
    """How many of the newest runs to pass over."""


@dataclass(frozen=True)
class FileRow:
    file: str
    tests: int
    counts: list[dict[str, int]]
    """For each column, by outcome, or `absent`."""
    differs: bool


@dataclass(frozen=True)
class TestRow:
    file: str
    id: str
    outcomes: Outcomes
    """For each column; null where it is absent. A test under a skipped or failed collector has that outcome."""
    differs: bool


@dataclass(frozen=True)
class GridView(View):
    scope: Scoped
    columns: list[JobBrief]
    tests: int
    rows: list[FileRow | TestRow]
    """Each file, followed by its tests where it is unfolded."""
    paging: Paging
    differences: bool
    newer: int | None = None
    """The value of `older` that shows the runs after these, if there are any."""
    older: int | None = None


def environment_grid(farm: Farm, query: EnvironmentGridQuery) -> GridView:
    with farm.database.read() as connection:
        scoped, chosen = jobs_in(connection, query)
        suite = chosen[0].suite if chosen else scoped.suite
        return _grid(connection, replace(scoped, suite=suite), [job for job in chosen if job.suite == suite], query)


def run_grid(farm: Farm, query: RunGridQuery) -> GridView:
    """The newest run is the first column."""
    with farm.database.read() as connection:
        scoped, timelines = timelines_in(connection, query, length=1)
        if not timelines:
            return _grid(connection, scoped, [], query)
        timeline = timelines[0]
        points = lineage.timeline(connection, timeline.series_id, scoped.branch, query.runs + 1, query.older)
        columns = [jobs.get_job(connection, point.job) for point in points[: query.runs]]
        grid = _grid(
            connection, replace(scoped, suite=timeline.suite, environment=timeline.environment), columns, query
        )
    newer = max(query.older - query.runs, 0) if query.older else None
    return replace(grid, newer=newer, older=query.older + query.runs if len(points) > query.runs else None)


def _grid(connection: Connection, scoped: Scoped, columns: Sequence[Job], query: GridQuery) -> GridView:
    full = tuple(job.status is Status.COMPLETE and not job.partial for job in columns)
    table = _table(connection, columns)
    differing = {outcomes: _differs(outcomes, full) for outcomes in set(table.values())}
    files: dict[str, list[TestRow]] = {}
    for test, outcomes in table.items():
        row = TestRow(file_of(test), test, outcomes, differing[outcomes])
        if query.file in (None, row.file) and (row.differs or not query.differences) and query.finds(test):
            files.setdefault(row.file, []).append(row)
    tests = sum(map(len, files.values()))
    unfolded = query.file is not None or tests <= UNFOLDED_UP_TO
    rows, paging = page_of(list(_rows(files, unfolded)), query.page, ROWS_ON_A_PAGE)
    return GridView(scoped, job_briefs(connection, columns), tests, rows, paging, query.differences)


def _table(connection: Connection, columns: Sequence[Job]) -> dict[str, Outcomes]:
    """A collector gives way to the tests that it hides, where another column names them."""
    loaded = [outcomes_by_test(connection, job.id) for job in columns]
    names = node_ids(connection, set().union(*(column for column, _ in loaded)))
    replaced = set()
    for column, collector_ids in loaded:
        collectors = {names[test_id]: test_id for test_id in collector_ids}
        for test_id in names.keys() - column.keys() if collectors else ():
            if hiding := next((collectors[it] for it in collectors_over(names[test_id]) if it in collectors), None):
                column[test_id] = column[hiding]
                replaced.add(hiding)
    for test_id in replaced:
        del names[test_id]
    across = zip(*(map(column.get, names) for column, _ in loaded), strict=True)
    return dict(zip(names.values(), across, strict=True))


def _differs(outcomes: Outcomes, full: Sequence[bool]) -> bool:
    """Being absent from a narrowed or incomplete job is no difference."""
    return len({outcome for outcome, is_full in zip(outcomes, full, strict=True) if outcome or is_full}) > 1


def _rows(files: dict[str, list[TestRow]], unfolded: bool) -> Iterator[FileRow | TestRow]:
    for file, tests in files.items():
        counts: list[dict[str, int]] = [{} for _ in tests[0].outcomes]
        for outcomes, times in Counter(test.outcomes for test in tests).items():
            for tally, outcome in zip(counts, outcomes, strict=True):
                tally[outcome or "absent"] = tally.get(outcome or "absent", 0) + times
        yield FileRow(file, len(tests), counts, any(test.differs for test in tests))
        yield from tests if unfolded else ()
