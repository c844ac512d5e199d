"""The source and git decide whether an absent test was deleted, moved, lost or not yet there."""

import subprocess

import pytest

from orchestrator.audit.baselines import moves
from orchestrator.audit.rules import rule_of
from orchestrator.audit.rules.vanished import REASONS
from orchestrator.cli.output.wording import caveats
from orchestrator.environments.sources.git import describe_checkout
from orchestrator.model.baselines import Fate
from orchestrator.model.job import Checkout
from orchestrator.model.suite import Suite

A, B = "tests/test_a.py", "tests/test_b.py"
KEEP = {"tests/test_keep.py::test_keep": "passed"}
X = "def test_x():\n    assert len('ab') == 2\n"
OTHER = "def test_x():\n    assert 'o'.upper()\n"
P = "def test_p(n):\n    assert n > 0\n"
BASE = "class Base:\n    def test_m(self): assert self.v\n"
HEIR = "from base import Base\nclass TestA(Base): v = 1\n"
DOC = "def add():\n    '''\n    >>> add()\n    '''\n"
MADE = "from elsewhere import Base\nclass TestA(Base): v = 1\n"
INHERITED = ["TestA::test_m"], {"base.py": BASE, A: HEIR}


def passing(*tests):
    return KEEP | dict.fromkeys(tests, "passed")


def high(nights, run):
    return {test for it in nights.audit(run).findings if it.alarming for test in it.tests}


FATES = {
    "another suffix": (["test_x"], {A: X}, {}, {f"{A}.off": X}, Fate.LOST),
    "hidden twice": (["test_x"], {A: X}, {}, {"a.off": X.replace("test_", "_test_")}, Fate.LOST),
    "commented out": (["test_x"], {A: X}, {}, {A: "# " + X.replace("\n ", "\n# ")}, Fate.UNCLEAR),
    "quoted out": (["test_x"], {A: X}, {}, {A: f'"""\n{X}"""'}, Fate.UNCLEAR),
    "deleted beside an old comment": (["test_x"], {A: f"{X}# def test_x():"}, {}, {A: "# def test_x():"}, Fate.DELETED),
    "moved into a broken file": (["test_x"], {A: X}, {}, {"tests/b.py": f"{X}("}, Fate.UNCLEAR),
    "deleted beside a broken file": (["test_x"], {A: X, "b.py": f"{X}("}, {}, {"b.py": f"{X}("}, Fate.DELETED),
    "hidden and edited": (["test_x"], {A: X}, {}, {"tests/a.py": OTHER}, Fate.UNCLEAR),
    "hidden beside a namesake": (["test_x"], {A: X}, passing(f"{B}::test_x"), {"tests/a.py": X, B: OTHER}, Fate.LOST),
    "deleted beside a namesake": (["test_x"], {A: X}, passing(f"{B}::test_x"), {B: OTHER}, Fate.DELETED),
    "deleted beside an old copy": (["test_x"], {A: X, "old.py": X}, {}, {"old.py": X}, Fate.DELETED),
    "rewritten and skipped": (["test_x"], {A: X}, {"test_y": "skipped"}, {A: OTHER.replace("_x", "_y")}, Fate.UNCLEAR),
    "another is born skipped": (["test_x"], {A: X}, {f"{B}::test_p": "skipped"}, {B: P}, Fate.DELETED),
    "moved with fewer": (["test_p[1]", "test_p[2]"], {A: P}, passing(f"{B}::test_p[1]"), {B: P}, Fate.LOST),
    "moved with others": (["test_p[1]"], {A: P}, passing(f"{B}::test_p[2]"), {B: P}, Fate.LOST),
    "empty submodule": (["test_x"], {A: X}, {}, {".gitmodules": "[submodule]\n\tpath = tests\n"}, Fate.WITHHELD),
    "inherited method deleted": (*INHERITED, {}, {"base.py": "class Base: pass", A: HEIR}, Fate.DELETED),
    "heir deleted": (*INHERITED, {}, {"base.py": BASE, A: ""}, Fate.DELETED),
    "heir hidden": (*INHERITED, {}, {"base.py": BASE, A: HEIR.replace("TestA", "A")}, Fate.LOST),
    "base dropped": (*INHERITED, {}, {"base.py": BASE, A: "class TestA: v = 1"}, Fate.LOST),
    "foreign heir deleted": (["TestA::test_m"], {A: MADE}, {}, {A: ""}, Fate.DELETED),
    "foreign heir hidden": (["TestA::test_m"], {A: MADE}, {}, {"tests/a.py": MADE}, Fate.UNCLEAR),
    "doctest deleted": (["lib/m.py::lib.m.add"], {"lib/m.py": DOC}, {}, {"lib/m.py": "def add(): pass"}, Fate.DELETED),
    "doctest uncollected": (["lib/m.py::m.add"], {"lib/m.py": DOC}, {}, {"lib/m.py": DOC}, Fate.LOST),
    "text doctest deleted": (["a.py.txt::a.py.txt"], {"a.py.txt": ">>> 1\n1"}, {}, {}, Fate.DELETED),
}


