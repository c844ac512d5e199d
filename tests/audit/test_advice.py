"""Nothing is advised that history or another job's results refute."""

import pytest

from orchestrator.cli.output.wording import tallies
from orchestrator.service.comparisons import coverage_of
from tests.support.dashboard import Stocked

GPU = {"gpus": [{"name": "NVIDIA H100", "compute_capability": "9.0"}], "simulator": False}


def gaps(nights, run):
    (suite,) = coverage_of(nights.farm, run).suites
    return {test.rpartition("::")[2]: (gap.kind, gap.title) for gap in suite.gaps for test in gap.tests}


def test_history_outranks_the_reason_on_every_page(nights):
    nights.add({"x": "passed", "z": "passed"}, facts=GPU)
    run = nights.add({"x": "skipped: needs 2 GPUs", "z": "passed"}, facts=GPU)
    assert gaps(nights, run) == {"x": ("lost", "needs 2 GPUs (ran in run 1)")}
    finding, client = nights.finding(run, "never-runs"), Stocked(nights.folder).client()
    assert "but ran here in run 1" in finding.summary
    for path in (f"/findings/{finding.key}", f"/findings/{finding.problem}", "/skips", "/coverage"):
        page = client.get(path).text
        assert "needs 2 GPUs" in page and "a second GPU" not in page, path


def test_a_real_gpu_is_not_asked_for_where_one_skipped_the_test(nights):
    skip = "skipped: not supported on the simulator"
    run = nights.add({"x": skip, "z": "passed"}, env="simulator", facts={"simulator": True})
    assert gaps(nights, run)["x"] == ("unlockable", "a real GPU")
    nights.add_job(run, {"x": "skipped: waiting for upstream", "z": "passed"}, facts=GPU)
    assert gaps(nights, run)["x"][0] == "unknown"
    assert not any("real GPU" in finding.summary for finding in nights.audit(run).findings)


@pytest.mark.parametrize("elsewhere", ["skipped: no", "passed"])
def test_coverage_and_the_audit_count_the_same_tests(nights, elsewhere):
    run = nights.add(
        {"tests/test_a.py": "skipped: no", "tests/test_b.py": "error: boom", "tests/test_c.py::z": "passed"}
    )
    nights.add_job(run, {"w": elsewhere, "x": "skipped: no", "y": "skipped: no"}, env="other")
    (suite,) = coverage_of(nights.farm, run).suites
    assert [tally for _, _, tally in tallies(nights.audit(run))] == [f"{suite.never_executed} tests ran nowhere"]
