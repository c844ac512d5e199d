"""Coverage, diffs and a test's history."""

import random
from itertools import combinations

import pytest

from orchestrator.audit.coverage import smallest_cover
from orchestrator.model.errors import BadInput, NotFound
from orchestrator.model.job import Status
from orchestrator.service.comparisons import coverage_of, diff_jobs, find_test, history_of
from orchestrator.service.lookup import find_jobs

ONE_GPU = {"gpus": [{"name": "H100", "compute_capability": "9.0"}]}


def test_coverage_groups_by_what_would_unlock(nights):
    idle = {"p": "skipped: requires 2 GPUs", "q": "skipped: Test requires at least 2 GPUs", "r": "skipped: later"}
    hidden = {"b.py::x": "passed"}
    run = nights.add(idle | hidden | {"x": "failed"}, env="wheel", facts=ONE_GPU)
    nights.add_job(run, idle | {"y": "passed", "b.py": "skipped"}, env="conda", facts=ONE_GPU)
    nights.add_job(run, idle | hidden, env="spare", facts=ONE_GPU)
    nights.add_job(run, {}, env="lost", status=Status.NOT_RUN)
    coverage = coverage_of(nights.farm, run)
    (suite,) = coverage.suites
    assert [(gap.title, len(gap.tests)) for gap in suite.gaps] == [("a second GPU", 2), ("later", 1)]
    assert (suite.executed, suite.cover.environments) == (3, ("conda", "wheel"))
    assert [job.environment.name for job in coverage.not_full] == ["lost"]


def test_coverage_counts_the_tests_that_a_skipped_module_used_to_hold(nights):
    nights.add({"x": "passed", "y": "passed"})
    assert coverage_of(nights.farm, nights.add({"tests/test_a.py": "skipped"})).suites[0].never_executed == 2


def test_the_cover_is_as_small_as_brute_force_finds():
    chance, names = random.Random(1), "abcdefgh"
    for _ in range(200):
        needs = {frozenset(chance.sample(names, chance.randint(2, 3))) for _ in range(10)}
        subsets = (set(subset) for size in range(9) for subset in combinations(names, size))
        smallest = next(subset for subset in subsets if all(need & subset for need in needs))
        cover = smallest_cover(needs)
        assert cover.smallest and len(cover.environments) == len(smallest)
        assert all(need & set(cover.environments) for need in needs)


def test_a_diff_lists_transitions_moves_and_facts(nights):
    before = {"fixed": "failed: boom", "hid": "passed", "lost": "passed", "old.py::moved": "passed"}
    after = {"fixed": "passed", "hid": "skipped: no", "added": "passed", "new.py::moved": "passed"}
    runs = nights.add(before, facts={"driver": "580"}), nights.add(after, facts={"driver": "590"}, env="other")
    (diff,) = diff_jobs(nights.farm, *(find_jobs(nights.farm, run) for run in runs)).jobs
    assert [(step.before, step.after, step.reason) for step in diff.transitions] == [
        ("passed", "skipped", "no"),
        ("passed", None, ""),
        ("failed", "passed", "boom"),
        (None, "passed", ""),
    ]
    assert (diff.moves, diff.unchanged, diff.differences[0].fact) == ({"new.py::moved": "old.py::moved"}, 1, "driver")


@pytest.mark.parametrize(
    ("after", "steps", "unchanged"),
    [
        ({"x": "passed", "y": "skipped: other words"}, [], 2),
        ({"x": "skipped: no", "y": "passed"}, [("passed", "skipped"), ("skipped", "passed")], 0),
        ({"x": "passed", "y": "skipped: no", "z": "passed"}, [(None, "passed")], 2),
        ({"x": "passed"}, [("skipped", None)], 1),
    ],
)
def test_a_diff_tells_like_jobs_from_those_that_are_nearly_so(nights, after, steps, unchanged):
    earlier = nights.add({"x": "passed", "y": "skipped: no"}, facts={"driver": "580"})
    later = nights.add(after, facts={"driver": "590"})
    (diff,) = diff_jobs(nights.farm, find_jobs(nights.farm, earlier), find_jobs(nights.farm, later)).jobs
    assert [(step.before, step.after) for step in diff.transitions] == steps
    assert (diff.unchanged, [change.fact for change in diff.differences]) == (unchanged, ["driver"])


def test_history_takes_a_unique_part_and_shows_what_hid_the_test(nights):
    nights.add({"test_x": "passed", "test_xy[a*]": "passed", "test_xy[ab]": "passed"})
    nights.add({"tests/test_a.py": "skipped: no"})
    nights.add({"test_x": "failed"}, branch="pull")
    assert find_test(nights.farm, "[a*]")[1].endswith("test_xy[a*]")
    history = history_of(nights.farm, *find_test(nights.farm, "test_x"), branch="main")
    assert [(seen.result.outcome, seen.result.collector) for seen in history.sightings] == [
        ("skipped", True),
        ("passed", False),
    ]
    with pytest.raises(BadInput, match="2 tests match"):
        find_test(nights.farm, "test_xy")
    with pytest.raises(NotFound):
        find_test(nights.farm, "test_z")
