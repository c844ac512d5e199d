"""`farm bisect` and a sweep's bisections, with real jobs."""

import signal

import pytest

from tests.support.farm import Farm
from tests.support.interpreter import PYTHON
from tests.support.receiver import receiver  # noqa: F401
from tests.support.repository import Repository

pytestmark = pytest.mark.long

TESTS = """
import os, pytest, feature

@pytest.mark.skipif(not feature.READY or os.environ.get("FEATURE") == "off", reason="not supported here")
def test_skips(): pass

def test_checks():
    if feature.CHECKED:
        assert feature

def test_vanishes(): assert 1

def test_spoils():
    feature.spoilt = feature.SPOILS

def test_in_company():
    assert not getattr(feature, "spoilt", False)
"""
FEATURE = "READY, CHECKED, SPOILS = {}, {}, {}\n"


def started(farm):
    repository = Repository(farm.folder / "sample")
    farm.write_suite(TESTS)
    repository.commit("Start", {"tests/feature.py": FEATURE.format(True, True, False), ".gitignore": "built.py\n"})
    return repository


def finding(farm, rule):
    (found,) = [it for it in farm.document("audit", expect=1)["findings"] if it["rule"] == rule]
    return found


def bisected(farm, rule, *words, expect=0):
    return farm.document("bisect", finding(farm, rule)["key"], *words, expect=expect)


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    """Four faults in four commits. The tests move twice meanwhile, and need a file that git ignores."""
    farm = Farm(tmp_path_factory.mktemp("night"))
    repository = started(farm)
    tests = f"import built\n{TESTS}"
    repository.commit("Build", {"tests/test_sample.py": tests, "tests/built.py": ""})
    farm.run_sample()
    repository.commit("Move", {"tests/test_sample.py": None, "tests/test_moved.py": tests})
    causes = {"lost-checks": repository.commit("Check less", {"tests/feature.py": FEATURE.format(True, False, False)})}
    causes["new-skip"] = repository.commit("Skip <b>", {"tests/feature.py": FEATURE.format(False, False, False)})
    tests = tests.replace("def test_vanishes(): assert 1", "def vanishes(): assert 1")
    causes["vanished"] = repository.commit("Lose", {"tests/test_moved.py": tests})
    causes["new-failure"] = repository.commit("Spoil", {"tests/feature.py": FEATURE.format(False, False, True)})
    repository.commit("Move again", {"tests/test_moved.py": None, "tests/test_last.py": tests})
    farm.run_sample(expect=1)
    return farm, causes


@pytest.mark.parametrize("rule", ["lost-checks", "vanished", "new-failure"])
def test_each_rule_gets_its_own_commit(night, rule):
    farm, causes = night
    found = bisected(farm, rule)
    assert [it["bad"] for it in found["culprits"]] == [causes[rule]], found
    assert ("company" in found["detail"]) == (rule == "new-failure")


def test_an_interrupted_search_goes_on_and_its_culprit_is_shown(night):
    farm, causes = night
    key = finding(farm, "new-skip")["key"]
    process = farm.spawn("bisect", key)
    next(line for line in process.stderr if line.startswith("Step 2"))
    process.send_signal(signal.SIGTERM)
    assert f"`farm bisect {key}` goes on" in process.communicate()[0] and process.returncode == 3
    done = farm.command("bisect", key)
    assert "Going on after step" in done.stderr and "Step 1," not in done.stderr
    assert f'commit {causes["new-skip"][:12]} "Skip <b>" by Author One' in done.stdout
    assert "Step" not in farm.command("bisect", key).stderr
    assert f"culprit: commit {causes['new-skip'][:12]}" in farm.command("audit", expect=1).stdout
    assert causes["new-skip"][:12] in farm.command("audit", "--format", "markdown", expect=1).stdout
    assert len(farm.document("runs")["runs"]) == 2


def test_a_commit_that_cannot_be_collected_isnt_blamed_for_a_lost_case(farm):
    cases = "import pytest\n@pytest.mark.parametrize('n', {})\ndef test_case(n): assert n\n"
    repository = started(farm)
    repository.commit("Add", {"tests/test_cases.py": cases.format([1, 2])})
    farm.run_sample()
    repository.commit("Break", {"tests/test_cases.py": "import absent\n" + cases.format([1, 2])})
    repository.commit("Mend", {"tests/test_cases.py": cases.format([1, 2])})
    cause = repository.commit("Lose", {"tests/test_cases.py": cases.format([1])})
    farm.run_sample(expect=1)
    assert [it["bad"] for it in bisected(farm, "vanished")["culprits"]] == [cause]


