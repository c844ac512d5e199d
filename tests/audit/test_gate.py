"""`--only-new`, and acceptances in waivers.toml through the life of a change."""

import io
import json
import re
import shlex
from xml.etree import ElementTree

import pytest
from pydantic import TypeAdapter

from orchestrator.cli.output.audit import print_audit
from orchestrator.cli.output.ci_formats import FORMATS
from orchestrator.model.baselines import Baseline
from orchestrator.model.errors import BadInput
from orchestrator.model.job import Checkout, Status
from orchestrator.model.records import RunKind
from orchestrator.model.results import Cause, Outcome, Result
from orchestrator.service.findings.audits import audit_exit_code
from orchestrator.service.findings.baselines import branch_baseline, run_baselines
from orchestrator.service.findings.gate import only_new
from orchestrator.service.findings.refresh import rebuild_audits, refresh_audits
from orchestrator.service.findings.settlements import WHY_ACCEPTED, accept_findings, accept_in_repo, audit_of_keys
from orchestrator.service.remote.bundle import receive_bundle, write_bundle
from orchestrator.service.remote.client import BaselineAnswer, baseline_answer
from orchestrator.service.views.documents.audits import audit_document
from tests.support.farm import Farm
from tests.support.nights import Nights

GOOD = {"a": "passed", "b": "passed", "c": "passed"}
LOST = GOOD | {"a": "skipped: dropped"}
BOTH = LOST | {"b": "skipped: dropped"}
A = {"new-skip": {"a"}}


def blamed(nights, run, baselines=None, **options):
    audit = only_new(nights.farm, nights.audit(run, baselines), baselines, **options)
    tests = {test.partition("::")[2] for finding in audit.findings if finding.alarming for test in finding.tests}
    assert audit_exit_code(audit) == bool(tests)
    return tests


def served(nights):
    adapter = TypeAdapter(Baseline)
    return [adapter.validate_json(adapter.dump_json(branch_baseline(nights.farm, "sample", "gpu")))]


def night(nights, outcomes, **options):
    return nights.flagged(nights.add(outcomes, **options))


def accept(nights, run, rule="new-skip"):
    return accept_in_repo(nights.farm, run, [nights.finding(run, rule)], "The feature was dropped")[1]


@pytest.fixture
def elsewhere(nights, tmp_path):
    """Another home. It reads the current folder's waivers.toml, which is that of `nights`."""
    made = Nights(tmp_path / "elsewhere")
    yield made
    made.farm.database.close()


@pytest.fixture
def change(nights):
    """A branch's run whose loss is accepted in the file."""
    nights.add(GOOD)
    run = nights.add(LOST, branch="pull")
    accept(nights, run)
    return run


def test_a_branch_answers_on_every_push_for_what_main_lacks(nights):
    good, bad = nights.add(GOOD), nights.add(LOST)
    nights.write_waivers('[[waiver]]\nsuite = "sample"\nwhy = "Later"\nexpires = 2020-01-01')
    nights.add({"c": "passed"}, partial=True)
    nights.add({"a": "not-run", "c": "passed"}, status=Status.INCOMPLETE)
    assert blamed(nights, nights.add(LOST, branch="one")) == set()
    for _ in range(2):
        guilty = nights.add(BOTH, branch="two")
        assert blamed(nights, guilty) == blamed(nights, guilty, run_baselines(nights.farm, good)) == {"b"}
    assert blamed(nights, nights.add(GOOD | {"a": "skipped: for another reason"}, branch="three")) == {"a"}
    assert (blamed(nights, bad), blamed(nights, nights.add(BOTH))) == ({"a"}, {"b"})


@pytest.mark.parametrize("named", [True, False])
def test_a_server_says_what_main_has(nights, elsewhere, named):
    nights.add(GOOD)
    nights.add(LOST)
    answer = baseline_answer(nights.farm, "sample", "gpu", "main", named=named).model_dump_json()
    baselines = [BaselineAnswer.model_validate_json(answer).baseline]
    assert blamed(elsewhere, elsewhere.add(BOTH, branch="pull"), baselines, remote=True) == {"b"}


def test_a_branch_that_is_behind_isnt_blamed_for_what_main_has_fixed_since(nights, elsewhere):
    def at(*commits):
        return {"source": {}, "git": Checkout(commits=tuple(it * 12 for it in commits))}

    for outcomes, commits in ((GOOD, "a"), (LOST, "ba"), (GOOD, "cba")):
        nights.add(outcomes, **at(*commits))
    assert blamed(nights, nights.add(BOTH, branch="behind", **at(*"dba"))) == {"b"}
    assert blamed(nights, nights.add(BOTH, branch="ahead", **at(*"ecba"))) == {"a", "b"}
    baselines = [branch_baseline(nights.farm, "sample", "gpu", commits=["d" * 12, "b" * 12])]
    assert blamed(elsewhere, elsewhere.add(BOTH, branch="behind", **at(*"dba")), baselines, remote=True) == {"b"}


