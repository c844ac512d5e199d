"""Joins results into one for each id, without the parts of an id that change from run to run."""

import re
from collections.abc import Iterable
from itertools import chain

from orchestrator.ingest.text import storable
from orchestrator.model.results import Result
from pytest_cuda_farm.journal import outweighs
from pytest_cuda_farm.nodeids import StableIds

_INSTALLED = re.compile(r"(?:^|/)(?:site|dist)-packages/")
_UNSTABLE = re.compile(r"0x|\\|-packages/|@|[\0\ud800-\udfff]")
_PACKAGE_FOLDERS = (re.compile(r"(?:[^/]*+/)*?tests?/"), re.compile(r"[^/]*+/"))


def merge_results(earlier: Iterable[Result], later: Iterable[Result]) -> list[Result]:
    """The weightier outcome stands, whatever the order: a failure, then any execution, then a skip."""
    merged: dict[str, Result] = {}
    for result in chain(earlier, later):
        known = merged.get(result.id)
        merged[result.id] = result if known is None else _join(known, result)
    return list(merged.values())


def _join(first: Result, second: Result) -> Result:
    if first.outcome != second.outcome:
        return second if outweighs(second.outcome, first.outcome) else first
    # The second fills in each field that the first left empty.
    return Result._make(ours if ours or theirs is None else theirs for ours, theirs in zip(first, second, strict=True))


def hidden_skip_notes(tests: set[str]) -> list[str]:
    """Of the skips that merging hid behind another shard's run."""
    if not tests:
        return []
    return [
        f"{len(tests):,} test(s) or module(s) ran in one shard and were skipped in another, such as {min(tests):.200}; "
        "they count as run. If those are different machines or settings, import each under its own --env."
    ]


def with_stable_ids(results: list[Result]) -> list[Result]:
    """Memory addresses go the way that they do in the farm's own runs."""
    changing = {result.id: _plain(result.id) for result in results if _UNSTABLE.search(result.id)}
    installed = {test: found[-1] for test, (file, _) in changing.items() if len(found := _INSTALLED.split(file)) > 1}
    package, stable, renamed = _package_folder(set(installed.values())), StableIds(), {}
    for test, (file, names) in changing.items():
        plain = (installed[test].removeprefix(package) if test in installed else file) + names
        renamed[test] = stable.add(plain) if "0x" in names else plain
    return merge_results((r._replace(id=renamed[r.id]) if r.id in renamed else r for r in results), ())


def _plain(test: str) -> tuple[str, str]:
    """The file with forward slashes, and the rest of the id."""
    file, separator, names = storable(test).partition("::")
    if names.rfind("@") > names.rfind("]"):  # xdist's loadgroup appends the group.
        names = names.rpartition("@")[0]
    return file.replace("\\", "/"), separator + names


def _package_folder(files: set[str]) -> str:
    """The folder that --pyargs most likely named: pytest's ids start there when site-packages isn't under its root."""
    for pattern in _PACKAGE_FOLDERS:
        folders = {found[0] if (found := pattern.match(file)) else "" for file in files}
        if len(folders) == 1 and "" not in folders:
            return folders.pop()
    return ""
