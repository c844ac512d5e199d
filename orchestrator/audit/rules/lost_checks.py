"""Still passes, but a check that ran at its baseline is still in its code and no longer runs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from orchestrator.audit import work
from orchestrator.audit.context import Subject
from orchestrator.audit.outlines import Passage, Site
from orchestrator.audit.rules.rule import Case, Flag, KeepingRule, baseline_title, tests_phrase
from orchestrator.audit.work import Bypass, Seen
from orchestrator.model.baselines import Kept
from orchestrator.model.findings import Finding, Severity
from orchestrator.model.results import PASSING, Result
from pytest_cuda_farm.nodeids import parts_of


@dataclass
class _Change:
    """What became of a baseline's checks, by token. Those that were edited out are in none of these."""

    lost: dict[str, str | None] = field(default_factory=dict)
    """Each with why it isn't high, if it isn't."""
    excused: set[str] = field(default_factory=set)
    unknown: set[str] = field(default_factory=set)
    substitutes: set[str] = field(default_factory=set)
    """They run in place of lost ones. As a baseline they would make the way back look like a loss."""


class LostChecks(KeepingRule[Bypass]):
    name = "lost-checks"
    baseline = work.CHECKS_BASELINE

    def flags(self, case: Case) -> Iterator[Flag]:
        subject = case.subject
        losers, losses, gains = [], Counter[str](), Counter[str]()
        for result, past in case.having(*PASSING):
            if passage := subject.code.passage(result):
                seen = work.seen_in(past.kept.get(self.baseline))
                if not (differing := passage.ran.symmetric_difference(seen.get("did", ()))):
                    continue
                gains.update(differing & passage.ran)
                if lost := _change(seen, passage).lost:
                    losers.append((result, past, passage, lost))
                    losses.update(lost.keys())
        for result, past, passage, lost in losers:
            # The night after, the test that took a check over has it in its own baseline.
            was_lesser = work.was_flagged(past, self.name, Severity.MEDIUM, subject)
            had_no_cases = parts_of(result.id).parameters and any(not parts_of(it).parameters for it in past.former_ids)
            was_split = had_no_cases and (result.id in case.moves or was_lesser)
            notes = dict(lost)
            for token, note in lost.items():
                site = passage.sites[token]
                movable = passage.is_left_to_helper(site) or parts_of(result.id).parameters
                changed_hands = movable and (gains[token] >= losses[token] or was_lesser)
                if not note and site.check.id in subject.code.hit and (changed_hands or was_split):
                    notes[token] = "another test runs it now"
            grave = [token for token, note in notes.items() if not note]
            sites = [passage.sites[token] for token in grave or notes]
            reason, location, details = work.bypass(passage, sites, None if grave else next(iter(notes.values())))
            severity = Severity.HIGH if grave else Severity.MEDIUM
            handled = work.swallowed(result, past, subject)
            yield Flag(result.id, severity, reason, past.kept[self.baseline].run, details, location, handled)

    def headline(self, finding: Finding) -> str:
        count = len(self.details(finding)["checks"])
        checks = "a check" if count == 1 else "checks" if count == work.MAX_CHECKS else f"{count} checks"
        return f"{tests_phrase(finding, 'passes', 'pass')} without {checks} that ran in {baseline_title(finding)}"

    def remarks(self, finding: Finding) -> Iterator[tuple[str, str]]:
        return work.remarks(self.details(finding))

    def merged(self, latest: Bypass, every: Sequence[Bypass]) -> Bypass:
        return latest | Bypass(checks=work.all_checks(latest, every))

    def remember(self, kept: Kept | None, result: Result, subject: Subject) -> Kept | None:
        if result.outcome not in PASSING or not (passage := subject.code.passage(result)):
            return kept
        return work.after_pass(self.baseline, kept, result, subject, lambda kept: self._after(kept, passage, subject))

    def _after(self, kept: Kept | None, passage: Passage, subject: Subject) -> Kept:
        seen = work.seen_in(kept)
        change = _change(seen, passage)
        missing = change.excused | change.lost.keys()
        after = work.learned(seen, subject, passage.ran - change.substitutes, missing, change.unknown)
        if change.lost:
            return work.as_kept(after, kept, subject)
        after["shape"] = subject.code.shape(passage.test)
        after["detours"] = sorted({detour.token for detour in passage.detours})
        after["caught"] = sorted(map(work.catch_token, (*passage.work.caught, *passage.work.caught_before)))
        return work.as_kept(after, None, subject)

    def outlasts(self, result: Result, subject: Subject) -> bool:
        return result.outcome not in PASSING or not subject.code.passage(result)


def _change(seen: Seen, passage: Passage) -> _Change:
    change, code = _Change(), passage.code
    absent = [token for token in seen.get("did", ()) if token not in passage.ran]
    if not absent:
        return change
    gained = passage.ran.difference(seen["did"])
    edited = seen.get("shape") != code.shape(passage.test)
    for token in absent:
        if not (site := passage.sites.get(token)):
            continue
        detour, entered = passage.detour(site), site.routine in passage.entered
        by_chance = bool(detour and detour.by_chance)
        if passage.may_be_elsewhere(site):
            change.unknown.add(token)
        elif passage.ran_once(site):
            continue
        elif not entered and edited and detour and {it.token for it in passage.detours} <= {*seen.get("detours", ())}:
            # The call that ran was deleted, and the one that is left never did.
            continue
        elif work.is_excused(seen, token, by_chance=by_chance):
            change.excused.add(token)
        elif substitutes := set(passage.alternatives(site, gained)):
            change.substitutes |= substitutes
            change.lost[token] = "it gave way to a check in another branch"
        else:
            change.lost[token] = work.doubt_about(seen, token, by_chance=by_chance) or _note(site, passage, edited)
    return change


def _note(site: Site, passage: Passage, edited: bool) -> str | None:
    detour = passage.detour(site)
    keeps_its_own = not passage.ran.isdisjoint(passage.test.as_test)
    if not passage.is_own(site.routine) and keeps_its_own and site.check.id in passage.code.hit:
        return "it is a helper's and runs in other tests, and the test keeps its own checks"
    if edited and not detour:
        return "the test was edited, and no branch went round the check"
    if detour and detour.branch.kind == "while" and passage.ran:
        return "a `while` loop may have had nothing to wait for"
    return None
