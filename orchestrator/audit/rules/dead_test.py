"""Written as a test, and never collected."""

from collections.abc import Iterator, Sequence
from typing import TypedDict

from orchestrator.audit.census import dead_in, last_census, newness
from orchestrator.audit.context import Subject
from orchestrator.audit.dead_tests import CAUSES
from orchestrator.audit.keys import key_ending
from orchestrator.audit.rules.rule import Case, Flag, Rule, tests_phrase
from orchestrator.model.baselines import NO_PAST
from orchestrator.model.findings import Finding, Severity
from orchestrator.model.results import Result

MAX_PLACES = 3


class Place(TypedDict):
    test: str
    file: str
    line: int
    cause_line: int


class Places(TypedDict, total=False):
    definitions: list[Place]
    remedy: str


class DeadTest(Rule[Places]):
    name = "dead-test"
    about_uncollected = True

    def flags(self, case: Case) -> Iterator[Flag]:
        subject = case.subject
        dead = dead_in(subject) if subject.is_full else []
        new = newness(dead, last_census(case.pasts)) if dead else {}
        high = key_ending(self.name, Severity.HIGH, subject.job.key_name)
        for test, each in {it.id: it for it in reversed(dead)}.items():
            was_high = any(flagged.key.endswith(high) for flagged in case.pasts.get(test, NO_PAST).flagged)
            place = Place(test=test, file=each.file, line=each.stray.line, cause_line=each.stray.cause)
            details = Places(definitions=[place], remedy=CAUSES[each.stray.kind][1])
            severity = Severity.HIGH if new[test] or was_high else Severity.MEDIUM
            yield Flag(test, severity, each.reason, details=details, location=f"{each.file}:{each.stray.line}")

    def merged(self, latest: Places, every: Sequence[Places]) -> Places:
        return Places(definitions=[place for it in every for place in it["definitions"]], remedy=latest["remedy"])

    def headline(self, finding: Finding) -> str:
        return f"{tests_phrase(finding, 'is', 'are')} never collected"

    def remarks(self, finding: Finding) -> Iterator[tuple[str, str]]:
        details = self.details(finding)
        for it in [it for it in details.get("definitions", ()) if it["test"] in finding.tests][:MAX_PLACES]:
            cause = f", hidden by line {it['cause_line']}" if it["cause_line"] > 1 else ""
            yield "defined", f"{it['file']}:{it['line']}{cause}"
        if remedy := details.get("remedy"):
            yield "fix", remedy

    def outlasts(self, result: Result, subject: Subject) -> bool:
        return not subject.is_full
