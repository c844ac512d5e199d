import json
import textwrap
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.payload.scheduler.durations import grouping
from orchestrator.payload.scheduler.split import PendingTests, files_left_to_others
from pytest_cuda_farm.nodeids import file_of
from tests.support.payload import outcomes, run_job

pytestmark = pytest.mark.long

IDS = st.builds("f{}.py::{}t{}".format, st.integers(0, 9), st.sampled_from(["", "A::", "B::"]), st.integers(0, 3))
HISTORIES = st.dictionaries(IDS, st.floats(0, 9))
ALONE = grouping("worksteal")
HELPERS = """
    import os, pathlib, time
    marks = pathlib.Path(__file__).parents[1] / "marks"
    marks.mkdir(exist_ok=True)

    def mark(name):
        with (marks / name).open("a") as file:
            print(os.environ["PYTEST_XDIST_WORKER"], file=file)

    def wait_for(name):
        while not (marks / name).exists():
            time.sleep(0.02)
"""


def module(name, tests=2, *, on_import="", body="pass"):
    lines = ["import os, pytest", "from helpers import mark, wait_for", f"mark('import {name}')", on_import]
    return "\n".join(lines + [f"def test_{name}{n}():\n    mark('{name}{n}'); {body}" for n in range(tests)])


def history(**seconds):
    return {f"test_{name}.py::test_{name}{n}": taken for name, taken in seconds.items() for n in range(2)}


def run_split(folder, modules, durations, conftest="", **order):
    files = {f"test_{name}.py": text for name, text in modules.items()}
    files |= {"helpers.py": HELPERS, "conftest.py": conftest}
    return run_job(folder, files, **{"workers": 2, "durations": durations, "split_collection": True, **order})


def marks(folder):
    return Counter({path.name: len(path.read_text().split()) for path in (folder / "marks").iterdir()})


@given(HISTORIES, st.integers(1, 20), st.sampled_from(["worksteal", "loadscope"]), st.randoms(use_true_random=False))
def test_every_test_is_dealt_once_with_its_group_to_a_worker_that_collected_it(durations, workers, mode, random):
    tests, group_of = [*durations, "f0.py::new", "new.py::t"], grouping(mode, ["f1.py", "f2.py::A"])
    backlog = PendingTests(durations, workers, group_of)
    collections = {
        str(number): [test for test in tests if file_of(test) not in passed_over]
        for number, passed_over in enumerate(backlog.passed_over)
    }
    started, active, dealt = set(), list(collections), []
    while active:
        worker = random.choice(active)
        if worker not in started:
            started.add(worker)
            backlog.add(worker, collections[worker])
        elif taken := backlog.take(worker):
            assert set(taken) <= set(collections[worker])
            for group in set(map(group_of, taken)):
                assert [it for it in taken if group_of(it) == group] == [it for it in tests if group_of(it) == group]
            dealt += taken
        else:
            active.remove(worker)
    assert sorted(dealt) == sorted(tests)


def test_groups_go_by_whole_paths_however_a_folder_is_spelled():
    group_of = grouping("loadscope", ["./free/"])
    assert group_of("free/a.py::C::t") == "free/a.py::C::t"
    assert group_of("d[1]/a.py::C::t[x::y]") == "d[1]/a.py::C"


def test_a_file_gets_workers_by_its_time_and_no_more_than_it_has_groups():
    durations = {f"long.py::t{n}": 5 for n in range(20)} | {"one.py::t": 50, "short.py::t": 0.5, "short.py::u": 0.5}
    for group_of, expected in (ALONE, {}), (grouping("loadscope"), {"long.py": 7}):
        passed_over = Counter(file for files in files_left_to_others(durations, 8, group_of) for file in files)
        assert passed_over == {"one.py": 7, "short.py": 7, **expected}


def test_a_worker_opens_with_its_slowest_test_and_then_does_what_only_it_can():
    durations = {
        "both::quick": 0.1,
        "both::slow": 4,
        "both::slower": 5,
        "both::slowest": 6,
        "own::a": 0.1,
        "own::b": 0.2,
    }
    backlog = PendingTests(durations, 2, ALONE)
    backlog.add("first", durations)
    taken = [backlog.take("first") for _ in range(6)]
    assert taken == [["both::slowest"], ["own::a", "own::b"], ["both::slower"], ["both::slow"], ["both::quick"], []]


def test_a_worker_with_much_that_only_it_can_do_leaves_the_slowest_test_to_another():
    durations = {"both::slowest": 6, "both::slow": 1, "own::a": 5}
    backlog = PendingTests(durations, 2, ALONE)
    backlog.add("first", durations)
    assert backlog.take("first") == ["own::a"]


