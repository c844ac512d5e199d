"""Only a fresh, full, compared and untroubled job looks green."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import event

from dashboard.routes.monitoring import GREEN
from orchestrator.config.settings import Settings
from orchestrator.model.findings import RunRef
from orchestrator.model.investigations import Challenge, SkipSite, Trial, TrialVerdict
from orchestrator.service.sweeps.firings import claim
from orchestrator.service.views.finding import excerpt_at
from orchestrator.service.views.overview import is_stale
from orchestrator.store.challenges import put_challenge

A, B = "t.py::test_a", "t.py::test_b"
GOOD = {A: "passed", B: "passed"}


@pytest.mark.parametrize(
    ("state", "nights"),
    [
        ("clean", [(GOOD, {}), (GOOD, {})]),
        ("no-history", [(GOOD, {})]),
        ("stale", [(GOOD, {"days_ago": 5}), (GOOD, {"days_ago": 4})]),
        ("partial", [(GOOD, {}), ({A: "passed"}, {"partial": True})]),
        ("all-skipped", [({A: "later"}, {}), ({A: "later"}, {})]),
        ("incomplete", [(GOOD, {}), ({}, {})]),
        ("failing", [({A: "failed"}, {}), ({A: "failed"}, {})]),
        ("findings", [(GOOD, {}), (GOOD | {A: "no"}, {})]),
        ("findings", [(GOOD, {}), (GOOD | {A: "no"}, {}), ({B: "passed"}, {"partial": True})]),
        ("partial", [(GOOD, {}), (GOOD | {A: "no"}, {}), ({A: "passed"}, {"partial": True})]),
    ],
)
def test_a_cell_and_the_badge_are_green_only_when_clean(stocked, state, nights):
    for tests, options in nights:
        stocked.add(None, tests, **options)
    client = stocked.client()
    assert [cell["state"] for cell in client.get("/api/overview").json()["cells"]] == [state]
    assert ("tag good" in client.get("/").text) == (GREEN in client.get("/badge.svg").text) == (state == "clean")


def test_the_change_lasts_as_long_as_the_regression(stocked):
    for tests in (GOOD, GOOD | {A: "no"}, GOOD | {A: "no"}):
        stocked.add(None, tests)
    stocked.add(None, GOOD, suite="other", env="conda")
    stocked.add(None, GOOD, env="given up", days_ago=200)
    client = stocked.client()
    page = client.get("/").text
    assert "before=1&amp;after=3" in page and ">(+1)<" in page
    assert page.count("never ran") == 2
    assert "given up" not in page and "given up" in client.get("/?retired=true").text


def test_a_farm_without_main_shows_its_own_branch(stocked):
    stocked.add(None, GOOD, branch="local")
    assert stocked.client().get("/api/overview").json()["scope"]["branch"] == "local"


@pytest.mark.parametrize(("days", "stale"), [([1], False), ([2], True), ([6, 13, 20], False), ([11, 18, 25], True)])
def test_staleness_follows_the_rhythm(days, stale):
    now = datetime.now(UTC)
    assert is_stale([now - timedelta(days=ago) for ago in days], now) is stale


def test_an_overdue_sweep_is_shown_and_spoils_the_badge(stocked):
    stocked.add(None, GOOD)
    stocked.add(None, GOOD)
    (stocked.folder / "farm.toml").write_text('[[sweep]]\nname = "nightly"\ncron = "0 2 * * *"\n')
    (sweep,) = stocked.farm.config.reloaded().settings.sweep
    with stocked.farm.database.write() as connection:
        claim(stocked.farm, connection, sweep, "a scheduler that then died", datetime.now(UTC) - timedelta(days=3))
    client = stocked.client()
    assert "farm sweep nightly" in client.get("/").text
    assert 'farm_sweep_overdue{sweep="nightly"} 1' in client.get("/metrics").text
    assert GREEN not in client.get("/badge.svg").text


def test_stale_skips_are_listed(stocked):
    stored = stocked.add(None, {A: "old bug"})
    trial = Trial(A, TrialVerdict.PASSES, "old bug", skips=(SkipSite("t.py", 41, "old bug"),))
    challenge = Challenge("lib", "wheel", RunRef.of(stored.run), datetime.now(UTC), (trial,))
    with stocked.farm.database.write() as connection:
        put_challenge(connection, stored.job.series_id, challenge)
    assert "t.py:41" in stocked.client().get("/skips").text


def test_only_a_cached_source_is_quoted(tmp_path):
    root = tmp_path / "cache" / "source"
    root.mkdir(parents=True)
    for folder in (root, tmp_path):
        (folder / "t.py").write_text("one\ntwo\n")
    assert excerpt_at("t.py:2", root, root.parent).lines == ["one", "two"]
    for location in ("t.py:3", "../../t.py:1", f"{tmp_path}/t.py:1", "t.py", "\0.py:1"):
        assert excerpt_at(location, root, root.parent) is None
    assert excerpt_at("t.py:1", tmp_path, root.parent) is None


@pytest.mark.long
def test_no_page_does_more_work_with_more_history(stocked):
    """Counted in steps of SQLite's machine, which don't depend on the clock."""
    pages = "/ /findings /runs /runs/1 /tests /compare /grid/environments /grid/runs /skips /toolkits /trends /metrics"
    pages += " /coverage"
    client, steps = stocked.client(), []

    def count_steps(connection, *_):
        connection.set_progress_handler(lambda: steps.append(None), 1)

    def work(nights):
        for night in nights:
            stocked.add(None, GOOD | {A: "no" if night % 2 else "passed"}, days_ago=(1000 - night) / 100)
        client.get("/")
        done = {}
        for page in [*pages.split(), f"/history?suite=lib&id={A}", f"/history?suite=rare&id={A}&runs=2"]:
            steps.clear()
            assert client.get(page).status_code == 200
            done[page] = len(steps)
        return done

    stocked.add(None, GOOD, suite="rare", days_ago=11)
    event.listen(stocked.farm.database._engine, "checkout", count_steps)
    early, late = work(range(52)), work(range(52, 78))
    assert {page: (early[page], late[page]) for page in early if late[page] > 1.05 * early[page]} == {}
    assert len(client.get(f"/api/history?suite=rare&id={A}&runs=2").json()["runs"]) == 1


def test_known_failures_are_shown_with_their_reason_and_leave_the_cell_clean(stocked):
    (stocked.folder / "lib.toml").write_text(
        'name = "lib"\n[[known_failure]]\ntests = ["*_a", "*_b"]\nwhy = "<i>NumPy"'
    )
    settings = Settings(defaults={"suites": ["lib.toml"]})
    stocked.farm = replace(stocked.farm, config=replace(stocked.farm.config, settings=settings))
    for tests in (GOOD, GOOD | {A: "failed"}):
        stocked.add(None, tests)
    client = stocked.client()
    (cell,) = client.get("/api/overview").json()["cells"]
    assert (cell["state"], [(it["failed"], it["passed"]) for it in cell["known_failures"]]) == ("clean", [([A], [B])])
    assert "1 known failure now passes" in client.get("/").text
    (problem,) = client.get("/api/findings").json()["problems"]
    for page in ("/", "/runs/2", "/jobs/2", "/tests", "/findings", f"/findings/{problem['key']}"):
        assert "&lt;i&gt;NumPy" in client.get(page).text, page
