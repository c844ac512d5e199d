"""What a run's matrix covers."""

from dataclasses import asdict

from orchestrator.audit.coverage import suite_coverage
from orchestrator.audit.inheriting import combined
from orchestrator.audit.subject import Subject
from orchestrator.dispatch.context import Farm
from orchestrator.model.coverage import Coverage, SuiteCoverage
from orchestrator.model.findings import RunRef
from orchestrator.model.job import Status
from orchestrator.model.records import Run
from orchestrator.model.value import FORMAT_VERSION
from orchestrator.service.audit_documents import job_reference, run_reference
from orchestrator.service.browsing import find_jobs
from orchestrator.service.documents import Document
from orchestrator.service.refreshing import refresh_audits
from orchestrator.service.subjects import Subjects
from orchestrator.store import audits
from orchestrator.store.database import Connection


def coverage_of(farm: Farm, run: Run, suite: str | None = None) -> Coverage:
    jobs = find_jobs(farm, run, suite)
    refresh_audits(farm)
    suites = []
    with farm.database.read() as connection:
        subjects = Subjects(farm, connection)
        for name in dict.fromkeys(job.suite for job in jobs):
            loaded = [subjects.load(job) for job in jobs if job.suite == name]
            if usable := [subject for subject in loaded if subject.is_history]:
                suites.append(suite_coverage(usable, _remembered(connection, usable)))
    return Coverage(run, suites, [job for job in jobs if job.partial or job.status is not Status.COMPLETE])


def coverage_document(coverage: Coverage) -> Document:
    return {
        "format": FORMAT_VERSION,
        "run": run_reference(RunRef.of(coverage.run)),
        "suites": list(map(_suite, coverage.suites)),
        "not_full": list(map(job_reference, coverage.not_full)),
    }


def _remembered(connection: Connection, subjects: list[Subject]) -> set[str]:
    hiding = (subject for subject in subjects if subject.collectors)
    every = (combined(audits.inheritance_of(connection, subject.job.id), subject) for subject in hiding)
    return {test for pasts in every for test, past in pasts.items() if not past.gone}


def _suite(suite: SuiteCoverage) -> Document:
    return asdict(suite) | {"never_executed": suite.never_executed}
