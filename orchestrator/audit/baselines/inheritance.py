"""Brings what earlier jobs knew to a job: under its ids and keys, and with accepted changes reset."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import product

from orchestrator.audit.baselines.moves import find_changes
from orchestrator.audit.baselines.whereabouts import Whereabouts
from orchestrator.audit.context import NO_WORD, Subject
from orchestrator.audit.definitions import TRIVIAL, definition_of
from orchestrator.audit.keys import key_ending, steady, wording
from orchestrator.audit.rules import KEEPING_RULES, RULES, rule_named
from orchestrator.model.baselines import CENSUS, NO_PAST, Acceptance, Definitions, Fate, Inheritance, Kept, Past, Pasts
from orchestrator.model.findings import Finding, Severity
from orchestrator.model.records import LOCAL
from orchestrator.model.results import Outcome, Result
from pytest_cuda_farm.nodeids import file_of


def follow_moves(earlier: Inheritance, subject: Subject) -> Inheritance:
    """`earlier` holds what the job's predecessors remembered."""
    own = _without_old_experiments(earlier, subject) if subject.branch == LOCAL else earlier.own
    own, own_moves = _followed(_with_returns(own, earlier.main, subject), subject)
    # Main keeps the old ids until the branch is merged, so the branch has to remember where they went.
    new_ids = {old: new for new, old in own_moves.items()}
    known_moves = {}
    for old, past in list(own.items()):
        if past.moved_to and old in earlier.main and old not in subject.results:
            new = new_ids.get(past.moved_to, past.moved_to)
            if new not in subject.results and (found := definition_of(old, subject.definitions)) and found.body:
                del own[old]
            else:
                own[old], known_moves[new] = past._replace(moved_to=new), old
    known_moves |= {new: old for new, old in own_moves.items() if old in earlier.main and new not in earlier.main}
    main, main_moves = _followed(_renamed(_with_returns(earlier.main, {}, subject), known_moves), subject)
    unseen = {new: old for new, old in main_moves.items() if own.get(new, Past(unplaced=True)).unplaced}
    for new, old in (*main_moves.items(), *own_moves.items()):
        if old in earlier.main:
            own[old] = Past(gone=subject.run, moved_to=new)
    if not subject.is_full and (own or main):
        own |= {test: Past(unplaced=True) for test in subject.results if test not in own and test not in main}
    return replace(earlier, own=own, main=main, moves=unseen | own_moves)


def with_fates(stored: Inheritance, subject: Subject) -> Inheritance:
    """What the first release stored has none."""

    def traced(pasts: Pasts) -> Pasts:
        source = Whereabouts(pasts, subject)
        absent = (test for test, past in pasts.items() if not (past.fate or past.gone or test in subject.results))
        return pasts | {test: source.traced(test, {}) for test in absent}

    return replace(stored, own=traced(stored.own), main=traced(stored.main)) if subject.is_full else stored


def as_at_fork(
    newest: Pasts, at_fork: Pasts, then: Definitions | None, subject: Subject, touched: Collection[str] | None
) -> Pasts:
    """Main's pasts for a branch that is behind it. `touched` are the files that the branch has changed, if known.

    `at_fork` and `then` are of main's last job on a commit that the branch has, which may be well before the fork.
    """
    source = Whereabouts(newest, subject)
    bodies = {it.body for defined in (then or {}).values() for it in (defined or {}).values()} - {"", TRIVIAL}

    def came_later(test: str, past: Past) -> bool:
        if subject.result_for(test):
            return False
        # Its code was there, so the branch answers for it as it was then: under another id, or not at all.
        if past.body in bodies or ((old := definition_of(test, then)) and old.body):
            return True
        found = definition_of(test, subject.definitions)
        is_touched = touched is None or file_of(test) in touched
        if found and found.body:
            return source.is_collected(test) and found.axes != past.axes and not is_touched
        fate = source.traced(test, {}).fate
        if fate is Fate.WITHHELD or (is_touched and not at_fork):
            return False
        return fate is not Fate.LOST or bool(past.body and not is_touched)

    return {test: past for test, past in newest.items() if test not in at_fork and not came_later(test, past)} | at_fork


