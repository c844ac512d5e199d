"""Matches tests that left with tests that arrived, one to one."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import combinations, islice
from typing import NamedTuple

from orchestrator.audit.baselines.whereabouts import Whereabouts, resembles
from orchestrator.audit.context import Subject
from orchestrator.audit.definitions import TRIVIAL, Place, definition_of, place_of
from orchestrator.model.baselines import Fate, Past, Pasts
from orchestrator.model.results import PASSING
from pytest_cuda_farm.nodeids import Parts, collector_hiding, parts_of

_MAX_PAIRS_RANKED = 400
_MAX_CLASSES_COMPARED = 10
_MAX_AXES = 12


class Changes(NamedTuple):
    moves: dict[str, str]
    """The old id of each new one."""
    absent: Pasts
    """The tests that are absent and haven't moved, with their fates."""


class _Test(NamedTuple):
    id: str
    parts: Parts
    body: str | None
    shape: str
    class_remains: bool
    """Its class has tests on both sides of the change, so the class wasn't renamed."""

    @property
    def owner(self) -> Place:
        return self.parts.file, self.parts.classes

    @property
    def telling_body(self) -> str | None:
        return None if self.body == TRIVIAL else self.body or None


_Likeness = Callable[[_Test], Hashable | None]


def _same_id_and_body(test: _Test) -> Hashable | None:
    return test.body and (test.body, test.parts.names, test.parts.parameters)


def _same_body_and_function(test: _Test) -> Hashable | None:
    return test.telling_body and (test.body, test.parts.function, test.parts.parameters)


def _same_id_and_file_name(test: _Test) -> Hashable | None:
    return test.parts.file.rpartition("/")[2], test.parts.names, test.parts.parameters


def _same_body(test: _Test) -> Hashable | None:
    return test.telling_body and (test.body, test.parts.parameters)


def _same_rest_of_id(test: _Test) -> Hashable | None:
    return test.parts.names, test.parts.parameters


def _class_renamed(test: _Test) -> Hashable | None:
    return None if test.class_remains else (test.parts.file, test.parts.function, test.parts.parameters)


# The surest first. A test that one of them matched is out of the running for the rest.
_LIKENESSES: tuple[_Likeness, ...] = (
    _same_id_and_body,
    _same_body_and_function,
    _same_id_and_file_name,
    _same_body,
    _same_rest_of_id,
    _class_renamed,
)


def find_changes(pasts: Pasts, subject: Subject) -> Changes:
    absent = [
        test
        for test, past in pasts.items()
        if test not in subject.results and not past.gone and collector_hiding(test, subject.collectors) is None
    ]
    if not absent:
        return Changes({}, {})
    arrived = [
        test
        for test, result in subject.results.items()
        if not result.collector and (test not in pasts or pasts[test].unplaced or pasts[test].moved_to)
    ]
    moves = _find_moves(absent, arrived, pasts, subject) if arrived else {}
    definitions, taken = subject.definitions or {}, set(moves.values())
    targets = {place_of(test, definitions) for test in moves}
    source = Whereabouts(pasts, subject, [test for test in arrived if place_of(test, definitions) not in targets])
    earlier = ((test, old) for test, past in pasts.items() if test in subject.results for old in past.former_ids)
    moved = {source.place(old): place_of(new, definitions) for new, old in (*earlier, *moves.items())}
    # A job that isn't full shows where the other cases of a moved function are, and nothing else.
    traceable = (test for test in absent if subject.is_full or source.place(test) in moved)
    traced = {test: source.traced(test, moved) for test in traceable if test not in taken}
    left = {test: traced.get(test, pasts[test]) for test in absent if test not in taken}
    moves |= _widened(left, {test for test in arrived if test not in moves}, subject)
    taken = set(moves.values())
    return Changes(dict(sorted(moves.items())), {test: past for test, past in traced.items() if test not in taken})


