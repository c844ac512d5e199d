"""Passed, was skipped or wasn't there; now fails, errs, crashes, times out or lies under a collection error."""

from collections.abc import Iterator, Sequence
from typing import TypedDict

from orchestrator.audit.rules.rule import Case, Flag, OutcomeRule, baseline_title, tests_phrase
from orchestrator.model.baselines import Kept, Past
from orchestrator.model.findings import Finding, RunRef, Severity
from orchestrator.model.results import FAILING, Result, is_strict_xpass
from pytest_cuda_farm.nodeids import file_of

_ACCEPTED = "accepted-failure"
"""In `Past.kept`, for the audit of the accepted run alone. From then on, `Past.failed` says that the failure is old."""


class _Details(TypedDict, total=False):
    without_pass: bool
    failed_as_known: bool
    shared_gpu_with: list[str]


class NewFailure(OutcomeRule[_Details]):
    name = "new-failure"
    about_failures = True
    bars_recovery = True

    def flags(self, case: Case) -> Iterator[Flag]:
        failures = list(case.having(*FAILING))
        # A collection error also hides tests that were skipped all along. They count only where no other does.
        hidden = {it.id: past for it, past in failures if it.collector and it.id not in case.subject.collectors}
        counted = {file_of(test) for test, past in hidden.items() if past.passed or past.failed or past.settled}
        partners = list(dict.fromkeys(f"{it.suite} in {it.environment}" for it in case.subject.partners))
        shared: _Details = {"shared_gpu_with": partners} if partners else {}
        for result, past in failures:
            is_bystander = result.id in hidden and file_of(result.id) in counted
            if past.passed or (case.has_history and not is_bystander and self._is_new(result, past)):
                details: _Details = shared if past.passed else {**shared, "without_pass": True}
                yield Flag(result.id, Severity.HIGH, result, past.passed, details)

    def _is_new(self, result: Result, past: Past) -> bool:
        if _ACCEPTED in past.kept or is_strict_xpass(result):
            return False
        return not past.failed or any(flagged.rule == self.name for flagged in past.flagged)

    def merged(self, latest: _Details, every: Sequence[_Details]) -> _Details:
        return next((it for it in every if it.get("without_pass")), latest)

    def remarks(self, finding: Finding) -> Iterator[tuple[str, str]]:
        if partners := self.details(finding).get("shared_gpu_with"):
            yield "shared its GPU with", ", ".join(partners)

    def reset(self, past: Past, run: RunRef) -> Past:
        return super().reset(past, run)._replace(kept=past.kept | {_ACCEPTED: Kept(run)})

    def headline(self, finding: Finding) -> str:
        if self.details(finding).get("failed_as_known"):
            return tests_phrase(finding, *(f"that failed as known now {it} differently" for it in ("fails", "fail")))
        if self.details(finding).get("without_pass"):
            return tests_phrase(finding, "has", "have") + " started to fail"
        passed = f"that passed in {baseline_title(finding)}"
        return tests_phrase(finding, f"{passed} now fails", f"{passed} now fail")
