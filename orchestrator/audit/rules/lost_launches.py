"""Still passes, but no longer launches a kernel that it always launched."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypedDict

from orchestrator.audit import work
from orchestrator.audit.context import Subject
from orchestrator.audit.outlines import Detour, Passage, digest
from orchestrator.audit.rules.rule import Case, Flag, KeepingRule, baseline_title, tests_phrase
from orchestrator.audit.work import Line, Seen
from orchestrator.model.baselines import Kept
from orchestrator.model.findings import Finding, Severity
from orchestrator.model.results import PASSING, Result
from pytest_cuda_farm.outline import Work

UNNAMED = "(unnamed)"
MAX_KERNELS = 20
MOST_RECORDED = 64
"""The plugin names no more of a test's kernels."""


class Kernels(TypedDict):
    kernels: list[str]
    branch: Line | None
    note: str | None
    """Why it isn't high."""


class LostLaunches(KeepingRule[Kernels]):
    name = "lost-launches"
    baseline = "launches"

    def flags(self, case: Case) -> Iterator[Flag]:
        subject = case.subject
        losers, losses, gains = [], Counter[str](), Counter[str]()
        taken_over: set[str] = set()
        for result, past in case.having(*PASSING):
            if done := _counted(result):
                seen = _still_counted(past.kept.get(self.baseline), subject)
                if not (done.launches or "did" in seen):
                    continue
                passage, gained = subject.code.passage(result), _kernels(done).difference(seen.get("did", ()))
                gains.update(gained)
                if gained and passage and seen.get("shape") == _shape(passage):
                    taken_over |= gained
                if lost := _lost(seen, done, passage):
                    losers.append((result, past, done, seen, lost))
                    losses.update(lost)
        for result, past, done, seen, lost in losers:
            passage = subject.code.passage(result)
            detour = _new_detour(seen, passage)
            notice = _notice(seen, done, passage)
            doubts = [work.doubt_about(seen, kernel, by_chance=bool(detour and detour.by_chance)) for kernel in lost]
            note = notice or (doubts[0] if all(doubts) else None)
            # A library may launch a kernel once a process, in whichever test is first. Fewer processes may need it now.
            changed_hands = not detour and all(
                gains[kernel] >= losses[kernel] or (done.launches and kernel in taken_over) for kernel in lost
            )
            if not note and (changed_hands or (not detour and self._was_lesser(case, result, lost))):
                note = "another test launches it now"
            severity = Severity.HIGH if not note else Severity.INFO if notice and done.launches else Severity.MEDIUM
            branch = work.line_of(detour) if detour else None
            place = branch or (passage and Line(file=passage.test.file, line=passage.test.function.line, text=""))
            yield Flag(
                result.id,
                severity,
                branch["text"]
                if branch
                else "fewer kernels were launched"
                if done.launches
                else "nothing was launched",
                past.kept[self.baseline].run,
                Kernels(kernels=lost[:MAX_KERNELS], branch=branch, note=note),
                f"{place['file']}:{place['line']}" if place else None,
                work.swallowed(result, past, subject),
            )

    def _was_lesser(self, case: Case, result: Result, lost: list[str]) -> bool:
        """The night after, the test that took a kernel over has it in its own baseline."""
        if not work.was_flagged(case.pasts[result.id], self.name, Severity.MEDIUM, case.subject):
            return False
        return case.subject.code.kernels.issuperset(lost)

    def headline(self, finding: Finding) -> str:
        kernels = "a kernel" if len(self.details(finding)["kernels"]) == 1 else "kernels"
        return f"{tests_phrase(finding, 'passes', 'pass')} without {kernels} launched in {baseline_title(finding)}"

    def remarks(self, finding: Finding) -> Iterator[tuple[str, str]]:
        details = self.details(finding)
        yield "not launched", ", ".join(details["kernels"])
        if details["note"]:
            yield "note", details["note"]

    def merged(self, latest: Kernels, every: Sequence[Kernels]) -> Kernels:
        return {**latest, "kernels": sorted({kernel for each in every for kernel in each["kernels"]})[:MAX_KERNELS]}

    def remember(self, kept: Kept | None, result: Result, subject: Subject) -> Kept | None:
        if result.outcome not in PASSING or not (done := _counted(result)):
            return kept
        passage = subject.code.passage(result)
        return work.after_pass(self.baseline, kept, result, subject, lambda it: self._after(it, done, passage, subject))

    def _after(self, kept: Kept | None, done: Work, passage: Passage | None, subject: Subject) -> Kept:
        seen = _still_counted(kept, subject)
        missing, lost = _missing(seen, done), _lost(seen, done, passage)
        if lost and not _notice(seen, done, passage):
            return work.as_kept(work.learned(seen, subject, _kernels(done), missing), kept, subject)
        # What an edit or a renaming took is reported once. It is remembered only if it is known to come and go.
        excused = [kernel for kernel in missing if kernel not in lost]
        after = work.learned(seen, subject, _kernels(done), excused)
        if passage and after["did"]:
            after["shape"] = _shape(passage)
            after["detours"] = sorted({detour.token for detour in passage.detours})
            after["uses"] = sorted(_uses(passage))
        after["launches"] = done.launches or 0
        return work.as_kept(after, None, subject)

    def outlasts(self, result: Result, subject: Subject) -> bool:
        return result.outcome not in PASSING or not _counted(result)


def _counted(result: Result) -> Work | None:
    return result.work if result.work and result.work.all_launches is not None else None


def _still_counted(kept: Kept | None, subject: Subject) -> Seen:
    """The baseline may be older than the suite's choice to leave a kernel out."""
    seen = work.seen_in(kept)
    if "did" not in seen or not subject.uncounted_kernels:
        return seen
    return seen | Seen(did=[kernel for kernel in seen["did"] if kernel not in subject.uncounted_kernels])


def _kernels(done: Work) -> set[str]:
    return set(done.kernels) or ({UNNAMED} if done.launches else set())


def _missing(seen: Seen, done: Work) -> list[str]:
    if len(done.kernels) >= MOST_RECORDED:
        return []
    kernels = _kernels(done)
    return [kernel for kernel in seen.get("did", ()) if kernel not in kernels]


def _lost(seen: Seen, done: Work, passage: Passage | None) -> list[str]:
    missing = _missing(seen, done)
    detour = _new_detour(seen, passage) if missing else None
    return [it for it in missing if not work.is_excused(seen, it, by_chance=bool(detour and detour.by_chance))]


def _new_detour(seen: Seen, passage: Passage | None) -> Detour | None:
    new = [detour for detour in passage.detours if detour.token not in seen.get("detours", ())] if passage else []
    return min(new, key=lambda detour: bool(passage and detour.routine is not passage.test), default=None)


def _notice(seen: Seen, done: Work, passage: Passage | None) -> str | None:
    """Why the loss looks meant."""
    if _kernels(done).difference(seen["did"]):
        return "it launches other kernels now, so they may have been renamed"
    if (done.launches or 0) >= seen.get("launches", 0) > 0:
        return "it launches as often as before, so kernels may have been merged"
    if not passage or seen.get("shape") in (None, _shape(passage)):
        return None
    only_guarded = _new_detour(seen, passage) and _uses(passage).issuperset(seen.get("uses", ()))
    return None if only_guarded else "the test or one of its helpers was edited"


def _shape(passage: Passage) -> str:
    code, test = passage.code, passage.test
    return digest(sorted(map(code.shape, code.reach([test, *code.preparing(test)]))))


def _uses(passage: Passage) -> set[str]:
    return {digest(name)[:4] for name in passage.test.function.uses}
