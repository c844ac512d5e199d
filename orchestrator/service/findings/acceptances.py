"""The acceptances in waivers.toml: how a history takes them in, and what they close when an audit is read.

An entry closes a finding for as long as it is in the file. Only a job on main that ends while it is there makes it
last, so an entry that a review turns down leaves nothing accepted behind.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from orchestrator.audit.context import Subject
from orchestrator.audit.findings.acceptances import Ledger, already_lost, entries_for, first_applied, seen_lost
from orchestrator.audit.findings.waiver_file import FILE_NAME, RepoAcceptance, load_acceptances, waivers_path
from orchestrator.audit.findings.waivers import narrowed
from orchestrator.audit.rules import RULES
from orchestrator.model.audits import Closure, Way
from orchestrator.model.baselines import Acceptance, Application, Baseline, Inheritance, StaleAcceptance, baseline_for
from orchestrator.model.findings import Finding, RunRef
from orchestrator.model.job import Status
from orchestrator.model.records import LOCAL, MAIN, Job, Run
from orchestrator.service.farm import Farm
from orchestrator.store import applications, audits, lineage
from orchestrator.store.audits import StoredAudit
from orchestrator.store.database import Connection


def read_acceptances(farm: Farm) -> tuple[RepoAcceptance, ...]:
    return load_acceptances(waivers_path(farm.config.folder))


def applications_for(connection: Connection, job: Job, branch: str) -> list[Application]:
    """On the branch and on main: those of its series, and those that the series took over from other drivers."""
    found = applications.applications_of(connection, job.series_id, {branch, MAIN})
    for kin in lineage.kin_of(connection, job.series_id):
        theirs = applications.applications_of(connection, kin.id, {branch, MAIN})
        found += (it for it in theirs if not kin.until or it.run.at < kin.until.timestamp())
    return found


def take_in(
    connection: Connection,
    subject: Subject,
    findings: Sequence[Finding],
    taken: Inheritance,
    entries: Sequence[RepoAcceptance],
) -> bool:
    """Notes the entries that a job which has just ended uses up. Whether it has to be audited again."""
    job, run, branch = subject.job, subject.run, subject.branch
    if branch == LOCAL or not (entries := entries_for(entries, job)):
        return False
    ledger = Ledger(run, first_applied(applications_for(connection, job, branch)), taken)
    # An entry may have come after the job before this one, and closed its finding only on reading.
    previous = lineage.forerunners(connection, job, branch, run)[0]
    before = previous and audits.audit_of(connection, previous.id)
    is_changed = False
    for entry in entries:
        lost = seen_lost(entry, [*findings, *(before.findings if before else ())]) | set(already_lost(entry, subject))
        if tests := sorted(test for test in lost if (entry.id, test) not in ledger.applied):
            applications.add_application(connection, job.series_id, Application(entry.id, run, branch, tuple(tests)))
        for finding in findings if branch == MAIN else ():
            if tests := ledger.covered(entry, finding):
                audits.add_acceptance(connection, job.series_id, _as_acceptance(entry, finding, tests, run, branch))
                is_changed = True
    return is_changed


class Accepting:
    """Reads one run, within one transaction. With `baselines`, its audits were made against those."""

    def __init__(self, farm: Farm, connection: Connection, run: Run, baselines: Sequence[Baseline] | None) -> None:
        self._entries = read_acceptances(farm)
        self._connection, self._run, self._baselines = connection, run, baselines
        self._states: dict[RepoAcceptance, list[bool | None]] = {}
        self.accepted: list[Acceptance] = []
        self.closed: list[Closure] = []

    def close(self, job: Job, audit: StoredAudit) -> StoredAudit:
        """Without the tests that an entry covers."""
        if not (entries := entries_for(self._entries, job)):
            return audit
        run, applied = RunRef.of(self._run), self._applications(job)
        taken = audits.inheritance_of(self._connection, job.id) if self._baselines is None else Inheritance()
        ledger, findings = Ledger(run, first_applied(applied), taken), audit.findings
        on_main = first_applied(it for it in applied if it.branch == MAIN)
        had_its_chance = job.status is Status.COMPLETE and not job.partial and audit.compared_with
        made_here = {(it.rule, it.why) for it in audits.acceptances_made_on(self._connection, job)}
        for entry in entries:
            count = len(self.accepted)
            findings = [part for finding in findings for part in self._open_part(entry, finding, ledger)]
            is_needed = len(self.accepted) > count or (entry.rule, entry.why) in made_here
            is_spent = all(on_main.get((entry.id, test), run) < run for test in entry.tests)
            # Main's history may be what closes a finding without a baseline, but a fresh home needs the entry.
            can_tell = RULES[entry.rule].baseline and (is_spent or had_its_chance)
            self._states.setdefault(entry, []).append(is_spent if can_tell and not is_needed else None)
        return replace(audit, findings=findings)

    @property
    def stale(self) -> tuple[StaleAcceptance, ...]:
        idle = ((entry, states) for entry, states in self._states.items() if None not in states)
        return tuple(StaleAcceptance(entry.id, entry.suite, entry.why, any(states)) for entry, states in idle)

    def _applications(self, job: Job) -> list[Application]:
        if self._baselines is None:
            return applications_for(self._connection, job, self._run.branch)
        baseline = baseline_for(job, self._baselines)
        # Another farm's clock and ids say nothing about the order of its runs and this one.
        return [replace(it, run=RunRef(0, 0, None)) for it in baseline.applications] if baseline else []

    def _open_part(self, entry: RepoAcceptance, finding: Finding, ledger: Ledger) -> Iterator[Finding]:
        if not (tests := ledger.covered(entry, finding)):
            yield finding
            return
        made = _as_acceptance(entry, finding, tests, ledger.run, self._run.branch)
        self.accepted.append(made)
        self.closed.append(
            Closure(narrowed(finding, tests), Way.ACCEPTED, made.run, made.branch, (), made.by, made.why, made.at)
        )
        covered = set(tests)
        if rest := [test for test in finding.tests if test not in covered]:
            yield narrowed(finding, rest)


def _as_acceptance(entry: RepoAcceptance, finding: Finding, tests: list[str], run: RunRef, branch: str) -> Acceptance:
    at = datetime.fromtimestamp(int(run.at), UTC)
    return Acceptance(finding.key, finding.rule, run, branch, tuple(tests), entry.why, FILE_NAME, at)
