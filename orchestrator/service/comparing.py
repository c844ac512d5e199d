"""Compares two runs, or two environments of one."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from orchestrator.audit.transitions import compare
from orchestrator.dispatch.context import Farm
from orchestrator.model.comparisons import Diff, JobDiff
from orchestrator.model.errors import BadInput
from orchestrator.model.findings import RunRef
from orchestrator.model.records import Job
from orchestrator.model.value import FORMAT_VERSION
from orchestrator.service.audit_documents import job_reference, run_reference
from orchestrator.service.documents import Document
from orchestrator.service.refreshing import audit_changes
from orchestrator.service.subjects import Subjects
from orchestrator.store import outcomes, runs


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


def diff_document(diff: Diff) -> Document:
    return {
        "format": FORMAT_VERSION,
        "before": run_reference(RunRef.of(diff.before)),
        "after": run_reference(RunRef.of(diff.after)),
        "jobs": list(map(_job_diff, diff.jobs)),
        "unpaired": [job_reference(job) | {"run": job.run_id} for job in diff.unpaired],
    }


def _compare(subjects: Subjects, old: Job, new: Job) -> JobDiff:
    """Most jobs of a night are like those of the last, and then their results needn't be read."""
    unchanged = outcomes.count_if_alike(subjects.connection, old.id, new.id)
    if unchanged is None:
        return compare(subjects.load(old), subjects.load(new))
    return replace(compare(subjects.load(old, ()), subjects.load(new, ())), unchanged=unchanged)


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


def _job_diff(diff: JobDiff) -> Document:
    return {
        "before": job_reference(diff.before),
        "after": job_reference(diff.after),
        "transitions": list(map(asdict, diff.transitions)),
        "differences": list(map(asdict, diff.differences)),
        "moved_from": diff.moves,
        "unchanged": diff.unchanged,
    }