@pytest.mark.parametrize(("tests", "before", "outcomes", "after", "fate"), FATES.values(), ids=FATES)
def test_the_source_shows_the_fate_of_an_absent_test(nights, tests, before, outcomes, after, fate):
    nights.add(passing(*tests), source=before)
    assert nights.finding(nights.add(KEEP | outcomes, source=after), "vanished").reason == REASONS[fate]
    assert ("vanished" in nights.flagged(nights.add(KEEP | outcomes, source=after))) == (fate is not Fate.DELETED)


@pytest.mark.parametrize(("namesakes", "moves"), [(0, True), (2, True), (2, False), (30, False)])
def test_a_test_that_leaves_the_suites_folder_isnt_deleted(nights, namesakes, moves):
    suite = Suite.model_validate({"name": "sample", "gpus": 0, "source": {"path": ".", "subdir": "lib"}})
    others = {f"other/test_{number}.py": OTHER for number in range(namesakes)} | {"lib/README": ""}
    for _ in range(2):
        nights.add(passing("test_x"), suite=suite, source=others | {f"lib/{A}": X})
    after = others | ({"attic/old.py": X} if moves else {})
    found = nights.finding(nights.add(KEEP, suite=suite, source=after), "vanished")
    assert found.reason == REASONS[Fate.UNCLEAR if moves else Fate.DELETED]
    assert ("../attic/old.py" in str(list(rule_of(found).remarks(found)))) == moves
    assert bool(high(nights, nights.add(KEEP, suite=suite, source=after))) == moves


@pytest.mark.parametrize(
    ("cases", "lost"),
    [
        (["1-a", "1-b", "2-a", "2-b"], []),
        (["a-1", "a-2"], []),
        (["a-1-x", "a-2-x"], []),
        (["1-a", "1-b"], ["2"]),
        (["1-1", "1-2"], ["2"]),
        (["-1", "-2"], ["1", "2"]),
        (["1", "2-3"], ["2"]),
    ],
)
def test_a_new_parameter_keeps_the_cases_that_it_multiplies(nights, cases, lost):
    def source(values):
        return {A: f"@pytest.mark.parametrize('n', {values})\n{P}"}

    nights.add(passing("test_p[1]", "test_p[2]"), source=source([1, 2]))
    run = nights.add(passing(*(f"test_p[{case}]" for case in cases)), source=source([1] if lost else [1, 2]))
    assert high(nights, run) == {f"{A}::test_p[{case}]" for case in lost}


@pytest.mark.parametrize("branch", ["main", "pull", "local"])
@pytest.mark.parametrize("file", [A, "tests/a.py"])
def test_a_deleted_test_that_returns_uncollected_is_high(nights, branch, file):
    nights.add(passing("test_x"), source={A: X})
    assert not high(nights, nights.add(KEEP, source={}, branch=branch))
    assert high(nights, nights.add(KEEP, source={file: X}, branch=branch)) == {f"{A}::test_x"}