def with_resets(taken: Inheritance, subject: Subject, acceptances: Iterable[Acceptance]) -> Inheritance:
    own = dict(taken.own)
    for acceptance in acceptances:
        rule = rule_named(acceptance.rule)
        for test in acceptance.tests if acceptance.run == subject.run and rule.baseline else ():
            own[test] = rule.reset(own.get(test, NO_PAST), subject.run)
            if subject.branch == LOCAL and own[test].settled:
                own[test] = own[test]._replace(accepted=Kept(subject.run, _state(test, subject)))
    return replace(taken, own=own)


def _followed(pasts: Pasts, subject: Subject) -> tuple[Pasts, dict[str, str]]:
    moves, absent = find_changes(pasts, subject)
    return _renamed(pasts | absent, moves), moves


def _with_returns(pasts: Pasts, main: Pasts, subject: Subject) -> Pasts:
    """A deleted test is owed again once the source holds it, whether or not pytest collects it."""
    gone = [test for test, past in pasts.items() if past.gone and not past.moved_to and test not in subject.results]
    if not (gone and subject.is_full):
        return pasts
    known = main | pasts | {test: _over(pasts[test], main[test]) for test in gone if test in main}
    source = Whereabouts(known, subject, (test for test in subject.results if test not in known or known[test].gone))
    back = (test for test in gone if source.has_returned(test, known[test]))
    return pasts | {test: pasts[test]._replace(gone=None) for test in back}


def _without_old_experiments(earlier: Inheritance, subject: Subject) -> Pasts:
    """Runs on `local` are unrelated, so what one of them lacked or accepted holds only until main knows better."""
    own = dict(earlier.own)
    for test, past in earlier.own.items():
        main = earlier.main.get(test)
        if not (main and main.ran) or main.gone or past.moved_to:
            continue
        kept = {name: it for name, it in past.kept.items() if name not in main.kept or it.run > main.ran}
        if (past.settled and not _is_still_accepted(test, past, main, subject)) or (past.gone and past.gone < main.ran):
            own[test] = Past(flagged=past.flagged, kept=kept)
        elif kept != past.kept:
            own[test] = past._replace(kept=kept)
    return own


def _is_still_accepted(test: str, past: Past, main: Past, subject: Subject) -> bool:
    if not past.accepted or (main.passed and main.passed > past.accepted.run):
        return False
    result = subject.result_for(test)
    has_no_word = not subject.is_full and (not result or result.outcome in NO_WORD)
    return has_no_word or past.accepted.seen == _state(test, subject)


def _state(test: str, subject: Subject) -> str | None:
    result = subject.result_for(test)
    return result and f"{result.outcome}: {steady(wording(result))}"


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
    return all(
        rule.remember(past.kept[rule.baseline], result, subject) == rule.remember(None, result, subject)
        for rule in KEEPING_RULES
        if rule.baseline in past.kept
    )


def _renamed(pasts: Pasts, moves: dict[str, str]) -> Pasts:
    renamed = dict(pasts)
    for new, old in moves.items():
        before, since = renamed.pop(old)._replace(fate=None, home=None), renamed.get(new)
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
    source = far if near.body is None else near
    return near._replace(
        passed=near.passed or far.passed,
        failed=near.failed if near.failed or near.passed else far.failed,
        ran=near.ran or (None if far.gone else far.ran),
        passed_on=near.passed_on or far.passed_on,
        failed_on=near.failed_on or far.failed_on,
        body=source.body,
        shape=source.shape,
        origin=source.origin,
        axes=source.axes,
        twins=source.twins,
        fate=source.fate,
        home=source.home,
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

    def finding(self, finding: Finding, environment: str) -> Finding:
        return replace(finding, key=self.key(finding.key), environment=environment)

    def pasts(self, pasts: Pasts) -> Pasts:
        if not self._endings:
            return pasts
        return {
            test: past._replace(flagged=tuple(it._replace(key=self.key(it.key)) for it in past.flagged))
            for test, past in pasts.items()
        }
