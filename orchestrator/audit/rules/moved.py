"""The same test under a new id."""

from collections.abc import Iterator

from orchestrator.audit.rules.case import Case, Flag, tests_phrase
from orchestrator.model.findings import Evidence, Finding, Severity


def flags(case: Case) -> Iterator[Flag]:
    for new, old in case.moves.items():
        yield Flag(new, Severity.INFO, "", evidence=Evidence(moved_from={new: old}))


def summary(finding: Finding) -> str:
    return tests_phrase(finding, "has a new id, and keeps its history", "have new ids, and keep their history")
