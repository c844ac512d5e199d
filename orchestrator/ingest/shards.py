"""Tells the shards and reruns of one session from reports that repeat each other.

Merging lets a pass beat a skip, and fills in a test that one report lacks. That is right for parts of one session.
For two nights or two machines it would hide the very change that the farm looks for.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from orchestrator.ingest.archives import describe
from orchestrator.ingest.formats.junit import dotted
from orchestrator.ingest.merge import hidden_skip_notes
from orchestrator.model.errors import BadInput
from orchestrator.model.results import EXECUTED, FAILING, Account, Outcome, Result
from pytest_cuda_farm.nodeids import collectors_over, file_of

_SAME_SESSION = timedelta(seconds=10)
_ANOTHER_NIGHT = timedelta(hours=18)
"""Less than a day, and more than any time zone's offset, which older JUnit XML leaves out."""


class Shard(NamedTuple):
    name: str
    format: str
    account: Account


@dataclass
class _Tests:
    """What some reports hold. Ids are spelled as in JUnit XML, which every format can be brought to."""

    ran: set[str] = field(default_factory=set)
    failed: set[str] = field(default_factory=set)
    skipped: set[str] = field(default_factory=set)
    skipped_collectors: set[str] = field(default_factory=set)
    running_collectors: set[str] = field(default_factory=set)
    files: set[str] = field(default_factory=set)
    failing_files: set[str] = field(default_factory=set)
    starts: set[datetime] = field(default_factory=set)
    unfinished: bool = False

    @classmethod
    def of(cls, account: Account) -> "_Tests":
        tests = cls(starts={account.started_at} if account.started_at else set(), unfinished=bool(account.problems))
        for result in account.results:
            test = dotted(result.id)
            if result.outcome in FAILING:
                tests.failed.add(test)
                tests.failing_files.add(file_of(result.id))
            elif result.outcome in EXECUTED:
                tests.ran.add(test)
                tests.files.add(file_of(result.id))
            elif result.outcome is Outcome.SKIPPED:
                (tests.skipped_collectors if result.collector else tests.skipped).add(test)
        functions = {result.id.partition("[")[0] for result in account.results if result.outcome in EXECUTED}
        tests.running_collectors = set(map(dotted, {over for it in functions for over in collectors_over(it)}))
        return tests

    def add(self, other: "_Tests") -> None:
        self.unfinished |= other.unfinished
        for name, held in vars(other).items():
            if isinstance(held, set):
                getattr(self, name).update(held)


class _Overlap:
    """What a further report shares with those before it. A test that failed in either is free to be run again."""

    def __init__(self, earlier: _Tests, later: _Tests) -> None:
        self._earlier, self._later = earlier, later
        self.ran_twice = (earlier.ran & later.ran) - earlier.failed
        self.hidden_skips = (
            ((earlier.ran & later.skipped) | (earlier.skipped & later.ran)) - earlier.failed
            | earlier.running_collectors & later.skipped_collectors
            | earlier.skipped_collectors & later.running_collectors
        )
        self.shared = self.ran_twice | self.hidden_skips | (earlier.skipped & later.skipped) - earlier.failed

    @property
    def gap(self) -> timedelta | None:
        """Between the nearest starts, where both sides tell."""
        gaps = [abs(first - second) for first in self._earlier.starts for second in self._later.starts]
        return min(gaps, default=None)

    @property
    def is_split(self) -> bool:
        """Each does work of its own. Shards may share a smoke test, or skip the tests that aren't theirs."""
        sizes = [len(tests.ran) + len(tests.failed - tests.ran) for tests in (self._earlier, self._later)]
        in_both = len(self.ran_twice) + len(self._earlier.failed & (self._later.ran | self._later.failed))
        in_both += len(self._earlier.ran & self._later.failed)
        return min(sizes) > 0 and 2 * in_both <= (0 if self.hidden_skips else min(sizes))

    @property
    def is_retry(self) -> bool:
        """A job or a file was run again after a failure. Where both have times, they may arrive in either order."""
        earlier, later = self._earlier, self._later
        timed = bool(earlier.starts and later.starts)
        return not self.hidden_skips and (_retries(later, earlier) or (timed and _retries(earlier, later)))


def _retries(second: _Tests, first: _Tests) -> bool:
    only_failing_files = bool(first.failed & second.failed) and second.files <= first.failing_files
    return first.unfinished or bool(first.failed & second.ran) or only_failing_files


def share_tests(stored: Sequence[Result], new: Sequence[Result]) -> bool:
    return bool(_Overlap(_Tests.of(Account(list(stored))), _Tests.of(Account(list(new)))).shared)


def check_shards(accepted: Iterable[Shard], new: Iterable[Shard]) -> list[str]:
    """Refuses a new report that repeats the others. Returns notes on those that overlap and may still belong."""
    by_format: dict[str, _Tests] = defaultdict(_Tests)
    for shard in accepted:
        by_format[shard.format].add(_Tests.of(shard.account))
    twice: set[str] = set()
    hidden: set[str] = set()
    for shard in new:
        tests = _Tests.of(shard.account)
        for form, earlier in by_format.items():
            overlap = _Overlap(earlier, tests)
            _refuse_repeat(shard, overlap, same_format=form == shard.format)
            if form == shard.format:
                twice |= overlap.ran_twice
                hidden |= overlap.hidden_skips
            elif overlap.hidden_skips and ((gap := overlap.gap) is None or gap > _SAME_SESSION):
                hidden |= overlap.hidden_skips
        by_format[shard.format].add(tests)
    notes = [f"{len(twice):,} test(s) ran in several shards or tries, such as {_example(twice)}."] if twice else []
    return notes + hidden_skip_notes(hidden)


def _refuse_repeat(shard: Shard, overlap: _Overlap, *, same_format: bool) -> None:
    """Reports of one session in different formats repeat each other, and differ in what each format can tell."""
    if not overlap.shared:
        return
    if (gap := overlap.gap) and gap > _ANOTHER_NIGHT:
        how = f", and started {gap / timedelta(hours=1):,.0f} hours from them"
    elif same_format and not (overlap.is_split or overlap.is_retry):
        how = f", such as {_example(overlap.shared)}"
    else:
        return
    cause = (
        f"repeats {len(overlap.shared):,} test(s) of the job's other reports{how}, so it is no shard of theirs; "
        "give each night its own --label, and each machine or setting its own --env"
    )
    raise BadInput(describe((shard.name,) if shard.name else (), cause))


def _example(tests: set[str]) -> str:
    return min(tests)[:200]
