"""Finds the commits between two others among those that were recorded, and ranks them for a finding."""

import heapq
import posixpath
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

from orchestrator.model.changes import Change, Changes
from orchestrator.model.findings import Finding
from orchestrator.model.origins import Origin, same_commit
from pytest_cuda_farm.journal import LoggedCommit
from pytest_cuda_farm.nodeids import file_of

MAX_WALKED = 500
MAX_LISTED = 20
MAX_TOUCHES = 5
_CUT = "cut short: the recorded history is shallow or too long"
_DIVERGED = "the baseline has commits that this run lacks"


@dataclass(frozen=True)
class Span:
    good: str
    bad: str
    commits: tuple[LoggedCommit, ...]
    """The newest first."""
    complete: bool
    note: str | None


def revisions_of(finding: Finding) -> tuple[str, str] | None:
    """Those of its baseline and its first run, where they differ."""
    found = (it for it in finding.evidence.differences if it.fact == "revision")
    return next(((it.before, it.after) for it in found if it.before and it.after), None)


def span_between(good: str, bad: str, commit_named: Callable[[str], LoggedCommit | None]) -> Span:
    """As `git log good..bad`: both histories are walked together, newest first, until only the older one is left."""
    start, end = commit_named(good), commit_named(bad)
    if end is None:
        return Span(good, bad, (), False, "no git history was recorded")
    known = {it.id: it for it in (start, end) if it}
    old = {start.id} if start else set()
    # Within one second, the older history goes first.
    queue = sorted((-it.time, it.id not in old, it.id) for it in known.values())
    new: list[LoggedCommit] = []
    missing: set[str] = set()
    is_descendant, horizon = False, 0
    while any(name not in old for _, _, name in queue) and len(known) < MAX_WALKED:
        commit = known[heapq.heappop(queue)[2]]
        if commit.id in old:
            _mark_old(commit, known, old)
        else:
            new.append(commit)
        for name in commit.parents:
            if same_commit(name, good):
                is_descendant = True
            elif name not in known and (parent := commit_named(name)):
                known[name] = parent
                heapq.heappush(queue, (-parent.time, name not in old, name))
            elif name not in known:
                missing.add(name)
                # Anything older may be among the ancestors that weren't recorded.
                horizon = max(horizon, commit.time if commit.id in old else 0)
    if not (start or is_descendant):
        return Span(good, bad, (end,), False, "the baseline's commit isn't in the recorded history")
    new = [it for it in new if it.id not in old]
    certain = tuple(it for it in new if it.time >= horizon or (it is end and is_descendant))
    is_cut = bool(len(certain) < len(new) or missing - old or any(name not in old for _, _, name in queue))
    return Span(good, bad, certain, not is_cut, _CUT if is_cut else None if is_descendant else _DIVERGED)


def _mark_old(commit: LoggedCommit, known: dict[str, LoggedCommit], old: set[str]) -> None:
    """A wrong clock may have let its ancestors pass for new."""
    waiting = list(commit.parents)
    while waiting:
        if (name := waiting.pop()) not in old:
            old.add(name)
            waiting += known[name].parents if name in known else ()


def changes_for(finding: Finding, span: Span, origin: Origin) -> Changes:
    files = _files_of(finding, origin)
    ranked = [(it, tuple(name for name in it.files or () if name in files)) for it in span.commits]
    ranked.sort(key=lambda pair: not pair[1])
    blamed = {it.bad for it in finding.evidence.culprits}
    listed = (
        Change(it.id, it.author, it.subject, origin.link_to(it.id), touches[:MAX_TOUCHES])
        for place, (it, touches) in enumerate(ranked)
        if place < MAX_LISTED or it.id in blamed
    )
    return Changes(
        good=span.good,
        bad=span.bad,
        url=origin.link_between(span.good, span.bad),
        count=len(ranked),
        touching=sum(bool(touches) for _, touches in ranked),
        complete=span.complete,
        note=span.note,
        commits=tuple(listed),
    )


def files_of_tests(finding: Finding, origin: Origin) -> list[str]:
    """From the repository's root."""
    return _from_root(dict.fromkeys(map(file_of, finding.tests)), origin)


def _files_of(finding: Finding, origin: Origin) -> set[str]:
    """Its tests' files with their conftests, and the places of its skip, its exceptions and its checks."""
    evidence, tests = finding.evidence, files_of_tests(finding, origin)
    places = [(evidence.location or "").rpartition(":")[0], *(it.file for it in evidence.handled)]
    places += [check["file"] for check in evidence.details.get("checks", ())]
    conftests = (str(folder / "conftest.py") for file in tests for folder in PurePosixPath(file).parents)
    return {*tests, *conftests, *_from_root(filter(None, places), origin)}


def _from_root(files: Iterable[str], origin: Origin) -> list[str]:
    return [posixpath.normpath(posixpath.join(origin.folder, file)) for file in files]
