"""Applies waivers to a run's findings and failures, and says which were of no use."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date

from packaging.utils import canonicalize_name

from orchestrator.audit.differences import PACKAGES, is_known
from orchestrator.audit.reasons import wording
from orchestrator.audit.rules import summarised
from orchestrator.config.waivers import Waiver
from orchestrator.model.audits import WaiverStatus, WaiverUse
from orchestrator.model.baselines import FlatFacts
from orchestrator.model.conditions import fits
from orchestrator.model.findings import Finding, Rule, State
from orchestrator.model.job import Status
from orchestrator.model.patterns import matches
from orchestrator.model.records import Job
from orchestrator.model.results import Result


class Waiving:
    """The waivers as they stand on one day. It notes which of them cover something."""

    def __init__(self, waivers: Sequence[Waiver], today: date) -> None:
        self._waivers = dict(enumerate(waivers, 1))
        self._today = today
        self._used: set[int] = set()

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
        if finding.rule is Rule.INCOMPLETE or not waivers:
            yield finding
            return
        parts: dict[int | None, list[str]] = defaultdict(list)
        for test in finding.tests:
            parts[self._cover(waivers, finding.rule, finding.reason, test)].append(test)
        for number, tests in parts.items():
            yield replace(narrowed(finding, tests), waiver=number)

    def open_failures(self, failures: Iterable[Result], findings: Iterable[Finding], waivers: dict[int, Waiver]) -> int:
        """A failure needs no baseline, and so no finding, to be covered."""
        waived = {test for found in findings if found.rule is Rule.NEW_FAILURE and found.waived for test in found.tests}
        return sum(
            self._cover(waivers, Rule.NEW_FAILURE, wording(failure), failure.id) is None and failure.id not in waived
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

    def _cover(self, waivers: dict[int, Waiver], rule: Rule, reason: str, test: str) -> int | None:
        covering = [
            number
            for number, waiver in waivers.items()
            if waiver.rule in (None, rule)
            and matches(waiver.reason, reason)
            and any(matches(pattern, test) for pattern in waiver.tests)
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
    return matches(waiver.suite, suite) and any(matches(waiver.environment, name) for name in names)


def conditions_hold(when: Mapping[str, str], facts: FlatFacts) -> bool:
    """A fact that the job didn't record fits nothing."""
    spelt = ((_as_recorded(name, facts), wanted) for name, wanted in when.items())
    return all(is_known(name, facts) and fits(wanted, facts.get(name)) for name, wanted in spelt)


def _as_recorded(name: str, facts: FlatFacts) -> str:
    """`numba_cuda` and `numba-cuda` are one package."""
    if name in facts or not name.startswith(PACKAGES):
        return name
    return PACKAGES + canonicalize_name(name.removeprefix(PACKAGES))
