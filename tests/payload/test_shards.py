from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.payload.events import RoundPlan
from orchestrator.payload.scheduler.durations import grouping, spread
from orchestrator.payload.scheduler.shards import own_tests
from orchestrator.payload.scheduler.split import files_left_to_others
from pytest_cuda_farm.nodeids import file_of
from tests.support.payload import outcomes, run_job

PLAN = RoundPlan("", [], [], [], [], None, [], {}, simulator=False)
IDS = st.builds("f{}.py::{}t{}".format, st.integers(0, 4), st.sampled_from(["", "A::", "B::"]), st.integers(0, 3))
DURATIONS = st.dictionaries(IDS | IDS.map(file_of), st.floats(0, 9))


def split(tests, count, mode="worksteal", **fields):
    plans = [replace(PLAN, shard=n + 1, shards=count, **fields) for n in range(count)]
    return [own_tests(plan, tests, grouping(mode)) for plan in plans]


@settings(max_examples=60)
@given(st.lists(IDS, unique=True), DURATIONS, st.integers(2, 5), st.booleans(), st.booleans())
def test_each_test_is_in_one_shard_with_its_group_whatever_the_order(tests, durations, count, by_file, may_split):
    fields = {"mode": "loadfile" if by_file else "worksteal", "may_split_collection": may_split}
    shares = split(tests, count, durations=durations, **fields)
    assert Counter(test for share in shares for test in share) == Counter(tests)
    assert shares == split(tests[::-1], count, durations=dict(reversed(durations.items())), **fields)
    if by_file:
        assert sum(len(set(map(file_of, share))) for share in shares) == len(set(map(file_of, tests)))


@settings(max_examples=40)
@given(st.lists(IDS, unique=True), DURATIONS.filter(bool), st.sampled_from(["worksteal", "loadscope", "loadfile"]))
def test_a_worker_that_passes_over_files_agrees_with_one_that_sees_all(tests, durations, mode):
    fields = {"durations": durations, "may_split_collection": True, "mode": mode}
    whole = split(tests, 3, **fields)
    for passed_over in files_left_to_others(durations, 2, grouping(mode)):
        seen = [test for test in tests if file_of(test) not in passed_over]
        assert split(seen, 3, **fields) == [share.intersection(seen) for share in whole]


@pytest.mark.parametrize("may_split", [False, True])
def test_shards_get_equal_time_and_without_history_equal_numbers(may_split):
    durations = {f"f.py::t{n}": seconds for n, seconds in enumerate([6, 3, 3, 2, 2, 2])}
    shares = split(list(durations), 3, durations=durations, may_split_collection=may_split)
    assert sorted(sum(map(durations.get, share)) for share in shares) == [5, 6, 7]
    assert list(map(len, split(list(durations), 3, may_split_collection=may_split))) == [2, 2, 2]


def test_the_tests_of_a_file_that_arent_listed_share_its_seconds():
    spread_out = spread({"f.py": 3, "f.py::slow": 9}, ["f.py::slow", "f.py::a", "f.py::b", "new.py::c"])
    assert spread_out == {"f.py": 3, "f.py::slow": 9, "f.py::a": 1.5, "f.py::b": 1.5}


GROUPED = """
    import pytest

    class TestA:
        @pytest.mark.xdist_group("g")
        def test_1(self): pass
        def test_2(self): pass
        def test_3(self): pass

    @pytest.mark.xdist_group(name="g")
    def test_4(): pass
"""


@pytest.mark.parametrize(
    "order, first",
    [
        ({"args": ["--dist=loadgroup"], "workers": 0}, {"TestA::test_1", "test_4"}),
        ({"args": ["--dist=loadscope"], "workers": 1}, {"TestA::test_1", "TestA::test_2", "TestA::test_3"}),
        ({"workers": 2, "split_collection": True, "durations": {"test_a.py::test_4": 5, "test_b.py": 1}}, None),
    ],
)
def test_a_shard_finds_every_test_and_runs_its_own(tmp_path, order, first):
    files = {"test_a.py": GROUPED, "test_b.py": "import pytest\npytest.skip('no', allow_module_level=True)"}
    every = {"TestA::test_1", "TestA::test_2", "TestA::test_3", "test_4"}
    journal = run_job(tmp_path, files, shard=1, shards=2, **order)
    if first is None:
        plan = replace(PLAN, shard=1, shards=2, durations=order["durations"], may_split_collection=True)
        first = {
            test.partition("::")[2] for test in own_tests(plan, [f"test_a.py::{it}" for it in every], grouping("no"))
        }
        assert "test_4" in first < every
    assert outcomes(journal) == dict.fromkeys(first, "passed") | {"test_b.py": "skipped"}
    assert (journal.collection, journal.account.problems) == ({f"test_a.py::{it}" for it in every}, [])
