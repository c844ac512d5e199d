"""The decisions of a bisection, on made-up histories and without any job."""

import itertools
import math
import random
from dataclasses import dataclass, field

import pytest

from orchestrator.investigate.bisect.search import (
    BAD,
    BASELINE,
    CURRENT,
    GOOD,
    SOURCE,
    UNTESTABLE,
    Change,
    Kind,
    Revisions,
    decide,
)
from orchestrator.model.commits import Commit
from orchestrator.model.investigations import Probe, Scope, Step

NEW_SOURCE = Change(SOURCE, Kind.SOURCE, SOURCE)


class Graph:
    """Commits are numbered so that parents come first."""

    def __init__(self):
        self.parents, self.ancestors = {}, {}

    def add(self, *parents):
        name = f"c{len(self.parents):04}"
        self.parents[name] = parents
        self.ancestors[name] = {name}.union(*(self.ancestors[it] for it in parents))
        return name

    def commit(self, name):
        return Commit(name, self.parents[name], "Example", name)

    def between(self, earlier, later):
        return [self.commit(it) for it in sorted(self.ancestors[later] - self.ancestors[earlier], reverse=True)]

    def fork_of(self, one, other):
        return max(self.ancestors[one] & self.ancestors[other])


@dataclass
class World:
    changes: list
    graph: Graph = None
    base: str = ""
    tip: str = ""
    versions: dict = field(default_factory=dict)

    def releases(self, change):
        versions = self.versions.get(change.name, [])
        return versions[versions.index(change.good) + 1 : versions.index(change.bad)] if versions else []

    def revisions(self):
        return Revisions(self.graph, self.base, self.tip, {self.base: BASELINE, self.tip: CURRENT})

    def commit_at(self, point):
        value = point.get(SOURCE, self.base)
        return self.tip if value == CURRENT else value

    def holds(self, point, commit):
        return commit in self.graph.ancestors[self.commit_at(point)]

    def search(self, verdict, repeats=3, scopes=(Scope.TESTS,), packages=lambda point: {}):
        steps = []
        while isinstance(probe := decide(self, scopes, repeats, steps), Probe):
            assert len(steps) < 200 and all(step.probe != probe for step in steps)
            steps.append(Step(probe, verdict(probe), "why", packages(probe.point), run=1))
        return probe, len(steps)


def history(rng, size, merges=0.25):
    """Branches may have forked before the baseline, and merge each other."""
    graph = Graph()
    heads = [graph.add()]
    base = None
    for number in range(size + 5):
        base = heads[0] if number == 5 else base
        at = rng.randrange(len(heads))
        if rng.random() < merges:
            heads.append(graph.add(heads[at]))
        elif len(heads) > 1 and rng.random() < merges and (other := heads.pop()) != heads[at % len(heads)]:
            heads[at % len(heads)] = graph.add(heads[at % len(heads)], other)
        else:
            heads[at] = graph.add(heads[at])
    tip = graph.add(*heads)
    return World([NEW_SOURCE], graph, base, tip)


def new_commit(rng, world):
    return rng.choice(world.graph.between(world.base, world.tip)).id


def package(name, good="0", bad="1"):
    return Change(f"packages.{name}", Kind.PACKAGE, name, good, bad)


def bad_if(condition):
    return BAD if condition else GOOD


@pytest.mark.parametrize("size", [1, 2, 33, 1000])
def test_a_line_takes_the_logarithm(size):
    rng = random.Random(size)
    world = history(rng, size, merges=0)
    for cause in (new_commit(rng, world) for _ in range(3)):
        found, steps = world.search(lambda probe, cause=cause: bad_if(world.holds(probe.point, cause)))
        assert [(it.good, it.bad) for it in found.culprits] == [(*world.graph.parents[cause], cause)]
        assert steps <= 2 + math.ceil(math.log2(size + 1)) + 3


def test_the_culprit_is_found_among_merges():
    for seed in range(50):
        rng = random.Random(seed)
        world = history(rng, rng.randrange(1, 64))
        cause = new_commit(rng, world)
        found, steps = world.search(lambda it, world=world, cause=cause: bad_if(world.holds(it.point, cause)))
        assert [it.bad for it in found.culprits] == [cause], seed
        assert steps <= 30, seed


def test_untestable_commits_give_the_culprit_its_merge_or_an_honest_refusal():
    named = 0
    for seed in range(50):
        rng = random.Random(seed)
        world = history(rng, 40)
        cause = new_commit(rng, world)
        broken = {it for it in world.graph.parents if rng.random() < 0.2} - {world.base, world.tip}

        def verdict(probe, world=world, cause=cause, broken=broken):
            return UNTESTABLE if world.commit_at(probe.point) in broken else bad_if(world.holds(probe.point, cause))

        found, _ = world.search(verdict)
        if [it.bad for it in found.culprits] == [cause]:
            named += 1
            continue
        assert found.detail, seed
        for merge in found.culprits:
            assert cause in world.graph.ancestors[merge.bad] - world.graph.ancestors[merge.good], seed
            assert len(world.graph.parents[merge.bad]) > 1, seed
    assert named > 20


def test_a_long_broken_stretch_is_not_walked():
    world = history(random.Random(0), 1000, merges=0)

    def verdict(probe):
        commit = world.commit_at(probe.point)
        return UNTESTABLE if "c0300" <= commit < "c0700" else bad_if(commit >= "c0700")

    found, steps = world.search(verdict)
    assert not found.culprits and "from c0300 on" in found.detail and 'c0700 "c0700"' in found.detail
    assert steps < 32


