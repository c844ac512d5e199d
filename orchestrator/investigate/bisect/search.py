"""Decides a bisection's next step, or its end, from the steps so far and nothing else.

Every decision replays the search from its start until it needs a verdict that it lacks. A culprit is only ever a
change between two points that were both run, repeatedly: one good and one bad.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import cycle, islice, pairwise
from typing import Protocol

from orchestrator.environments.tools import redact
from orchestrator.model.commits import Commit
from orchestrator.model.errors import Unavailable
from orchestrator.model.findings import Culprit, CulpritKind
from orchestrator.model.investigations import Bisection, Point, Probe, Scope, Step, StepVerdict
from orchestrator.model.job import COMMIT_LENGTH

GOOD, BAD, UNTESTABLE = StepVerdict
SOURCE = "source"
BASELINE, CURRENT = "baseline", "current"
"""The values of an axis that has no names of its own for its two ends."""

REPEATS_IN_DOUBT = 8
"""Where the ends didn't show the change at the first try, which a flaky test does too."""
MAX_INSIDE_UNTESTABLE = 6
"""Steps spent on looking for something testable between two untestable points."""
MAX_TANGLED = 24
MOST_NAMED = 8


class Kind(StrEnum):
    SETTING = "setting"
    VARIABLE = "variable"
    PACKAGE = "package"
    SOURCE = "source"


@dataclass(frozen=True)
class Change:
    """One difference between the two ends that the farm can make or leave."""

    axis: str
    kind: Kind
    name: str
    good: str | None = BASELINE
    bad: str | None = CURRENT
    note: str = ""
    """To be said if it is the cause."""

    @property
    def title(self) -> str:
        if self.kind in (Kind.PACKAGE, Kind.VARIABLE):
            return self.culprit.title
        return "the source" if self.kind is Kind.SOURCE else self.name

    @property
    def culprit(self) -> Culprit:
        good, bad = (it and redact(it) for it in (self.good, self.bad))
        return Culprit(CulpritKind(self.kind), good, bad, self.name)


class Commits(Protocol):
    def between(self, earlier: str, later: str, /) -> Sequence[Commit]: ...
    def fork_of(self, one: str, other: str, /) -> str | None: ...
    def commit(self, revision: str, /) -> Commit: ...


@dataclass(frozen=True)
class Revisions:
    """The way from the baseline's source to the finding's."""

    commits: Commits
    base: str
    """The baseline's commit, or the newest one that both ends have."""
    tip: str
    ends: Mapping[str, str]
    """`BASELINE` or `CURRENT`, for a commit that is just what that end ran."""
    before_base: str = ""
    after_tip: str = ""
    """What to say if the cause lies between an end and its commit."""


class Space(Protocol):
    """All that lies between the two ends. Its methods raise `Unavailable` where that can't be looked into."""

    @property
    def changes(self) -> Sequence[Change]: ...
    def releases(self, change: Change, /) -> Sequence[str]:
        """Those between its two versions, from good to bad."""

    def revisions(self) -> Revisions: ...


def decide(space: Space, scopes: Sequence[Scope], repeats: int, steps: Sequence[Step]) -> Probe | Bisection:
    """`scopes` are tried in turn until the ends differ. Each culprit's two sides are run `repeats` more times."""
    try:
        return _Search(space, steps, repeats).run(scopes)
    except _Needed as needed:
        return needed.probe
    except _Refusal as refusal:
        return Bisection(detail=str(refusal))


class _Needed(Exception):
    def __init__(self, probe: Probe) -> None:
        self.probe = probe


class _Refusal(Exception):
    pass


@dataclass(frozen=True)
class _Boundary:
    good: Point
    bad: Point
    culprits: list[Culprit] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def _moved(point: Point, changes: Sequence[Change]) -> Point:
    return point | {change.axis: change.bad for change in changes}


