"""The rules about work, on sources that are marked and run in this process."""

import ast
import re
import textwrap
from dataclasses import replace
from types import SimpleNamespace

import pytest
from pydantic import TypeAdapter

from orchestrator.cli.output.ci_formats import FORMATS
from orchestrator.cli.output.comparisons import print_history
from orchestrator.model.baselines import Baseline
from orchestrator.model.findings import State
from orchestrator.model.results import Outcome, Result
from orchestrator.service.comparisons import history_of
from orchestrator.service.findings.baselines import branch_baseline, run_baselines
from orchestrator.service.findings.settlements import accept_findings
from orchestrator.store import audits, jobs
from orchestrator.store.work import put_outlines
from pytest_cuda_farm.outline import Caught, Work
from pytest_cuda_farm.work.marking import CATCH, MARKS, mark
from tests.support.dashboard import Stocked

FILE = "tests/test_a.py"
GUARDED = "def test_x():\n    assert 1\n    if ON:\n        assert 2"
EARLY = "def test_x():\n    if not ON:\n        return\n    assert 1"
LAUNCHING = "def test_x():\n    run()\n    assert 1"
BUG = Caught("AttributeError", "no getpd", FILE, 1)
NO_CUPY = Caught("ModuleNotFoundError", "No module named 'cupy'", "tests/conftest.py", 3)


class Marks:
    def __init__(self, ids):
        self.ids, self.hit = ids, set()

    def __getattr__(self, name):
        self.hit.add(self.ids[int(name[1:])])


def executed(source, file, on, kernels, order, more):
    """`run()` stands for a library that launches `kernels`, and `launch(name)` for a launch in the test."""
    tree = ast.parse(textwrap.dedent(source))
    outline, ids = mark(tree, file)
    marks, launched, results = Marks(ids), [], {}
    names = {MARKS: marks, "ON": on, "run": lambda: launched.extend(kernels), "launch": launched.append}
    names["random"] = SimpleNamespace(random=lambda: on)
    exec(compile(tree, file, "exec"), names)
    checks = {check.id for function in outline.functions for check in function.checks}
    for name in order([name for name in names if name.startswith("test")]):
        marks.hit.clear()
        launched.clear()
        names[name]()
        hit = marks.hit - {CATCH}
        work = Work(f"{file}::{name}", tuple(sorted(hit)), len(hit & checks), launches=len(launched))
        work = replace(work, kernels=tuple(sorted(set(launched))), **more)
        results[f"{file}::{name}"] = Result("", Outcome.PASSED, work=work)
    return outline, results


@pytest.fixture
def night(nights):
    def add(source, on=True, *, file=FILE, kernels=(), order=list, work=None, into=None, same=False, **job):
        """Unless `same`, a package shows that something changed with `on`."""
        outline, results = executed(source, file, on, kernels, order, work or {})
        facts = {"packages": {"lib": "0" if same else f"{on}{kernels}"}, **job.get("facts", {})}
        job |= {"source": {file: source}, "facts": facts}
        if into:
            nights.add_job(into, results, **job)
        run = into or nights.add(results, **job)
        with nights.farm.database.write() as connection:
            put_outlines(connection, max(it.id for it in jobs.jobs_of(connection, run.id)), [outline])
        return run

    return add


@pytest.fixture
def raised(nights):
    def severities(run, rule="lost-checks", baselines=None):
        return sorted(str(it.severity) for it in nights.audit(run, baselines).findings if it.rule == rule)

    return severities


HELPER = "def check():\n    assert 5\n\n"
LOSSES = {
    "return": (EARLY, "`return` under `if not ON` was taken"),
    "condition": (GUARDED, "`if ON` was false"),
    "loop": ("def test_x():\n    for n in [1] * ON:\n        assert n", "`for n in [1] * ON` never looped"),
    "try": (
        "def test_x():\n    try:\n        assert ON\n    except Exception:\n        pass",
        "`except Exception` swallowed an exception",
    ),
    "in a helper": ("def check():\n    if ON:\n        assert 1\n\ndef test_x():\n    check()", "`if ON` was false"),
    "round a call": (
        HELPER + "def outer():\n    check()\n\ndef test_x():\n    assert 1\n    if ON:\n        outer()",
        "`if ON` was false",
    ),
    "in a helper without checks": (
        HELPER + "def outer():\n    if ON:\n        check()\n\ndef test_x():\n    outer()",
        "`check` didn't get to its checks",
    ),
    "context manager": (
        "class Leaks:\n    def __enter__(self): pass\n    def __exit__(self, *_):\n        assert 1\n\n"
        "def test_x():\n    if ON:\n        with Leaks():\n            pass",
        "`if ON` was false",
    ),
}


