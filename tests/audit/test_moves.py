"""Reorganising a suite raises no alarm, while a test lost in the move does."""

import shutil

import pytest

from orchestrator.service.comparisons import find_test, history_of
from orchestrator.service.findings.refresh import rebuild_audits

A, B = "tests/test_a.py", "tests/gpu/test_b.py"
KEEP = {"tests/test_keep.py::test_keep": "passed"}
BODY = "assert compute(1) == 2"


def function(name, body=BODY):
    return f"def {name}():\n    {body}\n"


def test_an_import_follows_files_folders_and_classes_by_the_rest_of_the_id(nights):
    moves = {
        "new/test_a.py::test_same": "old/test_a.py::test_same",
        "new/test_b.py::test_same": "old/test_b.py::test_same",
        "test_d.py::test_x[1]": "test_c.py::test_x[1]",
        "test_e.py::New::test_y": "test_e.py::Old::test_y",
    }
    nights.add(dict.fromkeys([*moves.values(), "test_c.py::test_x[2]", "test_c.py::test_lost"], "passed"))
    run = nights.add(dict.fromkeys([*moves, "test_d.py::test_unrelated"], "passed"))
    assert nights.finding(run, "moved").evidence.details["moved_from"] == moves
    assert nights.flagged(run)["vanished"] == {"test_c.py::test_x[2]", "test_c.py::test_lost"}


def test_two_namesakes_cannot_both_become_one_test(nights):
    nights.add(dict.fromkeys(["p.py::test_init", "p.py::test_only", "q.py::test_init"], "passed"))
    run = nights.add(dict.fromkeys(["r.py::test_init", "r.py::test_only"], "passed"))
    assert nights.flagged(run)["vanished"] == {"q.py::test_init"}


def test_a_namesake_in_a_new_class_does_not_absorb_a_lost_method(nights):
    nights.add({"Old::test_init": "passed", "Old::test_rest": "passed"})
    run = nights.add({"New::test_init": "passed", "Old::test_rest": "passed"})
    assert nights.flagged(run) == {"vanished": {"Old::test_init"}}


def test_a_class_renamed_along_with_its_file_is_followed_and_its_lost_test_is_not(nights):
    nights.add({f"p.py::Old::test_{name}": "passed" for name in ("a", "b[1]", "lost")})
    run = nights.add({"q.py::New::test_a": "passed", "q.py::New::test_b[1]": "skipped", "q.py::New::test_c": "passed"})
    assert nights.flagged(run) == {
        "moved": {"q.py::New::test_a", "q.py::New::test_b[1]"},
        "new-skip": {"q.py::New::test_b[1]"},
        "vanished": {"p.py::Old::test_lost"},
    }


@pytest.mark.parametrize("added", [("q.py::Event::test_init", "q.py::Event::test_record"), ("keep.py::test_init",)])
def test_one_namesake_among_unrelated_tests_is_no_move(nights, added):
    nights.add(dict.fromkeys(["p.py::Stream::test_init", "keep.py::test_keep"], "passed"))
    run = nights.add(dict.fromkeys([*added, "keep.py::test_keep"], "passed"))
    assert nights.flagged(run) == {"vanished": {"p.py::Stream::test_init"}}


@pytest.mark.parametrize("branch", ["main", "pull"])
@pytest.mark.parametrize(("outcome", "rule"), [("skipped: Windows only", "contradicted"), ("xpassed", "stale-xfail")])
def test_an_acceptance_follows_its_test_through_later_moves(nights, outcome, rule, branch):
    facts = {"os": "windows"}
    nights.accept(nights.add({"a.py::test_x": outcome}, facts=facts), rule)
    for file in ("b.py", "b.py", "c.py", "c.py"):
        assert rule not in nights.flagged(nights.add({f"{file}::test_x": outcome}, facts=facts, branch=branch))


def test_a_test_that_gains_parameters_has_moved_unless_no_case_runs(nights):
    nights.add({"test_x": "passed", "test_y": "passed"})
    run = nights.add({"test_x[1]": "skipped", "test_x[2]": "passed", "test_y[NOTSET]": "skipped"})
    assert nights.flagged(run) == {"moved": {"test_x[2]"}, "vanished": {"test_y"}}


