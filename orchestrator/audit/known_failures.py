"""Sets a job's results against its suite's known failures."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from orchestrator.audit.ids import collector_hiding
from orchestrator.audit.reasons import wording
from orchestrator.audit.waiving import narrowed
from orchestrator.model.findings import Finding, Rule, Severity
from orchestrator.model.job import Status
from orchestrator.model.known_failures import KnownFailure, KnownFailureUse, why_by_test
from orchestrator.model.patterns import matches
from orchestrator.model.records import Job
from orchestrator.model.results import FAILING, PASSING, Result
from orchestrator.payload.ids import file_of


def uses_of(entries: Iterable[KnownFailure], job: Job, results: Sequence[Result]) -> Iterator[KnownFailureUse]:
    """Of the entries that have something to say. A failure belongs to the first that covers it."""
    failures = [result for result in results if result.outcome in FAILING]
    passes = [result.id for result in results if result.outcome in PASSING]
    is_full = job.status is Status.COMPLETE and not job.partial
    covered: set[str] = set()
    for entry in entries:
        failed = tuple(failure.id for failure in failures if failure.id not in covered and _covers(entry, failure))
        covered.update(failed)
        # Where only some tests ran, a pattern's failing ones may be among the others. A leading * only spares a path.
        judged = [pattern for pattern in entry.tests if is_full or "*" not in pattern[1:]]
        mended = [pattern for pattern in judged if not any(_names(pattern, failure.id) for failure in failures)]
        passed = tuple(test for test in passes if any(_names(pattern, test) for pattern in mended))
        if failed or passed:
            yield KnownFailureUse(entry.why, entry.when, failed, passed)


def split_known(finding: Finding, uses: Iterable[KnownFailureUse], failures: Iterable[Result]) -> Iterator[Finding]:
    """The known tests of a new failure go to findings of their own, which only inform."""
    if finding.rule is not Rule.NEW_FAILURE or finding.waived or not (whys := why_by_test(uses)):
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


def _names(pattern: str, test: str) -> bool:
    """A module that failed in collection has no result of its own once it is mended."""
    return matches(pattern, test) or matches(pattern, file_of(test))