@pytest.mark.parametrize(("source", "reason"), LOSSES.values(), ids=LOSSES)
def test_a_loss_is_high_and_names_the_way_round(nights, night, source, reason):
    night(source)
    finding = nights.finding(night(source, False), "lost-checks")
    assert (finding.severity, finding.reason) == ("high", reason)


TWINS = "def test_x():\n    assert 1\n    if not ON:\n        assert 1"
EDITS = {
    "text": (GUARDED, GUARDED.replace("assert 2", "assert 3"), []),
    "deleted": (GUARDED, "def test_x():\n    assert 1", []),
    "into a helper": ("def test_x():\n    assert 5", HELPER + "def test_x():\n    check()", []),
    "call deleted": (HELPER + "def test_x():\n    check()", HELPER + "def test_x():\n    pass", []),
    "the live one of two calls deleted": (
        HELPER + "def test_x():\n    check()\n    if not ON:\n        check()",
        HELPER + "def test_x():\n    if not ON:\n        check()",
        [],
    ),
    "return before the live one of two calls": (
        HELPER + "def test_x():\n    assert 1\n    if not ON:\n        check()\n    check()",
        HELPER + "def test_x():\n    assert 1\n    if not ON:\n        check()\n    return\n    check()",
        ["high"],
    ),
    "twin deleted": (TWINS, TWINS.replace("assert 1", "pass", 1), []),
    "guard and check added": (
        "def test_x():\n    assert 1",
        EARLY.replace("    if not", "    assert 7\n    if"),
        ["high"],
    ),
}


@pytest.mark.parametrize(("before", "after", "expected"), EDITS.values(), ids=EDITS)
def test_edits(night, raised, before, after, expected):
    night(before)
    assert raised(night(after)) == expected


@pytest.mark.parametrize("branch", ["main", "topic"])
def test_a_loss_stays_open_until_it_is_fixed_or_accepted(nights, night, raised, branch):
    first = night(GUARDED)
    lost = night(GUARDED, False, branch=branch)
    nights.add({"test_x": "passed"}, branch=branch)
    finding = nights.finding(night(GUARDED, False, branch=branch), "lost-checks")
    evidence = finding.evidence
    assert (finding.state, evidence.baseline_run.id, evidence.first_run.id) == (State.ONGOING, first.id, lost.id)
    assert raised(night(GUARDED, branch=branch)) == []
    again = night(GUARDED, False, branch=branch)
    assert raised(again) == ["high"]
    nights.accept(again, "lost-checks")
    assert raised(night(GUARDED, False, branch=branch)) == []


def test_a_test_keeps_its_baseline_under_a_new_name_or_file(night, raised):
    night(GUARDED)
    assert raised(night(GUARDED.replace("test_x", "test_y"), False, file="tests/test_b.py")) == ["high"]


@pytest.mark.parametrize(
    "source",
    [
        "def test_x():\n    if ON:\n        assert 1\n    else:\n        assert 2",
        "def test_x():\n    if not ON:\n        assert 2\n        return\n    assert 1",
        HELPER + "def test_x():\n    if ON:\n        assert 1\n    else:\n        check()",
    ],
)
def test_a_check_that_gave_way_is_medium_and_the_way_back_is_no_loss(night, raised, source):
    assert [raised(night(source, on)) for on in (True, False, False, True)] == [[], ["medium"], ["medium"], []]


def test_a_helpers_check_that_runs_elsewhere_is_high_only_for_a_test_without_its_own(nights, night):
    source = HELPER + "def test_own():\n    assert 1\n    if ON:\n        check()\n\n"
    source += "def test_none():\n    if ON:\n        check()\n\ndef test_other():\n    check()"
    night(source)
    found = [it for it in nights.audit(night(source, False)).findings if it.rule == "lost-checks"]
    assert {it.tests[0].rpartition(":")[2]: it.severity for it in found} == {"test_own": "medium", "test_none": "high"}