def test_a_renamed_function_is_known_by_its_body_after_the_cache_is_gone(nights):
    nights.audit(nights.add({"test_old": "passed"}, source={A: function("test_old")}))
    marked = "@pytest.mark.skip\n" + function("test_new", f"'''Why.'''\n    {BODY}  # note")
    run = nights.add({f"{B}::test_new": "skipped"}, source={B: marked})
    expected = {"moved": {f"{B}::test_new"}, "new-skip": {f"{B}::test_new"}}
    assert nights.flagged(run) == expected
    shutil.rmtree(nights.folder / "sources")
    rebuild_audits(nights.farm)
    assert nights.flagged(run) == expected
    history = history_of(nights.farm, *find_test(nights.farm, "test_old"))
    assert [seen.result.outcome for seen in history.sightings] == ["skipped", "passed"]


@pytest.mark.parametrize(
    ("before", "after", "severity"),
    [
        (function("test_x"), {}, "medium"),
        (function("test_x"), {A: function("helper", "return 1 + x")}, "medium"),
        (function("test_x"), {A: function("test_x")}, "high"),
        (function("test_x"), {A: function("tset_x")}, "high"),
        (function("test_x"), {"tests/a_checks.py": function("test_x")}, "high"),
        (function("test_x"), {A: "def broken(:"}, "high"),
        (function("test_x", "pass"), {A: function("_test_x", "pass")}, "high"),
        ("from base import test_x", {A: "from base import *"}, "high"),
    ],
)
def test_only_a_test_that_the_source_no_longer_holds_counts_as_deleted(nights, before, after, severity):
    nights.add(KEEP | {"test_x": "passed"}, source={A: before})
    assert nights.finding(nights.add(KEEP, source=after), "vanished").severity == severity
    assert ("vanished" in nights.flagged(nights.add(KEEP, source=after))) == (severity == "high")


def test_a_test_that_ships_in_a_package_is_never_taken_for_deleted(nights):
    nights.add(KEEP | {"test_x": "passed"}, source={"pytest.ini": ""})
    assert nights.finding(nights.add(KEEP, source={"pytest.ini": ""}), "vanished").severity == "high"


def test_an_empty_body_identifies_nothing(nights):
    nights.add({"test_x": "passed"}, source={A: function("test_x", "pass")})
    run = nights.add({"test_y": "skipped"}, source={A: function("test_y", "pass")})
    assert nights.flagged(run) == {"vanished": {"test_x"}, "born-skipped": {"test_y"}}


def test_a_deleted_test_that_returns_skipped_finds_its_baseline(nights):
    nights.add(KEEP | {"test_x": "passed"}, source={A: function("test_x")})
    nights.add(KEEP, source={})
    run = nights.add(KEEP | {"test_x": "skipped"}, source={A: function("test_x")})
    assert nights.flagged(run) == {"new-skip": {"test_x"}}


def test_a_move_first_seen_by_a_partial_job_is_matched_by_the_next_full_one(nights):
    nights.add({"test_x": "passed"})
    assert nights.flagged(nights.add({f"{B}::test_x": "skipped"}, partial=True)).keys() <= {"born-skipped"}
    assert nights.flagged(nights.add({f"{B}::test_x": "skipped"})).keys() == {"moved", "new-skip"}


def test_a_branch_reports_its_move_once_and_keeps_mains_baseline(nights):
    nights.add({"test_old": "passed"}, source={A: function("test_old")})
    moved = nights.add({"test_new": "skipped"}, source={A: function("test_new")}, branch="pull")
    edited = nights.add({"test_new": "skipped"}, source={A: function("test_new", "other()")}, branch="pull")
    undone = nights.add({"test_old": "skipped"}, source={A: function("test_old")}, branch="pull")
    assert nights.flagged(moved) == {"moved": {"test_new"}, "new-skip": {"test_new"}}
    assert nights.flagged(edited) == {"new-skip": {"test_new"}}
    assert nights.flagged(undone)["new-skip"] == {"test_old"}
