"""Applies the acceptances in waivers.toml, each to one loss of a test in each history."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from orchestrator.audit.context import Subject
from orchestrator.audit.findings.waiver_file import RepoAcceptance
from orchestrator.audit.keys import wording
from orchestrator.audit.rules import LEFT_OUT_RULE, RULES, rule_of
from orchestrator.audit.rules.rule import OutcomeRule
from orchestrator.model.baselines import NO_PAST, Application, Inheritance
from orchestrator.model.findings import Finding, RunRef
from orchestrator.model.names import matches
from orchestrator.model.records import Job
from orchestrator.model.results import FAILING, PASSING, Outcome


def entries_for(entries: Iterable[RepoAcceptance], job: Job) -> list[RepoAcceptance]:
    names = job.environment.names
    return [it for it in entries if it.suite == job.suite and any(matches(it.environment, name) for name in names)]


def named_tests(entry: RepoAcceptance, finding: Finding) -> list[str]:
    """A finding's reason has stars too where its tests word it differently."""
    if finding.rule != entry.rule:
        return []
    fits = matches(entry.reason, finding.reason) or (bool(finding.reason) and matches(finding.reason, entry.reason))
    return sorted(set(entry.tests).intersection(finding.tests)) if fits else []


def first_applied(applications: Iterable[Application]) -> dict[tuple[str, str], RunRef]:
    """By entry and test."""
    latest_first = sorted(applications, key=lambda it: it.run, reverse=True)
    return {(it.entry, test): it.run for it in latest_first for test in it.tests}


@dataclass(frozen=True)
class Ledger:
    """What one job's history has made of the entries."""

    run: RunRef
    applied: Mapping[tuple[str, str], RunRef]
    taken: Inheritance

    def covered(self, entry: RepoAcceptance, finding: Finding) -> list[str]:
        """A finding that needs no baseline is no loss, and would open in any fresh home. Its entry always holds."""
        tests = named_tests(entry, finding)
        if not rule_of(finding).baseline:
            return tests
        return [it for it in tests if self.applied.get((entry.id, it), self.run) >= self._lost_in(it, entry.rule)]

    def _lost_in(self, test: str, rule: str) -> RunRef:
        own = self.taken.own.get(test, NO_PAST)
        past = own if own.flagged or own.ran else self.taken.main.get(test, NO_PAST)
        return next((it.since for it in past.flagged if it.rule == rule), self.run)


def already_lost(entry: RepoAcceptance, subject: Subject) -> Iterator[str]:
    """Its tests that are as it describes them. A history that begins after the change never flags them."""
    rule = RULES[entry.rule]
    for test in entry.tests if isinstance(rule, OutcomeRule) else ():
        result = subject.result_for(test)
        if not result or result.outcome is Outcome.DESELECTED:
            is_lost = subject.is_full and entry.rule == LEFT_OUT_RULE
        elif result.outcome in PASSING or result.outcome is Outcome.NOT_RUN or entry.rule == LEFT_OUT_RULE:
            is_lost = False
        else:
            is_lost = (result.outcome in FAILING) == rule.about_failures and matches(entry.reason, wording(result))
        if is_lost:
            yield test


def seen_lost(entry: RepoAcceptance, findings: Sequence[Finding]) -> set[str]:
    return {test for finding in findings for test in named_tests(entry, finding)}
