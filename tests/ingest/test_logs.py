"""Logs read alike however a CI service saved them, and no reason lands on the wrong test."""

import random
import re
from collections import Counter

import pytest

from orchestrator.ingest.formats.verbose_log.lines import Event, SkipGroup
from orchestrator.ingest.formats.verbose_log.skips import skip_results
from orchestrator.ingest.reports import read_reports
from tests.support.reports import outcomes_of, refusal, results_of, run_pytest

PREFIXES = {
    "github": "2026-12-25T12:05:{:02}.1234567Z ",
    "gh run view": "test (3.12)\tRun pytest\t2026-12-25T12:05:{:02}.1234567Z ",
    "gitlab": "2026-12-25T12:05:{:02}.123456Z 01O ",
    "jenkins pipeline": "[2026-12-25T12:05:{:02}.123Z] ",
    "jenkins clock": "12:05:{:02}  ",
    "buildkite": "\x1b_bk;t=17982003{:02}\x07",
    "docker build": "#12 {}.51 ",
    "compose": "tests-1  | ",
}
BEFORE = "Collecting pytest\n=== build ===\nPASSED lint\ntests/test_other.py::test_x FAILED\n"
AFTER = "FAILED to upload coverage\n=== 3 passed in 1.00s ===\n"


@pytest.mark.parametrize("run", ["serial_run", "xdist_run"])
@pytest.mark.parametrize("service", PREFIXES)
def test_prefixes_and_other_steps(request, tmp_path, run, service):
    clean = request.getfixturevalue(run) / "report.log"
    lines = (BEFORE + clean.read_text() + AFTER).splitlines()
    saved = "".join(f"{PREFIXES[service].format(n % 60)}{line}\r\n" for n, line in enumerate(lines))
    (tmp_path / "ci.txt").write_bytes(saved.encode("utf-8-sig"))
    assert results_of(tmp_path / "ci.txt") == results_of(clean)


@pytest.mark.parametrize("name", ["report.log", "report.xml", "report.json"])
def test_utf16_as_powershell_saves_it(serial_run, tmp_path, name):
    (tmp_path / name).write_text((serial_run / name).read_text(), encoding="utf-16", newline="\r\n")
    assert results_of(tmp_path / name) == results_of(serial_run / name)


def test_backslashes_in_paths(xdist_run, tmp_path):
    (tmp_path / "windows.log").write_text((xdist_run / "report.log").read_text().replace("tests/", "tests\\"))
    assert outcomes_of(tmp_path / "windows.log") == outcomes_of(xdist_run / "report.log")


@pytest.mark.parametrize(
    "args", [["-s"], ["-o", "log_cli=true"], ["-v", "-rA"], ["-n1", "--no-fold-skipped"]], ids=" ".join
)
def test_output_between_the_lines(tmp_path, args):
    source = r"""
        import logging, pytest

        @pytest.fixture
        def chatty():
            yield
            print("closed (all)")

        @pytest.mark.parametrize("n", ["1/2", "[a] b"])
        def test_same_line(n): print("took [3]", end="")
        def test_lies():
            print("\nPASSED")
            assert False
        def test_logs(): logging.error("FAILED")
        def test_teardown_prints(chatty): print("ERROR is expected")
        def test_skip(chatty): pytest.skip("no GPU")
        def test_wrapped(): pytest.skip("word " * 30 + "end")
        def test_runs_pytest():
            print("\n=== test session starts ===\ntest_inner.py::test_x FAILED\n=== 1 failed in 0.01s ===")
    """
    skipped = "import pytest\npytest.importorskip('absent_package')"
    run_pytest(tmp_path, {"test_a.py": source, "test_b.py": skipped}, "-v", "-rs", *args)
    log, truth = results_of(tmp_path / "report.log"), results_of(tmp_path / "report.json")
    assert {test: result[1:3] for test, result in log.items()} == {test: result[1:3] for test, result in truth.items()}


def test_sessions_of_one_log_are_shards(serial_run, tmp_path):
    run_pytest(tmp_path, {"test_more.py": "def test_more(): pass"}, "-v")
    (tmp_path / "both.log").write_text((serial_run / "report.log").read_text() + (tmp_path / "report.log").read_text())
    expected = outcomes_of(serial_run / "report.log") | {"test_more.py::test_more": "passed"}
    assert outcomes_of(tmp_path / "both.log") == expected