@pytest.mark.parametrize(("declaration", "expected"), [("global done", []), ("pass", ["medium"])])
def test_a_check_that_runs_once_a_process_may_change_hands(night, raised, declaration, expected):
    source = f"done = []\ndef prime():\n    {declaration}\n    if not done:\n        done.append(1)\n        assert 1\n"
    source += "def test_a():\n    prime()\ndef test_b():\n    prime()"
    night(source)
    assert [raised(night(source, False, order=reversed)) for _ in range(2)] == [expected] * 2


def test_chance_excuses_a_check_for_nine_passes(night, raised):
    source = GUARDED.replace("ON", "random.random()")
    night(source)
    assert [raised(night(source, False)) for _ in range(11)] == [[]] * 9 + [["medium"]] * 2


@pytest.mark.parametrize(
    ("ons", "same", "last"),
    [("1010", True, []), ("010", True, []), ("1010", False, ["high"]), ("10101010", False, [])],
)
def test_history_teaches_what_is_unstable(night, raised, ons, same, last):
    runs = [night(GUARDED, on == "1", same=same) for on in ons]
    assert raised(runs[-1]) == last


def test_with_children_only_functions_that_started_here_are_judged(night, raised):
    source = HELPER + "def start(target):\n    ON and target()\n"
    source += "def test_x():\n    start(check)\n    launch('k') if ON else None"
    night(source)
    unknown = night(source, False, work={"children": True})
    assert raised(unknown) == raised(unknown, "lost-launches") == raised(unknown, "unchecked") == []
    known = night(source, False)
    assert raised(known) == raised(known, "lost-launches") == ["high"]


def test_other_baselines_serve_too(nights, night, raised):
    source = GUARDED + "\n        launch('k')"
    first = night(source)
    adapter = TypeAdapter(Baseline)
    sent = adapter.validate_json(adapter.dump_json(branch_baseline(nights.farm, "sample", "gpu")))
    change = night(source, False, branch="topic")
    for baselines in ([sent], run_baselines(nights.farm, first)):
        assert raised(change, baselines=baselines) == raised(change, "lost-launches", baselines) == ["high"]


def test_a_pass_doesnt_fix_lost_work_against_a_run_that_lacks_it(nights, night):
    _, lost, still = (night(GUARDED, on) for on in (True, False, False))
    assert nights.finding(lost, "lost-checks").alarming
    assert nights.audit(still, run_baselines(nights.farm, lost)).fixed == []


def test_a_steady_job_stores_no_baseline(nights, night):
    runs = [night(f"def test_first(): pass\n{GUARDED}\n    run()", kernels=["k"]) for _ in range(3)]
    nights.audit(runs[-1])
    with nights.farm.database.read() as connection:
        (job,) = jobs.jobs_of(connection, runs[-1].id)
        stored = audits.inheritance_of(connection, job.id).own
    assert set(stored) <= {f"{FILE}::test_first"}


LAUNCHES = {
    "none": (LAUNCHING, [], ["high"], ["high"]),
    "one of two": (LAUNCHING, ["a"], ["high"], ["high"]),
    "renamed": (LAUNCHING, ["a", "c"], ["info"], []),
    "merged": (LAUNCHING, ["a", "a"], ["info"], []),
    "edited out": (LAUNCHING.replace("run()", "pass"), ["a", "b"], ["medium"], []),
    "gone round": (LAUNCHING.replace("run()", "if not ON:\n        run()"), ["a", "b"], ["high"], ["high"]),
    "commented": (LAUNCHING.replace("run()", "# Go.\n    run()"), [], ["high"], ["high"]),
}


@pytest.mark.parametrize(("source", "kernels", "first", "second"), LAUNCHES.values(), ids=LAUNCHES)
def test_launches(night, raised, source, kernels, first, second):
    night(LAUNCHING, kernels=["a", "b"])
    assert [raised(night(source, kernels=kernels), "lost-launches") for _ in range(2)] == [first, second]


