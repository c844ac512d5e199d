"""Looks in the source for a test that a job didn't collect, and tells a deleted test from a lost one."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import islice

from orchestrator.audit.context import Subject
from orchestrator.audit.definitions import OUTSIDE, TRIVIAL, Place, definition_of, place_of
from orchestrator.model.baselines import DOCTEST, Definition, Fate, Past, Pasts
from pytest_cuda_farm.nodeids import collectors_over, parts_of

MAX_TWINS = 8
MAX_SUSPECTS = 20
"""For one mark, so that a suite of look-alikes costs no more than any other."""

_AFTER_TEST = re.compile(r"test_*(.*?)[_\d]*$", re.IGNORECASE)


def resembles(one: str, other: str) -> bool:
    """Whether two shapes have most of their lines in common."""
    first, second = set(one.split()), set(other.split())
    return 2 * len(first & second) > max(len(first), len(second))


def sighted(past: Past, found: Definition | None, twins: tuple[str, ...]) -> Past:
    if found is None:
        return past._replace(body=None)
    return past._replace(body=found.body, shape=found.shape, origin=found.origin, axes=found.axes, twins=twins)


def _marks(place: Place, body: str, shape: str) -> Iterator[Hashable]:
    """What a test has in common with its own code under another name, the surest first."""
    file, names = place
    if file.endswith(OUTSIDE):
        yield OUTSIDE, names.removeprefix("#")
        return
    if not body:
        yield "maker", shape, not names
        yield "name", names or file.rpartition("/")[2]
        return
    if body != TRIVIAL:
        yield "body", body
    if not names.startswith(DOCTEST) and (stem := _AFTER_TEST.search(names.rpartition("::")[2])):
        yield "stem", stem[1]
    if shape:
        yield "shape", shape


class Idle:
    """What the source defines and the job didn't collect."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self.definitions = subject.definitions or {}

    @cached_property
    def in_use(self) -> set[Place]:
        places = {place_of(test, self.definitions) for test in self._subject.results.keys() - self._subject.collectors}
        return places | {(file, owner) for file, names in places for owner in ("", names.partition("::")[0])}

    @cached_property
    def _by_mark(self) -> dict[Hashable, list[Place]]:
        found = defaultdict(list)
        for file, defined in self.definitions.items():
            for names, it in (defined or {}).items():
                for mark in () if (file, names) in self.in_use else _marks((file, names), it.body, it.shape):
                    found[mark].append((file, names))
        return found

    def like(self, place: Place, past: Past) -> Iterator[Place]:
        maker = place if past.body else (place[0], past.origin or "")
        for mark in _marks(maker, past.body or "", past.shape):
            yield from islice(self._by_mark.get(mark, ()), MAX_SUSPECTS)
        # Other packages have many namesakes. One of them is new only if all the earlier ones are known.
        if past.body and len(past.twins) < MAX_TWINS:
            yield from islice(self._by_mark.get((OUTSIDE, place[1].rpartition("::")[2]), ()), MAX_SUSPECTS)

    def seen(self, test: str, past: Past) -> Past:
        """With what the source says of it now. A job that isn't full leaves much idle that does run."""
        found = definition_of(test, self.definitions)
        past = sighted(past, found, past.twins)
        if not (found and self._subject.is_full and self._by_mark):
            return past
        twins = dict.fromkeys(self.like(place_of(test, self.definitions), past._replace(twins=())))
        return past._replace(twins=tuple(map("::".join, islice(twins, MAX_TWINS))))


