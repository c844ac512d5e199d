"""Which earlier findings a job closes, and how. Only tests that pass again make a fix."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from orchestrator.audit.baselines.inheritance import combined
from orchestrator.audit.context import NO_WORD, Subject
from orchestrator.audit.rules import rule_named, summarised
from orchestrator.audit.rules.rule import KeepingRule
from orchestrator.model.audits import Closure, Standing, Way
from orchestrator.model.baselines import NO_PAST, Acceptance, Inheritance
from orchestrator.model.findings import Finding, Severity
from orchestrator.model.results import FAILING, PASSING, Result
from pytest_cuda_farm.nodeids import collectors_over

_WAYS = list(Way)


def open_after(findings: Iterable[Finding], standing: Iterable[Standing]) -> list[Standing]:
    """All that is open after a job: its own findings, and those whose tests it didn't all run."""
    found = {it.finding.key: it for it in standing}
    for finding in findings:
        if (earlier := found.get(finding.key)) is None:
            found[finding.key] = Standing(finding, finding.tests)
            continue
        tests = tuple(sorted({*finding.tests, *earlier.finding.tests}))
        pending = tuple(sorted({*finding.tests, *earlier.pending}))
        found[finding.key] = Standing(summarised(replace(finding, tests=tests)), pending, earlier.way)
    return list(found.values())


def accepted_in(subject: Subject, unsettled: Iterable[Finding], acceptances: Iterable[Acceptance]) -> list[Closure]:
    """`unsettled` are the findings that the job would have without these acceptances."""
    by_key = {acceptance.key: acceptance for acceptance in acceptances}
    return [
        Closure(finding, Way.ACCEPTED, subject.run, subject.branch, by=it.by, why=it.why, at=it.at)
        for finding in unsettled
        if (it := by_key.get(finding.key))
    ]


class Closing:
    """One job, and what it shows of the findings that were open before it."""

    def __init__(self, subject: Subject, taken: Inheritance, findings: Sequence[Finding]) -> None:
        self._subject, self._taken, self._findings = subject, taken, findings
        self._pasts = combined(taken, subject)
        self._new_ids = {old: new for new, old in taken.moves.items()}

    def of(self, earlier: Iterable[Standing], acceptances: Iterable[Acceptance]) -> Iterator[Closure | Standing]:
        """`acceptances` are those in force for the job, the latest last."""
        subject, still_open = self._subject, {finding.key for finding in self._findings}
        accepted = {acceptance.key: acceptance for acceptance in acceptances}
        for each in earlier:
            finding = each.finding
            if finding.key in still_open and subject.is_full:
                continue
            ways = {test: self._way(finding, test) for test in each.pending}
            pending = tuple(test for test, way in ways.items() if way is None)
            way = min(filter(None, [each.way, *ways.values()]), key=_WAYS.index, default=Way.FIXED)
            acceptance, since = accepted.get(finding.key), finding.evidence.first_run
            if finding.key in still_open:
                yield from [Standing(finding, pending)] if pending else []
            elif acceptance and since and acceptance.run >= since and {*acceptance.tests} >= {*each.pending}:
                yield from accepted_in(subject, [finding], [acceptance])
            elif pending:
                yield Standing(finding, pending, way)
            else:
                successors = sorted({key for test in each.pending for key in self._successors.get(test, ())})
                yield Closure(finding, way, subject.run, subject.branch, tuple(successors))

    def _way(self, finding: Finding, test: str) -> Way | None:
        """None where the job shows nothing of it."""
        subject, rule = self._subject, rule_named(finding.rule)
        past = self._pasts.get(test, NO_PAST)
        if test in self._deleted or (past.gone and not past.moved_to and not subject.result_for(test)):
            return Way.DELETED
        if test in self._successors:
            return Way.REPLACED
        if test in self._new_ids:
            return Way.MOVED
        own = subject.result_for(test)
        results = [own] if own else self._collected.get(test, [])
        if not results or any(result.outcome in NO_WORD for result in results):
            return Way.LAPSED if subject.is_full else None
        if own and rule.outlasts(own, subject):
            return None
        # A report without recorded work leaves the rule's own baseline as it was.
        kept = past.kept.get(rule.baseline or "")
        is_blind = own and own.outcome in PASSING and not own.work
        if own and kept and is_blind and isinstance(rule, KeepingRule) and rule.remember(kept, own, subject) == kept:
            return None
        outcomes = {result.outcome for result in results}
        # A notice of no consequence, such as that of a flaky test, had nothing to mend.
        mended = outcomes & PASSING and not outcomes & FAILING and finding.severity is not Severity.INFO
        return Way.FIXED if mended else Way.LAPSED

    @cached_property
    def _deleted(self) -> set[str]:
        return {test for finding in self._findings for test in rule_named(finding.rule).deleted(finding)}

    @cached_property
    def _successors(self) -> dict[str, list[str]]:
        """By each test's earlier id, the findings that say that it is still lost."""
        keys: dict[str, list[str]] = defaultdict(list)
        for finding in self._findings:
            if finding.severity is Severity.HIGH or rule_named(finding.rule).bars_recovery:
                for test in finding.tests:
                    keys[self._taken.moves.get(test, test)].append(finding.key)
        return keys

    @cached_property
    def _collected(self) -> dict[str, list[Result]]:
        """The results under each function, class, module and folder, which a finding may have named as a whole."""
        under: dict[str, list[Result]] = defaultdict(list)
        for test, result in self._subject.results.items():
            for holder in {test.partition("[")[0], *collectors_over(test)}:
                under[holder].append(result)
        return under