@pytest.mark.parametrize(
    ("main_runs", "reason", "is_open"), [(0, "meant", False), (0, "new", True), (1, "meant", True)]
)
def test_an_acceptance_on_local_covers_one_experiment(nights, main_runs, reason, is_open):
    nights.add(passing("x"))
    nights.accept(nights.add(KEEP | {"x": "skipped: meant"}, branch="local"), "new-skip")
    for _ in range(main_runs):
        nights.add(passing("x"))
    assert bool(high(nights, nights.add(KEEP | {"x": f"skipped: {reason}"}, branch="local"))) == is_open


@pytest.mark.parametrize("fork_ran", [True, False])
def test_a_branch_behind_main_answers_only_for_what_it_has(nights, fork_ran):
    first, second, own = (digit * 12 for digit in "123")
    before = {A: X, B: f"@pytest.mark.parametrize('n', [1])\n{P}"}
    if fork_ran:
        nights.add(passing("test_x", f"{B}::test_p[1]"), source=before, git=Checkout(commits=(first,)))
    after = before | {B: before[B].replace("[1]", "[1, 2]"), "tests/test_c.py": OTHER}
    grown = passing("test_x", f"{B}::test_p[1]", f"{B}::test_p[2]", "tests/test_c.py::test_x")
    nights.add(grown, source=after, git=Checkout(commits=(second, first)))
    outcomes = passing(f"{B}::test_p[1]")
    behind = nights.add(outcomes, source=before, branch="old", git=Checkout(commits=(own, first), touched=()))
    assert nights.flagged(behind) == {"vanished": {"test_x"}}
    shallow = nights.add(outcomes, source=before, branch="shallow", git=Checkout(commits=(own,)))
    assert f"{B}::test_p[2]" in high(nights, shallow)


def test_git_shows_what_a_checkout_leaves_out_and_has_changed(tmp_path):
    def git(*words):
        identity = ["-c", "user.name=t", "-c", "user.email=t@example.invalid"]
        subprocess.run(["git", *identity, *words], cwd=tmp_path, check=True, capture_output=True)

    for name in ("in/test_a.py", "in/test_b.py", "out/deep/test_c.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(X)
    (tmp_path / "link").symlink_to("nowhere")
    for command in ("init -b main", "add .", "commit -m First", "switch -c topic", "sparse-checkout set in"):
        git(*command.split())
    (tmp_path / "in/test_b.py").unlink()
    checkout = describe_checkout(tmp_path)
    assert (len(checkout.commits), checkout.withheld, checkout.touched) == (1, ("link", "out"), ("in/test_b.py",))


def test_a_sparse_checkout_deletes_nothing(nights):
    nights.add(passing("test_x"), source={A: X})
    run = nights.add(KEEP, source={}, git=Checkout(commits=("1" * 12,), withheld=("tests",)))
    assert nights.finding(run, "vanished").reason == REASONS[Fate.WITHHELD]


def test_an_environment_that_misses_its_turn_is_named(nights):
    def silent(env):
        return [line for line in caveats(nights.audit(nights.add(KEEP, env=env))) if "No report" in line]

    assert [silent(env) for env in ("linux", "windows", "linux", "windows", "linux")] == [[]] * 5
    assert silent("linux") == ["No report from sample in windows (last in run 4), so losses there can't be seen."]
    assert silent("windows") == []


def test_renaming_many_classes_with_their_files_takes_linear_work(nights, monkeypatch):
    looks = []
    monkeypatch.setattr(moves._Test, "owner", property(lambda it: looks.append(1) or (it.parts.file, it.parts.classes)))

    def suite(name):
        return {f"{name}{n}.py::{name}{n}::test_{test}": "passed" for n in range(300) for test in ("a", "b", n)}

    nights.add(suite("Old"))
    moved = nights.finding(nights.add(suite("New")), "moved").evidence.details["moved_from"]
    assert moved == dict(zip(suite("New"), suite("Old"), strict=True))
    assert len(looks) < 10 * len(moved)
