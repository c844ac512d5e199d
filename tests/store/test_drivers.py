"""History across drivers, starting from a home that the first release wrote."""

import io
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from orchestrator.model.environment import Environment
from orchestrator.service.findings.baselines import branch_baseline, run_baselines
from orchestrator.service.findings.refresh import rebuild_audits
from orchestrator.service.lookup import find_jobs, find_run
from orchestrator.service.remote.bundle import receive_bundle, write_bundle
from orchestrator.store import lineage
from tests.support.dashboard import Stocked
from tests.support.nights import Nights

RELEASED_NAME, RELEASED_KEY = "wheel/cu13/linux-64/py3.12/1xL4", "79682d4-d26a2"
USUAL = {"kept": "passed", "lost": "skipped: no luck", "meant": "skipped: needs a GPU"}
"""The release's last night. `lost` passed the night before, and the false reason of `meant` was accepted."""
WORSE = USUAL | {"kept": "skipped: unlucky driver"}


@pytest.fixture
def nights(tmp_path):
    (tmp_path / "home").mkdir()
    with closing(sqlite3.connect(tmp_path / "home/farm.db")) as database:
        database.executescript(Path(__file__).with_name("first_release.sql").read_text())
    made = Nights(tmp_path)
    yield made
    made.farm.database.close()


def on(driver):
    axes = {"mode": "wheel", "cuda": "13", "platform": "linux-64", "python": "3.12", "device": "1xL4"}
    facts = {"driver": f"{driver or 580}.65.06", "gpus": [{"name": "NVIDIA L4", "compute_capability": "8.9"}]}
    return {"env": Environment(name="", driver=driver, **axes).named_by_axes(), "facts": facts}


def new_skips(nights, run, baselines=None):
    found = nights.audit(run, baselines).findings
    return {it.tests[0].rpartition("::")[2]: it for it in found if it.rule == "new-skip"}


def test_baselines_keys_acceptances_and_waivers_carry_over(nights):
    old = nights.finding(find_run(nights.farm, "2"), "new-skip")
    assert (old.key, old.environment) == (RELEASED_KEY, RELEASED_NAME)
    run = nights.add(USUAL, day=2, **on("580"))
    assert nights.flagged(run) == {"new-skip": {"lost"}}
    now = nights.finding(run, "new-skip")
    assert (now.key, now.state, now.evidence.baseline_run.id) == (RELEASED_KEY, "ongoing", 1)
    assert now.environment == f"{RELEASED_NAME}/driver:580"
    nights.write_waivers(
        f'[[waiver]]\nsuite = "sample"\nenvironment = "{RELEASED_NAME}"\nwhy = "x"\nexpires = 2999-01-01'
    )
    assert nights.flagged(run) == {}


def test_released_names_still_filter_and_link(nights):
    run = nights.add(USUAL, day=2, **on("580"))
    assert len(find_jobs(nights.farm, run, environment=RELEASED_NAME)) == 1
    client = Stocked(nights.folder).client()
    for page in ("/", "/findings", "/tests", "/skips", "/trends", "/grid/runs"):
        assert client.get(page, params={"env": RELEASED_NAME}).status_code == 200, page
    (cell,) = client.get("/api/overview", params={"env": RELEASED_NAME}).json()["cells"]
    assert [point["run"] for point in cell["trend"]] == [1, 2, 3]
    assert client.get("/compare", params={"before": 1, "after": 3, "after_env": cell["environment"]}).is_success
    with nights.farm.database.read() as connection:
        assert set(lineage.all_series(connection)) == {("sample", name) for name in on("580")["env"].names}


def test_an_upgrade_is_compared_with_the_old_driver_and_then_both_hold_still(nights):
    nights.add(USUAL, day=2, **on("580"))
    first = nights.add(WORSE, day=3, **on("610"))
    found = new_skips(nights, first)
    assert nights.flagged(first) == {"new-skip": {"kept", "lost"}}
    assert (found["kept"].state, found["lost"].state) == ("new", "ongoing")
    assert [it.fact for it in found["kept"].evidence.differences] == ["driver"]
    assert found["lost"].key != RELEASED_KEY
    for day in (4, 6):
        assert nights.flagged(nights.add(USUAL, day=day, **on("580"))) == {"new-skip": {"lost"}}
        again = new_skips(nights, nights.add(WORSE, day=day + 1, **on("610")))["kept"]
        assert (again.key, again.state, again.evidence) == (found["kept"].key, "ongoing", found["kept"].evidence)


def test_an_acceptance_settles_one_driver_only(nights):
    false = USUAL | {"other": "skipped: requires a GPU"}
    nights.add(false, day=2, **on("610"))
    nights.accept(nights.add(false, day=3, **on("580")), "contradicted")
    assert "contradicted" not in nights.flagged(nights.add(false, day=4, **on("580")))
    assert nights.flagged(nights.add(false, day=5, **on("610")))["contradicted"] == {"other"}


def test_a_late_change_on_the_old_driver_reaches_the_new_one(nights):
    old, new = nights.add(USUAL, day=2, **on("580")), nights.add(USUAL, day=3, **on("610"))
    assert nights.flagged(new) == {"new-skip": {"lost"}}
    nights.accept(old, "new-skip")
    assert nights.flagged(new) == {}


def test_pruning_doesn_t_make_a_driver_borrow_again(nights):
    first = nights.add(WORSE, day=2, **on("610"))
    nights.add(USUAL | {"only_here": "passed"}, day=3, **on("580"))
    second = nights.add(WORSE, day=4, **on("610"))
    before = nights.flagged(second)
    nights.delete(first)
    rebuild_audits(nights.farm)
    assert nights.flagged(second) == before == {"new-skip": {"kept", "lost"}}


def test_a_branch_and_against_reach_across_drivers(nights):
    old = nights.add(USUAL, day=2, **on("580"))
    tried = nights.add(WORSE, day=3, branch="fix", **on("610"))
    assert set(new_skips(nights, tried)) == {"kept", "lost"}
    assert set(new_skips(nights, tried, run_baselines(nights.farm, old))) == {"kept"}


def test_a_name_without_a_driver_gets_the_newest_baseline_under_its_own_keys(nights, tmp_path):
    nights.add(USUAL, day=2, **on("580"))
    newest = nights.add(USUAL, day=3, **on("610"))
    baseline = branch_baseline(nights.farm, "sample", RELEASED_NAME)
    assert (baseline.environment, baseline.run.id) == (RELEASED_NAME, newest.id)
    assert RELEASED_KEY in {it.key for it in baseline.pasts["tests/test_a.py::lost"].flagged}

    client, parcel = Nights(tmp_path / "client"), io.BytesIO()
    write_bundle(client.farm, client.add(WORSE, day=4, **on(None)), parcel, label=None, branch=None)
    client.farm.database.close()
    pushed = receive_bundle(nights.farm, parcel).run
    assert new_skips(nights, pushed)["kept"].evidence.baseline_run.id == newest.id


def test_the_overview_retires_a_replaced_driver_but_not_one_beside_it(nights):
    def drivers():
        cells = Stocked(nights.folder).client().get("/api/overview").json()["cells"]
        return sorted(cell["environment"].rpartition(":")[2] for cell in cells)

    nights.add(USUAL, day=2, **on("580"))
    nights.add(USUAL, day=3, **on("610"))
    assert drivers() == ["580", "610"]
    nights.add(USUAL, day=4, **on("610"))
    assert drivers() == ["610"]
    nights.add(USUAL, day=5, **on("580"))
    nights.add(USUAL, day=9, **on("610"))
    assert drivers() == ["580", "610"]