def test_uncommitted_changes_are_no_commit(farm):
    repository = started(farm)
    farm.run_sample()
    repository.commit("Other work", {"notes.txt": ""})
    farm.write("sample/tests/feature.py", FEATURE.format(False, True, False))
    farm.run_sample(expect=1)
    found = bisected(farm, "new-skip", expect=1)
    assert "uncommitted changes" in found["detail"] and "tests/feature.py changed" in found["detail"]


def test_a_rewritten_history_is_searched_from_the_last_common_commit(farm):
    repository = started(farm)
    repository.commit("Draft", {"notes.txt": ""})
    farm.run_sample()
    repository.git("reset", "--hard", "HEAD~")
    cause = repository.commit("Skip", {"tests/feature.py": FEATURE.format(False, True, False)})
    repository.git("reflog", "expire", "--expire=now", "--all")
    repository.git("gc", "--prune=now")
    farm.run_sample(expect=1)
    assert [it["bad"] for it in bisected(farm, "new-skip")["culprits"]] == [cause]


def test_a_culprit_leaves_with_the_tests_that_it_explains(farm):
    """The second cause is a variable of the caller's shell, which no longer matters when it is searched for."""
    marks = {"a": "os.environ.get('FEATURE') == 'off'", "b": "'CUDA_HOME' not in os.environ"}
    tests = "".join(f"\n@pytest.mark.skipif({it}, reason='no')\ndef test_{name}(): pass" for name, it in marks.items())
    farm.write_suite(f"import os, pytest{tests}")
    farm.variables["CUDA_HOME"] = "/nowhere"
    farm.run_sample()
    del farm.variables["CUDA_HOME"]
    farm.write_suite(f"import os, pytest{tests}", "workers = 0\n[env]\nFEATURE = 'off'")
    farm.run_sample("--explain-seconds", 0, expect=1)
    farm.variables["CUDA_HOME"] = "/elsewhere"
    found = bisected(farm, "new-skip")
    assert [(it["name"], it["good"], it["bad"]) for it in found["culprits"]] == [("FEATURE", None, "off")]
    assert "but not tests/test_sample.py::test_b" in found["detail"]

    farm.write_suite(f"import os, pytest{tests}")
    del farm.variables["CUDA_HOME"]
    farm.run_sample("--explain-seconds", 0, expect=1)
    assert "culprits" not in finding(farm, "new-skip")["evidence"]
    farm.variables["CUDA_HOME"] = "/elsewhere"
    found = bisected(farm, "new-skip")
    assert [(it["name"], it["good"], it["bad"]) for it in found["culprits"]] == [("CUDA_HOME", "/nowhere", None)]


def test_a_sweep_names_its_culprits_within_its_budget(farm, receiver):  # noqa: F811
    def configure(minutes):
        sweep = f"name = 'nightly'\ncron = '@daily'\nsuites = ['sample.toml']\npython = '{PYTHON}'\nenv = 'local'"
        others = f"[notify]\nurls = ['{receiver.url()}']\n[investigate]\nexplain_seconds = 0"
        farm.write("farm.toml", f"{others}\n[[sweep]]\n{sweep}\nbisect_minutes = {minutes}")

    started(farm)
    farm.run_sample()
    farm.write_suite(TESTS, "workers = 0\n[env]\nFEATURE = 'off'")
    configure(0.0001)
    farm.command("sweep", "nightly", expect=1)
    assert "isn't finished" in receiver.messages[-1]["message"]
    configure(5)
    assert "culprit: variable FEATURE unset → off" in farm.command("sweep", "nightly", expect=1).stdout
    assert "variable FEATURE unset → off" in receiver.messages[-1]["message"]


def test_what_cannot_be_searched_is_refused(farm):
    for outcome in ("", "<skipped message='no'/>"):
        case = f"<testcase classname='tests.test_a' name='test_a'>{outcome}</testcase>"
        farm.write("report.xml", f"<testsuite name='pytest' tests='1'>{case}</testsuite>")
        farm.command("import", "report.xml", "--suite", "sample", "--env", "ci")
    assert "was imported" in farm.command("bisect", finding(farm, "new-skip")["key"], expect=2).stderr
    assert "no baseline" in farm.command("bisect", finding(farm, "never-runs")["key"], expect=2).stderr
    assert "farm audit" in farm.command("bisect", "0000000", expect=2).stderr
