"""Chooses the tests that a bisection runs, and lets the finding's own rule judge what a step made of them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from typing import NamedTuple

from orchestrator.audit.baselines.inheritance import follow_moves
from orchestrator.audit.context import NO_WORD, Subject
from orchestrator.audit.definitions import TRIVIAL, definition_of
from orchestrator.audit.findings.grouping import examine
from orchestrator.audit.keys import steady, wording
from orchestrator.audit.rules import rule_of
from orchestrator.model.baselines import CENSUS, Definitions, Inheritance, Past, Pasts
from orchestrator.model.findings import Finding
from orchestrator.model.investigations import Scope, StepVerdict
from orchestrator.model.job import Status
from orchestrator.model.results import Outcome, Result
from pytest_cuda_farm.nodeids import file_of, parts_of

SAMPLE_SIZE = 3
MAX_NEW_PLACES = 10
MAX_WHY_LENGTH = 200


@dataclass(frozen=True)
class Sample:
    """A few of a finding's tests, and how they fared at both ends."""

    finding: Finding
    ids: dict[str, str]
    """Each one's id at the baseline, by its id in the finding."""
    outcomes: dict[str, Outcome | None]
    """At the baseline, by the ids there."""
    pasts: Pasts
    """What the baseline's job left behind of them."""
    reasons: frozenset[str]
    witness: dict[str, str]
    """As `ids`, a test that passed at both ends. It keeps a job complete in which none of the others is collected."""
    scopes: tuple[Scope, ...]

    def only(self, scope: Scope, definitions: Definitions | None) -> tuple[str, ...] | None:
        """`definitions` are of the step's source."""
        if scope is Scope.SUITE:
            return None
        tests, witness = (self._places(ids, definitions or {}) for ids in (self.ids, self.witness))
        return tuple(dict.fromkeys([*(tests if scope is Scope.TESTS else map(file_of, tests)), *witness]))

    def _places(self, ids: dict[str, str], definitions: Definitions) -> Iterator[str]:
        """Both ends' ids, and where a test may be at a commit that has it under neither."""
        for new, old in ids.items():
            yield from (new, old)
            if any((found := definition_of(test, definitions)) and found.body for test in (new, old)):
                continue
            parts, body = parts_of(old), self.pasts.get(old, Past()).body
            places = [
                f"{file}::{names}{parts.parameters}"
                for file, defined in definitions.items()
                for names, it in (defined or {}).items()
                if names.rpartition("::")[2] == parts.function or (body and body != TRIVIAL and it.body == body)
            ]
            yield from places[:MAX_NEW_PLACES]


def sample_of(finding: Finding, former: Pasts, good: Subject, memory: Pasts, bad: Subject) -> Sample:
    """`former` are the pasts that the bad job inherited, and `memory` is what the good job left."""

    def old_id(test: str) -> str:
        names = (test, *reversed(former.get(test, Past()).former_ids))
        return next((name for name in names if name in good.results), test)

    def doubts(test: str) -> tuple[bool, bool]:
        """Tests that joined the finding at another time have another cause."""
        past = memory.get(old_id(test), Past())
        return any(it.rule == finding.rule for it in past.flagged), old_id(test) not in good.results

    least = min(map(doubts, finding.tests))
    tests = _spread([test for test in finding.tests if doubts(test) == least], good)
    ids = {test: old_id(test) for test in tests}
    pasts = {test: Past(kept={CENSUS: past.kept[CENSUS]}) for test, past in memory.items() if CENSUS in past.kept} | {
        old: memory[old] for old in ids.values() if old in memory
    }
    outcomes = {old: _outcome(good.result_for(old)) for old in ids.values()}
    now = [bad.result_for(test) for test in tests]
    witness = {}
    if not all([*outcomes.values(), *map(_outcome, now)]):
        passing = (it for it in bad.results.values() if _passes(it) and _passes(good.results.get(old_id(it.id))))
        witness = {it.id: old_id(it.id) for it in sorted(passing, key=lambda it: it.duration)[:1]}
    reasons = frozenset(map(_gist, [finding.reason, *(wording(it) for it in now if it and it.reason)]))
    return Sample(finding, ids, outcomes, pasts, reasons, witness, _scopes(tests, bad))


