"""No page and no command does more work in the database because history is longer."""

from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product

import pytest
from fastapi.routing import iter_route_contexts
from fastapi.testclient import TestClient
from sqlalchemy import Engine, event

from benchmarks.nights import Week, add_run, farm_at, fill, write_night
from benchmarks.pages import addresses
from benchmarks.suites import FEWEST_TESTS, Reports, write_reports
from dashboard.access import Access, Site
from dashboard.app import create_app
from orchestrator.audit.rules import RULES_VERSION
from orchestrator.model.activity import Action, Author
from orchestrator.service.comparisons import find_test, history_of
from orchestrator.service.farm import Farm
from orchestrator.service.findings.refresh import refresh_audits
from orchestrator.service.remote.launcher import Launcher
from orchestrator.store import activities, attempts, jobs, lineage
from tests.support.dashboard import Stocked
from tests.support.nights import Nights

pytestmark = pytest.mark.long

# The shorter fills every page's window. Both begin with the same kind of week.
NIGHTS = 58, 58 + 14 * 8
STEPS_A_TICK = 10


@dataclass
class History:
    farm: Farm
    reports: Reports
    first: Week
    last: Week

    def client(self):
        return TestClient(create_app(Site(self.farm, Access(None), Launcher(self.farm))), base_url="http://127.0.0.1")


@pytest.fixture(scope="module")
def histories(tmp_path_factory):
    reports = write_reports(tmp_path_factory.mktemp("reports"), FEWEST_TESTS)
    farms = {nights: farm_at(tmp_path_factory.mktemp("home")) for nights in NIGHTS}
    filled = [History(farm, reports, *fill(farm, reports, nights)) for nights, farm in farms.items()]
    for nights, farm in farms.items():
        with farm.database.write() as connection:
            for _ in range(nights):
                activities.add_activity(connection, Action.SWEEP, Author("ada"), "started a sweep", ["run:0"])
    return filled


@contextmanager
def counting_steps(farm):
    """Of SQLite's virtual machine, by statement, so that a cheap scan can't hide behind a costly query."""
    steps = Counter()

    def count(connection, cursor, statement, *_):
        shape = statement.replace("?, ", "")
        cursor.connection.set_progress_handler(lambda: steps.update({shape: STEPS_A_TICK}), STEPS_A_TICK)

    event.listen(Engine, "before_cursor_execute", count)
    try:
        yield steps
    finally:
        event.remove(Engine, "before_cursor_execute", count)
        farm.database.close()


def grown(short, long):
    return {sql: (short[sql], steps) for sql, steps in long.items() if steps > short[sql] * 1.3 + 10 * STEPS_A_TICK}


def test_every_get_route_is_asked(histories):
    history = histories[0]
    served = {
        route.path_format
        for route in iter_route_contexts(history.client().app.routes)
        if "GET" in (route.methods or ())
    }
    assert served == {route for route, _ in addresses(history.farm, history.first, history.last)}


def test_no_route_does_more_work_after_a_longer_history(histories):
    def steps_of_routes(history):
        client, found = history.client(), {}
        for name, address in addresses(history.farm, history.first, history.last).items():
            with counting_steps(history.farm) as found[name]:
                assert client.get(address).status_code == 200, address
        return found

    short, long = map(steps_of_routes, histories)
    growing = {(name[0], sql) for name in long for sql in grown(short[name], long[name])}
    assert not growing


def a_tests_history(history):
    test = history.last.night.findings[0].tests[0]
    history_of(history.farm, *find_test(history.farm, test))


def what_a_run_reads_before_it_starts(history):
    series_id = history.last.night.jobs[0].job.series_id
    with history.farm.database.read() as connection:
        jobs.last_full_job(connection, series_id)
        attempts.recent_hosts(connection, series_id, "native")
        attempts.open_attempts(connection)


def the_next_job_to_audit_again(history):
    with history.farm.database.read() as connection:
        assert lineage.oldest_stale_job(connection, RULES_VERSION + 1).run_id == 1


def a_night(history):
    files = write_night(history.farm, history.reports, 0, broken=True)
    add_run(history.farm, files, history.reports.facts)


@pytest.mark.parametrize(
    "work", [a_tests_history, what_a_run_reads_before_it_starts, the_next_job_to_audit_again, a_night]
)
def test_no_command_does_more_work_after_a_longer_history(histories, work):
    def steps_of(history):
        with counting_steps(history.farm) as steps:
            work(history)
        return steps

    short, long = map(steps_of, histories)
    assert short
    assert grown(short, long) == {}


@pytest.mark.parametrize("address", ["/api/overview", "/api/history?suite=sample&id=tests/test_a.py::x&runs=5"])
def test_the_jobs_of_retired_environments_are_not_read(tmp_path, address):
    def steps_with(retired_nights):
        nights = Nights(tmp_path / str(retired_nights))
        for day, name in product(range(retired_nights), "abcdefgh"):
            nights.add({"x": "passed"}, day=day, env=name)
        for day in range(200, 250):
            nights.add({"x": "passed"}, day=day)
        refresh_audits(nights.farm)
        with counting_steps(nights.farm) as steps:
            assert Stocked(nights.folder).client().get(address).status_code == 200
        return steps

    assert grown(steps_with(1), steps_with(5)) == {}