def _find_moves(absent: list[str], arrived: list[str], pasts: Pasts, subject: Subject) -> dict[str, str]:
    source = Whereabouts(pasts, subject)
    functions_now = {parts_of(test)[:2] for test in subject.results}
    sizes = _classes(subject.results)
    lasting = sizes & _classes(test for test, past in pasts.items() if not past.unplaced)

    def has_left(test: str) -> bool:
        """A lost parameter case, and a test whose code is still there, have not moved."""
        parts = parts_of(_id_now(test, pasts[test]))
        if not parts.names or parts[:2] in functions_now:
            return False
        return not source.is_in_source(test) if pasts[test].body and subject.definitions else subject.is_full

    def described(test: str, body: str | None, shape: str, id_now: str) -> _Test:
        parts = parts_of(id_now)
        return _Test(test, parts, body, shape, bool(parts.classes) and (parts.file, parts.classes) in lasting)

    homes = {_id_now(test, pasts[test]): test for test in absent if pasts[test].home}
    moves = {test: homes[test] for test in arrived if test in homes}
    taken = set(moves.values())
    left = [(test, pasts[test]) for test in absent if test not in taken and has_left(test)]
    old = [described(test, past.body, past.shape, _id_now(test, past)) for test, past in left]
    found = ((test, definition_of(test, subject.definitions)) for test in arrived if test not in moves)
    new = [described(test, it and it.body, it.shape if it else "", test) for test, it in found]
    moves |= _match(old, new)
    taken = set(moves.values())
    old, new = [test for test in old if test.id not in taken], [test for test in new if test.id not in moves]
    return moves | _regrouped(old, new, sizes)


def _id_now(test: str, past: Past) -> str:
    return past.home + parts_of(test).parameters if past.home else test


def _classes(tests: Iterable[str]) -> Counter[Hashable]:
    """How many tests each class has. A file's plain functions count as one class."""
    return Counter((parts.file, parts.classes) for parts in map(parts_of, tests))


def _match(old: list[_Test], new: list[_Test]) -> dict[str, str]:
    moves: dict[str, str] = {}
    files: dict[str, Counter[str]] = defaultdict(Counter)
    owners: set[tuple[Place, Place]] = set()

    def may_be(source: _Test, target: _Test) -> bool:
        """A namesake with another body is the same test only if it is much alike, or its neighbours came along."""
        if not (source.body and target.body) or source.body == target.body:
            return True
        return resembles(source.shape, target.shape) or (source.owner, target.owner) in owners

    for likeness in _LIKENESSES:
        taken = set(moves.values())
        olds = _grouped((test for test in old if test.id not in taken), likeness)
        news = _grouped((test for test in new if test.id not in moves), likeness)
        groups = [(olds[key], news[key]) for key in olds if key in news]
        # Namesakes come last, when the others have shown which file became which.
        for before, after in sorted(groups, key=lambda group: len(group[0]) * len(group[1])):
            for source, target in _pairs(before, after, files, may_be):
                moves[target.id] = source.id
                files[source.parts.file][target.parts.file] += 1
                owners.add((source.owner, target.owner))
    return moves


def _regrouped(old: list[_Test], new: list[_Test], sizes: Counter[Hashable]) -> dict[str, str]:
    """Classes renamed along with their files. Little of the id is left, so most of the new class has to agree."""

    def owner(test: _Test) -> Hashable | None:
        return None if test.class_remains else test.owner

    def name(test: _Test) -> Hashable:
        # Had the bodies been the same, they would have matched already.
        return test.parts.function, test.parts.parameters, test.telling_body

    namesakes: dict[Hashable, OrderedDict[Hashable, _Test]] = defaultdict(OrderedDict)
    for origin, members in _grouped(old, owner).items():
        for test in members:
            namesakes[name(test)][origin] = test
    moves: dict[str, str] = {}
    for destination, members in _grouped(new, owner).items():
        sources = [namesakes[name(test)] for test in members]
        # The rarest names point to the class that it came from. A name that every class has points to the next.
        rarest = sorted(filter(None, sources), key=len)[:_MAX_CLASSES_COMPARED]
        origins = dict.fromkeys(origin for found in rarest for origin in islice(found, _MAX_CLASSES_COMPARED))
        shared = Counter({origin: sum(origin in found for found in sources) for origin in origins})
        for origin, count in shared.most_common(1):
            for test, found in zip(members, sources, strict=True) if 2 * count > sizes[destination] else ():
                if origin in found:
                    moves[test.id] = found.pop(origin).id
    return moves


