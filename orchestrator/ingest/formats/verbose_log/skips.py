"""Works out which of the summary's skip reasons belongs to which test.

`-rs` folds skips by file, line and reason, and lists the groups in the order in which each first occurred. That order,
the groups' sizes and files, and the remarks on the progress lines rule out most pairings. A test gets a reason only if
every pairing that is left gives it the same one.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from contextlib import suppress
from itertools import accumulate

from orchestrator.ingest.formats import longrepr
from orchestrator.ingest.formats.verbose_log.lines import Event, SkipGroup
from orchestrator.model.results import Outcome, Result
from pytest_cuda_farm.nodeids import file_of

_PAIRS_PER_SKIP = 200
_ROUNDS = 12


class _Contradiction(Exception):
    """The summary and the progress lines don't fit together under the assumptions made."""


def skip_results(skips: Sequence[Event], groups: Sequence[SkipGroup], test_files: Container[str]) -> list[Result]:
    """One result per skip. The groups' files are spelled as in ids."""
    choices: list[set[int]] = [set() for _ in skips]
    if sum(group.size for group in groups) == len(skips):
        for homes in (_homes(skips, groups, test_files), [None] * len(groups)):
            with suppress(_Contradiction):
                choices = _narrow(_candidates(skips, groups, homes), groups)
                break
    by_remark = _RemarkIndex(groups)
    return [
        _result(skip, [groups[index] for index in chosen] or by_remark.groups(skip))
        for skip, chosen in zip(skips, choices, strict=True)
    ]


def whole_remark(remark: str | None) -> str | None:
    """Half a reason can claim something other than the whole."""
    return None if remark is None or remark.endswith("...") else remark


def _result(skip: Event, groups: list[SkipGroup]) -> Result:
    reasons, places = {group.reason for group in groups}, {(group.file, group.line) for group in groups}
    reason = reasons.pop() if len(reasons) == 1 else whole_remark(skip.remark)
    location = longrepr.place(*places.pop(), root="") if len(places) == 1 else None
    return Result(skip.test, Outcome.SKIPPED, longrepr.skip_reason(reason or ""), location=location)


def _squeezed(text: str) -> str:
    """Wrapping moves spaces."""
    return "".join(text[:1000].split())[:300]


class _RemarkIndex:
    """Finds the groups whose reasons begin as a remark does."""

    def __init__(self, groups: Sequence[SkipGroup]) -> None:
        self._groups = sorted(groups, key=lambda group: _squeezed(group.reason))
        self._keys = [_squeezed(group.reason) for group in self._groups]

    def groups(self, skip: Event) -> list[SkipGroup]:
        if skip.remark is None:
            return []
        start = _squeezed(skip.remark.removesuffix("..."))
        first, last = bisect_left(self._keys, start), bisect_right(self._keys, start + "\U0010ffff")
        if last - first > _PAIRS_PER_SKIP:
            return []
        return [group for group in self._groups[first:last] if _fits(skip, group)]


def _fits(skip: Event, group: SkipGroup) -> bool:
    if skip.remark is None:
        return True
    if skip.remark.endswith("..."):
        return _squeezed(group.reason).startswith(_squeezed(skip.remark.removesuffix("...")))
    return _squeezed(skip.remark) in (_squeezed(group.reason), _squeezed(group.reason.partition("\n")[0]))


def _file(skip: Event) -> str:
    return file_of(skip.test).replace("\\", "/")


def _homes(skips: Sequence[Event], groups: Sequence[SkipGroup], test_files: Container[str]) -> list[str | None]:
    """A test module's groups hold its own tests, unless they are too large for that: then others inherit from it."""
    room = Counter(map(_file, skips))
    for group in groups:
        room[group.file] -= group.size
    return [group.file if group.file in test_files and room[group.file] >= 0 else None for group in groups]


def _candidates(skips: Sequence[Event], groups: Sequence[SkipGroup], homes: Sequence[str | None]) -> list[set[int]]:
    by_home = defaultdict(list)
    for index, home in enumerate(homes):
        by_home[home].append(index)
    shared = by_home[None]
    room = Counter(map(_file, skips))
    for group, home in zip(groups, homes, strict=True):
        if home:
            room[home] -= group.size
    if sum(len(by_home[_file(skip)]) + len(shared) for skip in skips) > _PAIRS_PER_SKIP * (len(skips) + 1000):
        raise _Contradiction
    within_reach = {file: by_home[file] + (shared if left else []) for file, left in room.items()}
    return [{index for index in within_reach[_file(skip)] if _fits(skip, groups[index])} for skip in skips]


def _narrow(choices: list[set[int]], groups: Sequence[SkipGroup]) -> list[set[int]]:
    for _ in range(_ROUNDS):
        before = sum(map(len, choices))
        for rule in (_apply_earliest_starts, _apply_latest_starts, _apply_sizes):
            rule(choices, groups, _members(choices, groups))
        if not all(choices):
            raise _Contradiction
        if sum(map(len, choices)) == before:
            break
    return choices


def _members(choices: list[set[int]], groups: Sequence[SkipGroup]) -> list[list[int]]:
    members: list[list[int]] = [[] for _ in groups]
    for position, chosen in enumerate(choices):
        for index in chosen:
            members[index].append(position)
    if any(len(positions) < max(group.size, 1) for positions, group in zip(members, groups, strict=True)):
        raise _Contradiction
    return members


def _apply_earliest_starts(choices: list[set[int]], _: Sequence[SkipGroup], members: list[list[int]]) -> None:
    """A group starts after the one before it."""
    start = -1
    for index, positions in enumerate(members):
        too_early = bisect_right(positions, start)
        if too_early == len(positions):
            raise _Contradiction
        for position in positions[:too_early]:
            choices[position].discard(index)
        start = positions[too_early]


def _apply_latest_starts(choices: list[set[int]], groups: Sequence[SkipGroup], members: list[list[int]]) -> None:
    """A group starts before the next one, and at the latest when those before it are used up."""
    earlier_skips = [0, *accumulate(group.size for group in groups)]
    start = len(choices)
    for index in reversed(range(len(groups))):
        positions, size = members[index], groups[index].size
        possible = bisect_right(positions, min(start - 1, earlier_skips[index], positions[-size]))
        if not possible:
            raise _Contradiction
        start = positions[possible - 1]
        if possible == 1:
            choices[start] &= {index}
        if size == 1:
            for position in positions[possible:]:
                choices[position].discard(index)


def _apply_sizes(choices: list[set[int]], groups: Sequence[SkipGroup], members: list[list[int]]) -> None:
    for index, (group, positions) in enumerate(zip(groups, members, strict=True)):
        certain = {position for position in positions if choices[position] == {index}}
        if len(certain) > group.size:
            raise _Contradiction
        for position in positions:
            if len(positions) == group.size:
                choices[position] &= {index}
            elif len(certain) == group.size and position not in certain:
                choices[position].discard(index)
