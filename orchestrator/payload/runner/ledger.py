"""The runner's account of the job so far. What enters it goes into the journal, once."""

from __future__ import annotations

from collections.abc import Iterable

from pytest_cuda_farm.journal import (
    FAILING,
    CollectedRecord,
    ProblemRecord,
    ResultRecord,
    VoidRecord,
    outweighs,
)

from .journal import JournalWriter

_PASSING = frozenset({"passed", "xpassed", "deselected"})


class Ledger:
    def __init__(self, journal: JournalWriter) -> None:
        self.journal = journal
        self.collected: dict[str, None] = {}
        """In order."""
        self.elsewhere: set[str] = set()
        """What a shard found and doesn't run."""
        self.knows_all_tests = False
        """Every file has been collected by some worker."""
        self.outcomes: dict[str, str] = {}
        self.fatal_collectors: list[str] = []
        self.problems: list[str] = []

    def collect(self, ids: list[str], deselected: list[str], elsewhere: list[str], *, is_whole: bool) -> None:
        new = [test for test in ids if test not in self.collected]
        others = [test for test in elsewhere if test not in self.elsewhere]
        if new or others or not self.knows_all_tests:
            self.journal.write(CollectedRecord(new, others or None))
        self.elsewhere.update(others)
        self.collected.update(dict.fromkeys(new))
        self.knows_all_tests |= is_whole
        for test in deselected:
            if test not in self.collected:
                self.record(ResultRecord(test, "deselected"))

    def record(self, result: ResultRecord) -> None:
        """Every worker reports a collector, and under `--dist each` a test."""
        if outweighs(result.outcome, self.outcomes.get(result.id)):
            self.outcomes[result.id] = result.outcome
            self.journal.write(result)

    def void(self, ids: Iterable[str]) -> None:
        """Take back the outcomes that a lost GPU may have caused."""
        doubtful = [test for test in ids if self.outcomes.get(test, "passed") not in _PASSING]
        self.journal.write(VoidRecord(doubtful))
        for test in doubtful:
            del self.outcomes[test]

    def problem(self, text: str) -> None:
        if text not in self.problems:
            self.problems.append(text)
            self.journal.write(ProblemRecord(text))

    def remaining(self) -> list[str]:
        return [test for test in self.collected if test not in self.outcomes]

    def is_full(self) -> bool:
        return self.knows_all_tests and self.collected.keys() <= self.outcomes.keys()

    def settled_tests(self) -> list[str]:
        return [test for test in self.collected if test in self.outcomes]

    def failures(self) -> int:
        return sum(outcome in FAILING for outcome in self.outcomes.values())

    def all_passed(self, ids: Iterable[str]) -> bool:
        return all(self.outcomes[test] in _PASSING for test in ids)
