"""Brings what earlier jobs knew to a job: under its ids and keys, and with accepted changes reset."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import product

from orchestrator.audit.baselines.moves import find_moves
from orchestrator.audit.context import Subject
from orchestrator.audit.keys import key_ending
from orchestrator.audit.rules import KEEPING_RULES, RULES, rule_named
from orchestrator.model.baselines import CENSUS, NO_PAST, Acceptance, Inheritance, Past, Pasts
from orchestrator.model.findings import Severity
from orchestrator.model.results import Outcome, Result


def follow_moves(earlier: Inheritance, subject: Subject) -> Inheritance:
    """`earlier` holds what the job's predecessors remembered."""
    own_moves = find_moves(earlier.own, subject)
    own = _renamed(earlier.own, own_moves)
    # Main keeps the old ids until the branch is merged, so the branch has to remember where they went.
    known_moves = {
        past.moved_to: old
        for old, past in own.items()
        if past.moved_to and old in earlier.main and old not in subject.results
    }
    main = _renamed(earlier.main, known_moves)
    main_moves = find_moves(main, subject)
    main = _renamed(main, main_moves)
    unseen = {new: old for new, old in main_moves.items() if own.get(new, Past(unplaced=True)).unplaced}
    for new, old in (main_moves | own_moves).items():
        if old in earlier.main:
            own[old] = Past(gone=subject.run, moved_to=new)
    if not subject.is_full and (own or main):
        own |= {test: Past(unplaced=True) for test in subject.results if test not in own and test not in main}
    return replace(earlier, own=own, main=main, moves=unseen | own_moves)


def with_resets(taken: Inheritance, subject: Subject, acceptances: Iterable[Acceptance]) -> Inheritance:
    own = dict(taken.own)
    for acceptance in acceptances:
        rule = rule_named(acceptance.rule)
        if acceptance.run == subject.run and rule.baseline:
            own |= {test: rule.reset(own.get(test, NO_PAST), subject.run) for test in acceptance.tests}
    return replace(taken, own=own)


def combined(taken: Inheritance, subject: Subject) -> Pasts:
    """Each test's past on the job's own branch or, failing that, on main."""
    if not taken.main:
        return taken.own
    pasts = dict(taken.main)
    for test, own in taken.own.items():
        if test in pasts and own.gone and subject.result_for(test):
            own = own._replace(gone=None)
        pasts[test] = _over(own, pasts[test]) if test in pasts else own
    return pasts


def worth_storing(taken: Inheritance, subject: Subject) -> Inheritance:
    """Without the pasts that a pass replaces whole, which keeps what is stored small."""
    # A test keeps both of its pasts or neither, since its own may be what overrides main's.
    both = (*taken.own.items(), *taken.main.items())
    needed = sorted({test for test, past in both if not _is_replaced(past, subject.results.get(test), subject)})
    own, main = ({test: pasts[test] for test in needed if test in pasts} for pasts in (taken.own, taken.main))
    for test in [test for pasts in (own, main) for test, past in pasts.items() if CENSUS in past.kept]:
        sides = [pasts for pasts in (own, main) if test in pasts]
        # Where only the census is needed, the rest would keep its runs from being pruned.
        if all(_is_replaced(_without_census(pasts[test]), subject.results.get(test), subject) for pasts in sides):
            for pasts in sides:
                pasts[test] = Past(kept={name: it for name, it in pasts[test].kept.items() if name == CENSUS})
    return replace(taken, own=own, main=main)


def _without_census(past: Past) -> Past:
    return past._replace(kept={name: it for name, it in past.kept.items() if name != CENSUS})


def _is_replaced(past: Past, result: Result | None, subject: Subject) -> bool:
    if not result or result.outcome is not Outcome.PASSED or past.failed_on or past.unplaced or past.flagged:
        return False
    return not past.kept or all(
        rule.remember(past.kept.get(rule.baseline), result, subject) == rule.remember(None, result, subject)
        for rule in KEEPING_RULES
    )


def _renamed(pasts: Pasts, moves: dict[str, str]) -> Pasts:
    renamed = dict(pasts)
    for new, old in moves.items():
        before, since = renamed.pop(old), renamed.get(new)
        if old not in before.former_ids:
            before = before._replace(former_ids=(*before.former_ids, old))
        renamed[new] = _over(since._replace(unplaced=False), before) if since and not since.gone else before
    return renamed


def _over(near: Past, far: Past) -> Past:
    """`near`, with what it doesn't know taken from `far`."""
    if far.kept:
        inherited = {rule.baseline for rule in KEEPING_RULES if rule.inherits(near)}
        near = near._replace(kept={name: it for name, it in far.kept.items() if name in inherited} | near.kept)
    if near.settled:
        return near
    return near._replace(
        passed=near.passed or far.passed,
        failed=near.failed if near.failed or near.passed else far.failed,
        ran=near.ran or (None if far.gone else far.ran),
        passed_on=near.passed_on or far.passed_on,
        failed_on=near.failed_on or far.failed_on,
        body=far.body if near.body is None else near.body,
        former_ids=tuple(dict.fromkeys([*far.former_ids, *near.former_ids])),
        flagged=near.flagged if near.flagged or near.ran else far.flagged,
    )


class Rekeying:
    """Turns the keys of one environment into those that the same findings have in another."""

    def __init__(self, old: str, new: str) -> None:
        kinds = product(RULES, Severity) if old != new else ()
        self._endings = {key_ending(*kind, old): key_ending(*kind, new) for kind in kinds}

    def key(self, key: str) -> str:
        problem, _, ending = key.partition("-")
        return f"{problem}-{self._endings.get(ending, ending)}"

    def acceptance(self, acceptance: Acceptance) -> Acceptance:
        return replace(acceptance, key=self.key(acceptance.key))

    def pasts(self, pasts: Pasts) -> Pasts:
        if not self._endings:
            return pasts
        return {
            test: past._replace(flagged=tuple(it._replace(key=self.key(it.key)) for it in past.flagged))
            for test, past in pasts.items()
        }
