"""What the rules about work share: the baseline of a test's checks or kernels, and the evidence of a loss."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypedDict, cast

from orchestrator.audit.context import PROGRAMMING_ERRORS, Subject
from orchestrator.audit.keys import key_ending
from orchestrator.audit.outlines import Detour, Passage, Site, digest
from orchestrator.model.audits import Verdict
from orchestrator.model.baselines import Kept, Past
from orchestrator.model.findings import Handled, Severity
from orchestrator.model.results import Outcome, Result
from pytest_cuda_farm.nodeids import file_of
from pytest_cuda_farm.outline import Caught

CHECKS_BASELINE = "checks"
MAX_CHECKS = 20
CHECKS_SHOWN = 3

UNSTABLE = 3
"""So many returns make a check or kernel unstable. One is enough where nothing had changed."""
LONG_ABSENCE = 10
"""An unstable one is reported once it has been missing for so many passes in a row."""
LONG_PRESENCE = 30
"""After so many passes in a row with it, it is trusted again."""


class Record(NamedTuple):
    """The history of a check or kernel that has come and gone."""

    returns: int = 0
    streak: int = 0
    """The passes in a row with it or, below zero, without."""


class Seen(TypedDict, total=False):
    """A test's work at its baseline. A steady test's follows from its last pass alone, so no job stores it."""

    did: list[str]
    """The tokens of checks, or the names of kernels."""
    records: dict[str, list[int]]
    setup: str | None
    """Of the last pass. The rest is of the last one that lost nothing."""
    shape: str
    detours: list[str]
    caught: list[str]
    launches: int
    uses: list[str]


class Line(TypedDict):
    file: str
    line: int
    text: str


class Bypass(TypedDict, total=False):
    checks: list[Line]
    branch: Line | None
    note: str | None
    """Why it isn't high."""


def seen_in(kept: Kept | None) -> Seen:
    return cast(Seen, kept.seen) if kept and isinstance(kept.seen, dict) else Seen()


def record_of(seen: Seen, item: str) -> Record:
    return Record(*seen.get("records", {}).get(item, ())[:2])


def is_excused(seen: Seen, item: str, *, by_chance: bool) -> bool:
    """Whether its absence from one more pass says nothing."""
    record = record_of(seen, item)
    return (by_chance or record.returns >= UNSTABLE) and 1 - record.streak < LONG_ABSENCE


def doubt_about(seen: Seen, item: str, *, by_chance: bool) -> str | None:
    if record_of(seen, item).returns >= UNSTABLE:
        return f"it comes and goes, but has been missing from {LONG_ABSENCE} passes in a row"
    return f"it depends on chance, but has been missing from {LONG_ABSENCE} passes in a row" if by_chance else None


def learned(
    seen: Seen, subject: Subject, did: Collection[str], missing: Collection[str], unknown: Collection[str] = ()
) -> Seen:
    """What a pass leaves of `did`, `records` and `setup`. What is neither done, missing nor unknown is forgotten."""
    unchanged = subject.setup is not None and seen.get("setup") == subject.setup
    before, records = set(seen.get("did", ())), {}
    for item in (*did, *missing, *unknown) if unchanged or "records" in seen or missing else ():
        returns, streak = record_of(seen, item)
        if item in missing:
            streak = max(min(streak, 0) - 1, -LONG_ABSENCE)
        elif item in did:
            if streak < 0 or (unchanged and item not in before):
                returns = UNSTABLE if unchanged else min(returns + 1, UNSTABLE)
            streak = max(streak, 0) + 1
        if streak < 0 or (returns and streak < LONG_PRESENCE):
            records[item] = [returns, streak]
    after = Seen(did=sorted({*did, *missing, *unknown}), setup=subject.setup)
    return after | Seen(records=dict(sorted(records.items()))) if records else after


def as_kept(seen: Seen, standing: Kept | None, subject: Subject) -> Kept:
    """`standing` is the baseline against which a loss stays open."""
    whole: dict[str, Any] = {**seen_in(standing), "records": None, **seen}
    return Kept(standing.run if standing else subject.run, {name: it for name, it in whole.items() if it})


