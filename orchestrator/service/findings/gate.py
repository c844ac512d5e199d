"""Sets apart the high findings that main has too, so that a change answers only for its own."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from orchestrator.audit.baselines.inheritance import Rekeying
from orchestrator.audit.findings.waivers import narrowed
from orchestrator.audit.keys import finding_key, possible_shapes
from orchestrator.audit.rules import rule_of
from orchestrator.model.audits import Audit
from orchestrator.model.baselines import Baseline, Pasts, baseline_for
from orchestrator.model.findings import Finding, RunRef
from orchestrator.model.records import MAIN, Job
from orchestrator.model.results import Result
from orchestrator.service.farm import Farm
from orchestrator.service.findings.audits import KnownFailures
from orchestrator.service.findings.refresh import Subjects
from orchestrator.store import audits, lineage, results, runs
from orchestrator.store.database import Connection

_AFTER_ALL_RUNS = RunRef(math.inf, 0, None)
Flags = set[tuple[str, str]]
"""Pairs of a finding's key and a test."""


def only_new(farm: Farm, audit: Audit, baselines: Sequence[Baseline] | None = None, *, remote: bool = False) -> Audit:
    """`baselines` are what the audit was made against. They stand for main if `remote`, or if it has no history."""
    parts: dict[int, list[Finding]] = {}
    on_main: list[Finding] = []
    with farm.database.read() as connection:
        for job in (audited.job for audited in audit.jobs):
            own = [it for it in audit.findings if (it.suite, it.environment) == (job.suite, job.environment.name)]
            if not (high := [it for it in own if it.alarming and not it.about_job]):
                continue
            flags = None if remote else _flags_on_main(farm, connection, job, audit)
            if flags is None and (baseline := baseline_for(job, baselines or ())):
                rekeying = Rekeying(baseline.environment, job.key_name)
                flags = _flags(baseline.pasts, rekeying) | _flags(
                    baseline.fork.pasts if baseline.fork else {}, rekeying
                )
            main = _Main(connection, job, flags or set(), own)
            for finding in high:
                old = set(main.shared_tests(finding))
                new = [test for test in finding.tests if test not in old]
                parts[id(finding)] = [narrowed(finding, new)] if new else []
                on_main += [narrowed(finding, sorted(old))] if old else []
    findings = [part for finding in audit.findings for part in parts.get(id(finding), [finding])]
    return replace(audit, findings=findings, on_main=tuple(on_main))


def _flags_on_main(farm: Farm, connection: Connection, job: Job, audit: Audit) -> Flags | None:
    """From what main remembers, which outlasts a narrowed or incomplete job, and knows nothing of waivers."""
    if audit.run.branch == MAIN:
        head = lineage.forerunners(connection, job, MAIN, RunRef.of(audit.run))[0]
    else:
        head = lineage.forerunners(connection, job, audit.run.branch, _AFTER_ALL_RUNS)[1]
    if not (head and (stored := audits.audit_of(connection, head.id))):
        return None
    rekeying = Rekeying(head.key_name, job.key_name)
    unstored = KnownFailures(farm, connection).changed(runs.get_run(connection, head.run_id), head, stored)
    flags = _flags(Subjects(farm, connection).memory_after(head)[1], rekeying)
    if (taken := audits.inheritance_of(connection, job.id)).behind:
        # The branch took these from main, which may have fixed them since.
        flags |= _flags(taken.main, Rekeying(job.key_name, job.key_name))
    return flags | {(rekeying.key(finding.key), test) for finding in unstored for test in finding.tests}


def _flags(pasts: Pasts, rekeying: Rekeying) -> Flags:
    """Also under a test's former ids, since a branch may be behind a rename."""
    return {
        (rekeying.key(flagged.key), name)
        for test, past in pasts.items()
        for flagged in past.flagged
        for name in (test, *past.former_ids)
    }


@dataclass
class _Main:
    """Main's flags as they bear on one job, which has these findings."""

    connection: Connection
    job: Job
    flags: Flags
    findings: Sequence[Finding]

    def shared_tests(self, finding: Finding) -> Iterator[str]:
        for test in finding.tests if self.flags else ():
            names = [name for name in (test, *self._former_ids.get(test, ())) if name in self._flagged]
            if any((key, name) in self.flags for name in names for key in self._keys(finding, test)):
                yield test

    def _keys(self, finding: Finding, test: str) -> Iterator[str]:
        """Whether reasons that name their tests' parameters share a key depends on how many of them a job ran."""
        yield finding.key
        for shape in possible_shapes(self._results[test]) if test in self._results else ():
            yield finding_key(finding.rule, finding.severity, finding.suite, self.job.key_name, shape)

    @cached_property
    def _flagged(self) -> set[str]:
        return {test for _, test in self.flags}

    @cached_property
    def _results(self) -> dict[str, Result]:
        return {result.id: result for result in results.results_of(self.connection, self.job.id)}

    @cached_property
    def _former_ids(self) -> dict[str, tuple[str, ...]]:
        """Only the first job to show a move reports it. Later ones remember it."""
        taken = audits.inheritance_of(self.connection, self.job.id)
        former = {
            test: it.former_ids for pasts in (taken.own, taken.main) for test, it in pasts.items() if it.former_ids
        }
        for finding in self.findings:
            former |= {new: (old, *former.get(new, ())) for new, old in rule_of(finding).former_ids(finding).items()}
        return former