def _spread(tests: Sequence[str], good: Subject) -> list[str]:
    """The quickest, from as many files as there are."""
    files: dict[str, list[str]] = {}
    for test in sorted(tests, key=lambda test: (good.results[test].duration if test in good.results else 0, test)):
        files.setdefault(file_of(test), []).append(test)
    return list(filter(None, chain.from_iterable(zip_longest(*files.values()))))[:SAMPLE_SIZE]


def _scopes(tests: Sequence[str], bad: Subject) -> tuple[Scope, ...]:
    """Without the one that would run nothing more. The whole suite also brings back its workers."""
    files = set(map(file_of, tests))
    has_neighbours = any(file_of(test) in files and test not in tests for test in bad.results)
    return tuple(scope for scope in Scope if scope is not Scope.FILES or has_neighbours)


class Judged(NamedTuple):
    verdict: StepVerdict
    why: str = ""
    """Where it is untestable."""
    shown: tuple[str, ...] = ()
    """Where it is bad, the tests that make it so."""


def judge(sample: Sample, step: Subject) -> Judged:
    if not step.is_history:
        return Judged(StepVerdict.UNTESTABLE, step.job.detail.strip(". ") or "it gave no results")
    # The step was asked for all of the sample, so there an absent test means as much as in a full job.
    step = replace(step, job=replace(step.job, partial=False), narrowed=False)
    taken = follow_moves(Inheritance(own=sample.pasts, own_run=step.run), step)
    new_ids = {old: new for new, old in taken.moves.items()}
    here = {
        old: new_ids.get(old) or (new if new in step.results and old not in step.results else old)
        for new, old in sample.ids.items()
    }
    # Where only the finding's own history knows of a move.
    own = {here.get(test, test): past for test, past in taken.own.items()}
    findings = examine(step, replace(taken, own=own), (), lambda _: (), lambda _: {})
    flagged = [it for it in findings if it.rule == sample.finding.rule and set(it.tests) & set(here.values())]
    alike = [it for it in flagged if it.topic == sample.finding.topic or _gist(it.reason) in sample.reasons]
    if shown := tuple(new for new, old in sample.ids.items() if any(here[old] in it.tests for it in alike)):
        return Judged(StepVerdict.BAD, shown=shown)
    if flagged:
        return Judged(StepVerdict.UNTESTABLE, f"{flagged[0].rule} for another reason ({_brief(flagged[0].reason)})")
    for old, test in here.items():
        result, is_complete = step.result_for(test), step.job.status is Status.COMPLETE
        if _outcome(result) != sample.outcomes[old] or not (_outcome(result) or is_complete):
            fate = f"has the outcome {result.outcome}" if result else "isn't collected"
            reason = f" ({_brief(wording(result))})" if result and result.reason else ""
            return Judged(StepVerdict.UNTESTABLE, f"{test} {fate}{reason}")
        if result and _passes(result) and rule_of(sample.finding).outlasts(result, step):
            return Judged(StepVerdict.UNTESTABLE, f"the work of {test} wasn't recorded")
    return Judged(StepVerdict.GOOD)


def _outcome(result: Result | None) -> Outcome | None:
    if result is None or result.outcome in NO_WORD:
        return None
    return Outcome.PASSED if result.outcome is Outcome.XPASSED else result.outcome


def _passes(result: Result | None) -> bool:
    return _outcome(result) is Outcome.PASSED


def _gist(reason: str) -> str:
    """A reason may quote the version that it found, which is another at each step."""
    return re.sub(r"\d[\w.]*", "*", steady(reason))


def _brief(reason: str) -> str:
    return " ".join(reason.split())[:MAX_WHY_LENGTH]
