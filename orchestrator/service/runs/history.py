"""After a run, stores what git knows of its sources, so that audits and pages never have to ask."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from orchestrator.audit.changes import revisions_of, span_between
from orchestrator.dispatch.dispatcher import Watcher
from orchestrator.environments.sources.history import history_of
from orchestrator.model.errors import BadInput, Unavailable
from orchestrator.model.job import JobSpec, Source
from orchestrator.model.records import Job, Run
from orchestrator.service.farm import Farm
from orchestrator.service.findings.refresh import refresh_audits
from orchestrator.store import audits, jobs, origins
from pytest_cuda_farm.source.git import ask, read_log
from pytest_cuda_farm.source.origin import read_codeowners


def record_history(farm: Farm, run: Run, watcher: Watcher) -> None:
    """A local checkout is read at once. A suite's repository is fetched only when a finding needs its commits."""
    with farm.database.read() as connection:
        tested = [
            (job, spec, lock.source)
            for job in jobs.jobs_of(connection, run.id)
            if (spec := jobs.spec_of(connection, job.id)) and (lock := jobs.lock_of(connection, job.id)) and lock.source
        ]
    if not tested:
        return
    for source in dict.fromkeys(source for _, _, source in tested):
        _record_source(farm, source, [job for job, _, its_source in tested if its_source == source])
    # Whoever reads the audit is told of a bad suite file.
    with suppress(BadInput):
        refresh_audits(farm)
    wanted = {it: (spec, source) for job, spec, source in tested for it in _unknown_spans(farm, job)}
    for revisions, (spec, source) in wanted.items():
        if not (watcher.stop() or watcher.detach()):
            _fetch(farm, spec, source, revisions, watcher)


def _record_source(farm: Farm, source: Source, its_jobs: Sequence[Job]) -> None:
    root = source.checkout and source.checkout.root
    commits = read_log(root, source.revision) if root and source.revision else []
    # The source may be a folder within its repository.
    top = Path((root and ask(root, "rev-parse", "--show-toplevel")) or source.folder)
    codeowners = read_codeowners(top, its_jobs[0].origin.forge)
    with farm.database.write() as connection:
        origins.put_commits(connection, commits)
        if codeowners:
            key = origins.put_codeowners(connection, codeowners)
            for job in (job for job in its_jobs if not job.origin.codeowners):
                origins.put_origin(connection, job.id, job.origin.model_copy(update={"codeowners": key}))


def _unknown_spans(farm: Farm, job: Job) -> set[tuple[str, str]]:
    """Of the findings that this job is the first to show, so that one that can't be had isn't asked for nightly."""
    with farm.database.read() as connection:
        audit = audits.audit_of(connection, job.id)
        findings = audit.findings if audit else []
        new = (it for it in findings if it.evidence.first_run and it.evidence.first_run.id == job.run_id)
        wanted = set(filter(None, map(revisions_of, new)))
        return {it for it in wanted if not span_between(*it, lambda id: origins.commit_named(connection, id)).complete}


def _fetch(farm: Farm, spec: JobSpec, source: Source, revisions: tuple[str, str], watcher: Watcher) -> None:
    """Where git can't tell, the finding says that its commits are unknown."""
    with suppress(Unavailable):
        if not (history := history_of(spec.suite, source, farm.config.home)):
            return
        # The newer first: the older may have been lost to a forced push.
        for revision in reversed(revisions):
            history.fetch([revision], watcher.say)
            commits = read_log(history.folder, revision)
            with farm.database.write() as connection:
                origins.put_commits(connection, commits)
