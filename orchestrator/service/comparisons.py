"""Compares runs and environments, follows one test through time, and finds what a run's matrix covers."""

from collections.abc import Sequence

from orchestrator.audit.baselines.inheritance import combined
from orchestrator.audit.comparison import compare, transitions_of
from orchestrator.audit.context import Subject
from orchestrator.audit.coverage import suite_coverage
from orchestrator.audit.facts import differences
from orchestrator.model.audits import Appearance, Coverage, Diff, History, JobDiff, SuiteCoverage
from orchestrator.model.baselines import Pasts
from orchestrator.model.errors import BadInput, NotFound
from orchestrator.model.job import Status
from orchestrator.model.records import Job, Run
from orchestrator.model.results import Result
from orchestrator.service.farm import Farm
from orchestrator.service.findings.refresh import Subjects, audit_changes, flat_facts_of, refresh_audits
from orchestrator.service.lookup import find_jobs
from orchestrator.store import audits, outcomes, runs
from orchestrator.store.database import Connection
from pytest_cuda_farm.nodeids import collector_hiding, collectors_over

DEFAULT_RUNS = 20
MAX_MATCHES_NAMED = 5
MAX_PART_LENGTH = 10_000


def diff_jobs(farm: Farm, before: Sequence[Job], after: Sequence[Job]) -> Diff:
    """Each side is some jobs of one run. They pair by suite and environment, or by suite where each side has one."""
    pairs = [(job, other) for job in before if (other := _counterpart(job, before, after))]
    if not pairs:
        raise BadInput("the two sides have no suite and environment in common; `farm show` lists a run's jobs")
    paired = {job.id for pair in pairs for job in pair}
    audit_changes(farm)
    with farm.database.read() as connection:
        subjects = Subjects(farm, connection)
        return Diff(
            before=runs.get_run(connection, before[0].run_id),
            after=runs.get_run(connection, after[0].run_id),
            jobs=[_compare(subjects, old, new) for old, new in pairs],
            unpaired=[job for job in (*before, *after) if job.id not in paired],
        )


def _compare(subjects: Subjects, old: Job, new: Job) -> JobDiff:
    """Most jobs have the tests of the night before. Then none has moved, and few results need to be read."""
    connection = subjects.connection
    sides = outcomes.differing_results(connection, old, new)
    if sides is None:
        return compare(subjects.load(old), subjects.load(new))
    earlier, later = ({result.id: result for result in side} for side in sides)
    transitions, _ = transitions_of(earlier, later)
    unchanged = sum(new.counts.values()) - sum(len(it.tests) for it in transitions)
    changes = differences(flat_facts_of(connection, old), flat_facts_of(connection, new))
    return JobDiff(old, new, transitions, changes, {}, unchanged)


def _counterpart(job: Job, before: Sequence[Job], after: Sequence[Job]) -> Job | None:
    alike = [other for other in after if other.suite == job.suite]
    if len(alike) == 1 and sum(other.suite == job.suite for other in before) == 1:
        return alike[0]
    if same := next((other for other in alike if other.series_id == job.series_id), None):
        return same
    # Across a change of driver: the one job of the family on each side that has no counterpart.
    old, new = (
        [
            it
            for it in side
            if (it.suite, it.environment.family) == (job.suite, job.environment.family)
            and all(it.series_id != other.series_id for other in opposite)
        ]
        for side, opposite in ((before, after), (after, before))
    )
    return new[0] if len(old) == len(new) == 1 else None


def find_test(farm: Farm, part: str, suite: str | None = None) -> tuple[str, str]:
    """The suite and id of the one test that has this id, this name, or this text in its id."""
    refresh_audits(farm)
    with farm.database.read() as connection:
        searchable = part.isprintable() and len(part) <= MAX_PART_LENGTH
        containing = outcomes.tests_matching(connection, part, suite) if searchable else []
        if not containing:
            raise NotFound(f"no test id holds {part!r:.200}; `farm show --tests` lists a run's tests")
        found = [match for match in containing if match[1].endswith(f"::{part}")] or containing
        first_suite, first_id = found[0]
        aliases = outcomes.aliases_of(connection, first_suite, first_id)
    if all(its_suite == first_suite and test in aliases for its_suite, test in found):
        return first_suite, first_id
    named = ", ".join(f"{test} ({its_suite})" for its_suite, test in found[:MAX_MATCHES_NAMED])
    raise BadInput(f"{len(found):,} tests match {part!r:.200}; give more of the id, or --suite. The first: {named}")


def history_of(
    farm: Farm,
    suite: str,
    test: str,
    *,
    environment: str | None = None,
    branch: str | None = None,
    limit: int = DEFAULT_RUNS,
) -> History:
    """In the last `limit` runs of its suite."""
    audit_changes(farm)
    with farm.database.read() as connection:
        ids = outcomes.aliases_of(connection, suite, test)
        if not ids:
            raise NotFound(f"no test {test!r:.200} in {suite!r:.200}")
        wanted = outcomes.interned(connection, suite, {*ids, *(over for each in ids for over in collectors_over(each))})
        recent = outcomes.recent_jobs(connection, suite, environment=environment, branch=branch, runs=limit)
        its_runs = runs.runs_by_id(connection, [job.run_id for job in recent])
        found = outcomes.results_among(connection, [job.id for job in recent], wanted)
    return History(
        suite, ids, [Appearance(its_runs[job.run_id], job, _result_or_collector(ids, found[job.id])) for job in recent]
    )


def _result_or_collector(ids: Sequence[str], found: Sequence[Result]) -> Result | None:
    collectors = {result.id: result for result in found if result.collector}
    own = (result for test in ids for result in found if result.id == test)
    hiding = (collector for test in ids if (collector := collector_hiding(test, collectors)))
    return next(own, None) or next(hiding, None)


def coverage_of(farm: Farm, run: Run, suite: str | None = None) -> Coverage:
    jobs = find_jobs(farm, run, suite)
    refresh_audits(farm)
    with farm.database.read() as connection:
        subjects = Subjects(farm, connection)
        found = [coverage_among(subjects, jobs, name) for name in dict.fromkeys(job.suite for job in jobs)]
    not_full = [job for job in jobs if job.partial or job.status is not Status.COMPLETE]
    return Coverage(run, list(filter(None, found)), not_full)


def coverage_among(subjects: Subjects, jobs: Sequence[Job], suite: str) -> SuiteCoverage | None:
    """None where none of the suite's jobs has results that count."""
    loaded = (subjects.load(job) for job in jobs if job.suite == suite)
    usable = [subject for subject in loaded if subject.is_history]
    return suite_coverage(usable, [pasts_of(subjects.connection, it) for it in usable]) if usable else None


def pasts_of(connection: Connection, subject: Subject) -> Pasts:
    """What its audit knew of the tests that didn't pass in it."""
    return combined(audits.inheritance_of(connection, subject.job.id), subject)
