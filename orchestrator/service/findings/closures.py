"""Works out what a job closes while it is audited, so that a closed key is later found without a search."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from orchestrator.audit.baselines.inheritance import Rekeying
from orchestrator.audit.context import Subject
from orchestrator.audit.findings.closures import Closing, accepted_in, open_after
from orchestrator.audit.rules import RULES, rule_named
from orchestrator.model.audits import Closure, Standing, Way
from orchestrator.model.baselines import Acceptance, Inheritance
from orchestrator.model.findings import Finding
from orchestrator.model.job import Status
from orchestrator.model.records import MAIN, Job
from orchestrator.store import audits, lineage
from orchestrator.store.database import Connection


def close_findings(
    connection: Connection,
    subject: Subject,
    taken: Inheritance,
    findings: Sequence[Finding],
    acceptances_with: Callable[[Collection[str]], Sequence[Acceptance]],
) -> list[Standing]:
    """Stores the job's closures, and returns the earlier findings that it can neither close nor renew."""
    job = subject.job
    earlier = _open_before(connection, subject, taken)
    stored, before = audits.closures_of(connection, job.id), audits.audit_of(connection, job.id)
    if earlier is None:
        # Its predecessor was pruned, so what was worked out then has to stand.
        closures = [it for it in stored if it.way is not Way.ACCEPTED]
        standing = audits.standing_after(connection, job.id)
    else:
        in_force = [
            it
            for it in acceptances_with({each.finding.key for each in earlier})
            if it.run <= subject.run and it.branch in (subject.branch, MAIN)
        ]
        found = list(Closing(subject, taken, findings).of(earlier, in_force))
        closures = [*(it for it in found if isinstance(it, Closure)), *_completed(connection, subject)]
        standing = [it for it in found if isinstance(it, Standing)]
    # An acceptance takes the finding out of its own job's audit, so the audit before it has the last copy.
    unsettled = [*(it.finding for it in stored), *(before.findings if before else ())]
    closures += accepted_in(subject, unsettled, audits.acceptances_made_on(connection, job))
    still_open = {finding.key for finding in findings}
    by_key = {it.finding.key: it for it in closures if it.finding.key not in still_open}
    audits.put_closures(connection, job.id, by_key.values())
    return standing


def _open_before(connection: Connection, subject: Subject, taken: Inheritance) -> list[Standing] | None:
    """Under the job's own keys. None where the job that it was compared with is gone."""
    job = subject.job
    own, main = lineage.forerunners(connection, job, subject.branch, subject.run)
    # What main lost in commits that the branch lacks, the branch hasn't mended.
    source, used = (own, taken.own_run) if taken.own_run or taken.behind else (main, taken.main_run)
    if not used:
        return []
    if not source or source.run_id != used.id:
        return None
    if source.series_id != job.series_id and lineage.job_in_run(connection, source.series_id, job.run_id):
        return []
    rekeying = Rekeying(source.key_name, job.key_name)
    return [
        replace(it, finding=rekeying.finding(it.finding, job.environment.name)) for it in left_open(connection, source)
    ]


def left_open(connection: Connection, job: Job) -> list[Standing]:
    audit = audits.audit_of(connection, job.id)
    lasting = (it for it in (audit.findings if audit else ()) if rule_named(it.rule).stays_open)
    return open_after(lasting, audits.standing_after(connection, job.id))


def _completed(connection: Connection, subject: Subject) -> list[Closure]:
    """A full job closes what was said of the job before it."""
    previous = lineage.job_before(connection, subject.job.series_id, subject.branch, subject.run)
    if not (previous and subject.is_full) or previous.status is Status.COMPLETE:
        return []
    findings = (found for rule in RULES.values() for found in rule.job_findings(previous, (), None))
    return [Closure(finding, Way.FIXED, subject.run, subject.branch) for finding in findings]
