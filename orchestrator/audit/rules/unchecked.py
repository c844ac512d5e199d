"""Passes, has checks, and ran none."""

from collections import Counter
from collections.abc import Iterator, Sequence

from orchestrator.audit import work
from orchestrator.audit.census import last_census
from orchestrator.audit.context import Subject
from orchestrator.audit.outlines import Passage, Site
from orchestrator.audit.rules.rule import Case, Flag, KeepingRule, tests_phrase
from orchestrator.audit.work import Bypass
from orchestrator.model.baselines import Fate, Kept
from orchestrator.model.findings import Finding, Severity
from orchestrator.model.results import PASSING, Result
from pytest_cuda_farm.nodeids import file_of, parts_of


class Unchecked(KeepingRule[Bypass]):
    """Its baseline is only an acceptance, which lasts until the test runs a check."""

    name = baseline = "unchecked"

    def flags(self, case: Case) -> Iterator[Flag]:
        subject = case.subject
        idle = [
            (result, past, passage, sites)
            for result, past in case.having(*PASSING)
            if _ran_none(result) and self.baseline not in past.kept
            if (passage := subject.code.passage(result)) and (sites := _bypassed(passage))
        ]
        if not idle:
            return
        known = {_function(test) for test, past in case.pasts.items() if not past.unplaced}
        follows_full_job = last_census(case.pasts) is not None
        checking = {
            _function(test)
            for job in (subject, *case.siblings)
            for test in job.executed
            if not _ran_none(job.results[test])
        }
        new = {_function(result.id) for result, *_ in idle} - known - checking
        added = Counter(file for file, _ in new) - Counter(file for file, _ in self._replaced(case))
        for result, past, passage, sites in idle:
            is_new = follows_full_job and _function(result.id) in new and file_of(result.id) in added
            never_checked = is_new or work.was_flagged(past, self.name, Severity.HIGH, subject)
            never_checked &= bool(passage.work.caught) or not all(map(passage.is_left_to_helper, sites))
            severity = Severity.HIGH if never_checked and _function(result.id) not in checking else Severity.MEDIUM
            reason, location, details = work.bypass(passage, sites)
            yield Flag(result.id, severity, reason, None, details, location, work.swallowed(result, past, subject))

    def _replaced(self, case: Case) -> set[tuple[str, str]]:
        """Idle functions that were tolerated and have just been deleted. A new one in the file may be a rewrite."""
        return {
            _function(test)
            for test, past in case.pasts.items()
            if past.fate is Fate.DELETED and not past.gone and test not in case.subject.results
            if self.baseline in past.kept or work.was_flagged(past, self.name, Severity.MEDIUM, case.subject)
        }

    def headline(self, finding: Finding) -> str:
        phrase = tests_phrase(finding, "passes without running any of its", "pass without running any of their")
        return f"{phrase.replace(' ', ' new ', 1) if finding.severity is Severity.HIGH else phrase} checks"

    def remarks(self, finding: Finding) -> Iterator[tuple[str, str]]:
        return work.remarks(self.details(finding))

    def merged(self, latest: Bypass, every: Sequence[Bypass]) -> Bypass:
        return latest | Bypass(checks=work.all_checks(latest, every))

    def remember(self, kept: Kept | None, result: Result, subject: Subject) -> Kept | None:
        return None if result.outcome in PASSING and result.work and result.work.checks else kept

    def outlasts(self, result: Result, subject: Subject) -> bool:
        return result.outcome not in PASSING or not subject.code.passage(result)


def _ran_none(result: Result) -> bool:
    return result.work is not None and result.work.all_checks == 0


def _function(test: str) -> tuple[str, str]:
    return parts_of(test)[:2]


def _bypassed(passage: Passage) -> list[Site]:
    """A smoke test may use a fixture or a cached helper that has checks, or define a kernel that has."""
    found = []
    for site in passage.sites.values():
        start, detour = site.steps[0], passage.detour(site)
        in_fixture = len(site.steps) > 1 and start.line == start.routine.function.line
        if start.routine is not passage.test or in_fixture or (site.once and site.routine is not passage.test):
            continue
        if detour and detour.branch.kind == "except" and site.routine is not passage.test:
            continue  # a helper's handling of an error that didn't occur
        if detour and detour.by_chance:
            return []
        if detour or site.routine is passage.test:
            found.append(site)
    return found