class Whereabouts:
    """`arrived` are the collected tests that have no past."""

    def __init__(self, pasts: Pasts, subject: Subject, arrived: Iterable[str] = ()) -> None:
        self._pasts, self._subject, self._arrived = pasts, subject, arrived
        self._idle = Idle(subject)
        self._definitions = self._idle.definitions

    def place(self, test: str) -> Place:
        past, own = self._pasts.get(test), place_of(test, self._definitions)
        home = place_of(past.home, self._definitions) if past and past.home else own
        return own if self._definition(own) and not self._definition(home) else home

    def is_collected(self, test: str) -> bool:
        """Whether the job has any case of its function."""
        return self.place(test) in self._idle.in_use

    def is_in_source(self, test: str) -> bool:
        """Whether its own code is still there, or may be, so that no namesake can stand in for it."""
        past, place = self._pasts[test], self.place(test)
        if self._is_unread(place[0]) or (self._definition(place) and past.fate is not Fate.UNCLEAR):
            return True
        hideout = self._hideout(place, past)
        return bool(hideout and self._is_same(hideout, past))

    def has_returned(self, test: str, past: Past) -> bool:
        """Of a deleted test that the job doesn't have: whether the source holds it again."""
        place = self.place(test)
        if not past.body:
            return False
        if self._definition(place):
            return place not in self._idle.in_use or self._is_same(place, past)
        if past.body == TRIVIAL or past.body in self._live_bodies:
            return False
        hideout = self._hideout(place, past)
        return ("body", past.body) in self._newcomers or bool(hideout and self._is_same(hideout, past))

    def traced(self, test: str, moved: Mapping[Place, Place]) -> Past:
        """With its fate and its home. `moved` has the functions of which a case has moved."""
        past = self._pasts[test]
        if self._subject.definitions is None and not self._subject.withheld:
            return past if past.fate is Fate.LOST else past._replace(fate=Fate.LOST)
        place = self.place(test)
        if self._is_withheld(place[0]):
            return past._replace(fate=Fate.WITHHELD)
        if past.body is None or self._subject.definitions is None or self._is_unread(place[0]):
            return past._replace(fate=Fate.LOST)
        if not past.body:
            return self._traced_by_maker(test, past, place, moved)
        is_guess = past.fate is Fate.UNCLEAR and bool(past.home)
        if home := place if self._definition(place) else moved.get(place):
            fate = Fate.UNCLEAR if is_guess else Fate.LOST
        elif home := self._successor(test, place, past):
            fate = Fate.LOST if self._is_same(home, past) and not is_guess else Fate.UNCLEAR
        else:
            return past._replace(fate=Fate.LOST if self._is_disowned(place, past) else Fate.DELETED)
        if fate is Fate.UNCLEAR and self._runs_in(home, test):
            return past._replace(fate=Fate.DELETED, home=None)
        return self._at(home, test, past._replace(fate=fate))

    def _at(self, home: Place, test: str, past: Past) -> Past:
        """It is known by its code as that is now, so that it can be edited one night and moved the next."""
        name = "::".join(home)
        past = self._idle.seen(name, past)._replace(axes=past.axes)
        twins = tuple(twin for twin in past.twins if twin != name)
        return past._replace(home=None if home == place_of(test, self._definitions) else name, twins=twins)

    def _traced_by_maker(self, test: str, past: Past, place: Place, moved: Mapping[Place, Place]) -> Past:
        """The source doesn't spell it out, so it was deleted only if the class or the file that made it was."""
        if place in moved:
            return self._at(moved[place], test, past._replace(fate=Fate.LOST))
        defined = self._definitions.get(place[0])
        if defined is not None and (not past.origin or past.origin in defined):
            return past._replace(fate=Fate.LOST)
        hidden = self._hideout(place, past) or any(file == place[0] for file, _ in moved)
        return past._replace(fate=Fate.UNCLEAR if hidden else Fate.DELETED)

    def _successor(self, test: str, place: Place, past: Past) -> Place | None:
        """Code that is new, or newly idle, and may be this test's."""
        if same := self._newcomers.get(("body", past.body)):
            return same[0]
        if hideout := self._hideout(place, past):
            return hideout
        marks = [*_marks(place, past.body or "", past.shape), *(("line", line) for line in past.shape.split())]
        for mark in (*marks, ("file", place[0])):
            for other in islice(self._newcomers.get(mark, ()), MAX_SUSPECTS):
                if self._may_be(other, test, place, past):
                    return other
        return None

    def _may_be(self, other: Place, test: str, place: Place, past: Past) -> bool:
        found = self._definition(other)
        is_alike = bool(found and resembles(found.shape, past.shape))
        is_namesake = _stem(other) == _stem(place)
        if other not in self._running:
            return is_alike or is_namesake or other[0] == place[0]
        if self._runs_in(other, test):
            return False
        shares_a_case = not self._running[other].isdisjoint(self._cases[place])
        return (is_namesake and (is_alike or shares_a_case)) or (is_alike and shares_a_case)

    def _runs_in(self, home: Place, test: str) -> bool:
        parameters = parts_of(test).parameters
        return home in self._running and (not parameters or parameters in self._running[home])

    def _hideout(self, place: Place, past: Past) -> Place | None:
        """Idle code that is like it, and that neither lay there while it ran nor belongs to another known test."""
        unknown = (it for it in self._idle.like(place, past) if "::".join(it) not in past.twins)
        return next((it for it in unknown if it not in self._claimed), None)

    def _is_disowned(self, place: Place, past: Past) -> bool:
        """Its class is there, and so is the method that the class no longer inherits."""
        file, names = place
        owner = names.rpartition("::")[0]
        return bool(past.origin and owner in (self._definitions.get(file) or ()) and past.origin in self._own_names)

    def _is_same(self, place: Place, past: Past) -> bool:
        found = self._definition(place)
        return bool(found and found.body == past.body)

    def _definition(self, place: Place) -> Definition | None:
        return (self._definitions.get(place[0]) or {}).get(place[1])

    def _is_unread(self, file: str) -> bool:
        return self._definitions.get(file, {}) is None or self._is_withheld(file)

    def _is_withheld(self, file: str) -> bool:
        paths = (file, *collectors_over(file))
        return any(path in self._subject.withheld or f"{path}/" in self._definitions for path in paths)

    @cached_property
    def _live(self) -> Pasts:
        return {test: past for test, past in self._pasts.items() if not past.gone and not past.unplaced}

    @cached_property
    def _live_bodies(self) -> set[str | None]:
        return {past.body for past in self._live.values()}

    @cached_property
    def _claimed(self) -> set[Place]:
        return {place_of(test, self._definitions) for test in self._live}

    @cached_property
    def _cases(self) -> dict[Place, set[str]]:
        return self._parameters((self.place(test), test) for test in self._live)

    @cached_property
    def _running(self) -> dict[Place, set[str]]:
        return dict(self._parameters((place_of(test, self._definitions), test) for test in self._subject.executed))

    @staticmethod
    def _parameters(placed: Iterable[tuple[Place, str]]) -> dict[Place, set[str]]:
        found = defaultdict(set)
        for place, test in placed:
            found[place].add(parts_of(test).parameters)
        return found

    @cached_property
    def _own_names(self) -> set[str]:
        files = (defined.items() for defined in self._definitions.values() if defined)
        return {names for defined in files for names, it in defined if not it.origin}

    @cached_property
    def _newcomers(self) -> dict[Hashable, list[Place]]:
        """The functions of which the job has only new tests, by their marks."""
        places = {place_of(test, self._definitions) for test in self._arrived} - self._claimed
        found = defaultdict(list)
        # Those that don't run come first, since they are the ones that could hide a loss.
        for place in sorted(places, key=lambda place: (place in self._running, place)):
            if (it := self._definition(place)) and it.body:
                lines = (("line", line) for line in it.shape.split())
                for mark in (*_marks(place, it.body, it.shape), *lines, ("file", place[0])):
                    found[mark].append(place)
        return found


def _stem(place: Place) -> str:
    found = _AFTER_TEST.search(place[1].rpartition("::")[2])
    return found[1] if found else place[1]
