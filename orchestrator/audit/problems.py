"""Orders findings, and folds them across rules and environments so that one cause reads as one problem."""

from collections import defaultdict
from collections.abc import Iterable

from orchestrator.model.findings import Finding, Problem, Rule, Severity, State

_SEVERITIES = list(Severity)
_RULES = list(Rule)


def by_gravity(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=_rank)


def fold(findings: Iterable[Finding]) -> list[Problem]:
    """Open before waived, then the gravest first, and new before ongoing."""
    groups: dict[tuple[str, bool], list[Finding]] = defaultdict(list)
    for finding in by_gravity(findings):
        groups[finding.problem, finding.waived].append(finding)
    problems = [Problem(tuple(group)) for group in groups.values()]
    return sorted(problems, key=lambda problem: (*_rank(problem.lead)[:2], problem.state is State.ONGOING))


def _rank(finding: Finding) -> tuple[bool, int, int, int, str]:
    severity, rule = _SEVERITIES.index(finding.severity), _RULES.index(finding.rule)
    return finding.waived, severity, rule, -len(finding.tests), finding.key
