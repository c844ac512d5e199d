import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.payload.scheduler.durations import balanced
from tests.support.payload import run_job


@given(st.lists(st.floats(0, 5), max_size=30), st.integers(0, 8))
def test_every_test_stays_exactly_once(seconds, workers):
    ids = [f"test_{n}" for n in range(len(seconds))]
    assert sorted(balanced(ids, dict(zip(ids, seconds, strict=True)), workers)) == sorted(ids)


def test_each_worker_leads_with_an_equal_share_of_the_slow_tests():
    assert balanced(list("abcdef"), {"a": 1, "b": 2, "c": 3}, 2) == list("cdebaf")


@pytest.mark.parametrize("mode, first", [("worksteal", {"2", "3"}), ("loadfile", {"0"})])
def test_a_group_keeps_its_own_order(tmp_path, mode, first):
    source = "import pytest\n@pytest.mark.parametrize('n', range(4))\ndef test_n(n): pass"
    durations = {"test_a.py::test_n[2]": 5, "test_a.py::test_n[3]": 4}
    journal = run_job(tmp_path, {"test_a.py": source}, workers=2, args=["-v", f"--dist={mode}"], durations=durations)
    finished = re.findall(r"\[(gw\d)\].*PASSED test_a.py::test_n\[(\d)\]", journal.log)
    assert set(dict(reversed(finished)).values()) == first


@pytest.mark.parametrize(
    "args, leaders",
    [
        (["--dist=loadscope"], {"c", "d"}),
        (["--dist=loadfile"], {"c", "d"}),
        (["--dist=loadscope", "--no-loadscope-reorder"], {"a", "b"}),
    ],
)
def test_the_longest_groups_start_first(tmp_path, args, leaders):
    source = "import pytest\nclass Test:\n @pytest.mark.parametrize('n', range({}))\n def test(self, n): pass"
    files = {f"test_{name}.py": source.format(tests) for name, tests in zip("abcd", (5, 5, 3, 3), strict=True)}
    durations = {"test_c.py::Test::test[2]": 9, "test_d.py::Test::test[1]": 9}
    journal = run_job(tmp_path, files, workers=2, args=["-v", *args], durations=durations)
    finished = re.findall(r"\[(gw\d)\].*PASSED test_(\w).py::Test::test\[(\d)\]", journal.log)
    assert len(finished) == 16
    assert set({worker: (name, n) for worker, name, n in reversed(finished)}.values()) == {(it, "0") for it in leaders}
