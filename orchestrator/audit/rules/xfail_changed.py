"""Still xfails, with another exception type."""

from collections.abc import Iterator

from orchestrator.audit.rules.case import Case, Flag, tests_phrase
from orchestrator.model.findings import Evidence, Finding, Severity
from orchestrator.model.results import Outcome


def flags(case: Case) -> Iterator[Flag]:
    for result, past in case.having(Outcome.XFAILED):
        if result.cause and past.xfail_type and result.cause.type != past.xfail_type:
            evidence = Evidence(exception_before=past.xfail_type, exception_now=result.cause.type)
            yield Flag(result.id, Severity.MEDIUM, result, past.xfailed, evidence)


def summary(finding: Finding) -> str:
    before, now = finding.evidence.exception_before, finding.evidence.exception_now
    return f"{tests_phrase(finding, 'xfails', 'xfail')} with {now} in place of {before}"
