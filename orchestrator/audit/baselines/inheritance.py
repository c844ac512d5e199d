"""Brings what earlier jobs knew to a job: under its ids, and with accepted changes reset."""

from collections.abc import Iterable
from dataclasses import replace

from orchestrator.audit.baselines.moves import find_moves
from orchestrator.audit.context import Subject
from orchestrator.model.baselines import Acceptance, Inheritance, Past, Pasts
from orchestrator.model.findings import Rule
from orchestrator.model.results import Outcome

BASELINE_RULES = frozenset(
    {Rule.NEW_SKIP, Rule.SILENCED_FAILURE, Rule.NEW_XFAIL, Rule.NEW_FAILURE, Rule.VANISHED, Rule.XFAIL_CHANGED}
)
NO_PAST = Past()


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
        if acceptance.run == subject.run and acceptance.rule in BASELINE_RULES:
            own |= {test: _reset(own.get(test, NO_PAST), acceptance.rule, subject) for test in acceptance.tests}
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
    """No rule asks for the past of a test that passes, which keeps what is stored small."""

    def needed(pasts: Pasts) -> Pasts:
        return {
            test: past
            for test, past in sorted(pasts.items())
            if past.failed_on or past.unplaced or not _passes(test, subject)
        }

    return replace(taken, own=needed(taken.own), main=needed(taken.main))


def _passes(test: str, subject: Subject) -> bool:
    return test in subject.results and subject.results[test].outcome is Outcome.PASSED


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
    if near.settled:
        return near
    xfail = near if near.xfailed or near.passed else far
    return near._replace(
        passed=near.passed or far.passed,
        failed=near.failed if near.failed or near.passed else far.failed,
        ran=near.ran or (None if far.gone else far.ran),
        xfailed=xfail.xfailed,
        xfail_type=xfail.xfail_type,
        passed_on=near.passed_on or far.passed_on,
        failed_on=near.failed_on or far.failed_on,
        body=far.body if near.body is None else near.body,
        former_ids=tuple(dict.fromkeys([*far.former_ids, *near.former_ids])),
        flagged=near.flagged if near.flagged or near.ran else far.flagged,
    )


def _reset(past: Past, rule: Rule, subject: Subject) -> Past:
    if rule is Rule.XFAIL_CHANGED:
        return past._replace(xfailed=subject.run, xfail_type=None)
    return past._replace(passed=None, failed=None, ran=None, settled=True)
