"""Stored audits stay right as history is added to, reordered, accepted and pruned."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import pytest
from pydantic import TypeAdapter
from sqlalchemy import Engine, event

from orchestrator.model.baselines import Baseline
from orchestrator.model.job import Status
from orchestrator.model.records import Run, RunKind
from orchestrator.model.suite import Suite
from orchestrator.service.findings.baselines import branch_baseline, run_baselines
from orchestrator.service.findings.refresh import rebuild_audits, refresh_audits
from orchestrator.service.findings.settlements import accept_findings
from orchestrator.store.lineage import referenced_runs
from tests.support.nights import Nights

KEEP = {"keep": "passed"}


def test_scratch_and_disproved_jobs_enter_no_baseline(nights):
    needs_gpu = Suite(name="sample")
    nights.add({"x": "skipped", "y": "passed"})
    nights.add({"x": "passed", "y": "passed"}, kind=RunKind.SCRATCH)
    disproved = nights.add(
        {"x": "passed", "y": "skipped"}, suite=needs_gpu, facts={"gpus": []}, status=Status.INCOMPLETE
    )
    assert nights.flagged(disproved).keys() == {"incomplete"}
    assert nights.flagged(nights.add({"x": "skipped", "y": "passed"})) == {}


def test_a_run_that_ends_after_its_successor_becomes_its_baseline(nights):
    slow = nights.add({"x": "not-run"}, status=Status.RUNNING)
    quick = nights.add({"x": "skipped"})
    assert nights.audit(quick).jobs[0].lacks_history
    nights.amend(slow, {"x": "passed"}, status=Status.COMPLETE)
    assert nights.flagged(quick) == {"new-skip": {"x"}}


def test_a_branch_inherits_what_main_accepted_until_main_takes_it_back(nights):
    nights.add({"x": "passed"})
    nights.add({"x": "passed"}, branch="pull")
    nights.accept(nights.add({"x": "skipped: dropped"}), "new-skip")
    assert nights.flagged(nights.add({"x": "skipped: dropped"}, branch="pull")) == {}
    nights.add({"x": "passed"})
    assert nights.flagged(nights.add({"x": "skipped: dropped"}, branch="pull")) == {"new-skip": {"x"}}


def test_findings_that_need_no_baseline_can_be_accepted_too(nights):
    run = nights.add({"x": "xpassed"})
    nights.accept(run, "stale-xfail")
    assert nights.flagged(run) == {}
    assert [acceptance.why for acceptance in nights.audit(run).accepted] == ["meant"]
    assert nights.flagged(nights.add({"x": "xpassed", "y": "xpassed"})) == {"stale-xfail": {"y"}}


def test_against_compares_with_one_run_only(nights):
    good, bad, still = (nights.add(KEEP | {"x": outcome}) for outcome in ("passed", "skipped", "skipped"))
    assert nights.flagged(still, run_baselines(nights.farm, bad)) == {}
    assert nights.flagged(still, run_baselines(nights.farm, good)) == {"new-skip": {"x"}}


def test_another_farm_audits_against_a_baseline_sent_as_json(nights, tmp_path):
    nights.add({"x": "passed", "y": "passed"}, facts={"driver": "580"})
    nights.add({"x": "passed", "y": "skipped"}, facts={"driver": "580"})
    adapter = TypeAdapter(Baseline)
    received = adapter.validate_json(adapter.dump_json(branch_baseline(nights.farm, "sample", "gpu")))
    elsewhere = Nights(tmp_path / "elsewhere")
    run = elsewhere.add({"x": "skipped: new", "y": "skipped"}, branch="pull", facts={"driver": "590"})
    found = {each.tests[0][-1]: each for each in elsewhere.audit(run, [received]).findings if each.rule == "new-skip"}
    assert (found["x"].state, found["y"].state) == ("new", "ongoing")
    assert [(change.before, change.after) for change in found["x"].evidence.differences] == [("580", "590")]


def test_pruning_spares_the_runs_that_evidence_names(nights):
    outcomes = ["passed", "passed", "skipped", "skipped", "skipped"]
    runs = [nights.add(KEEP | {"x": outcome}) for outcome in outcomes]
    old_branch = nights.add(KEEP | {"x": "skipped"}, branch="old", day=0)
    refresh_audits(nights.farm)
    with nights.farm.database.read() as connection:
        assert referenced_runs(connection, runs[0].started_at) == {runs[1].id, runs[2].id, runs[4].id}
        assert old_branch.id in referenced_runs(connection)


def test_many_refreshers_at_once_agree(nights):
    runs = [nights.add({"x": outcome}) for outcome in ["passed", "skipped"] * 5]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(refresh_audits, [nights.farm] * 4))
    assert [bool(nights.flagged(run)) for run in runs] == [False, True] * 5


def test_a_night_takes_the_database_as_many_steps_after_a_long_history(nights):
    steps = []

    def count_steps(connection):
        connection.connection.driver_connection.set_progress_handler(lambda: steps.append(1), 10)

    def cost_of_a_night():
        run = nights.add(KEEP | {"x": "skipped"})
        event.listen(Engine, "begin", count_steps)
        steps.clear()
        nights.audit(run)
        event.remove(Engine, "begin", count_steps)
        return len(steps)

    nights.add(KEEP | {"x": "passed"})
    cost_of_a_night()
    early = cost_of_a_night()
    for number in range(60):
        nights.add(KEEP | {"x": "skipped"}, branch="main" if number % 2 else f"pull-{number}")
    refresh_audits(nights.farm)
    assert 0 < cost_of_a_night() <= early * 1.15


TESTS = "abcd"
PASSING, FAILING = {"passed", "xpassed"}, {"failed", "crashed"}
EXECUTED = PASSING | FAILING | {"xfailed"}
OUTCOMES = [*["passed"] * 3, *["skipped"] * 2, "xpassed", "failed", "crashed", "xfailed", "deselected", None]
COMPARED = ("new-skip", "new-xfail", "new-failure", "silenced-failure", "vanished")


@dataclass
class Night:
    run: Run
    outcomes: dict
    full: bool
    accepted: set = field(default_factory=set)
    """Triples of a rule, a reason and a test."""

    @property
    def place(self):
        return self.run.started_at, self.run.id


def last_of(history, now, branch, test, outcomes):
    """Reads all of history: the last night with one of these outcomes, "reset" for an acceptance, or None."""
    for night in sorted(history, key=lambda night: night.place, reverse=True):
        if night.run.branch == branch and night.place <= now.place:
            if night is not now and night.outcomes.get(test) in outcomes:
                return night
            if any(accepted == test for _, _, accepted in night.accepted):
                return "reset"
    return None


def expected_flags(history, now):
    def last(test, outcomes):
        found = last_of(history, now, now.run.branch, test, outcomes) or last_of(history, now, "main", test, outcomes)
        return None if found == "reset" else found

    for test in TESTS:
        outcome, unmarked = now.outcomes.get(test), last(test, PASSING | FAILING)
        reason = {None: "not collected", "deselected": "deselected"}.get(outcome, "")
        baselines = {
            "new-skip": outcome == "skipped" and last(test, PASSING),
            "new-xfail": outcome == "xfailed" and last(test, PASSING),
            "new-failure": outcome in FAILING and last(test, PASSING),
            "silenced-failure": outcome in ("skipped", "xfailed")
            and (unmarked and unmarked.outcomes[test] in FAILING and unmarked),
            "vanished": now.full and outcome in (None, "deselected") and last(test, EXECUTED),
        }
        for rule, baseline in baselines.items():
            if baseline and not accepted_on_main(history, now, (rule, reason, test)):
                yield rule, test, baseline.run.id


def first_failures(history, now):
    earlier = [it for it in history if it.run.branch in (now.run.branch, "main") and it.place < now.place]
    old = {test for night in earlier for test, outcome in night.outcomes.items() if outcome in FAILING}
    old |= {test for _, _, test in now.accepted}
    failing = {test for test, outcome in now.outcomes.items() if outcome in FAILING}
    return {("new-failure", test) for test in failing - old if any(night.outcomes for night in earlier)}


def accepted_on_main(history, now, flag):
    earlier = [night for night in history if night.run.branch == "main" != now.run.branch and night.place < now.place]
    passes = [night.place for night in earlier if night.outcomes.get(flag[2]) in PASSING]
    last_pass = last_of(history, now, "main", flag[2], PASSING)
    return any(
        flag in night.accepted and (last_pass == "reset" or max(passes, default=night.place) <= night.place)
        for night in earlier
    )


def change_history(nights, history, chance):
    def random_outcomes():
        return {test: outcome for test in TESTS if (outcome := chance.choice(OUTCOMES))}

    move = chance.random()
    if move < 0.7 or not history:
        status = chance.choice([*[Status.COMPLETE] * 5, Status.INCOMPLETE, Status.CANCELLED, Status.NOT_RUN])
        outcomes = {} if status is Status.NOT_RUN else KEEP | random_outcomes()
        partial, branch = chance.random() < 0.2, chance.choice(["main", "main", "one", "two"])
        run = nights.add(outcomes, branch=branch, day=chance.randrange(12), status=status, partial=partial)
        history.append(Night(run, outcomes, status is Status.COMPLETE and not partial))
    elif move < 0.85:
        night, shard = chance.choice(history), KEEP | random_outcomes()
        nights.amend(night.run, shard, status=Status.COMPLETE, partial=False)
        night.outcomes, night.full = night.outcomes | shard, True
    else:
        accept_something(nights, chance.choice(history), chance)


def accept_something(nights, night, chance):
    if findings := [finding for finding in nights.audit(night.run).findings if finding.rule in COMPARED]:
        finding = chance.choice(findings)
        accept_findings(nights.farm, night.run, [finding], "meant", "tester")
        night.accepted |= {(finding.rule, finding.reason, test[-1]) for test in finding.tests}


def assert_agrees(nights, history, surviving):
    for night in surviving:
        expected = {(rule, test): baseline for rule, test, baseline in expected_flags(history, night)}
        findings = [finding for finding in nights.audit(night.run).findings if finding.rule in COMPARED]
        flags = {(finding.rule, test[-1]) for finding in findings for test in finding.tests}
        # A failure without a pass is new the first time. tests/audit/test_hidden_outcomes.py has how long it stays so.
        failures = {("new-failure", test) for test, outcome in night.outcomes.items() if outcome in FAILING}
        assert expected.keys() | first_failures(history, night) <= flags <= expected.keys() | failures
        for finding in findings:
            baselines = {expected.get((finding.rule, test[-1])) for test in finding.tests} - {None} or {None}
            assert getattr(finding.evidence.baseline_run, "id", None) in baselines


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.long
def test_the_incremental_audit_agrees_with_one_that_reads_all_history(nights, seed):
    chance, history = random.Random(seed), []
    for _ in range(24):
        change_history(nights, history, chance)
        if chance.random() < 0.6:
            refresh_audits(nights.farm)
    assert_agrees(nights, history, history)

    with nights.farm.database.read() as connection:
        spared = referenced_runs(connection)
    surviving = [night for night in history if night.run.id in spared or chance.random() < 0.3]
    for night in history:
        if night not in surviving:
            nights.delete(night.run)
    rebuild_audits(nights.farm)
    for branch in ("one", "main"):
        outcomes = KEEP | dict.fromkeys(TESTS, "skipped")
        history.append(Night(nights.add(outcomes, branch=branch), outcomes, full=True))
    assert_agrees(nights, history, [*surviving, *history[-2:]])