@pytest.mark.parametrize(("taker", "expected"), [("test_c", ["medium"]), ("test_new", ["high"])])
def test_a_kernel_of_each_process_may_move_to_fewer_tests(night, raised, taker, expected):
    def source(first, *names):
        tests = "".join(f"def {name}():\n    library('{name}')\n    launch('own')\n" for name in names)
        return f"{tests}library = lambda name: launch('set_up') if name in {first} else None"

    old = "test_a", "test_b", "test_c"
    night(source(["test_a", "test_b"], *old))
    assert raised(night(source([taker], *old, "test_new")), "lost-launches") == expected


@pytest.mark.parametrize(("kernels", "expected"), [(["own"], []), ([], ["high"])])
def test_a_kernel_that_is_no_longer_counted_is_not_lost(night, raised, kernels, expected):
    night(LAUNCHING, kernels=["own", "set_up"])
    facts = {"env": {"FARM_UNCOUNTED_KERNELS": "other,set_up"}}
    assert raised(night(LAUNCHING, kernels=kernels, facts=facts), "lost-launches") == expected


def test_unknown_launches_raise_nothing_and_keep_the_baseline(night, raised):
    night(LAUNCHING, kernels=["a"])
    assert raised(night(LAUNCHING, work={"launches": None}), "lost-launches") == []
    assert raised(night(LAUNCHING), "lost-launches") == ["high"]


def test_a_kernel_that_comes_and_goes_is_learned(night, raised):
    runs = [night(LAUNCHING, kernels=kernels, same=True) for kernels in (["a"], ["a", "b"], ["a"], [])]
    assert [raised(run, "lost-launches") for run in runs] == [[], [], [], ["high"]]


def test_unchecked_is_high_for_a_new_test_until_it_is_accepted(nights, night, raised):
    old = "def test_smoke():\n    def kernel():\n        assert ON\n\n" + EARLY.replace("test_x", "test_old")
    assert nights.flagged(night(old, False)) == {"unchecked": {"test_old"}}
    both = f"{old}\n\n{EARLY}"
    runs = [night(both, False) for _ in range(3)]
    assert [raised(run, "unchecked") for run in runs] == [["high", "medium"]] * 3
    (finding,) = (it for it in nights.audit(runs[-1]).findings if it.alarming)
    assert finding.evidence.first_run.id == runs[0].id
    accept_findings(nights.farm, runs[-1], [finding], "meant", "tester")
    assert nights.flagged(night(both, False)) == {"unchecked": {"test_old"}}


@pytest.mark.parametrize(
    ("accepted", "names", "expected"), [(True, "a", "medium"), (True, "ab", "high"), (False, "a", "high")]
)
def test_a_rewrite_of_a_tolerated_idle_test_is_not_a_new_one(nights, night, raised, accepted, names, expected):
    keep = "def test_keep():\n    assert len('a')\n"
    night(keep)
    run = night(keep + EARLY, False)
    if accepted:
        accept_findings(nights.farm, run, [nights.finding(run, "unchecked")], "meant", "tester")
    source = keep + "".join(f"def test_{name}():\n    if ON:\n        assert '{name}'.islower()\n" for name in names)
    assert [raised(night(source, False), "unchecked") for _ in range(2)] == [[expected]] * 2


def test_random_input_does_not_excuse_a_missing_result(night, raised):
    source = "def test_x():\n    out = random.random() or None\n    if out is None:\n        return\n    assert 1"
    night(source)
    assert raised(night(source, False)) == ["high"]


def test_a_child_process_does_not_excuse_a_call_that_was_gone_round(night, raised):
    source = HELPER + "def test_x():\n    if not ON:\n        return\n    check()"
    night(source, work={"children": True})
    assert raised(night(source, False, work={"children": True})) == ["high"]


@pytest.mark.parametrize(
    ("before", "after"),
    [(("", "run()"), ("scope='module'", "run()")), (("autouse=True", "run()"), ("autouse=True", ""))],
)
def test_an_edited_fixture_may_launch_less(night, raised, before, after):
    source = (
        "def fixture(**_): return lambda it: it\n@fixture(%s)\ndef data():\n    pass; %s\ndef test_x(%s):\n    run()"
    )
    taken = "" if before[0] else "data=None"
    night(source % (*before, taken), kernels=("fill", "add"))
    assert raised(night(source % (*after, taken), kernels=("add",)), "lost-launches") == ["info"]


