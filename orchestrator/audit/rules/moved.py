"""The same test under a new id."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypedDict

from orchestrator.audit.rules.rule import Case, Flag, Rule, tests_phrase
from orchestrator.model.findings import Finding, Severity


class Moves(TypedDict):
    moved_from: dict[str, str]
    """The old id of each new one."""


class Moved(Rule[Moves]):
    name = "moved"
    stays_open = False

    def flags(self, case: Case) -> Iterator[Flag]:
        for new, old in case.moves.items():
            yield Flag(new, Severity.INFO, "", details=Moves(moved_from={new: old}))

    def headline(self, finding: Finding) -> str:
        return tests_phrase(finding, "has a new id, and keeps its history", "have new ids, and keep their history")

    def merged(self, latest: Moves, every: Sequence[Moves]) -> Moves:
        return Moves(moved_from={new: old for each in every for new, old in each["moved_from"].items()})

    def former_ids(self, finding: Finding) -> Mapping[str, str]:
        return self.details(finding)["moved_from"]
