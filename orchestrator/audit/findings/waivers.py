"""Applies waivers and known failures to findings and failing results, and says which were of no use."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import NamedTuple

from packaging.utils import canonicalize_name

from orchestrator.audit.facts import PACKAGES, is_known
from orchestrator.audit.findings.waiver_file import Waiver
from orchestrator.audit.keys import finding_key, shapes_of, wording
from orchestrator.audit.rules import RULES, rule_of, summarised
from orchestrator.model.audits import WaiverStatus, WaiverUse
from orchestrator.model.baselines import FlatFacts
from orchestrator.model.expectations import KnownFailure, KnownFailureUse, fits, why_by_test
from orchestrator.model.findings import Evidence, Finding, RunRef, Severity, State
from orchestrator.model.job import Status
from orchestrator.model.names import PatternIndex, matches
from orchestrator.model.records import Job
from orchestrator.model.results import FAILING, PASSING, Result
from pytest_cuda_farm.journal import failure_messages
from pytest_cuda_farm.nodeids import collector_hiding, file_of


class Waiving:
    """The waivers, by their numbers, as they stand on one day. It notes which of them cover something."""

    def __init__(self, waivers: Mapping[int, Waiver], today: date) -> None:
        self._waivers = waivers
        self._today = today
        self._used: set[int] = set()
        self._by_id: dict[str, list[int]] = defaultdict(list)
        self._by_pattern: dict[str, list[int]] = defaultdict(list)
        for number, waiver in self._waivers.items():
            for test in waiver.tests:
                is_pattern = "*" in test and "tests" not in waiver.literal
                (self._by_pattern if is_pattern else self._by_id)[test].append(number)
        self._patterns = PatternIndex(self._by_pattern)

    @property
    def needs_facts(self) -> bool:
        return any(waiver.when for waiver in self._waivers.values())

    def in_force(self, job: Job, facts: FlatFacts) -> dict[int, Waiver]:
        return {
            number: waiver
            for number, waiver in self._waivers.items()
            if waiver.expires >= self._today
            and _is_for(waiver, job.suite, *job.environment.names)
            and conditions_hold(waiver.when, facts)
        }

    def split(self, finding: Finding, waivers: dict[int, Waiver]) -> Iterator[Finding]:
        """Its open tests, and those of each waiver, in findings of their own."""
        if finding.about_job or not waivers:
            yield finding
            return
        parts: dict[int | None, list[str]] = defaultdict(list)
        for test in finding.tests:
            parts[self._cover(waivers, [finding.rule], finding.reason, test)].append(test)
        for number, tests in parts.items():
            yield replace(narrowed(finding, tests), waiver=number)

    def open_failures(self, failures: Iterable[Result], findings: Iterable[Finding], waivers: dict[int, Waiver]) -> int:
        """A failure needs no baseline, and so no finding, to be covered."""
        rules = [name for name, rule in RULES.items() if rule.about_failures]
        waived = {test for found in findings if found.rule in rules and found.waived for test in found.tests}
        return sum(
            self._cover(waivers, rules, wording(failure), failure.id) is None and failure.id not in waived
            for failure in failures
        )

    def uses(self, jobs: Sequence[Job], series: Collection[tuple[str, str]]) -> list[WaiverUse]:
        """`series` are all suites and environments that the farm knows: a waiver for none of them is a typo."""
        statuses = {number: self._status(number, jobs, series) for number in self._waivers}
        return [
            WaiverUse(number, status, waiver.suite, waiver.tests, waiver.why, waiver.expires, waiver.owner)
            for number, waiver in self._waivers.items()
            if (status := statuses[number])
        ]

    def _status(self, number: int, jobs: Sequence[Job], series: Collection[tuple[str, str]]) -> WaiverStatus | None:
        waiver = self._waivers[number]
        if waiver.expires < self._today:
            return WaiverStatus.EXPIRED
        if number in self._used:
            return WaiverStatus.USED
        if its_jobs := [job for job in jobs if _is_for(waiver, job.suite, *job.environment.names)]:
            had_its_chance = all(job.status is Status.COMPLETE and not job.partial for job in its_jobs)
            return WaiverStatus.UNUSED if had_its_chance else None
        known = any(_is_for(waiver, suite, environment) for suite, environment in series)
        return None if known else WaiverStatus.UNUSED

    def _cover(self, waivers: dict[int, Waiver], rules: Sequence[str], reason: str, test: str) -> int | None:
        by_pattern = (number for pattern in self._patterns.matching(test) for number in self._by_pattern[pattern])
        covering = [
            number
            for number in (*self._by_id.get(test, ()), *by_pattern)
            if (waiver := waivers.get(number)) and waiver.rule in (None, *rules) and matches(waiver.reason, reason)
        ]
        self._used.update(covering)
        return min(covering, default=None)


def narrowed(finding: Finding, tests: list[str]) -> Finding:
    """A test that joins a finding under a waiver doesn't make the rest of it new."""
    kept = set(tests)
    joined = tuple(test for test in finding.evidence.joined if test in kept)
    state = State.ONGOING if finding.evidence.joined and not joined else finding.state
    evidence = replace(finding.evidence, joined=() if len(joined) == len(tests) else joined)
    return summarised(replace(finding, tests=tuple(tests), state=state, evidence=evidence))


def _is_for(waiver: Waiver, suite: str, *names: str) -> bool:
    def fit(key: str, wanted: str, name: str) -> bool:
        return wanted == name if key in waiver.literal else matches(wanted, name)

    return fit("suite", waiver.suite, suite) and any(fit("environment", waiver.environment, name) for name in names)