def test_two_commits_that_fail_together_give_the_first_that_has_both():
    merges = 0
    for seed in range(40):
        rng = random.Random(seed)
        world = history(rng, 30)
        pair = {new_commit(rng, world), new_commit(rng, world)}
        ancestors = world.graph.ancestors
        found, _ = world.search(lambda it, w=world, pair=pair: bad_if(all(w.holds(it.point, one) for one in pair)))
        (culprit,) = found.culprits
        assert pair <= ancestors[culprit.bad] and not any(
            pair <= ancestors[it] for it in world.graph.parents[culprit.bad]
        )
        merges += "Neither side" in found.detail
    assert merges > 3


def test_a_branch_from_before_a_fix_is_not_blamed_for_lacking_it():
    graph = Graph()
    old = graph.add()
    base = graph.add(old)
    side = graph.add(graph.add(old))
    merge = graph.add(base, side)
    world = World([NEW_SOURCE], graph, base, graph.add(merge))
    found, _ = world.search(lambda it: bad_if(not world.holds(it.point, base) or world.holds(it.point, merge)))
    assert [it.bad for it in found.culprits] == [merge]


def test_any_one_or_two_of_many_changes_are_found():
    for seed in range(40):
        rng = random.Random(seed)
        world = history(rng, 20, merges=0)
        releases = [str(number) for number in range(9)]
        world.versions = {f"p{number}": releases for number in range(14)}
        world.changes += [package(name, "0", "8") for name in world.versions]
        world.changes += [
            Change("env.A", Kind.VARIABLE, "A", None, "1"),
            package("added", None),
            package("gone", "1", None),
        ]
        causes = {
            it: new_commit(rng, world) if it is NEW_SOURCE else rng.choice(releases[1:]) if it.good == "0" else it.bad
            for it in rng.sample(world.changes, rng.choice([1, 2]))
        }

        def has(point, change, value, world=world):
            if change is NEW_SOURCE:
                return world.holds(point, value)
            return point.get(change.axis, "0") >= value if change.good == "0" else change.axis in point

        found, steps = world.search(
            lambda it, causes=causes: bad_if(all(has(it.point, *one) for one in causes.items()))
        )
        assert {(it.name or SOURCE, it.bad) for it in found.culprits} == {(it.name, bad) for it, bad in causes.items()}
        assert steps <= 2 + len(causes) * 15, seed


@pytest.mark.parametrize("chance", [0.2, 0.5, 0.8])
def test_chance_is_seldom_taken_for_a_cause(chance):
    rng = random.Random(chance)
    world = history(rng, 8, merges=0)
    results = [world.search(lambda _: bad_if(rng.random() < chance), 5, tuple(Scope))[0] for _ in range(300)]
    assert sum(bool(found.culprits) for found in results) <= 6
    assert any("flaky" in found.detail for found in results)


def test_a_test_that_takes_turns_is_never_blamed():
    for size in range(1, 20):
        for first in (0, 1):
            turns = iter(range(first, 999))
            world = history(random.Random(0), size, merges=0)
            assert not world.search(lambda _, turns=turns: bad_if(next(turns) % 2), 3, tuple(Scope))[0].culprits


@pytest.mark.parametrize("period", [3, 4, 5])
def test_a_test_that_is_bad_now_and_then_is_never_blamed(period):
    for size, phase in itertools.product(range(1, 40), range(period)):
        turns = itertools.count(phase)
        world = history(random.Random(size), size, merges=0)
        found, _ = world.search(lambda _, turns=turns: bad_if(next(turns) % period == 0))
        assert not found.culprits


def test_tests_that_fail_only_in_company():
    world = World([package("a"), package("b")])
    found, _ = world.search(lambda it: bad_if(it.scope is Scope.SUITE and "packages.b" in it.point), 3, tuple(Scope))
    assert [it.name for it in found.culprits] == ["b"] and "company" in found.detail


def test_what_the_new_source_only_needs_is_not_blamed():
    world = history(random.Random(0), 10, merges=0)
    world.changes += [package("needed", None), package("other")]

    def verdict(probe):
        if world.holds(probe.point, "c0008") and "packages.needed" not in probe.point:
            return UNTESTABLE
        return bad_if(world.holds(probe.point, "c0012"))

    assert [it.bad for it in world.search(verdict)[0].culprits] == ["c0012"]


def test_packages_that_only_install_together():
    world = World(list(map(package, "abcde")))

    def verdict(probe):
        pair = {"packages.b", "packages.d"} & probe.point.keys()
        return [GOOD, UNTESTABLE, BAD][len(pair)]

    found, _ = world.search(verdict)
    assert [it.name for it in found.culprits] == ["b", "d"] and "only work together" in found.detail


@pytest.mark.parametrize(("cause", "named"), [("a", [("a", "2")]), ("b", [("b", "1")])])
def test_a_package_that_another_takes_along_is_tried_by_itself(cause, named):
    releases = ["0", "1", "2", "3"]
    world = World([package("a", "0", "3"), package("b", "0", "3")], versions={"a": releases, "b": releases})

    def resolved(point):
        """From release 2 on, a needs b 3."""
        return {"packages.a": "0", "packages.b": "3" if point.get("packages.a", "0") >= "2" else "0"} | point

    def verdict(probe):
        return bad_if(resolved(probe.point).get(f"packages.{cause}", "0") >= named[0][1])

    assert [(it.name, it.bad) for it in world.search(verdict, packages=resolved)[0].culprits] == named


def test_a_release_that_does_not_install_is_named_as_a_doubt():
    world = World([package("a", "0", "4")], versions={"a": list("01234")})
    found, _ = world.search(lambda it: [GOOD, GOOD, UNTESTABLE, BAD, BAD][int(it.point.get("packages.a", 0))])
    assert [(it.good, it.bad) for it in found.culprits] == [("1", "3")] and "may have begun in a 2" in found.detail
