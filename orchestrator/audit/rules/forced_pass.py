"""The test failed or skipped, and a hook reported it as passed."""

from collections.abc import Iterator

from orchestrator.audit.keys import without_numbers
from orchestrator.audit.rules.rule import Case, Flag, NoDetails, Rule, tests_phrase
from orchestrator.model.findings import Finding, Severity
from orchestrator.model.results import PASSING
from pytest_cuda_farm.journal import FORCED_PASS


class ForcedPass(Rule[NoDetails]):
    name = "forced-pass"
    bars_recovery = True

    def flags(self, case: Case) -> Iterator[Flag]:
        for result, _ in case.having(*PASSING):
            if result.reason and result.reason.startswith(FORCED_PASS):
                yield Flag(result.id, Severity.HIGH, without_numbers(result.reason.partition("\n")[0]))

    def headline(self, finding: Finding) -> str:
        return f"{tests_phrase(finding, 'is', 'are')} reported as passed without having passed"
