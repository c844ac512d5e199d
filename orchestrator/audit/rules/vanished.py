"""Ran before; absent or deselected now, and no move or collector explains it."""

from collections.abc import Iterator, Sequence

from orchestrator.audit.definitions import deleted_tests
from orchestrator.audit.rules.rule import (
    ABSENT,
    DESELECTED,
    Case,
    Flag,
    NoDetails,
    OutcomeRule,
    baseline_title,
    tests_phrase,
)
from orchestrator.model.findings import Finding, Severity
from orchestrator.model.results import Outcome

DELETED = "deleted from the source"


class Vanished(OutcomeRule[NoDetails]):
    name = "vanished"
    bars_recovery = True

    def flags(self, case: Case) -> Iterator[Flag]:
        if not case.subject.is_full:
            return
        for result, past in case.having(Outcome.DESELECTED):
            if past.ran:
                yield Flag(result.id, Severity.HIGH, DESELECTED, past.ran)
        absent = {
            test: past for test, past in case.pasts.items() if past.ran and not past.gone and test not in case.results
        }
        deleted: set[str] = set()
        if absent and case.subject.definitions is not None:
            bodies = {test: past.body for test, past in absent.items()}
            deleted = deleted_tests(bodies, case.subject.definitions, case.results)
        for test, past in absent.items():
            severity, reason = (Severity.MEDIUM, DELETED) if test in deleted else (Severity.HIGH, ABSENT)
            yield Flag(test, severity, reason, past.ran)

    def headline(self, finding: Finding) -> str:
        ran = f"that ran in {baseline_title(finding)}"
        return tests_phrase(finding, f"{ran} is", f"{ran} are") + " gone"

    def deleted(self, finding: Finding) -> Sequence[str]:
        return () if finding.severity is Severity.HIGH else finding.tests