def listed(names: Sequence[str]) -> str:
    more = len(names) - MOST_NAMED
    return ", ".join(names[:MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def _rank(change: Change) -> tuple[int, bool, bool]:
    """A package is added before it is needed and removed after, and the source may need any of them."""
    return list(Kind).index(change.kind), change.good is not None, change.bad is None


class _Search:
    def __init__(self, space: Space, steps: Sequence[Step], repeats: int) -> None:
        self._space, self._steps, self._repeats = space, steps, repeats
        self._changes = sorted(space.changes, key=_rank)
        self._scope = Scope.TESTS

    def run(self, scopes: Sequence[Scope]) -> Bisection:
        self._confirm_ends(scopes)
        groups, point = self._separate()
        boundaries = []
        for group in groups:
            others = {axis: value for axis, value in point.items() if axis not in {it.axis for it in group}}
            boundaries.append(self._narrow(group, others))
            point = boundaries[-1].bad
        for boundary in boundaries:
            self._confirm(boundary)
        notes = [note for boundary in boundaries for note in boundary.notes]
        if len(groups) > 1:
            names = [change.title if change.kind is Kind.SOURCE else change.name for it in groups for change in it]
            notes.insert(0, f"It takes these changes together: {', '.join(names)}.")
        proved = self._step(boundaries[-1].bad).shown
        if spared := [it for it in self._step(_moved({}, self._changes)).shown if it not in proved]:
            notes.append(f"That explains {listed(proved)}, but not {listed(spared)}: the finding has a further cause.")
        if self._scope is not scopes[0]:
            notes.append(
                f"The ends differed only with the tests in the company of others, so the steps ran {self._scope}."
            )
        culprits = tuple(it for boundary in boundaries for it in boundary.culprits)
        return Bisection(culprits, " ".join(notes), proved=proved)

    def _known(self, point: Point, repeat: int = 0) -> Step | None:
        probe = Probe(point, self._scope, repeat)
        return next((step for step in self._steps if step.probe == probe), None)

    def _step(self, point: Point, repeat: int = 0) -> Step:
        if step := self._known(point, repeat):
            return step
        raise _Needed(Probe(point, self._scope, repeat))

    def _verdict(self, point: Point) -> StepVerdict:
        return self._step(point).verdict

    def _confirm_ends(self, scopes: Sequence[Scope]) -> None:
        for self._scope in scopes:
            bad = self._step(_moved({}, self._changes))
            good = self._step({}) if bad.verdict is BAD else None
            if good and good.verdict is GOOD:
                return
            # More tests won't mend what the machine or a failed build has done.
            failed = good or bad
            if failed.run is None or (good and (good.drift or not self._changes)):
                break
            self._repeats = max(self._repeats, REPEATS_IN_DOUBT)
        raise _Refusal(self._unconfirmed(failed, is_good_end=bool(good)))

    def _unconfirmed(self, step: Step, *, is_good_end: bool) -> str:
        drift = f" The machine differs from what that job saw: {step.drift}." if step.drift else ""
        if step.verdict is UNTESTABLE:
            end = "The baseline" if is_good_end else "The job that showed the finding"
            return f"{end} can't be repeated: {step.why}.{drift}"
        if not is_good_end:
            guess = " It may be flaky, or depend on the host or the time."
            return f"The finding doesn't reproduce when its job is repeated with {self._scope}.{drift or guess}"
        same = "The baseline shows the finding too when it is repeated now"
        if not self._changes:
            same = "Nothing that the farm sets has changed since the baseline"
        unknown = " No recorded fact differs: the tests may be flaky, or use a file or service that has changed."
        return f"{same}, so no change can be blamed.{drift or unknown}"

    def _edge(self, points: Sequence[Point]) -> tuple[int, int]:
        """The last good one and the first bad one, given that the two ends are so. Those between are untestable."""
        low, high, inside = 0, len(points) - 1, 0
        untestable: list[int] = []
        while True:
            marks = [low, *sorted(it for it in untestable if low < it < high), high]
            gaps = [(start, end) for start, end in pairwise(marks) if end - start > 1]
            outer = [gap for gap in gaps if low in gap or high in gap]
            inside += not outer
            if not gaps or (not outer and inside > MAX_INSIDE_UNTESTABLE):
                return low, high
            middle = sum(max(outer or gaps, key=lambda gap: gap[1] - gap[0])) // 2
            verdict = self._verdict(points[middle])
            if verdict is UNTESTABLE:
                untestable.append(middle)
            low, high = (middle if verdict is GOOD else low), (middle if verdict is BAD else high)

    def _separate(self) -> tuple[list[list[Change]], Point]:
        """The changes that it takes, and a bad point. Those of one group can't be run apart."""
        groups: list[list[Change]] = []
        taken: Point = {}
        left = self._changes
        while True:
            points = [_moved(taken, left[:count]) for count in range(len(left) + 1)]
            low, high = self._edge_among(left, points)
            group, left = self._untangled(points[low], left[low:high]), left[:low]
            groups.append(group)
            taken = _moved(taken, group)
            if (alone := self._verdict(taken)) is not GOOD:
                # What it needs in order to run at all stays in place, and isn't blamed.
                return groups, taken if alone is BAD else _moved(taken, left)

    def _edge_among(self, changes: Sequence[Change], points: Sequence[Point]) -> tuple[int, int]:
        """One step tells the source, which is the likeliest, from all the rest."""
        last = len(changes) - 1
        if last and changes[last].kind is Kind.SOURCE and (rest := self._verdict(points[last])) is not UNTESTABLE:
            return (last, last + 1) if rest is GOOD else self._edge(points[:-1])
        return self._edge(points)

    def _untangled(self, good: Point, group: list[Change]) -> list[Change]:
        for change in group if len(group) <= MAX_TANGLED else ():
            rest = [it for it in group if it is not change]
            if rest and self._verdict(_moved(good, rest)) is BAD:
                group = rest
        return group

    def _narrow(self, group: Sequence[Change], others: Point) -> _Boundary:
        whole, change = _Boundary(others, _moved(others, group)), group[0]
        if len(group) > 1:
            names = listed([it.title for it in group])
            if len(group) <= MOST_NAMED and all(it.kind is Kind.PACKAGE for it in group):
                note = "These packages only work together, so they couldn't be told apart."
                return replace(whole, culprits=[it.culprit for it in group], notes=[note])
            return replace(whole, notes=[f"The cause is among these changes, which can't be run apart: {names}."])
        if change.kind is Kind.SOURCE:
            return self._in_source(others)
        if change.kind is Kind.PACKAGE:
            return self._in_releases(change, others)
        if change.kind is Kind.VARIABLE:
            return replace(whole, culprits=[change.culprit])
        return replace(whole, notes=[f"The cause is the change to {change.name}{change.note}."])

    def _in_releases(self, change: Change, others: Point) -> _Boundary:
        notes = [change.note] if change.note else []
        try:
            versions = [change.good, *self._space.releases(change), change.bad]
        except Unavailable as error:
            versions = [change.good, change.bad]
            notes.append(f"The releases of {change.name} in between weren't tried: {error}.")
        points = [others, *(others | {change.axis: version} for version in versions[1:])]
        low, high = self._edge(points)
        if untried := [str(version) for version in versions[low + 1 : high]]:
            why = self._why_untestable(points[low + 1 : high])
            notes.append(f"It may have begun in {change.name} {listed(untried)}, which couldn't be tested: {why}.")
        culprits = [replace(change, good=versions[low], bad=versions[high]).culprit]
        for along in self._taken_along(change, points[low], points[high]):
            held = points[low] | {change.axis: versions[low]}
            verdict = self._verdict(_moved(held, [along]))
            if verdict is BAD:
                return self._in_releases(along, held)
            if verdict is UNTESTABLE:
                culprits.append(along.culprit)
                notes.append(f"{change.name} and {along.name} must move together, so they couldn't be told apart.")
        return _Boundary(points[low], points[high], culprits, notes)

    def _taken_along(self, change: Change, good: Point, bad: Point) -> list[Change]:
        before, after = self._step(good).packages, self._step(bad).packages
        prefix = change.axis.removesuffix(change.name)
        return [
            Change(axis, Kind.PACKAGE, axis.removeprefix(prefix), before.get(axis), after[axis])
            for axis in sorted(after)
            if axis != change.axis and axis not in good and after[axis] not in (None, before.get(axis))
        ]

    def _in_source(self, others: Point) -> _Boundary:
        whole = _Boundary(others, others | {SOURCE: CURRENT})
        try:
            way = self._space.revisions()
            line = _line(way.commits, way.base, way.tip)
        except Unavailable as error:
            return replace(whole, notes=[f"The cause is in the source, but no commit can be named: {error}."])

        def at(revision: str) -> Point:
            value = way.ends.get(revision, revision)
            return others if value == BASELINE else others | {SOURCE: value}

        line = [*([BASELINE] if at(way.base) != whole.good else []), *line]
        line += [CURRENT] if at(way.tip) != whole.bad else []
        points = list(map(at, line))
        low, high = self._edge(points)
        found = _Boundary(points[low], points[high])
        if high - low > 1:
            return replace(found, notes=[self._undecided(way.commits, line[low + 1 : high + 1], at)])
        if line[low] == BASELINE or line[high] == CURRENT:
            return replace(found, notes=[way.before_base if line[low] == BASELINE else way.after_tip])
        return self._in_commit(way.commits, line[low], line[high], at)

    def _in_commit(self, commits: Commits, parent: str, revision: str, at: Callable[[str], Point]) -> _Boundary:
        """A merge stays the culprit unless a commit of its branch is proved to be."""
        commit = commits.commit(revision)
        culprit = Culprit(CulpritKind.COMMIT, parent, revision, author=commit.author, subject=commit.subject)
        found = _Boundary(at(parent), at(revision), [culprit])
        if not (tips := [it for it in commit.parents if it != parent]):
            return found
        note = "The commits of the branch that it merged couldn't be judged."
        for tip in tips:
            fork = commits.fork_of(parent, tip)
            if not fork or fork == tip or self._verdict(at(tip)) is not BAD:
                continue
            line = _line(commits, fork, tip)
            low, high = self._edge(list(map(at, line)))
            # The fork may be older than the baseline, and lack the test or a fix.
            if self._verdict(at(line[low])) is GOOD:
                if high - low == 1:
                    return self._in_commit(commits, line[low], line[high], at)
                note = f"It merged the cause. {self._undecided(commits, line[low + 1 : high + 1], at)}"
        if all(self._verdict(at(tip)) is GOOD for tip in tips):
            for tip in tips:
                self._confirm(_Boundary(at(tip), at(revision)))
            note = "Neither side of this merge shows it alone."
        return replace(found, notes=[note])

    def _undecided(self, commits: Commits, line: Sequence[str], at: Callable[[str], Point]) -> str:
        names = [
            "the uncommitted changes" if it == CURRENT else f'{it[:COMMIT_LENGTH]} "{commits.commit(it).subject}"'
            for it in line[-MOST_NAMED:]
        ]
        earlier = f"{len(line) - MOST_NAMED:,} from {line[0][:COMMIT_LENGTH]} on, " if line[MOST_NAMED:] else ""
        why = self._why_untestable(list(map(at, line[:-1])))
        return (
            f"These commits couldn't be told apart: {earlier}{', '.join(names)}."
            f" The last shows the finding, and the others couldn't be tested: {why}."
        )

    def _why_untestable(self, points: Sequence[Point]) -> str:
        return next(step.why for point in reversed(points) if (step := self._known(point)))

    def _confirm(self, boundary: _Boundary) -> None:
        """In pairs, so that a test which takes turns can't keep in step. Bad first, which a flaky one seldom is."""
        sides = [(boundary.bad, BAD), (boundary.good, GOOD)]
        for point, wanted in sides:
            if (step := self._step(point)).verdict is not wanted:
                why = f"is untestable: {step.why}" if step.verdict is UNTESTABLE else f"is {step.verdict}"
                raise _Refusal(f"The changes depend on each other, and no single one was proved: {step.title} {why}.")
        repeats = {GOOD: 0, BAD: 0}
        for point, wanted in islice(cycle(side for side in sides for _ in range(2)), self._repeats):
            repeats[wanted] += 1
            if (step := self._step(point, repeats[wanted])).verdict is not wanted:
                then = f"{step.verdict} ({step.why})" if step.why else step.verdict
                raise _Refusal(f"The tests are flaky, or the hosts differ: {step.title} was {wanted}, and then {then}.")


def _line(commits: Commits, base: str, tip: str) -> list[str]:
    """From `base` to `tip`, along first parents wherever those lead back to `base`."""
    before: dict[str, str] = {}
    for commit in reversed(commits.between(base, tip)):
        with suppress(StopIteration):
            before[commit.id] = next(it for it in commit.parents if it == base or it in before)
    line = [tip]
    while line[-1] != base:
        line.append(before[line[-1]])
    return line[::-1]
