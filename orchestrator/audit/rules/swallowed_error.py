"""The skip was raised while an exception was being handled."""

from collections.abc import Iterator

from orchestrator.audit.rules.case import Case, Flag, tests_phrase
from orchestrator.model.expectations import Skips
from orchestrator.model.findings import Finding, Severity
from orchestrator.model.names import matches
from orchestrator.model.results import Cause, Outcome

# Not KeyError or IndexError: `os.environ[name]` and `devices[1]` are ordinary ways to ask what is there.
PROGRAMMING_ERRORS = frozenset(
    {
        "AttributeError",
        "IndentationError",
        "NameError",
        "RecursionError",
        "SyntaxError",
        "TabError",
        "TypeError",
        "UnboundLocalError",
        "ZeroDivisionError",
    }
)


def flags(case: Case) -> Iterator[Flag]:
    for result, _ in case.having(Outcome.SKIPPED):
        cause = result.cause
        if cause and not _is_missing_import(cause) and not _is_expected(cause, case.subject.skips):
            yield Flag(result.id, Severity.HIGH if cause.type in PROGRAMMING_ERRORS else Severity.MEDIUM, result)


def summary(finding: Finding) -> str:
    types = " or ".join(dict.fromkeys(handled.type for handled in finding.evidence.handled))
    return f"{tests_phrase(finding, 'is', 'are')} skipped by a handler that swallowed {types}"


def _is_missing_import(cause: Cause) -> bool:
    return cause.type == "ModuleNotFoundError" or (cause.type == "ImportError" and "No module named" in cause.message)


def _is_expected(cause: Cause, skips: Skips) -> bool:
    spellings = cause.type, f"{cause.type}: {cause.message}"
    return any(matches(pattern, spelling) for pattern in skips.expected_causes for spelling in spellings)