def conditions_hold(when: Mapping[str, str], facts: FlatFacts) -> bool:
    """A fact that the job didn't record fits nothing."""
    spelt = ((_as_recorded(name, facts), wanted) for name, wanted in when.items())
    return all(is_known(name, facts) and fits(wanted, facts.get(name)) for name, wanted in spelt)


def _as_recorded(name: str, facts: FlatFacts) -> str:
    """`numba_cuda` and `numba-cuda` are one package."""
    if name in facts or not name.startswith(PACKAGES):
        return name
    return PACKAGES + canonicalize_name(name.removeprefix(PACKAGES))


def uses_of(entries: Sequence[KnownFailure], job: Job, results: Sequence[Result]) -> Iterator[KnownFailureUse]:
    """Of the entries that have something to say. A failure belongs to the first that covers it."""
    failures = [result for result in results if result.outcome in FAILING]
    passes = [result.id for result in results if result.outcome in PASSING]
    is_full = job.status is Status.COMPLETE and not job.partial
    known = [failure for failure in failures if fails_as_known(entries, failure)]
    covered: set[str] = set()
    for entry in entries:
        failed = tuple(it.id for it in known if it.id not in covered and _covers(entry, _parts(it)[0]))
        covered.update(failed)
        # Where only some tests ran, a pattern's failing ones may be among the others. A leading * only spares a path.
        judged = [pattern for pattern in entry.tests if is_full or "*" not in pattern[1:]]
        mended = [pattern for pattern in judged if not any(_names(pattern, failure.id) for failure in failures)]
        passed = tuple(test for test in passes if any(_names(pattern, test) for pattern in mended))
        unmatched = tuple(it for it in entry.tests if is_full and not any(_may_name(it, each) for each in results))
        if failed or passed or unmatched:
            yield KnownFailureUse(entry.why, entry.when, failed, passed, unmatched)


def fails_as_known(entries: Sequence[KnownFailure], failure: Result) -> bool:
    return all(any(_covers(entry, part) for entry in entries) for part in _parts(failure))


def unknown_part(entries: Sequence[KnownFailure], failure: Result) -> Result:
    """With the first of its messages that no entry has."""
    return next((part for part in _parts(failure) if not fails_as_known(entries, part)), failure)


def _parts(failure: Result) -> list[Result]:
    """A test can fail several times in one run: in its subtests, and in its teardown."""
    return [failure._replace(reason=message) for message in failure_messages(failure.reason)]


def fails_otherwise(entries: Sequence[KnownFailure], failure: Result) -> bool:
    """An entry lists the test, but none has this message."""
    is_listed = any(matches(pattern, failure.id) for entry in entries for pattern in entry.tests)
    return is_listed and not fails_as_known(entries, failure)


class ChangedFailure(NamedTuple):
    """A test that failed as known, and now fails with another message."""

    failure: Result
    known_in: RunRef
    since: RunRef


def changed_failure_findings(job: Job, run: RunRef, changed: Sequence[ChangedFailure]) -> Iterator[Finding]:
    """The rule itself needs a pass to compare with, which a test that was known from its first run lacks."""
    rule = next(it.name for it in RULES.values() if it.about_failures)
    shapes = shapes_of(it.failure for it in changed)
    groups: dict[str, list[ChangedFailure]] = defaultdict(list)
    for each in changed:
        groups[shapes.get(each.failure.id, "")].append(each)
    for shape, group in groups.items():
        latest, wordings = max(group, key=lambda it: it.since), {wording(it.failure) for it in group}
        new = tuple(it.failure.id for it in group if it.since == run)
        joined = new if len(new) < len(group) else ()
        evidence = Evidence(latest.known_in, latest.since, joined=joined, location=latest.failure.location)
        finding = Finding(
            key=finding_key(rule, Severity.HIGH, job.suite, job.key_name, shape or rule),
            rule=rule,
            severity=Severity.HIGH,
            state=State.NEW if new else State.ONGOING,
            suite=job.suite,
            environment=job.environment.name,
            reason=wordings.pop() if len(wordings) == 1 else shape,
            tests=tuple(it.failure.id for it in group),
            evidence=replace(evidence, details={"failed_as_known": True}),
        )
        yield summarised(finding)


def split_known(finding: Finding, uses: Iterable[KnownFailureUse], failures: Iterable[Result]) -> Iterator[Finding]:
    """The known tests of a new failure go to findings of their own, which only inform."""
    if not rule_of(finding).about_failures or finding.waived or not (whys := why_by_test(uses)):
        yield finding
        return
    collectors = {failure.id: failure for failure in failures if failure.collector}
    parts: dict[str | None, list[str]] = defaultdict(list)
    for test in finding.tests:
        collector = collector_hiding(test, collectors)
        parts[whys.get(test) or whys.get(collector.id if collector else test)].append(test)
    for why, tests in parts.items():
        part = narrowed(finding, tests)
        yield replace(part, severity=Severity.INFO, known=why) if why else part


def _covers(entry: KnownFailure, failure: Result) -> bool:
    return any(matches(pattern, failure.id) for pattern in entry.tests) and (
        matches(entry.message, wording(failure)) or matches(entry.message, (failure.reason or "").strip())
    )


def _may_name(pattern: str, result: Result) -> bool:
    """The tests of a module that was skipped or broken in collection have no results to match."""
    hides = result.collector and (
        matches(pattern.partition("::")[0], file_of(result.id)) or pattern.lstrip("*").startswith(result.id)
    )
    return hides or _names(pattern, result.id)


def _names(pattern: str, test: str) -> bool:
    """A module that failed in collection has no result of its own once it is mended."""
    return matches(pattern, test) or matches(pattern, file_of(test))