def test_without_main_all_is_new_and_an_incomplete_job_stays_one(nights):
    nights.add(GOOD, branch="pull")
    assert blamed(nights, nights.add(LOST, branch="pull")) == {"a"}
    nights.add(LOST, status=Status.INCOMPLETE)
    run = nights.add(LOST, branch="pull", status=Status.INCOMPLETE)
    assert audit_exit_code(only_new(nights.farm, nights.audit(run))) == 3


def test_moving_a_lost_test_or_running_fewer_of_its_cases_is_nothing_new(nights):
    cases = {f"p[{it}]": f"skipped: no support for {it}" for it in ("int8", "int16", "int32")}
    nights.add(GOOD | dict.fromkeys(cases, "passed"))
    nights.add(LOST | cases)
    assert blamed(nights, nights.add({"p[int8]": cases["p[int8]"]}, branch="few", partial=True)) == set()
    moved = {f"tests/test_b.py::{test}": outcome for test, outcome in LOST.items()} | cases
    for _ in range(2):
        run = nights.add(moved, branch="move")
        assert ("new-skip" in nights.flagged(run), blamed(nights, run)) == (True, set())


def test_a_pull_request_isnt_marked_with_mains_standing_warnings(nights):
    nights.add(GOOD)
    nights.add(GOOD | {"a": "xpassed"})
    for outcomes, is_warned in (({"a": "xpassed"}, False), ({"a": "xpassed", "b": "xpassed"}, True)):
        audit = nights.audit(nights.add(GOOD | outcomes, branch="pull"))
        assert "::warning" in FORMATS["github"](audit)
        assert ("::warning" in FORMATS["github"](only_new(nights.farm, audit))) == is_warned


def test_what_main_has_is_shown_apart_and_as_no_error(nights, capsys):
    nights.add(GOOD)
    nights.add(LOST)
    audit = only_new(nights.farm, nights.audit(nights.add(LOST, branch="pull")))
    print_audit(audit)
    assert "also on main" in capsys.readouterr().out
    document = audit_document(audit)
    assert [it["rule"] for it in document["findings"] if it["on_main"]] == ["new-skip"]
    assert document["exit_code"] == 0
    assert "::notice title=also on main" in FORMATS["github"](audit)
    assert "::error" not in FORMATS["github"](audit)
    assert "### Also on main" in FORMATS["markdown"](audit)
    assert ",on-main," in FORMATS["csv"](audit)
    assert ElementTree.fromstring(FORMATS["junit"](audit))[0].attrib.items() >= {("failures", "0"), ("skipped", "1")}


def test_the_suggested_acceptance_leaves_mains_own_loss_open(nights):
    nights.add(GOOD)
    nights.add(LOST)
    nights.add(BOTH, branch="pull")
    farm = Farm(nights.folder)
    (hint,) = re.findall("meant: farm (.*)", farm.command("audit", "--only-new", expect=1).stdout)
    words = shlex.split(hint.replace(WHY_ACCEPTED, "It was dropped"))
    farm.command(*words)
    farm.command("audit", "--only-new")
    assert "nothing to accept" in farm.command(*words, expect=2).stderr
    assert night(nights, BOTH) == A


def test_main_applies_an_acceptance_once_under_any_name_of_the_environment(nights, change, elsewhere):
    assert nights.flagged(change) == {}
    runs = [elsewhere.add(outcomes, env="ci") for outcomes in (GOOD, GOOD, BOTH, LOST, GOOD, LOST, LOST)]
    expected = [{}, {}, {"new-skip": {"b"}}, {}, {}, A, A]
    assert [elsewhere.flagged(run) for run in runs] == expected
    assert [[it.applied for it in elsewhere.audit(run).stale] for run in runs[1:4]] == [[False], [], [True]]
    assert [it.why for it in elsewhere.audit(runs[2]).accepted] == ["The feature was dropped"]
    for run in runs[:4]:
        elsewhere.delete(run)
    rebuild_audits(elsewhere.farm)
    assert elsewhere.flagged(runs[-1]) == A
    accept(elsewhere, runs[-1])
    assert [night(elsewhere, outcomes, env="ci") for outcomes in (LOST, GOOD, LOST)] == [{}, {}, A]


def test_removing_the_entry_reopens_a_branch_and_not_main(nights, change, elsewhere):
    assert [night(nights, LOST, branch="pull"), night(elsewhere, GOOD), night(elsewhere, LOST)] == [{}] * 3
    nights.write_waivers("")
    assert (night(nights, LOST, branch="pull"), night(elsewhere, LOST)) == (A, {})


