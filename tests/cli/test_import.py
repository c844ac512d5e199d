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


VERDICTS = {"+": "", "-": '<skipped message="no GPU"/>', "!": '<failure message="assert 0"/>'}


def report(path, tests, day=None):
    """Each test is a letter after its verdict, and a capital one lies in a second file. `M` skips the first file."""
    cases = "".join(
        '<testcase classname="" name="test_a"><skipped message="collection skipped"/></testcase>'
        if word == "M"
        else f'<testcase classname="test_{"ab"[word.isupper()]}" name="{word[1]}">{VERDICTS[word[0]]}</testcase>'
        for word in tests.split()
    )
    stamp = f' timestamp="2026-01-0{day}T02:00:00"' if day else ""
    path.parent.mkdir(exist_ok=True)
    path.write_text(f'<testsuite name="pytest" hostname="{path.stem}"{stamp}>{cases}</testsuite>')
    return path


@pytest.mark.parametrize(
    "first, second, days",
    [
        ("+a +b", "+a -b", ()),
        ("+a -b", "+a +b", ()),
        ("+a +b", "+a +b", ()),
        ("+a +b", "+a", ()),
        ("+a +b", "-a -b", ()),
        ("+a +b", "M", ()),
        ("+a +b", "+a -b +c", ()),
        ("+a +b", "+a !b", ()),
        ("+a !b +c", "+a +b -c", ()),
        ("+a !b +C +D", "+a !b +C", ()),
        ("+a !b +c", "+a +b", (1, 2)),
        ("+a -b", "-a +b", (1, 2)),
    ],
)
def test_a_repeat_is_refused_in_a_later_import_and_in_one_folder(opened, tmp_path, first, second, days):
    files = [report(tmp_path / f"out/{n}.xml", it, *days[n : n + 1]) for n, it in enumerate([first, second])]
    import_report(opened, files[0], None, NIGHTLY)
    before = list(each_run(opened))
    for given, to in [(files[1], NIGHTLY), (tmp_path / "out", Destination("sample", "ci"))]:
        with pytest.raises(BadInput, match=r"1\.xml: .*no shard.*--label.*--env"):
            import_report(opened, given, None, to)
    assert list(each_run(opened)) == before


@pytest.mark.parametrize(
    "first, second, days, counts, note",
    [
        ("M +A", "M +B", (1, 2), {"passed": 2, "skipped": 1}, None),
        ("+a !b !c", "+b !c", (1, 2), {"passed": 1, "failed": 2}, None),
        ("+b", "+a !b", (), {"passed": 1, "failed": 1}, None),
        ("+a +b", "+a +c", (), {"passed": 3}, "ran in several"),
        ("+a -b -c", "-a +b -c", (), {"passed": 2, "skipped": 1}, "skipped in another"),
        ("+a !b +c", "+a +b +c", (), {"passed": 2, "failed": 1}, "ran in several"),
        ("+a +b +c", "+a !b +c", (1, 1), {"passed": 2, "failed": 1}, "ran in several"),
        ("+a !b +C", "+a !b", (), {"passed": 2, "failed": 1}, "ran in several"),
    ],
)
def test_shards_and_reruns_are_merged(opened, tmp_path, first, second, days, counts, note):
    files = [report(tmp_path / f"out/{n}.xml", it, *days[n : n + 1]) for n, it in enumerate([first, second])]
    import_report(opened, files[0], None, NIGHTLY)
    for given, label in [(files[1], "nightly"), (tmp_path / "out", "together"), (tmp_path / "out", "nightly")]:
        job = import_report(opened, given, None, Destination("sample", "ci", label)).job
        assert (job.status, job.counts) == ("complete", counts)
        assert [note in each for each in job.notes] == ([True] if note else [])


def test_another_format_is_the_same_session_unless_it_is_of_another_night(opened, tmp_path):
    def as_json(day):
        tests = [{"nodeid": "test_a.py::a", "outcome": "passed"}]
        created = datetime(2026, 1, day, 2, tzinfo=UTC).timestamp()
        (tmp_path / "r.json").write_text(json.dumps({"created": created, "duration": 1, "tests": tests}))
        return tmp_path / "r.json"

    import_report(opened, report(tmp_path / "r.xml", "+a", day=1), None, NIGHTLY)
    with pytest.raises(BadInput, match="24 hours"):
        import_report(opened, as_json(2), None, NIGHTLY)
    job = import_report(opened, as_json(1), None, NIGHTLY).job
    assert (job.counts, job.notes) == ({"passed": 1}, [])


def test_a_shard_from_another_kind_of_machine_is_refused(opened, tmp_path):
    facts = tmp_path / "facts.json"
    facts.write_text('{"os": "linux", "arch": "x86_64", "python": "3.12.3"}')
    import_report(opened, report(tmp_path / "1.xml", "+a"), facts, NIGHTLY)
    facts.write_text('{"os": "linux", "arch": "x86_64"}')
    import_report(opened, report(tmp_path / "2.xml", "+b"), facts, NIGHTLY)
    facts.write_text('{"os": "windows", "arch": "AMD64"}')
    with pytest.raises(BadInput, match=r"win-64.*linux-64.*--env"):
        import_report(opened, report(tmp_path / "3.xml", "+c"), facts, NIGHTLY)
