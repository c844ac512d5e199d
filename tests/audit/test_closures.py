"""A finding that closes says how, once, and only a mend is called a fix."""

import pytest
from pydantic import TypeAdapter

from orchestrator.cli.output.ci_formats import FORMATS
from orchestrator.model.baselines import Baseline
from orchestrator.model.job import Status
from orchestrator.service.findings.baselines import branch_baseline, run_baselines
from orchestrator.service.findings.refresh import rebuild_audits
from tests.support.dashboard import Stocked
from tests.support.nights import Nights

GOOD = {"x": "passed", "y": "passed", "z": "passed"}
BAD = GOOD | {"x": "skipped: broken", "y": "skipped: broken"}


def closed(nights, run, rule="new-skip"):
    return [(it.way, len(it.finding.tests)) for it in nights.audit(run).closed if it.finding.rule == rule]


@pytest.fixture
def broken(nights):
    nights.add(GOOD)
    return nights.add(BAD)


def test_a_fix_is_told_once_in_every_format(nights, broken):
    key = nights.finding(broken, "new-skip").key
    mended, quiet = nights.audit(nights.add(GOOD)), nights.audit(nights.add(GOOD))
    assert key in [finding.key for finding in mended.fixed]
    # A SARIF reader closes an alert when it is no longer listed.
    for name, form in (it for it in FORMATS.items() if it[0] != "sarif"):
        assert key in form(mended) and "fixed" in form(mended).lower() and key not in form(quiet), name


def test_a_fix_is_told_against_other_baselines_too(nights, broken, tmp_path):
    adapter, elsewhere = TypeAdapter(Baseline), Nights(tmp_path / "elsewhere")
    served = adapter.validate_json(adapter.dump_json(branch_baseline(nights.farm, "sample", "gpu")))
    key = nights.finding(broken, "new-skip").key
    for home, baselines in ((elsewhere, [served]), (nights, run_baselines(nights.farm, broken))):
        for outcomes in (GOOD, BAD, BAD | {"x": "passed"}, GOOD | {"x": "failed: no"}, {"z": "passed"}):
            audit = home.audit(home.add(outcomes, branch="topic"), baselines)
            assert [(it.finding.key, it.way) for it in audit.closed] == [(key, "fixed")] * (outcomes is GOOD)


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (BAD | {"x": "passed"}, []),
        (GOOD | {"x": "failed: no"}, [("replaced", 2)]),
        (GOOD | {"x": "skipped: another reason"}, [("replaced", 2)]),
        ({"y": "passed", "z": "passed"}, [("replaced", 2)]),
        ({"tests/test_b.py::x": "passed", "y": "passed", "z": "passed"}, [("moved", 2)]),
    ],
)
def test_what_is_no_fix(nights, broken, after, expected):
    assert closed(nights, nights.add(after)) == expected


def test_a_deleted_test_is_no_fix(nights):
    both = {"tests/test_a.py": "def x(): assert 1\ndef z(): assert 2\n"}
    nights.add({"x": "passed", "z": "passed"}, source=both)
    nights.add({"x": "skipped: broken", "z": "passed"}, source=both)
    run = nights.add({"z": "passed"}, source={"tests/test_a.py": "def z(): assert 2\n"})
    assert closed(nights, run) == [("deleted", 1)]


def test_jobs_that_are_not_full_close_only_what_they_ran(nights, broken):
    runs = [
        nights.add({"z": "passed"}, partial=True),
        nights.add({"x": "passed", "y": "not-run"}, status=Status.INCOMPLETE),
        nights.add({"y": "passed"}, partial=True),
        nights.add(GOOD),
    ]
    assert [closed(nights, run) for run in runs] == [[], [], [("fixed", 2)], []]


def test_a_branch_closes_nothing_for_main(nights, broken):
    assert closed(nights, nights.add(GOOD, branch="topic")) == [("fixed", 2)]
    assert closed(nights, nights.add(BAD)) == []


def test_an_acceptance_is_told_on_its_run_and_outlasts_a_rebuild(nights, broken):
    nights.accept(broken, "new-skip")
    later = nights.add(BAD)
    rebuild_audits(nights.farm)
    assert [(it.way, it.by, it.why) for it in nights.audit(broken).closed] == [("accepted", "tester", "meant")]
    assert closed(nights, later) == []


def test_a_closed_key_keeps_its_page_after_its_runs_are_gone(nights, broken):
    finding = nights.finding(broken, "new-skip")
    mended = nights.add(GOOD)
    nights.audit(nights.add(GOOD))
    nights.delete(broken)
    nights.delete(mended)
    client = Stocked(nights.folder).client()
    for key in (finding.key, finding.problem):
        assert f"Fixed in run {mended.id}" in client.get(f"/findings/{key}").text
    assert client.get("/findings/0000000").status_code == 404
