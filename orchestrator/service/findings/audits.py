"""Reads a run's findings with waivers, known failures and explanations applied, and the exit code that it earns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache

from orchestrator.audit.findings.causes import with_problems
from orchestrator.audit.findings.grouping import by_gravity, fold
from orchestrator.audit.findings.waiver_file import Waiver, load_waivers, waivers_path
from orchestrator.audit.findings.waivers import (
    ChangedFailure,
    Waiving,
    changed_failure_findings,
    conditions_hold,
    fails_as_known,
    fails_otherwise,
    split_known,
    unknown_part,
    uses_of,
)
from orchestrator.audit.rules import RULES, headline, rule_named, rule_of
from orchestrator.model.audits import Audit, AuditedJob, Closure
from orchestrator.model.baselines import Baseline
from orchestrator.model.errors import BadInput
from orchestrator.model.expectations import KnownFailure, KnownFailureUse, why_by_test
from orchestrator.model.findings import Finding, Handled, RunRef
from orchestrator.model.job import ACTIVE, Status
from orchestrator.model.records import LOCAL, MAIN, Job, Run, RunKind
from orchestrator.model.results import FAILING, Outcome, Result
from orchestrator.service.farm import Farm
from orchestrator.service.findings.acceptances import Accepting
from orchestrator.service.findings.baselines import audits_against
from orchestrator.service.findings.changes import with_changes
from orchestrator.service.findings.refresh import (
    Subjects,
    acceptances_for,
    audit_changes,
    flat_facts_of,
    refresh_audits,
)
from orchestrator.store import activities, audits, bisections, jobs, lineage, outcomes
from orchestrator.store.audits import StoredAudit
from orchestrator.store.database import Connection

__all__ = ["attach_explanation", "audit_at_hand", "audit_run", "fold", "headline", "with_investigations"]

SILENCE_MENTIONED = timedelta(days=30)
_NOT_AUDITED = StoredAudit(is_history=False, compared_with=None, findings=[])


def read_waivers(farm: Farm) -> dict[int, Waiver]:
    """By number: those in waivers.toml, and then those in the database."""
    with farm.database.read() as connection:
        stored = {it.number: Waiver.model_validate(it.table) for it in activities.stored_waivers(connection)}
    return dict(enumerate(load_waivers(waivers_path(farm.config.folder)), 1)) | stored


def audit_exit_code(audit: Audit) -> int:
    if any(audited.job.status is not Status.COMPLETE for audited in audit.jobs):
        return 3
    return 1 if any(finding.alarming for finding in audit.findings) else 0


def run_exit_code(audit: Audit) -> int:
    """A run also fails for a failure that isn't new, unless it is known or waived."""
    return audit_exit_code(audit) or int(any(audited.open_failures for audited in audit.jobs))