def _widened(absent: Pasts, arrived: set[str], subject: Subject) -> dict[str, str]:
    """A test or a case that gained a parameter lives on in one of its new cases, if any of them ran."""
    before: dict[Place, dict[str, str]] = defaultdict(dict)
    for test, past in absent.items() if arrived else ():
        parts = parts_of(_id_now(test, past))
        if past.fate not in (Fate.DELETED, Fate.WITHHELD):
            before[parts[:2]][parts.parameters[1:-1]] = test
    after: dict[Place, list[str]] = defaultdict(list)
    for test in subject.results if before else ():
        if (parts := parts_of(test))[:2] in before:
            after[parts[:2]].append(test)
    moves: dict[str, str] = {}
    for place, cases in after.items():
        # Beside cases that stayed, a longer id is a new value and no new parameter, unless they are all longer.
        shortest = min((len(_values(case)) for case in cases if case not in arrived), default=_MAX_AXES)
        old = {values: test for values, test in before[place].items() if len(_values(test)) < shortest}
        ran = [case for case in cases if case in arrived and case in subject.executed]
        ran.sort(key=lambda case: (subject.results[case].outcome not in PASSING, case))
        found = definition_of(cases[0], subject.definitions)
        is_edited = bool(found and any(not set(absent[test].axes) <= set(found.axes) for test in old.values()))
        moves |= _heirs(old, ran, is_edited=is_edited)
    return moves


def _heirs(old: dict[str, str], cases: list[str], *, is_edited: bool) -> dict[str, str]:
    """The new parameter has one position in all ids, so its values can't stand in for a case that was dropped."""
    readings: dict[Hashable, dict[str, str]] = defaultdict(dict)
    explained: dict[Hashable, set[str]] = defaultdict(set)
    for case in cases:
        for position, rest in _narrowings(_values(case)):
            if rest in old and case not in explained[position]:
                readings[position].setdefault(old[rest], case)
                explained[position].add(case)
    # Where two positions fit and an old list of values was edited, assume that it lost some.
    sign = -1 if is_edited else 1
    best = max(readings, key=lambda it: (len(explained[it]), sign * len(readings[it])), default=None)
    return {case: test for test, case in readings[best].items()}


def _values(case: str) -> list[str]:
    parameters = parts_of(case).parameters
    return parameters[1:-1].split("-") if parameters else []


def _narrowings(values: list[str]) -> Iterator[tuple[Hashable, str]]:
    """What an id's parameters were before some were added in one place, or at both ends."""
    count = len(values)
    for start, end in combinations(range(count + 1), 2) if count <= _MAX_AXES else ():
        if values[end - 1] and end - start < count:
            yield "last" if end == count else start, "-".join(values[:start] + values[end:])
        if start and end < count and values[start - 1]:
            yield ("around", start), "-".join(values[start:end])
    if values:
        yield "all", ""


def _grouped(tests: Iterable[_Test], likeness: _Likeness) -> dict[Hashable, list[_Test]]:
    groups: dict[Hashable, list[_Test]] = defaultdict(list)
    for test in sorted(tests, key=lambda test: test.id):
        if key := likeness(test):
            groups[key].append(test)
    return groups


def _pairs(
    old: list[_Test], new: list[_Test], files: Mapping[str, Counter[str]], may_be: Callable[[_Test, _Test], bool]
) -> list[tuple[_Test, _Test]]:
    def closeness(pair: tuple[_Test, _Test]) -> tuple[int, int, int]:
        before, after = (test.parts.file for test in pair)
        shared = _shared_start(before[::-1], after[::-1]) + _shared_start(before, after)
        return files[before][after], shared, _shared_start(*(test.parts.names for test in pair))

    if len(old) * len(new) > _MAX_PAIRS_RANKED:
        return [pair for pair in _paired_by_file(old, new, files) if may_be(*pair)]
    pairs, used = [], set()
    for source, target in sorted(((a, b) for a in old for b in new if may_be(a, b)), key=closeness, reverse=True):
        if source.id not in used and target.id not in used:
            used |= {source.id, target.id}
            pairs.append((source, target))
    return pairs


def _paired_by_file(
    old: list[_Test], new: list[_Test], files: Mapping[str, Counter[str]]
) -> Iterator[tuple[_Test, _Test]]:
    """For too many to rank: by the file that its neighbours went to, then by the file's name, then in order."""
    went_to = {file: files[file].most_common(1)[0][0] for file in {test.parts.file for test in old} if files[file]}

    def name(test: _Test) -> Hashable:
        return test.parts.file.rpartition("/")[2]

    steps: tuple[tuple[_Likeness, _Likeness], ...] = (
        (lambda test: went_to.get(test.parts.file), lambda test: test.parts.file),
        (name, name),
        (lambda _: True, lambda _: True),
    )
    used: set[str] = set()
    for of_old, of_new in steps:
        news = _grouped((test for test in new if test.id not in used), of_new)
        for key, sources in _grouped((test for test in old if test.id not in used), of_old).items():
            for source, target in zip(sources, news[key], strict=False):
                used |= {source.id, target.id}
                yield source, target


def _shared_start(one: str, other: str) -> int:
    differing = (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))
