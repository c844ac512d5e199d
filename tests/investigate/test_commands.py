"""`explain`, `check` and `shell`, on one project whose probe breaks."""

import subprocess

import pytest

from tests.support.farm import Farm

TESTS = """
    import os, pytest

    def has_feature():
        try:
            return os.getpid() > 0
        except Exception:
            return False

    @pytest.mark.skipif(not has_feature(), reason="feature not available")
    @pytest.mark.parametrize("n", [1, 2])
    def test_probed(n): pass

    def test_plain(): pass

    def test_dropped(): pass

    def test_always_swallowed():
        try:
            None.size
        except AttributeError:
            pytest.skip("an old problem")
"""
CAUGHT = "AttributeError at tests/test_sample.py:5"


def git(farm, *words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", *identity, *words], cwd=farm.folder, text=True)


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    """The branch `main` has moved on since the working tree left it."""
    farm = Farm(tmp_path_factory.mktemp("project"))
    farm.write_suite(
        TESTS, 'workers = 0\n[env]\nGREETING = "hello"\n[[leave_out]]\npath = "tests/test_out.py"\nwhy = "-"'
    )
    farm.write("sample/tests/test_out.py", "def test_out(): assert 0")
    farm.write(".gitignore", "home")
    farm.write(".gitattributes", "sample export-ignore")
    git(farm, "init", "--quiet", "--initial-branch=main")
    git(farm, "add", ".")
    git(farm, "commit", "--quiet", "-m", "Base")
    farm.run_sample("--label", "good", expect=1)
    git(farm, "branch", "change")
    farm.write("sample/tests/test_later.py", "def test_later(): pass")
    git(farm, "add", ".")
    git(farm, "commit", "--quiet", "-m", "Later")
    git(farm, "checkout", "--quiet", "change")
    farm.write("sample/tests/test_sample.py", TESTS.replace("getpid", "get_pid"))
    farm.report = farm.run_sample("--label", "bad", expect=1).stdout
    return farm


@pytest.mark.long
def test_a_run_names_the_exception_and_later_runs_reuse_it(broken):
    assert CAUGHT in broken.report
    again = broken.run_sample("--label", "again", expect=1)
    assert CAUGHT in again.stdout
    assert "Tracing" not in again.stderr
    assert [run["label"] for run in broken.document("runs")["runs"]] == ["again", "bad", "good"]


def test_explain_shows_condition_source_and_exception(broken):
    shown = broken.command("explain", "test_probed[1]", "--run", "bad").stdout
    assert "Condition: not has_feature()" in shown
    assert "9  @pytest.mark.skipif(not has_feature()" in shown
    assert CAUGHT in shown


@pytest.mark.parametrize(
    ("test", "message"),
    [("test_probed", "names 2 skipped tests"), ("test_plain", "its outcome is passed"), ("test_no", "no test test_no")],
)
def test_explain_refuses_what_it_cannot_trace(broken, test, message):
    assert message in broken.command("explain", test, "--run", "bad", expect=2).stderr


def test_check_reports_only_what_the_change_stopped_testing(broken):
    suite = (broken.folder / "sample.toml").read_text()
    broken.write("sample.toml", suite.replace('["tests"]', '["tests", "-k", "not test_dropped"]'))
    files = {
        path: path.stat().st_mtime_ns for path in broken.folder.rglob("*") if broken.home not in (path, *path.parents)
    }
    runs, tests = broken.document("runs"), broken.folder / "sample/tests"

    found = broken.document("check", "--base", "main", *broken.sample_choices, "--", tests, expect=1)

    high = {each["rule"]: each for each in found["findings"] if each["severity"] == "high"}
    assert {rule: [test.partition("::")[2] for test in each["tests"]] for rule, each in high.items()} == {
        "new-skip": ["test_probed[1]", "test_probed[2]"],
        "vanished": ["test_dropped"],
    }
    assert high["new-skip"]["evidence"]["handled"][0]["line"] == 5
    assert "test_later" not in str(found)
    assert found["base"]["commit"] == git(broken, "rev-parse", "change").strip()
    assert broken.document("runs") == runs
    assert {path: path.stat().st_mtime_ns for path in files} == files
    assert "no such branch" in broken.command("check", "--base=-x", *broken.sample_choices, expect=2).stderr
    broken.write("sample.toml", suite)


def test_check_stops_a_change_that_brings_a_lint_finding(farm):
    old = "def test_old():\n    assert len('a')\n    len('a') == 2\n" + "def test_twin():\n    assert 1\n" * 2
    farm.write_suite(old)
    for words in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "Start"]):
        git(farm, *words)
    farm.write_suite(
        old + "def test_new():\n    len('b') == 2\n@__import__('pytest').mark.skip\ndef test_born(): pass\n"
    )
    found = farm.document("check", "--base", "main", *farm.sample_choices, expect=1)
    assert [(it["rule"], it["line"]) for it in found["lint"]] == [("bare-comparison", 9)]
    assert {it["rule"] for it in found["findings"]} == {"born-skipped", "never-runs"}


def test_shell_has_the_jobs_source_variables_and_pytest(broken):
    line = 'echo "$GREETING"; farm-pytest -q -k "test_probed or test_out"; exit 7'
    shown = broken.command("shell", "good", "-c", line, expect=7).stdout
    assert shown.startswith("hello\n")
    assert "2 passed, 3 deselected" in shown
    assert not list((broken.home / "work").iterdir())


def test_a_spent_budget_leaves_the_run_as_it_is(farm):
    # Recorded work would name the error without any tracing.
    settings = 'workers = 0\n[env]\nFARM_WORK = "off"'
    farm.write_suite(TESTS, settings)
    farm.run_sample(expect=1)
    farm.write_suite(TESTS.replace("getpid", "get_pid"), settings)
    farm.write("farm.toml", "[investigate]\nexplain_seconds = 0.001")
    done = farm.run_sample(expect=1)
    assert "new-skip" in done.stdout
    assert CAUGHT not in done.stdout
    assert "explain" in done.stderr


@pytest.mark.long
def test_an_acceptance_in_the_repository_covers_one_change_in_any_home(farm):
    running = "import pytest\ndef test_keep(): assert 1\ndef test_ipc(): assert len('ipc')\n"
    lost = running.replace("def test_ipc", "@pytest.mark.skip(reason='dropped')\ndef test_ipc")

    def check(expect):
        return farm.document("check", "--base", "HEAD", *farm.sample_choices, expect=expect)

    farm.write_suite(running)
    for words in (["init", "-b", "main"], ["add", "sample*"], ["commit", "-m", "Start"]):
        git(farm, *words)
    for home in ("first", "second"):
        farm.variables["FARM_HOME"] = str(farm.folder / home)
        farm.write_suite(lost)
        (key,) = (it["key"] for it in check(1)["findings"] if it["severity"] == "high")
        farm.command("accept", key, "--why", f"Dropped for the {home} time", "--in-repo")
        check(0)
        git(farm, "add", "waivers.toml")
        farm.write_suite(running)
        git(farm, "commit", "-m", "Drop it, and bring it back")
