"""The test still passes, but subtests that ran at its baseline are skipped."""

from collections.abc import Iterator
from typing import TypedDict, cast

from pydantic import JsonValue

from orchestrator.audit.context import Subject
from orchestrator.audit.keys import steady
from orchestrator.audit.rules.rule import SKIPS, Case, Flag, KeepingRule, NoDetails, baseline_title, tests_phrase
from orchestrator.model.baselines import Kept
from orchestrator.model.findings import Finding, Severity
from orchestrator.model.results import PASSING, Result
from pytest_cuda_farm.outline import SkippedSubtest


class _Seen(TypedDict):
    ran: int
    skipped: int
    ran_ids: list[str]
    skipped_ids: list[str]


class SkippedSubtests(KeepingRule[NoDetails]):
    name = "skipped-subtests"
    baseline = "subtests"
    topic = SKIPS
    bars_recovery = True

    def flags(self, case: Case) -> Iterator[Flag]:
        severity = Severity.INFO if case.subject.stripped else Severity.HIGH
        for result, past in case.having(*PASSING):
            if (kept := past.kept.get(self.baseline)) and (lost := _first_lost(kept, result)):
                yield Flag(result.id, severity, steady(lost.reason or ""), kept.run)

    def remember(self, kept: Kept | None, result: Result, subject: Subject) -> Kept | None:
        if result.outcome not in PASSING or not result.work or (kept and _first_lost(kept, result)):
            return kept
        if not (now := result.work.subtests):
            return None
        skipped_ids = [skip.id for skip in now.skips]
        seen = _Seen(ran=now.ran, skipped=now.skipped, ran_ids=list(now.ran_ids), skipped_ids=skipped_ids)
        return Kept(subject.run, cast(JsonValue, seen))

    def headline(self, finding: Finding) -> str:
        return f"{tests_phrase(finding, 'skips', 'skip')} subtests that ran in {baseline_title(finding)}"


def _first_lost(kept: Kept, result: Result) -> SkippedSubtest | None:
    now, before = result.work and result.work.subtests, cast(_Seen | None, kept.seen)
    if not now or not before:
        return None
    lost = [skip for skip in now.skips if skip.id in before["ran_ids"]]
    # An id changes with the text of its parameters, and a long list is cut short. The numbers tell even then.
    if not lost and now.ran < before["ran"] and now.skipped > before["skipped"]:
        lost = [skip for skip in now.skips if skip.id not in before["skipped_ids"]] or list(now.skips)
    return next(iter(lost), None)