def test_under_loadscope_a_class_stays_together_in_its_order_unless_it_is_independent(tmp_path):
    classes = """
        from helpers import mark, wait_for
        class TestKept:
            def test_0(self): TestKept.ran = True
            def test_1(self): assert self.ran
        class TestParted:
            def test_0(self): mark("0"); wait_for("1")
            def test_1(self): mark("1"); wait_for("0")
    """
    seconds = {"Kept::test_0": 0.1, "Kept::test_1": 1, "Parted::test_0": 5, "Parted::test_1": 5}
    durations = {f"test_a.py::Test{name}": taken for name, taken in seconds.items()} | history(short=0.01)
    # A worker holds a second test, so each needs one that only it can run.
    modules = {"a": classes, "short": module("short"), "other": module("other")}
    order = {"args": ["--dist=loadscope"], "independent": ["test_a.py::TestParted"], "timeout": 30}
    journal = run_split(
        tmp_path, modules, durations | history(other=0.01) | {"test_other.py::test_other0": 0.02}, **order
    )
    assert Counter(outcomes(journal).values()) == {"passed": 8}
    assert marks(tmp_path)["import short"] == 1


def test_workers_import_only_their_files_and_the_report_is_whole(tmp_path):
    modules = {name: module(name) for name in ("long", "short", "new")}
    journal = run_split(tmp_path, modules, history(long=5, short=0.01, deleted=0.01))
    assert Counter(outcomes(journal).values()) == {"passed": 6}
    assert journal.account.problems == []
    seen = marks(tmp_path)
    assert [seen.pop(f"import {name}") for name in modules] == [2, 1, 2]
    assert set(seen.values()) == {1}
    [report] = journal.reports
    assert json.loads(report)["summary"] == {"passed": 6, "total": 6, "collected": 6}


def test_tests_start_while_another_worker_still_collects(tmp_path):
    modules = {"long": module("long"), "late": module("late", on_import="wait_for('long1')")}
    journal = run_split(tmp_path, modules, history(long=5, late=0.01), timeout=30)
    assert Counter(outcomes(journal).values()) == {"passed": 4}


@pytest.mark.parametrize(
    "order",
    [
        {"extra_args": ["-q"]},
        {"args": ["--dist=loadfile", "--no-loadscope-reorder"]},
        {"args": ["--dist=loadgroup"]},
        {"done": ["gone.py::t"]},
    ],
)
def test_only_the_whole_suite_in_a_free_order_is_split(tmp_path, order):
    run_split(tmp_path, {name: module(name) for name in ("long", "short")}, history(long=5, short=0.01), **order)
    assert marks(tmp_path)["import short"] == 2


def test_a_worker_that_dies_in_collection_loses_none_of_its_other_files(tmp_path):
    modules = {name: module(name) for name in ("long", *"abcd")}
    modules["a"] = module("a", on_import="wait_for('long1'); os._exit(1)")
    journal = run_split(tmp_path, modules, history(long=5, a=0.04, b=0.03, c=0.02, d=0.01))
    passed = {f"test_{name}{n}": "passed" for name in ("long", *"bcd") for n in range(2)}
    assert outcomes(journal) == passed | {"test_a.py": "crashed"}
    assert journal.account.problems == []
    assert {count for name, count in marks(tmp_path).items() if not name.startswith("import")} == {1}


def test_a_controller_that_dies_while_a_worker_collects_loses_no_file(tmp_path):
    first = "from helpers import marks\nis_first = not (marks / 'killing').exists()\n"
    killing = "is_first and (mark('killing'), os.kill(os.getppid(), 9), wait_for('never'))"
    modules = {
        "long": module("long", on_import=first, body=killing),
        "late": module("late", on_import=first + "is_first and wait_for('never')"),
    }
    journal = run_split(tmp_path, modules, history(long=5, late=0.01))
    assert Counter(outcomes(journal).values()) == {"passed": 4}
    assert journal.account.problems == []


def test_a_crash_costs_one_test(tmp_path):
    modules = {"long": module("long"), "short": module("short", 3) + "; os._exit(1)\ndef test_after(): pass"}
    journal = run_split(tmp_path, modules, history(long=5, short=0.01))
    assert Counter(outcomes(journal).values()) == {"passed": 5, "crashed": 1}
    assert outcomes(journal)["test_short2"] == "crashed"
    assert journal.account.problems == []


