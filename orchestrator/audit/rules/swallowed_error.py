"""The skip was raised while an exception was being handled."""

from collections.abc import Iterator

from orchestrator.audit.context import PROGRAMMING_ERRORS
from orchestrator.audit.rules.rule import SKIPS, Case, Flag, NoDetails, Rule, tests_phrase
from orchestrator.model.expectations import Skips
from orchestrator.model.findings import Finding, Severity
from orchestrator.model.names import matches
from orchestrator.model.results import Cause, Outcome


class SwallowedError(Rule[NoDetails]):
    name = "swallowed-error"
    topic = SKIPS

    def flags(self, case: Case) -> Iterator[Flag]:
        for result, _ in case.having(Outcome.SKIPPED):
            cause = result.cause
            if cause and not _is_missing_import(cause) and not _is_expected(cause, case.subject.skips):
                yield Flag(result.id, Severity.HIGH if cause.type in PROGRAMMING_ERRORS else Severity.MEDIUM, result)

    def headline(self, finding: Finding) -> str:
        types = " or ".join(dict.fromkeys(handled.type for handled in finding.evidence.handled))
        return f"{tests_phrase(finding, 'is', 'are')} skipped by a handler that swallowed {types}"


def _is_missing_import(cause: Cause) -> bool:
    return cause.type == "ModuleNotFoundError" or (cause.type == "ImportError" and "No module named" in cause.message)


def _is_expected(cause: Cause, skips: Skips) -> bool:
    spellings = cause.type, f"{cause.type}: {cause.message}"
    return any(matches(pattern, spelling) for pattern in skips.expected_causes for spelling in spellings)