class KnownFailures:
    """Within one transaction. A job that the farm ran keeps the entries that it ran with; an import takes today's."""

    def __init__(self, farm: Farm, connection: Connection) -> None:
        self._connection = connection
        self._suite_named = cache(Subjects(farm, connection).suite_named)

    def of(self, job: Job) -> tuple[KnownFailureUse, ...]:
        entries = self._entries(job)
        return (
            tuple(uses_of(entries, job, outcomes.results_having(self._connection, job.id, list(Outcome))))
            if entries
            else ()
        )

    def changed(self, run: Run, job: Job, audit: StoredAudit) -> list[Finding]:
        """For tests that failed as known and now fail otherwise, unless they are flagged already or accepted."""
        if not (audit.compared_with and FAILING & job.counts.keys() and (entries := self._entries(job))):
            return []
        flagged = {test for finding in audit.findings if rule_of(finding).about_failures for test in finding.tests}
        failures = outcomes.results_having(self._connection, job.id, FAILING)
        pending = {
            it.id: unknown_part(entries, it) for it in failures if it.id not in flagged and fails_otherwise(entries, it)
        }
        if not pending:
            return []
        now, changed = RunRef.of(run), []
        since = dict.fromkeys(pending, now)
        for then, earlier in self._earlier_failures(job, audit.compared_with):
            for failure in (it for it in earlier if it.id in pending):
                if fails_as_known(entries, failure):
                    changed.append(ChangedFailure(pending.pop(failure.id), then, since[failure.id]))
                else:
                    since[failure.id] = then
            if not pending:
                break
        accepted = [
            it
            for it in acceptances_for(self._connection, job)
            if rule_named(it.rule).about_failures and it.run <= now and it.branch in (run.branch, MAIN)
        ]
        changed = [it for it in changed if not any(a.run > it.known_in and it.failure.id in a.tests for a in accepted)]
        return list(changed_failure_findings(job, now, changed))

    def _earlier_failures(self, job: Job, run: RunRef | None) -> Iterator[tuple[RunRef, list[Result]]]:
        """From `run` back, along the jobs that each audit compared with."""
        connection = self._connection
        while run:
            series_id = lineage.series_in_run(connection, job.series_id, run.id)
            if not (series_id and (earlier := lineage.job_in_run(connection, series_id, run.id))):
                return
            yield run, outcomes.results_having(connection, earlier.id, FAILING)
            run = (audits.audit_of(connection, earlier.id) or _NOT_AUDITED).compared_with

    def _entries(self, job: Job) -> list[KnownFailure]:
        """Those whose condition holds."""
        spec = jobs.spec_of(self._connection, job.id)
        suite = spec.suite if spec else self._suite_named(job.suite)[1]
        if not (suite and suite.known_failure):
            return []
        facts = flat_facts_of(self._connection, job)
        return [entry for entry in suite.known_failure if conditions_hold(entry.when, facts)]

    def to_show(self, job: Job) -> tuple[KnownFailureUse, ...]:
        """Stored results stay readable beside a bad suite file, which is for the audit to complain of."""
        try:
            return self.of(job)
        except BadInput:
            return ()


def known_failures_in(farm: Farm, chosen: Iterable[Job]) -> list[tuple[Job, KnownFailureUse]]:
    with farm.database.read() as connection:
        known = KnownFailures(farm, connection)
        return [(job, use) for job in chosen for use in known.to_show(job)]


def audit_run(
    farm: Farm, run: Run, baselines: Sequence[Baseline] | None = None, added: Sequence[tuple[Job, Finding]] = ()
) -> Audit:
    """The stored audit; or with `baselines`, one made on the fly against those alone. `added` join its findings."""
    refresh_audits(farm)
    return _read_audit(farm, run, baselines, added)


def audit_at_hand(farm: Farm, run: Run) -> Audit:
    """For pages: while history is being audited again, it may come from the rules as they were."""
    audit_changes(farm)
    return _read_audit(farm, run, None, ())


def _read_audit(
    farm: Farm, run: Run, baselines: Sequence[Baseline] | None, added: Sequence[tuple[Job, Finding]]
) -> Audit:
    waiving = Waiving(read_waivers(farm), datetime.now(UTC).date())
    with farm.database.read() as connection:
        its_jobs = jobs.jobs_of(connection, run.id)
        if baselines is None:
            found = _stored(connection, its_jobs)
            closed = [it for job_id in found for it in audits.closures_of(connection, job_id)]
        else:
            found = audits_against(farm, connection, its_jobs, baselines)
            closed = [it for audit in found.values() for it in audit.fixed]
        known = KnownFailures(farm, connection)
        accepting = Accepting(farm, connection, run, baselines)
        read = []
        for job in its_jobs:
            audit = found.get(job.id, _NOT_AUDITED)
            more = [finding for its_job, finding in added if its_job.id == job.id]
            audit = replace(audit, findings=[*audit.findings, *more, *known.changed(run, job, audit)])
            read.append(_read(connection, run, job, accepting.close(job, audit), waiving, known.of(job)))
        # Explanations come first, since the places of their exceptions make commits suspect.
        every = with_investigations(connection, [it for _, findings in read for it in findings])
        return Audit(
            run=run,
            jobs=[job for job, _ in read],
            findings=with_problems(by_gravity(with_changes(connection, run, its_jobs, every))),
            waivers=waiving.uses(its_jobs, lineage.all_series(connection)),
            accepted=[
                *(it for job in its_jobs for it in audits.acceptances_made_on(connection, job)),
                *accepting.accepted,
            ],
            silent=_silent(connection, run, [job for job, _ in read]) if baselines is None else (),
            closed=(*_closed(connection, closed), *accepting.closed),
            stale=accepting.stale,
        )