def test_skipped_broken_and_deselected_parts_of_one_workers_files_are_recorded(tmp_path):
    modules = {
        "long": module("long"),
        "skip": module("skip", on_import="pytest.importorskip('no_such_module')"),
        "broken": module("broken", on_import="1 / 0"),
        "half": module("half"),
    }
    journal = run_split(tmp_path, modules, history(long=5, skip=0, broken=0, half=0), args=["-k", "not half1"])
    odd = {name: outcome for name, outcome in outcomes(journal).items() if outcome != "passed"}
    assert odd == {"test_skip.py": "skipped", "test_broken.py": "error", "test_half1": "deselected"}
    assert journal.account.problems == []


def test_workers_that_disagree_on_a_shared_file_make_the_job_incomplete(tmp_path):
    odd = "@pytest.mark.parametrize('pid', [os.getpid()])\ndef test_odd(pid): pass"
    journal = run_split(tmp_path, {"long": module("long", on_import=odd)}, history(long=5))
    assert "collected different tests" in journal.account.problems[0]


def test_a_collection_that_maxfail_cuts_short_is_no_disagreement(tmp_path):
    # Both workers have the second file, and only the one with the first stops before it.
    modules = {"broken": module("broken", on_import="wait_for('import long'); 1 / 0"), "long": module("long")}
    journal = run_split(tmp_path, modules, history(long=5, broken=0.01), args=["--maxfail=1"])
    assert outcomes(journal)["test_broken.py"] == "error"
    assert "stopping after 1 failures" in journal.account.problems[0]
    assert not any("different tests" in problem for problem in journal.account.problems)


def test_a_worker_that_dies_as_it_is_dealt_more_leaves_the_controller_alive(tmp_path):
    deal_late = """
        from helpers import marks
        def pytest_testnodeready(node):
            send, dealt = node.send_runtest_some, []
            def send_late(indices):
                dealt.append(indices)
                if len(dealt) == 2:
                    (marks / "dealing").touch()
                    node.gateway._io.popen.wait()
                send(indices)
            node.send_runtest_some = send_late
    """
    tests = "@pytest.mark.parametrize('n', range(4))\ndef test(n): n == 1 and (wait_for('dealing'), os._exit(1))"
    modules = {"long": module("long", 1), "own": module("own", 0, on_import=tests)}
    # The worker is dealt three of these, and the fourth when the first has ended.
    durations = {"test_long.py::test_long0": 99} | {f"test_own.py::test[{n}]": 0.2 for n in range(4)}
    journal = run_split(tmp_path, modules, durations, deal_late)
    assert Counter(outcomes(journal).values()) == {"passed": 4, "crashed": 1}
    assert "INTERNALERROR" not in journal.log


def test_a_late_reordering_runs_no_test_twice(tmp_path):
    reverse = "def pytest_collection_finish(session): session.items.reverse()"
    # Each worker holds its first tests of the shared file until the other has begun.
    meet = "mark(os.environ['PYTEST_XDIST_WORKER']); wait_for('gw0'); wait_for('gw1')"
    modules = {"long": module("long", 6, body=meet), "short": module("short", 1)}
    durations = {f"test_long.py::test_long{n}": 5 for n in range(6)} | {"test_short.py::test_short0": 0}
    journal = run_split(tmp_path, modules, durations, reverse)
    assert Counter(outcomes(journal).values()) == {"passed": 7}
    assert [marks(tmp_path)[f"long{n}"] for n in range(6)] == [1] * 6


def test_a_server_that_workers_share_outlives_the_worker_that_started_it(tmp_path):
    start = """
        import os, subprocess, helpers
        def test_start():
            server = subprocess.Popen(["sleep", "600"])
            (helpers.marks / "pids").write_text(f"{os.getpid()} {server.pid}")
            helpers.mark("started")
    """
    use = """
        import pathlib, time, helpers
        def is_alive(pid):
            stat = pathlib.Path(f"/proc/{pid}/stat")
            return stat.exists() and ") Z" not in stat.read_text()
        def test_use():
            helpers.wait_for("started")
            worker, server = (helpers.marks / "pids").read_text().split()
            while is_alive(worker):
                time.sleep(0.02)
            time.sleep(2)  # longer than xdist gets to notice a death
            assert is_alive(server)
    """
    modules = {"start": start, "use": "import helpers\nhelpers.mark('ready')\n" + textwrap.dedent(use)}
    ready = "def pytest_collection_finish(): import helpers; helpers.wait_for('ready')"
    journal = run_split(tmp_path, modules, {"test_start.py::test_start": 1, "test_use.py::test_use": 1}, ready)
    assert outcomes(journal) == {"test_start": "passed", "test_use": "passed"}