def test_log_without_names_is_refused_alone_and_passed_over_beside_a_report(tmp_path):
    run_pytest(tmp_path, {"test_a.py": "def test_a(): pass"})
    assert "run it with -v" in refusal(tmp_path / "report.log")
    assert [report.name for report in read_reports(tmp_path).reports] == ["report.json", "report.xml"]


@pytest.mark.parametrize("word", ["PASSED", "SKIPPED", "XFAIL", "FAILED"])
def test_log_with_a_lost_line_is_refused(xdist_run, tmp_path, word):
    log = re.sub(
        rf".*\] {word} tests/test_mixed.py::test_(pass|skip|xfail|fail) \n", "", (xdist_run / "report.log").read_text()
    )
    (tmp_path / "holed.log").write_text(log)
    assert "closing line counts" in refusal(tmp_path / "holed.log")


def test_cut_reason_is_dropped_without_the_summary(serial_run, tmp_path):
    lines = (serial_run / "report.log").read_text().splitlines()
    (tmp_path / "bare.log").write_text("\n".join(line for line in lines if " [1] " not in line))
    results = results_of(tmp_path / "bare.log")
    assert results["tests/test_mixed.py::test_skip"].reason == "needs 2 GPUs (or more)"
    assert results["tests/test_mixed.py::test_skip_long"].reason is None


def test_folded_reasons_are_right_or_absent():
    rng, known, total = random.Random(1), 0, 0
    files = ["test_a.py", "test_b.py", "test_c.py"]
    for _ in range(500):
        truth = []
        for n in range(rng.randint(1, 12)):
            file, line = rng.choice(files), str(rng.randint(1, 3))
            source = rng.choice([file, file, "conftest.py"])
            truth.append((Event(f"{file}::test_{n}", "SKIPPED"), (source, line, f"{source} {line}")))
        groups = [SkipGroup(size, *key) for key, size in Counter(key for _, key in truth).items()]
        for result, (_, key) in zip(skip_results([event for event, _ in truth], groups, files), truth, strict=True):
            assert result.reason in (key[2], None)
            known, total = known + bool(result.reason), total + 1
    assert known > total / 2


@pytest.mark.parametrize(
    "args, unnamed", [([], 2), (["-rs", "-n1"], 1), (["-rs", "--no-fold-skipped"], 0)], ids=["bare", "rs", "unfolded"]
)
def test_skipped_modules_that_the_log_does_not_name_are_counted(tmp_path, args, unnamed):
    files = {
        "helper.py": "import pytest\ndef need(): pytest.skip('no GPU', allow_module_level=True)",
        "test_a.py": "import pytest\ndef test_a(): pass\ndef test_b(): pytest.skip('later')",
        "test_b.py": "import pytest\npytest.importorskip('absent_package')",
        "test_c.py": "import helper\nhelper.need()",
    }
    account = read_reports(run_pytest(tmp_path, files, "-v", *args) / "report.log").account
    assert sum(result.collector for result in account.results) == 2 - unnamed
    assert [f"skipped {unnamed} module" in note for note in account.notes] == [True] * bool(unnamed)


def session(**words):
    counts = ", ".join(f"{count} {word.lower()}" for word, count in Counter(words.values()).items())
    lines = "".join(f"test_a.py::test_{name} {word}\n" for name, word in words.items())
    return f"=== test session starts ===\ncollected {len(words)} items\n\n{lines}\n=== {counts} in 0.1s ===\n"


@pytest.mark.parametrize(
    ("first", "second", "is_repeat"),
    [
        ({"a": "PASSED", "b": "PASSED"}, {"a": "SKIPPED", "b": "PASSED"}, True),
        ({"a": "PASSED", "b": "PASSED"}, {"a": "SKIPPED", "b": "SKIPPED"}, True),
        ({"a": "SKIPPED", "b": "PASSED"}, {"a": "PASSED", "b": "PASSED"}, True),
        ({"a": "PASSED", "b": "SKIPPED"}, {"a": "SKIPPED", "b": "PASSED"}, False),
    ],
)
def test_a_pass_hides_another_sessions_skip_only_among_shards(tmp_path, first, second, is_repeat):
    (tmp_path / "twice.log").write_text(session(**first) + session(**second))
    account = read_reports(tmp_path / "twice.log").account
    assert (len(account.problems), len(account.notes)) == ((1, 0) if is_repeat else (0, 1))
    assert "skipped in another, such as test_a.py::test_a;" in (account.problems + account.notes)[0]
