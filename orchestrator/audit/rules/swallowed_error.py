"""The skip was raised while an exception was being handled."""

from collections.abc import Iterator

from orchestrator.audit.context import PROGRAMMING_ERRORS
from orchestrator.audit.rules.rule import SKIPS, Case, Flag, NoDetails, Rule, tests_phrase
from orchestrator.model.expectations import Skips
from orchestrator.model.findings import Finding, Severity
from orchestrator.model.names import matches
from orchestrator.model.results import PASSING, Cause, Outcome, Result


class SwallowedError(Rule[NoDetails]):
    name = "swallowed-error"
    topic = SKIPS

    def flags(self, case: Case) -> Iterator[Flag]:
        for result, _ in case.having(Outcome.SKIPPED, *PASSING):
            skip = _with_caught_check(result) if result.outcome is Outcome.SKIPPED else _subtest_with_bug(result)
            cause = skip and skip.cause
            if skip and cause and not _is_missing_import(cause) and not _is_expected(cause, case.subject.skips):
                yield Flag(result.id, Severity.HIGH if _is_bug(cause.type) else Severity.MEDIUM, skip)

    def headline(self, finding: Finding) -> str:
        types = " or ".join(dict.fromkeys(handled.type for handled in finding.evidence.handled))
        return f"{tests_phrase(finding, 'is', 'are')} skipped by a handler that swallowed {types}"


def _is_failed_check(exception: str) -> bool:
    """`Failed` comes from `pytest.fail` and `pytest.raises`."""
    return exception.endswith("AssertionError") or exception == "Failed"


def _is_bug(exception: str) -> bool:
    return exception in PROGRAMMING_ERRORS or _is_failed_check(exception)


def _with_caught_check(skip: Result) -> Result:
    """The skip may come after the handler has ended."""
    last = skip.work.caught[-1] if skip.work and skip.work.caught else None
    if skip.cause or not last or not _is_failed_check(last.type):
        return skip
    return skip._replace(cause=Cause(last.type, last.message, f"{last.file}:{last.line}"))


def _subtest_with_bug(result: Result) -> Result | None:
    for skip in result.work.subtests.skips if result.work and result.work.subtests else ():
        if skip.cause and _is_bug(skip.cause[0]):
            return Result(result.id, Outcome.SKIPPED, skip.reason, Cause(*skip.cause), location=skip.location)
    return None


def _is_missing_import(cause: Cause) -> bool:
    return cause.type == "ModuleNotFoundError" or (cause.type == "ImportError" and "No module named" in cause.message)


def _is_expected(cause: Cause, skips: Skips) -> bool:
    spellings = cause.type, f"{cause.type}: {cause.message}"
    return any(matches(pattern, spelling) for pattern in skips.expected_causes for spelling in spellings)
