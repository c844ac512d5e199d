"""Keeps stored audits up to date: each job is audited once, from what its predecessors remember."""

from collections.abc import Collection, Sequence
from functools import cache, partial

from orchestrator.audit.examining import examine
from orchestrator.audit.inheriting import follow_moves, with_resets, worth_storing
from orchestrator.audit.keys import Rekeying
from orchestrator.audit.subject import Subject
from orchestrator.dispatch.context import Farm
from orchestrator.model.baselines import Acceptance, FlatFacts, Inheritance, Pasts
from orchestrator.model.findings import RunRef
from orchestrator.model.job import ACTIVE
from orchestrator.model.records import Job, RunKind
from orchestrator.service.subjects import Subjects, source_key, store_definitions
from orchestrator.store import audits, jobs, lineage, runs
from orchestrator.store.audits import StoredAudit
from orchestrator.store.database import Connection

RULES_VERSION = 3
"""Raise it when a rule or a claim improves: stored audits are then computed again.

Until their turn comes, pages show them and new jobs inherit from them, so they have to stay readable.
"""


def refresh_audits(farm: Farm) -> None:
    """Audits every ended job whose results, predecessors, acceptances or rules have changed. One query if none has.

    Any process may call it at any time. Jobs go oldest first, so a predecessor's audit is never stale when it is used.
    """
    while audit_next(farm, RULES_VERSION):
        pass


def audit_changes(farm: Farm) -> None:
    """Leaves out the jobs that only the rules have changed for, since those can be years' worth."""
    while audit_next(farm, lineage.OUTDATED):
        pass


def audit_next(farm: Farm, version: int) -> bool:
    """Whether anything was due. An audit by the rules of `version` or later is good enough."""
    with farm.database.read() as connection:
        due = _next_due(connection, version)
    if due:
        store_definitions(farm, due)
        with farm.database.write() as connection:
            if _next_due(connection, version) == due:
                _audit_together(Subjects(farm, connection), due)
    return bool(due)


def has_outdated_audits(farm: Farm) -> bool:
    with farm.database.read() as connection:
        return lineage.has_outdated_job(connection, RULES_VERSION)


def rebuild_audits(farm: Farm) -> None:
    with farm.database.write() as connection:
        lineage.mark_all_outdated(connection)
    refresh_audits(farm)


def facts_in_line(subjects: Subjects, series_id: int, run: RunRef) -> FlatFacts:
    """Those of the series' job in that run, or of the job on another driver that stood in for it."""
    return subjects.facts_at(lineage.series_in_run(subjects.connection, series_id, run.id) or series_id, run)


def acceptances_for(connection: Connection, job: Job, keys: Collection[str] | None = None) -> list[Acceptance]:
    """Those of its series, and those that the series took over from other drivers. Without `keys`, all."""

    def of(series_id: int, name: str) -> list[Acceptance]:
        if keys is None:
            return audits.acceptances_of(connection, series_id)
        return audits.acceptances_with_keys(connection, series_id, list(map(Rekeying(job.key_name, name).key, keys)))

    found = of(job.series_id, job.key_name)
    for kin in lineage.kin_of(connection, job.series_id):
        earlier = (it for it in of(kin.id, kin.key_name) if not kin.until or it.run.at < kin.until.timestamp())
        found += map(Rekeying(kin.key_name, job.key_name).acceptance, earlier)
    return found


def _next_due(connection: Connection, version: int) -> list[Job]:
    """One suite's ended jobs in one run. They go together because two rules compare them with each other."""
    stale = lineage.oldest_stale_job(connection, version)
    if stale is None:
        return []
    return [
        job for job in jobs.jobs_of(connection, stale.run_id) if job.suite == stale.suite and job.status not in ACTIVE
    ]


def _audit_together(subjects: Subjects, due: Sequence[Job]) -> None:
    connection = subjects.connection
    is_scratch = runs.get_run(connection, due[0].run_id).kind is RunKind.SCRATCH
    loaded = [subjects.load(job) for job in due]
    for subject in loaded:
        job = subject.job
        audit, taken = StoredAudit(is_history=False, compared_with=None, findings=[]), Inheritance()
        if subject.is_history and not is_scratch:
            audit, taken = _audit(subjects, subject, [other for other in loaded if other is not subject])
        source = source_key(jobs.spec_of(connection, job.id), jobs.lock_of(connection, job.id))
        differs = audits.put_audit(connection, job, audit, taken, source)
        # A job that isn't history passes on whatever made it stale.
        if not is_scratch and (differs or not audit.is_history or lineage.has_changed(connection, job.id)):
            lineage.mark_heirs_stale(connection, job, subject.branch, subject.run, RULES_VERSION)
        lineage.mark_audited(connection, job.id, RULES_VERSION)


def _audit(subjects: Subjects, subject: Subject, others: Sequence[Subject]) -> tuple[StoredAudit, Inheritance]:
    connection, series_id = subjects.connection, subject.job.series_id
    taken = with_resets(_inheritance(subjects, subject), subject, audits.acceptances_made_on(connection, subject.job))
    acceptances_with = partial(acceptances_for, connection, subject.job)
    siblings = [other for other in others if other.is_history]
    findings = examine(subject, taken, siblings, acceptances_with, cache(partial(facts_in_line, subjects, series_id)))
    return StoredAudit(True, taken.own_run or taken.main_run, findings), worth_storing(taken, subject)


def _inheritance(subjects: Subjects, subject: Subject) -> Inheritance:
    connection, job = subjects.connection, subject.job
    own, main = lineage.forerunners(connection, job, subject.branch, subject.run)
    (own_run, own_pasts), (main_run, main_pasts) = _memory(subjects, own, job), _memory(subjects, main, job)
    stored = audits.inheritance_of(connection, job.id)

    def was_pruned(used: RunRef | None, now: RunRef | None, source: Job | None) -> bool:
        if not used or (now and now >= used and source and source.series_id == job.series_id):
            return False
        return not lineage.series_in_run(connection, job.series_id, used.id)

    if was_pruned(stored.own_run, own_run, own) or was_pruned(stored.main_run, main_run, main):
        return stored
    return follow_moves(Inheritance(own_pasts, main_pasts, own_run=own_run, main_run=main_run), subject)


def _memory(subjects: Subjects, source: Job | None, heir: Job) -> tuple[RunRef | None, Pasts]:
    if source is None:
        return None, {}
    run, pasts = subjects.memory_after(source)
    return run, Rekeying(source.key_name, heir.key_name).pasts(pasts)