def _closed(connection: Connection, closed: Sequence[Closure]) -> tuple[Closure, ...]:
    closures = {it.finding.key: it for it in closed}
    findings = with_problems(by_gravity(with_investigations(connection, [it.finding for it in closures.values()])))
    return tuple(replace(closures[finding.key], finding=finding) for finding in findings)


def _silent(connection: Connection, run: Run, audited: Sequence[AuditedJob]) -> tuple[tuple[Job, RunRef], ...]:
    """Those that have missed a turn: environments that report in runs of their own take turns with each other."""
    if run.branch == LOCAL or run.kind is RunKind.SCRATCH:
        return ()
    now = RunRef.of(run)
    before = [(it.job, it.compared_with) for it in audited if it.compared_with and not it.job.partial]

    def is_missed(last: Job, seen: RunRef) -> bool:
        is_recent = now.at - seen.at < SILENCE_MENTIONED.total_seconds()
        if any(_takes_over(connection, it.job, last) for it in audited):
            return False
        return any(seen == then or (job.suite == last.suite and seen < then and is_recent) for job, then in before)

    return tuple(it for it in lineage.silent_series(connection, now, run.branch) if is_missed(*it)) if before else ()


def _takes_over(connection: Connection, job: Job, last: Job) -> bool:
    """A new driver replaces an old one, unless the two ran side by side."""
    is_kin = (job.suite, job.environment.family) == (last.suite, last.environment.family)
    return is_kin and not lineage.job_in_run(connection, job.series_id, last.run_id)


def attach_explanation(farm: Farm, finding: Finding, handled: Sequence[Handled]) -> None:
    """From now on they are in the finding's `evidence.handled`, in every run for as long as it stays open."""
    if finding.evidence.first_run is None:
        raise BadInput(f"{finding.key}: an incomplete job has no skip to explain")
    with farm.database.write() as connection:
        audits.put_explanation(connection, finding.evidence.first_run.id, finding.key, handled)


def _stored(connection: Connection, its_jobs: Sequence[Job]) -> Mapping[int, StoredAudit]:
    ended = (job for job in its_jobs if job.status not in ACTIVE)
    return {job.id: audit for job in ended if (audit := audits.audit_of(connection, job.id))}


def _read(
    connection: Connection, run: Run, job: Job, audit: StoredAudit, waiving: Waiving, known: tuple[KnownFailureUse, ...]
) -> tuple[AuditedJob, list[Finding]]:
    waivers = waiving.in_force(job, flat_facts_of(connection, job) if waiving.needs_facts else {})
    findings = [part for finding in audit.findings for part in waiving.split(finding, waivers)]
    failures = sum(job.counts.get(outcome, 0) for outcome in FAILING)
    if failures and (waivers or known):
        failing, whys = outcomes.results_having(connection, job.id, FAILING), why_by_test(known)
        findings = [part for finding in findings for part in split_known(finding, known, failing)]
        failures = waiving.open_failures((it for it in failing if it.id not in whys), findings, waivers)
    if job.status is not Status.COMPLETE:
        unfinished = tuple(result.id for result in outcomes.results_having(connection, job.id, [Outcome.NOT_RUN]))
        previous = lineage.job_before(connection, job.series_id, run.branch, RunRef.of(run))
        findings += [found for rule in RULES.values() for found in rule.job_findings(job, unfinished, previous)]
    return AuditedJob(job, audit.compared_with, audit.is_history, failures, known), findings


def with_investigations(connection: Connection, findings: list[Finding]) -> list[Finding]:
    """Adds what explanations and bisections have found."""
    first_runs = {finding.evidence.first_run.id for finding in findings if finding.evidence.first_run}
    explanations = audits.explanations_of(connection, first_runs)
    searches = bisections.bisections_of(connection, first_runs)

    def explained(finding: Finding) -> Finding:
        evidence = finding.evidence
        if not evidence.first_run:
            return finding
        named = evidence.first_run.id, finding.key
        if added := explanations.get(named):
            evidence = replace(evidence, handled=tuple(dict.fromkeys([*added, *evidence.handled])))
        if (search := searches.get(named)) and search.holds_for(finding.tests):
            evidence = replace(evidence, culprits=search.culprits, bisection=search.detail or None)
        return replace(finding, evidence=evidence)

    return list(map(explained, findings))
