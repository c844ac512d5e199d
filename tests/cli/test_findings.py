"""`show`, `runs`, `export` and the search box tell of findings as the audit does."""

from xml.etree import ElementTree

import pytest

from orchestrator.model.job import Status
from orchestrator.service.findings.tallies import RUNS_TALLIED
from orchestrator.service.lookup import each_run
from orchestrator.service.views.documents.audits import tallied_runs_document
from tests.support.dashboard import Stocked
from tests.support.farm import Farm
from tests.support.nights import Nights

HIDDEN = [f"tests/test_ipc.py::test_share[{n}]" for n in range(60)]
GONE, WAIVED = "tests/test_a.py::TestOld::test_gone", "tests/test_a.py::test_waived"
ODD = 'tests/test_a.py::test_odd[\x1b]0;<&"]'
REASON = "no IPC \x00\x1b[31m]]> \ufffe here"
WAIVER = '[[waiver]]\nsuite = "lib"\ntests = "*waived"\nwhy = "later"\nexpires = 2999-01-01\nowner = "gpu-team"\n'


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """Run 2 loses tests, and the branch `fix` gets them back."""
    folder = tmp_path_factory.mktemp("story")
    stocked, farm = Stocked(folder), Farm(folder)
    good = dict.fromkeys([*HIDDEN, GONE, WAIVED, ODD], "passed")
    stocked.add("good", good)
    bad = dict.fromkeys(HIDDEN, REASON) | {WAIVED: "failed", ODD: "passed"}
    stocked.add("bad", bad, facts={"packages": {"numpy": "2.1"}})
    farm.write("waivers.toml", WAIVER)
    farm.audit = farm.document("audit", expect=1)
    farm.keys = {it["rule"]: it["key"] for it in farm.audit["findings"]}
    stocked.add("mended", good | {WAIVED: "failed"}, branch="main")
    farm.stocked = stocked
    return farm


def test_show_and_runs_count_what_the_audit_reports(story):
    high = [it for it in story.audit["problems"] if it["severity"] == "high" and not it["waived"]]
    tally = {"high": len(high), "new": len(high), "tests": 61, "waived": 1}
    shown = story.document("show", "bad")
    assert (shown["findings"], shown["problems"]) == (tally, high)
    assert [run["findings"]["high"] for run in story.document("runs")["runs"]] == [0, len(high), 0]
    text = story.command("show", "bad").stdout
    assert "in 61 tests" in text
    assert f"farm show {high[0]['key']} --run 2" in text
    assert f"{len(high)} high" in story.command("runs").stdout
    assert "but no history" in story.command("show", "good").stdout


def test_a_key_shows_its_finding_in_full_or_how_it_closed(story):
    key = story.keys["new-skip"]
    text = story.command("show", key, "--run", "bad").stdout
    for part in [*HIDDEN, "numpy 2.0 -> 2.1", f"farm accept {key} --run 2", "pytest -rs tests/test_ipc.py::test_share"]:
        assert part in text
    assert "\x1b" not in text
    assert {it["id"] for it in story.document("show", key, "--run", "2")["tests"]} == set(HIDDEN)
    assert "Fixed in run 3" in story.command("show", key).stdout
    assert "for gpu-team: later" in story.command("show", story.keys["new-failure"]).stdout
    assert "no run or finding abcdef0" in story.command("show", "abcdef0", expect=2).stderr


def test_the_search_box_leads_from_a_key_to_its_page(story):
    client, key = story.stocked.client(), story.keys["new-failure"]
    assert client.get("/tests", params={"q": f" {key} "}).url.path == f"/findings/{key}"
    assert client.get("/tests", params={"q": "abcdef0"}).url.path == "/tests"


def test_junit_fails_hidden_and_vanished_tests_but_not_waived_ones(story):
    root = ElementTree.fromstring(story.command("export", "bad", "--format", "junit").stdout)
    cases = {case.get("name"): case for case in root.iter("testcase")}
    failed = {name: case[0] for name, case in cases.items() if case.find("failure") is not None}
    assert failed.keys() == {test.rpartition("::")[2] for test in [*HIDDEN, GONE]}
    assert story.keys["new-skip"] in failed["test_share[0]"].get("message")
    assert cases["test_gone"].get("classname") == "lib.wheel.tests.test_a.TestOld"
    assert cases["test_waived"].find("skipped").get("message").startswith("waived")
    assert [root[0].get(it) for it in ("tests", "failures", "errors", "skipped")] == ["63", "61", "0", "1"]


def test_an_exported_folder_can_be_imported_beside_its_junit(farm):
    Stocked(farm.folder).add("one", {GONE: "passed", WAIVED: "no GPU"})
    farm.command("export", "-o", "out")
    assert ElementTree.parse(farm.folder / "out/junit.xml").getroot().get("tests") == "2"
    again = farm.document("import", "out", "--suite", "lib", "--env", "again")
    assert again["jobs"][0]["counts"] == {"passed": 1, "skipped": 1}


def test_an_incomplete_job_is_an_error_in_junit(farm):
    Nights(farm.folder).add({"a": "passed", "b": "not-run"}, status=Status.INCOMPLETE, detail="the host was lost")
    farm.command("export", "--format", "junit", "-o", "reports/farm.xml")
    (error,) = ElementTree.parse(farm.folder / "reports/farm.xml").iter("error")
    assert "the host was lost" in error.get("message")


def test_results_stay_readable_beside_bad_waivers_and_a_label_outranks_a_key(farm):
    stocked = Stocked(farm.folder)
    stocked.add("good", {GONE: "passed"})
    stocked.add("bad", {GONE: "no GPU"})
    key = farm.document("show")["problems"][0]["findings"][0]
    stocked.add(key, {GONE: "no GPU"})
    farm.write("waivers.toml", "[[waiver")
    shown = farm.document("show", key)
    assert (shown["id"], shown["findings"]) == (3, None)
    assert "waivers.toml" in shown["findings_error"]
    for words in (["show"], ["runs"], ["export"]):
        done = farm.command(*words)
        assert "waivers.toml" in done.stderr
        assert done.stdout
        assert "No high" not in done.stdout


def test_a_long_list_of_runs_reads_only_the_first_audits(tmp_path):
    nights = Nights(tmp_path)
    for _ in range(RUNS_TALLIED + 2):
        nights.add({"a": "passed"})
    listed = tallied_runs_document(nights.farm, each_run(nights.farm))["runs"]
    assert [run["findings"] is None for run in listed] == [False] * RUNS_TALLIED + [True] * 2
