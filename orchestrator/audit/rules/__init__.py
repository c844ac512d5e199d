"""The rules, a file each: `flags` picks a case's tests, and `summary` words a finding of them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

from orchestrator.audit.rules import (
    contradicted,
    flaky,
    mode_gap,
    moved,
    never_runs,
    new_failure,
    new_skip,
    new_xfail,
    silenced_failure,
    stale_xfail,
    swallowed_error,
    vanished,
    xfail_changed,
)
from orchestrator.audit.rules.case import Case, Flag
from orchestrator.model.findings import Finding, Rule

MAX_REASON_QUOTED = 200


class TestRule(Protocol):
    def flags(self, case: Case) -> Iterator[Flag]: ...

    def summary(self, finding: Finding) -> str: ...


RULES: dict[Rule, TestRule] = {
    Rule.NEW_SKIP: new_skip,
    Rule.SILENCED_FAILURE: silenced_failure,
    Rule.NEW_XFAIL: new_xfail,
    Rule.NEW_FAILURE: new_failure,
    Rule.VANISHED: vanished,
    Rule.CONTRADICTED: contradicted,
    Rule.SWALLOWED_ERROR: swallowed_error,
    Rule.MODE_GAP: mode_gap,
    Rule.STALE_XFAIL: stale_xfail,
    Rule.XFAIL_CHANGED: xfail_changed,
    Rule.NEVER_RUNS: never_runs,
    Rule.MOVED: moved,
    Rule.FLAKY: flaky,
}


def headline(finding: Finding) -> str:
    """The summary without the reason, for displays that show the reason by itself."""
    if finding.rule is Rule.INCOMPLETE:
        return finding.summary.partition(":")[0]
    return RULES[finding.rule].summary(finding)


def summarised(finding: Finding) -> Finding:
    reason = " ".join(finding.reason.split())
    if len(reason) > MAX_REASON_QUOTED:
        reason = f"{reason[:MAX_REASON_QUOTED]}..."
    return replace(finding, summary=": ".join(filter(None, [headline(finding), reason])))
