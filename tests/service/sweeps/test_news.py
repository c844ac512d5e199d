"""What counts as news from one night to the next."""

from datetime import UTC, datetime

import pytest

from orchestrator.config.settings import Config, Settings
from orchestrator.dispatch.farm import Farm
from orchestrator.model.findings import Culprit, CulpritKind
from orchestrator.model.investigations import Bisection
from orchestrator.model.job import Status
from orchestrator.model.suite import Suite
from orchestrator.service.sweeps.news import announce
from orchestrator.service.sweeps.notifications import undelivered
from orchestrator.store import sweeps
from orchestrator.store.bisections import put_bisection
from tests.support.nights import Nights

GOOD = {"x": "passed", "y": "passed", "z": "passed"}
BAD = GOOD | {"x": "skipped: broken"}
PROBLEM, RECOVERY = ["1 new problem"], ["1 recovered"]


class Nightly(Nights):
    def sweep(self, outcomes, **job):
        """The headlines of the night's messages, which wait in the outbox."""
        notify = {"urls": ["${UNUSED}"], "severity": "high"}
        settings = Settings(sweep=[{"name": "nightly", "cron": "@daily"}], notify=notify)
        farm = Farm(Config(settings, self.folder, self.farm.config.home), self.farm.database, self.farm.fleet)
        self.run, earlier = self.add(outcomes, **job), len(undelivered(farm))
        with farm.database.write() as connection:
            firing = sweeps.add_firing(connection, "nightly", None, datetime.now(UTC), "test")
            firing = sweeps.update_firing(connection, firing.id, run_id=self.run.id)
        announce(farm, settings.sweep[0], firing)
        return [message.title.partition(": ")[2] for message in undelivered(farm)[earlier:]]


@pytest.fixture
def nightly(tmp_path):
    """With a new skip that has just been announced."""
    made = Nightly(tmp_path)
    assert [made.sweep(GOOD), made.sweep(BAD)] == [[], PROBLEM]
    return made


def test_findings_with_one_culprit_recover_as_one(tmp_path):
    nightly = Nightly(tmp_path)
    assert [nightly.sweep(GOOD), nightly.sweep(BAD | {"y": "failed: no"})] == [[], ["2 new problems"]]
    found = Bisection((Culprit(CulpritKind.VARIABLE, None, "1", "A"),))
    keys = [nightly.finding(nightly.run, rule).key for rule in ("new-skip", "new-failure")]
    with nightly.farm.database.write() as connection:
        for key in keys:
            put_bisection(connection, nightly.run.id, key, found)
    assert nightly.sweep(GOOD) == RECOVERY


def test_a_problem_is_news_again_only_when_it_grows(nightly):
    worse = BAD | {"y": "skipped: broken"}
    assert [nightly.sweep(night) for night in (BAD, worse, worse, BAD, GOOD, GOOD)] == [
        [],
        PROBLEM,
        [],
        [],
        RECOVERY,
        [],
    ]


def test_growth_that_a_run_met_first_is_still_news(nightly):
    worse = BAD | {"y": "skipped: broken"}
    nightly.add(worse)
    assert [nightly.sweep(worse), nightly.sweep(worse)] == [PROBLEM, []]


def test_an_accepted_skip_has_not_recovered(nightly):
    nightly.accept(nightly.run, "new-skip")
    assert [nightly.sweep(BAD), nightly.sweep(BAD)] == [["1 accepted"], []]
    assert "by tester: meant" in undelivered(nightly.farm)[-1].body


def test_a_narrowed_sweep_speaks_only_of_what_it_ran(nightly):
    assert nightly.sweep({"y": "passed"}, partial=True) == []
    assert nightly.sweep({"x": "passed"}, partial=True) == RECOVERY


def test_an_incomplete_night_neither_ends_nor_renews_a_problem(nightly):
    assert nightly.sweep({"x": "not-run", "y": "passed"}, status=Status.INCOMPLETE) == ["1 incomplete job"]
    assert nightly.sweep(BAD) == RECOVERY
    assert "All jobs of sample are complete again" in undelivered(nightly.farm)[-1].body


def test_a_known_failure_is_told_once_and_is_no_recovery(tmp_path):
    nightly, failing = Nightly(tmp_path), GOOD | {"x": "failed: no"}
    suite = Suite(name="sample", gpus=0, known_failure=[{"tests": "*::x", "why": "Upstream's bug"}])
    assert [nightly.sweep(GOOD), nightly.sweep(failing)] == [[], PROBLEM]
    assert [nightly.sweep(failing, suite=suite) for _ in range(2)] == [["1 known failure"], []]
    assert "Upstream's bug" in undelivered(nightly.farm)[-1].body
    assert [nightly.sweep(GOOD, suite=suite) for _ in range(2)] == [["1 known failure now passing"], []]