def test_a_new_smoke_test_of_a_checking_helper_is_not_high(night, raised):
    source = "def go(expected=None):\n    if expected:\n        assert expected\ndef test_a():\n    go(1)\n"
    night(source)
    assert raised(night(f"{source}def test_smoke():\n    go()"), "unchecked") == ["medium"]


def test_a_helpers_handler_gives_a_smoke_test_no_check(nights, night):
    helper = "def build():\n    try:\n        run()\n    except KeyError as error:\n        assert error.args\n\n"
    assert nights.flagged(night(f"{helper}def test_smoke():\n    build()", False)) == {}


def test_a_test_that_a_narrowed_first_job_left_out_is_not_new(night, raised):
    night("def test_old():\n    assert 1", partial=True)
    assert raised(night(EARLY, False), "unchecked") == ["medium"]


def test_a_new_test_that_checks_in_another_environment_is_not_high(night, raised):
    night("def test_old():\n    assert 1")
    run = night(EARLY, False)
    night(EARLY, into=run, env="other")
    assert raised(run, "unchecked") == ["medium"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (GUARDED, ["medium"]),
        (GUARDED + "\n    assert 3", ["info"]),
        (GUARDED + "\n    else:\n        assert 3", []),
        (GUARDED.replace("ON", "random.random()"), []),
        ("def test_x():\n    if ON:\n        launch('k')", ["medium"]),
    ],
)
def test_work_is_compared_between_environments(night, raised, source, expected):
    run = night(source, env="wheel")
    night(source, False, into=run, env="conda")
    assert raised(run, "mode-gap") == expected


@pytest.mark.parametrize(
    ("work", "expected"),
    [
        (Work(caught=(BUG,), caught_before=(NO_CUPY,)), ["AttributeError"]),
        (Work(caught_before=(BUG, NO_CUPY)), ["AttributeError", "ModuleNotFoundError"]),
    ],
)
def test_a_new_skip_names_what_was_caught(nights, work, expected):
    nights.add({"x": "passed"})
    run = nights.add({"x": Result("", Outcome.SKIPPED, "not here", work=work)})
    assert [it.type for it in nights.finding(run, "new-skip").evidence.handled] == expected


def test_an_old_skip_is_not_blamed_on_what_a_conftest_caught(nights):
    run = nights.add({"x": Result("", Outcome.SKIPPED, "not here", work=Work(caught_before=(NO_CUPY,)))})
    assert nights.finding(run, "never-runs").evidence.handled == ()


def test_reports_and_pages_name_the_check_the_branch_and_the_error(nights, night):
    source = GUARDED.replace("assert 2", "assert 1 < 2") + "\n        launch('saxpy')"
    night(source)
    run = night(source, False, work={"caught": (BUG,)})
    audit, finding = nights.audit(run), nights.finding(run, "lost-checks")
    assert f"file={FILE},line=3," in FORMATS["github"](audit)
    for told in (f"not run: `{FILE}:4: assert 1 < 2`", "not launched: `saxpy`", "AttributeError"):
        assert told in FORMATS["markdown"](audit)
    page = Stocked(nights.folder).client().get(f"/findings/{finding.problem}").text
    assert all(told in page for told in ("assert 1 &lt; 2", "saxpy", f"{FILE}:3", "no getpd"))


def test_a_tests_page_and_history_show_its_work(nights, night, capsys):
    night(GUARDED + "\n    run()", kernels=["saxpy"] * 2)
    night(GUARDED + "\n    run()", False, kernels=["saxpy"])
    page = Stocked(nights.folder).client().get("/history", params={"suite": "sample", "id": f"{FILE}::test_x"}).text
    assert all(told in page for told in ("Not run</strong> <code>assert 2", "`if ON` was false", "saxpy"))
    print_history(history_of(nights.farm, "sample", f"{FILE}::test_x"))
    assert re.search(r"1 check, 1 launch\s.*2 checks, 2 launches", capsys.readouterr().out, re.DOTALL)