def test_a_branch_applies_it_once_and_leaves_it_for_main(nights, change):
    assert [night(nights, outcomes, branch="pull") for outcomes in (LOST, GOOD, LOST)] == [{}, {}, A]
    assert night(nights, LOST) == {}


def test_an_entry_that_comes_after_the_run_counts_once_too(nights):
    early = [nights.add(outcomes) for outcomes in (GOOD, LOST, GOOD, LOST)]
    accept(nights, early[-1])
    rebuild_audits(nights.farm)
    assert nights.flagged(early[-1]) == {}
    assert [night(nights, outcomes) for outcomes in (GOOD, LOST)] == [{}, A]


def test_a_history_that_begins_after_the_change_has_used_it_up(change, elsewhere):
    assert [night(elsewhere, outcomes) for outcomes in (LOST, GOOD, LOST)] == [{}, {}, A]


def test_it_holds_against_a_baseline_until_that_has_used_it(nights, change, elsewhere):
    run = elsewhere.add(LOST, branch="pull")
    assert elsewhere.flagged(run, served(nights)) == {}
    nights.add(LOST)
    back = nights.add(GOOD)
    assert elsewhere.flagged(run, served(nights)) == elsewhere.flagged(run, run_baselines(nights.farm, back)) == A


def test_a_push_takes_it_to_a_server_without_the_file(nights, change, elsewhere):
    bundles = [io.BytesIO() for _ in range(5)]
    for bundle, outcomes in zip(bundles, (GOOD, LOST, LOST, GOOD, LOST), strict=True):
        write_bundle(nights.farm, nights.add(outcomes), bundle, label=None, branch=None)
    nights.write_waivers("")
    assert [elsewhere.flagged(receive_bundle(elsewhere.farm, it).run) for it in bundles] == [{}, {}, {}, {}, A]


def test_it_is_confined_to_the_environments_that_the_run_tells_apart(nights):
    nights.add_job(nights.add(GOOD), GOOD, env="other")
    nights.add_job(run := nights.add(LOST, branch="pull"), GOOD, env="other")
    assert [entry.environment for entry in accept(nights, run)] == ["gpu"]
    assert night(nights, LOST, env="other") == A


def test_a_key_from_a_check_can_be_accepted(nights):
    change, base = (nights.add(outcomes, kind=RunKind.SCRATCH) for outcomes in (LOST, GOOD))
    baselines = run_baselines(nights.farm, base)
    (key,) = (it.key for it in nights.audit(change, baselines).findings if it.alarming)
    named = audit_of_keys(nights.farm, [key], checks=True)
    accept_in_repo(nights.farm, named.run, named.findings, "Meant")
    assert nights.flagged(change, baselines) == {}


@pytest.mark.parametrize("why", ["...", WHY_ACCEPTED])
def test_the_suggested_reason_is_refused(nights, why):
    nights.add(GOOD)
    run = nights.add(LOST)
    with pytest.raises(BadInput, match="give your own"):
        accept_findings(nights.farm, run, [nights.finding(run, "new-skip")], why, "tester")


def test_a_bad_file_keeps_no_run_from_being_audited(nights):
    nights.write_waivers("[[accepted]]\nsuite = 'sample'")
    run = nights.add(GOOD)
    refresh_audits(nights.farm)
    with pytest.raises(BadInput, match="accepted"):
        nights.audit(run)


def test_a_baseline_doesnt_grow_with_acceptances(nights):
    sizes = []
    nights.add(GOOD | {"x0": "xpassed"})
    for number in range(1, 6):
        run = nights.add(GOOD | {f"x{number}": "xpassed"})
        accept_findings(
            nights.farm, run, [it for it in nights.audit(run).findings if it.rule != "moved"], "Meant", "me"
        )
        answer = json.loads(baseline_answer(nights.farm, "sample", "gpu", "main", named=True).model_dump_json())
        sizes.append(len(answer["baseline"]["acceptances"]))
    assert sizes == [1] * 5


def test_a_baseline_holds_only_the_latest_acceptances_of_one_test(nights):
    keys = []
    for name in ("pools", "streams", "graphs", "events", "links"):
        cause = Cause("AttributeError", f"no {name}", "tests/test_a.py:3")
        run = nights.add(GOOD | {"x": Result("x", Outcome.SKIPPED, f"lacks {name}", cause)})
        keys.append(nights.finding(run, "swallowed-error").key)
        nights.accept(run, "swallowed-error")
    assert {it.key for it in branch_baseline(nights.farm, "sample", "gpu").acceptances} == set(keys[-3:])


def test_an_absurd_duration_is_left_out_of_a_baseline(nights):
    nights.add({name: Result(name, Outcome.PASSED, duration=seconds) for name, seconds in (("a", 1.8e9), ("b", 2))})
    assert baseline_answer(nights.farm, "sample", "gpu", "main", named=True).durations == {"tests/test_a.py::b": 2}
