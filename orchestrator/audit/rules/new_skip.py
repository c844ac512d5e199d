"""Passed at its baseline, skipped now."""

from collections.abc import Iterator

from orchestrator.audit.rules.case import Case, Flag, baseline_title, tests_phrase
from orchestrator.model.findings import Finding, Severity
from orchestrator.model.results import Outcome


def flags(case: Case) -> Iterator[Flag]:
    for result, past in case.having(Outcome.SKIPPED):
        if past.passed:
            yield Flag(result.id, Severity.INFO if case.subject.stripped else Severity.HIGH, result, past.passed)


def summary(finding: Finding) -> str:
    return tests_phrase(
        finding, *(f"that passed in {baseline_title(finding)} {verb} skipped" for verb in ("is", "are"))
    )
