"""Failed when it last ran unmarked; skipped or xfailed since."""

from collections.abc import Iterator

from orchestrator.audit.rules.rule import SKIPS, Case, Flag, NoDetails, OutcomeRule, baseline_title, tests_phrase
from orchestrator.model.findings import Finding, Severity
from orchestrator.model.results import Outcome


class SilencedFailure(OutcomeRule[NoDetails]):
    name = "silenced-failure"
    topic = SKIPS

    def flags(self, case: Case) -> Iterator[Flag]:
        for result, past in case.having(Outcome.SKIPPED, Outcome.XFAILED):
            if past.failed:
                is_meant = case.subject.stripped and result.outcome is Outcome.SKIPPED
                yield Flag(result.id, Severity.INFO if is_meant else Severity.HIGH, result, past.failed)

    def headline(self, finding: Finding) -> str:
        failed = f"that failed in {baseline_title(finding)}"
        return tests_phrase(finding, f"{failed} was", f"{failed} were") + " skipped or xfailed instead of fixed"
