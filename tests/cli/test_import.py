import json
from datetime import UTC, datetime

import pytest

from orchestrator.config.folders import Home
from orchestrator.config.settings import Config, Settings
from orchestrator.model.errors import BadInput
from orchestrator.service.farm import open_farm
from orchestrator.service.lookup import each_run
from orchestrator.service.runs.imports import Destination, import_report

NIGHTLY = Destination("sample", "ci", label="nightly")


def junit(path, *names):
    cases = "".join(f'<testcase classname="tests.test_a" name="{name}" time="0.1"/>' for name in names)
    counts = f'errors="0" failures="0" skipped="0" tests="{len(names)}"'
    path.write_text(f'<testsuites><testsuite name="pytest" {counts}>{cases}</testsuite></testsuites>')
    return path


@pytest.fixture
def opened(tmp_path):
    return open_farm(Config(Settings(), tmp_path, Home(tmp_path / "home")))


def test_shards_form_one_job_and_a_repeat_changes_nothing(opened, tmp_path):
    first, second = junit(tmp_path / "1.xml", "test_a"), junit(tmp_path / "2.xml", "test_b", "test_c")
    stored = [import_report(opened, file, None, NIGHTLY) for file in (first, second, first)]
    assert [each.changed for each in stored] == [True, True, False]
    ((_, (job,)),) = each_run(opened)
    assert job.counts == {"passed": 3}


@pytest.mark.parametrize(
    "destination, cause",
    [
        (Destination("sample", "other", "nightly", branch="pull-1"), "is on main"),
        (Destination("sample", "a\nb"), "--env"),
        (Destination("sample", "ci", time=datetime(2999, 1, 1, tzinfo=UTC)), "--time"),
    ],
)
def test_a_refused_import_stores_nothing(opened, tmp_path, destination, cause):
    report = junit(tmp_path / "1.xml", "test_a")
    import_report(opened, report, None, NIGHTLY)
    before = list(each_run(opened))
    with pytest.raises(BadInput, match=cause):
        import_report(opened, report, None, destination)
    assert list(each_run(opened)) == before


def test_probed_facts_travel_with_an_import(farm):
    facts = farm.write("facts.json", farm.command("probe").stdout)
    report = junit(farm.folder / "report.xml", "test_a")
    farm.command("import", report, "--suite", "sample", "--env", "ci", "--facts", facts)
    job = farm.only_job()
    assert job["facts"]["packages"] == json.loads(facts.read_text())["packages"]
    assert "pytest" in job["facts"]["packages"]
    farm.command("export", "--output", "out")
    (exported,) = (farm.folder / "out").glob("*/report.xml")
    assert exported.read_bytes() == report.read_bytes()
