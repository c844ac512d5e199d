"""When the rules change, pages go on at once, commands wait, and history ends up as if it had been audited afresh."""

import pytest
from sqlalchemy import update

from orchestrator.audit.rules import RULES, RULES_VERSION
from orchestrator.model.findings import State
from orchestrator.service.findings.audits import audit_at_hand
from orchestrator.service.findings.refresh import audit_next, has_outdated_audits, refresh_audits
from orchestrator.service.sweeps.scheduler import scheduler
from orchestrator.store import lineage
from orchestrator.store.schema import jobs
from tests.support.dashboard import Stocked
from tests.support.farm import eventually

SKIPPING = {"x": "skipped"}
NOTICE = "being audited again"


@pytest.fixture
def history(nights, monkeypatch):
    """Audited by an earlier release, which knew no `new-skip`."""
    runs = [nights.add(outcomes) for outcomes in ({"x": "passed"}, SKIPPING, SKIPPING, SKIPPING)]
    with monkeypatch.context() as earlier:
        earlier.setattr(RULES["new-skip"], "flags", lambda _: ())
        refresh_audits(nights.farm)
    with nights.farm.database.write() as connection:
        connection.execute(update(jobs).values(audited=RULES_VERSION - 1))
    return runs


def next_due(nights):
    with nights.farm.database.read() as connection:
        return lineage.oldest_stale_job(connection, RULES_VERSION).run_id


def new_skips(audit):
    return [(it.state, it.evidence.first_run.id) for it in audit.findings if it.rule == "new-skip"]


def test_pages_leave_the_backlog_alone_and_say_so(nights, history):
    client = Stocked(nights.folder).client()
    pages = ["/", "/findings", "/compare", "/runs/4", "/history?suite=sample&id=tests/test_a.py::x"]
    assert all(NOTICE in client.get(page).text for page in pages)
    assert all(client.get(path).is_success for path in ("/api/overview", "/metrics", "/badge.svg"))
    assert next_due(nights) == history[0].id

    # CI gates on this route, so it waits as the command does.
    assert "new-skip" in {finding["rule"] for finding in client.get("/api/runs/4/findings").json()["findings"]}
    assert NOTICE not in client.get("/").text


def test_a_page_is_not_drawn_into_the_backlog_by_an_audit_that_came_out_differently(nights, history):
    for _ in range(2):
        audit_next(nights.farm, RULES_VERSION)
    assert new_skips(audit_at_hand(nights.farm, history[1])) == [(State.NEW, history[1].id)]
    assert next_due(nights) == history[2].id


def test_a_run_that_overtakes_the_backlog_is_shown_at_once_and_put_right_later(nights, history):
    tonight = nights.add(SKIPPING)
    assert new_skips(audit_at_hand(nights.farm, tonight)) == [(State.NEW, tonight.id)]
    assert next_due(nights) == history[0].id

    with scheduler(nights.farm):
        eventually(lambda: not has_outdated_audits(nights.farm))
    assert new_skips(audit_at_hand(nights.farm, tonight)) == [(State.ONGOING, history[1].id)]