def after_pass(
    baseline: str, kept: Kept | None, result: Result, subject: Subject, after: Callable[[Kept | None], Kept]
) -> Kept:
    """`after(kept)`, spared for the many tests that did just what they did before."""
    firsts, key = subject.code.first_baselines, (baseline, id(result.work))
    first = firsts.get(key) or firsts.setdefault(key, after(None))
    seen = seen_in(kept)
    is_steady = not seen or ("records" not in seen and seen.get("did") == seen_in(first).get("did"))
    return first if is_steady else after(kept)


def was_flagged(past: Past, rule: str, severity: Severity, subject: Subject) -> bool:
    ending = key_ending(rule, severity, subject.job.key_name)
    return any(flagged.key.endswith(ending) for flagged in past.flagged)


def why_not_run(site: Site, detour: Detour | None) -> str:
    """Keys are made from it, so it has no line."""
    if detour:
        return detour.branch.text
    return f"`{site.routine.name}` didn't get to its checks" if len(site.steps) > 1 else "no branch explains it"


def bypass(passage: Passage, sites: Sequence[Site], note: str | None = None) -> tuple[str, str, Bypass]:
    """The reason, the location and the details of checks that didn't run. The test's own come first."""
    sites = sorted(sites, key=lambda site: (site.routine is not passage.test, site.routine.file, site.check.line))
    site, detour = next(((site, it) for site in sites if (it := passage.detour(site))), (sites[0], None))
    checks = [Line(file=it.routine.file, line=it.check.line, text=it.check.text) for it in sites[:MAX_CHECKS]]
    place = line_of(detour) if detour else checks[0]
    details = Bypass(checks=checks, branch=place if detour else None, note=note)
    return why_not_run(site, detour), f"{place['file']}:{place['line']}", details


def line_of(detour: Detour) -> Line:
    return Line(file=detour.routine.file, line=detour.branch.line, text=detour.branch.text)


def all_checks(latest: Bypass, every: Iterable[Bypass]) -> list[Line]:
    checks = {tuple(check.values()): check for each in (latest, *every) for check in each.get("checks", ())}
    return list(checks.values())[:MAX_CHECKS]


def remarks(details: Bypass) -> Iterator[tuple[str, str]]:
    checks = details.get("checks", [])
    for check in checks[:CHECKS_SHOWN]:
        yield "not run", f"{check['file']}:{check['line']}: {check['text']}"
    if (more := len(checks) - CHECKS_SHOWN) > 0:
        yield "not run", f"{'at least ' if len(checks) == MAX_CHECKS else ''}{more} more"
    if note := details.get("note"):
        yield "note", note


def catch_token(caught: Caught) -> str:
    return digest(caught.type, caught.message)


def swallowed(result: Result, past: Past, subject: Subject) -> list[Handled]:
    """What the suite caught on the way to a skip or round a check, the likeliest cause first."""
    if not (work := result.work) or not (work.caught or work.caught_before):
        return []
    seen = seen_in(past.kept.get(CHECKS_BASELINE))
    usual = set(seen.get("caught", ()))
    is_excuse = result.outcome is Outcome.SKIPPED and subject.judge(result).verdict is Verdict.CONFIRMED
    explained = result.cause or is_excuse or any(catch_token(it) not in usual for it in work.caught)
    near = {file_of(result.id), (result.location or "").rpartition(":")[0]}

    # A conftest catches things for all of its tests, such as the import of an optional package.
    def bears_on_it(caught: Caught) -> bool:
        is_new, is_bug = past.passed and catch_token(caught) not in usual, caught.type in PROGRAMMING_ERRORS
        return (
            bool(is_new and (is_bug or (seen and is_excuse)))
            if explained
            else bool(is_new or is_bug or caught.file in near)
        )

    found = [*reversed(work.caught), *filter(bears_on_it, reversed(work.caught_before))]
    # What was also caught while the test did its work explains nothing, unless nothing else does.
    found = [caught for caught in found if catch_token(caught) not in usual] or found
    said = _words(result.reason or "") if is_excuse else set()
    found.sort(key=lambda it: (said.isdisjoint(_quoted(it.message)), it.type not in PROGRAMMING_ERRORS))
    return [Handled(it.type, it.message, it.file, it.line) for it in found]


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


def _quoted(message: str) -> set[str]:
    """Python quotes the module, name or key that it missed."""
    return _words(" ".join(re.findall(r"'([\w.]+)'", message)))
