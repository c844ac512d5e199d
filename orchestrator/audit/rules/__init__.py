"""The table of rules. Each is one file, and the rest of the farm asks it what it declares, never its name."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import GetPydanticSchema
from pydantic_core import core_schema

from orchestrator.audit.rules import (
    born_skipped,
    contradicted,
    dead_test,
    flaky,
    forced_pass,
    incomplete,
    lost_checks,
    lost_launches,
    mode_gap,
    moved,
    never_runs,
    new_failure,
    new_skip,
    new_xfail,
    silenced_failure,
    skipped_subtests,
    stale_xfail,
    swallowed_error,
    unchecked,
    vanished,
    xfail_changed,
)
from orchestrator.audit.rules.rule import KeepingRule, Rule
from orchestrator.model.findings import Finding

RULES_VERSION = 6
"""Raise it when a rule is added, or a rule or a claim improves: stored audits are then computed again.

Until their turn comes, pages show them and new jobs inherit from them, so they have to stay readable.
"""

_TABLE: tuple[Rule[Any], ...] = (
    incomplete.Incomplete(),
    new_skip.NewSkip(),
    silenced_failure.SilencedFailure(),
    new_xfail.NewXfail(),
    new_failure.NewFailure(),
    forced_pass.ForcedPass(),
    skipped_subtests.SkippedSubtests(),
    vanished.Vanished(),
    lost_checks.LostChecks(),
    lost_launches.LostLaunches(),
    unchecked.Unchecked(),
    contradicted.Contradicted(),
    swallowed_error.SwallowedError(),
    dead_test.DeadTest(),
    born_skipped.BornSkipped(),
    mode_gap.ModeGap(),
    stale_xfail.StaleXfail(),
    xfail_changed.XfailChanged(),
    never_runs.NeverRuns(),
    moved.Moved(),
    flaky.Flaky(),
)
RULES = {rule.name: rule for rule in _TABLE}
"""In the order in which displays list them."""
KEEPING_RULES = [rule for rule in _TABLE if isinstance(rule, KeepingRule)]
LEFT_OUT_RULE = vanished.Vanished.name
"""It reports the tests that a change leaves out, which `farm check` finds in the source."""

RELEASED_RULES = frozenset(
    {
        *("incomplete", "new-skip", "silenced-failure", "new-xfail", "new-failure", "vanished", "contradicted"),
        *("swallowed-error", "mode-gap", "stale-xfail", "xfail-changed", "never-runs", "moved", "flaky"),
    }
)
"""A client of the first release refuses a baseline that names any other, so never add to these."""

RuleName = Annotated[str, GetPydanticSchema(lambda *_: core_schema.literal_schema(list(RULES)))]
"""For queries and documents: Pydantic checks it against the table, and lists the table in the schema."""

MAX_REASON_QUOTED = 200


def rule_of(finding: Finding) -> Rule[Any]:
    return RULES[finding.rule]


def rule_named(name: str) -> Rule[Any]:
    """A newer farm's baseline may name a rule that this one lacks. That rule declares nothing."""
    return RULES.get(name) or Rule()


def headline(finding: Finding) -> str:
    """The summary without the reason, for displays that show the reason by itself."""
    return rule_of(finding).headline(finding)


def summarised(finding: Finding) -> Finding:
    reason = " ".join(finding.reason.split())
    if len(reason) > MAX_REASON_QUOTED:
        reason = f"{reason[:MAX_REASON_QUOTED]}..."
    return replace(finding, summary=": ".join(filter(None, [headline(finding), reason])))
