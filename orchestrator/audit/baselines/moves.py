"""Matches tests that left with tests that arrived, one to one."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import NamedTuple

from orchestrator.audit.context import Subject
from orchestrator.audit.definitions import TRIVIAL, body_of
from orchestrator.model.baselines import Pasts
from orchestrator.model.results import PASSING
from pytest_cuda_farm.nodeids import Parts, collector_hiding, parts_of

_MAX_PAIRS_RANKED = 10_000


class _Test(NamedTuple):
    id: str
    parts: Parts
    body: str | None
    class_remains: bool
    """Its class has tests on both sides of the change, so the class wasn't renamed."""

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


def find_moves(pasts: Pasts, subject: Subject) -> dict[str, str]:
    """The old id of each new one."""
    absent = [test for test, past in pasts.items() if test not in subject.results and not past.gone]
    arrived = [
        test
        for test, result in subject.results.items()
        if not result.collector and (test not in pasts or pasts[test].unplaced or pasts[test].moved_to)
    ]
    if not absent or not arrived:
        return {}
    functions_now = {parts_of(test)[:2] for test in subject.results}
    left = [test for test in absent if _has_left(test, pasts[test].body, functions_now, subject)]
    sizes = _classes(subject.results)
    lasting = sizes & _classes(test for test, past in pasts.items() if not past.unplaced)

    def described(test: str, body: str | None) -> _Test:
        parts = parts_of(test)
        return _Test(test, parts, body, bool(parts.classes) and (parts.file, parts.classes) in lasting)

    old = [described(test, pasts[test].body) for test in left]
    new = [described(test, body_of(test, subject.definitions)) for test in arrived]
    moves = _match(old, new)
    taken = set(moves.values())
    old, new = [test for test in old if test.id not in taken], [test for test in new if test.id not in moves]
    moves |= _regrouped(old, new, sizes)
    cases = [test for test in arrived if test not in moves and test in subject.executed]
    return dict(sorted((moves | _parametrized(set(absent) - set(moves.values()), cases, subject)).items()))


def _has_left(test: str, body: str | None, functions_now: set[tuple[str, str]], subject: Subject) -> bool:
    """A lost parameter case, a hidden test and a test that is still in its old place have not moved."""
    parts = parts_of(test)
    if not parts.names or parts[:2] in functions_now or collector_hiding(test, subject.collectors) is not None:
        return False
    if body and subject.definitions is not None:
        functions = subject.definitions.get(parts.file, {})
        return functions is not None and parts.names not in functions
    return subject.is_full


def _classes(tests: Iterable[str]) -> Counter[Hashable]:
    """How many tests each class has. A file's plain functions count as one class."""
    return Counter((parts.file, parts.classes) for parts in map(parts_of, tests))


def _match(old: list[_Test], new: list[_Test]) -> dict[str, str]:
    moves: dict[str, str] = {}
    files: Counter[tuple[str, str]] = Counter()
    for likeness in _LIKENESSES:
        taken = set(moves.values())
        olds = _grouped((test for test in old if test.id not in taken), likeness)
        news = _grouped((test for test in new if test.id not in moves), likeness)
        groups = [(olds[key], news[key]) for key in olds if key in news]
        # Namesakes come last, when the others have shown which file became which.
        for before, after in sorted(groups, key=lambda group: len(group[0]) * len(group[1])):
            for source, target in _pairs(before, after, files):
                moves[target.id] = source.id
                files[source.parts.file, target.parts.file] += 1
    return moves


def _regrouped(old: list[_Test], new: list[_Test], sizes: Counter[Hashable]) -> dict[str, str]:
    """Classes renamed along with their files. Little of the id is left, so most of the new class has to agree."""

    def owner(test: _Test) -> Hashable | None:
        return None if test.class_remains else (test.parts.file, test.parts.classes)

    def name(test: _Test) -> Hashable:
        # Had the bodies been the same, they would have matched already.
        return test.parts.function, test.parts.parameters, test.telling_body

    namesakes = _grouped(filter(owner, old), name)
    moves: dict[str, str] = {}
    for destination, members in _grouped(new, owner).items():
        origins = Counter(owner(source) for test in members for source in namesakes[name(test)])
        for origin, shared in origins.most_common(1):
            for test in members if 2 * shared > sizes[destination] else ():
                if source := next((each for each in namesakes[name(test)] if owner(each) == origin), None):
                    namesakes[name(test)].remove(source)
                    moves[test.id] = source.id
    return moves


def _parametrized(absent: set[str], cases: list[str], subject: Subject) -> dict[str, str]:
    """A plain test that gained parameters lives on in one of its cases, if any of them ran."""
    heirs: dict[str, str] = {}
    for case in sorted(cases, key=lambda case: (subject.results[case].outcome not in PASSING, case)):
        heirs.setdefault(case.removesuffix(parts_of(case).parameters), case)
    return {case: plain for plain, case in heirs.items() if plain in absent}


def _grouped(tests: Iterable[_Test], likeness: _Likeness) -> dict[Hashable, list[_Test]]:
    groups: dict[Hashable, list[_Test]] = defaultdict(list)
    for test in sorted(tests, key=lambda test: test.id):
        if key := likeness(test):
            groups[key].append(test)
    return groups


def _pairs(old: list[_Test], new: list[_Test], files: Mapping[tuple[str, str], int]) -> Iterable[tuple[_Test, _Test]]:
    if len(old) * len(new) > _MAX_PAIRS_RANKED:
        return zip(old, new, strict=False)

    def closeness(pair: tuple[_Test, _Test]) -> tuple[int, int, int]:
        before, after = (test.parts.file for test in pair)
        shared = _shared_start(before[::-1], after[::-1]) + _shared_start(before, after)
        return files[before, after], shared, _shared_start(*(test.parts.names for test in pair))

    pairs, used = [], set()
    for source, target in sorted(((a, b) for a in old for b in new), key=closeness, reverse=True):
        if source.id not in used and target.id not in used:
            used |= {source.id, target.id}
            pairs.append((source, target))
    return pairs


def _shared_start(one: str, other: str) -> int:
    differing = (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))
