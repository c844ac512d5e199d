import json
import subprocess
import sys

import pytest

MIXED = """
    import pytest

    def test_adds(): print("\\x1b[2J")
    def test_breaks(): raise ValueError("[/red] \\x1b]0;title\\x07")
    def test_waits(): pytest.skip("no display")
"""
GREEN = "def test_adds(): pass"


def git(folder, *words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True)


def test_a_run_is_shown_logged_and_exported(farm):
    farm.write_suite(MIXED, "workers = 2\n[[leave_out]]\npath = 'tests/fans'\nwhy = 'changes settings'")
    farm.write("sample/tests/fans/test_fans.py", "raise SystemExit")

    printed = farm.run_sample("--label", "first", expect=1).stdout
    assert "test_breaks: ValueError: [/red]" in printed
    assert "Left out tests/fans: changes settings" in printed
    assert farm.outcomes("first") == {"test_adds": "passed", "test_breaks": "failed", "test_waits": "skipped"}

    logs = farm.command("logs", "first").stdout
    assert "1 failed, 1 passed, 1 skipped" in logs
    assert "\x1b" not in printed + logs
    skipped = farm.command("show", "--outcome", "skipped").stdout
    assert "test_waits: no display" in skipped
    assert "test_adds" not in skipped

    farm.command("export", "first", "--output", "out")
    (report,) = (farm.folder / "out").glob("*/*report-1.json")
    assert json.loads(report.read_bytes())["summary"]["total"] == 3
    assert "isn't empty" in farm.command("export", "--output", "out", expect=2).stderr
    assert "run 1 has that label" in farm.run_sample("--label", "first", expect=2).stderr


def test_an_experiment_stays_off_main(farm):
    def branch(*words):
        return farm.document("run", *farm.sample_choices, *words)["branch"]

    farm.write_suite(GREEN)
    git(farm.folder / "sample", "init", "--initial-branch", "main")
    git(farm.folder / "sample", "add", ".")
    git(farm.folder / "sample", "commit", "--message", "Add a test")
    assert branch() == "main"
    assert branch("--", "-k", "adds") == "local"
    assert farm.only_job()["partial"]
    farm.write_suite(GREEN + "  # edited")
    assert branch() == "local"


def test_a_job_without_its_gpu_is_not_run_and_the_others_run(farm):
    farm.write_suite(GREEN)
    farm.write("many.toml", 'name = "many"\ngpus = 1000\n[source]\npath = "sample"')
    sample, many = farm.document("run", *farm.sample_choices, "--suite", "many.toml", expect=3)["jobs"]
    assert (sample["status"], many["status"]) == ("complete", "not-run")
    assert "GPU" in many["detail"] or "gpu" in many["detail"]


def test_defaults_come_from_the_named_settings(farm):
    farm.write_suite(GREEN)
    farm.write("team/farm.toml", '[defaults]\nsuites = ["../sample.toml"]\ncu = [12, 13]\nbackend = "native"')
    planned = farm.document("plan", "--config", "team/farm.toml", "--mode", "conda")["jobs"]
    assert [(job["suite"], job["mode"], job["cuda"]) for job in planned] == [
        ("sample", "conda", "12"),
        ("sample", "conda", "13"),
    ]


@pytest.mark.parametrize(
    "words, cause",
    [
        (["--cu", "11"], "unknown CUDA version '11'"),
        (["--mode", ""], "--mode: is empty"),
        (["--backend", "dokcer"], "did you mean docker?"),
        (["--label", "12"], "would read as a run's id"),
        (["--source", "sample"], "SUITE=PATH"),
        (["--source", "smaple=."], "did you mean sample?"),
        (["--source", "sample=absent"], "absent"),
        (["--python", sys.executable], "--env NAME"),
        (["--python", "./absent", "--env", "x"], "no such interpreter"),
        (["--python", sys.executable, "--env", "x", "--with", "numpy"], "--with doesn't go with --python"),
        (["--with", "~=1.0"], "neither a requirement nor a file"),
        (["--without", "numpy,scipy", "--backend", "native"], "one package's name"),
        (["--config", "absent.toml"], "absent.toml"),
        (["tests"], "tests"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_bad_options_give_one_line(farm, words, cause):
    farm.write_suite(GREEN)
    (line,) = farm.command("run", "--suite", "sample.toml", *words, expect=2).stderr.splitlines()
    assert cause in line


def test_a_path_into_the_source_selects_tests_in_the_jobs_copy(farm):
    farm.write_suite(GREEN + "\ndef test_writes(): open(__file__ + '.out', 'w').close()\ndef test_other(): pass")
    file = farm.folder / "sample/tests/test_sample.py"
    farm.run_sample("--", f"{file}::test_writes", "sample/tests/test_sample.py::test_adds")
    assert {test["id"] for test in farm.only_job()["tests"]} == {
        "tests/test_sample.py::test_adds",
        "tests/test_sample.py::test_writes",
    }
    assert list(file.parent.iterdir()) == [file]


def test_passed_variables_reach_the_job_but_not_the_store(farm):
    farm.write_suite("import os\ndef test_token(): assert os.environ['TOKEN'] == os.environ.get('OTHER')")
    farm.write("sample.toml", 'pass_env = ["TOKEN"]\n' + (farm.folder / "sample.toml").read_text())
    farm.variables |= {"TOKEN": "a-secret-token", "OTHER": "another-secret"}
    assert "assert '***' == None" in farm.run_sample(expect=1).stdout
    farm.command("export", "--output", "out")
    exported = [path.read_text() for path in (farm.folder / "out").glob("*/*")]
    assert len(exported) == 4
    assert "a-secret-token" not in "".join(exported) + str(farm.only_job())


def test_bad_files_stop_a_run_before_it_is_stored(farm):
    farm.write_suite(GREEN, "[[skips.meaning]]\nreason = 'odd'\nneeds = 'a fair wind'")
    assert "can't read needs" in farm.run_sample(expect=2).stderr
    farm.write_suite(GREEN, "[variants.plain]")
    assert "rename the variant" in farm.run_sample(expect=2).stderr
    farm.write_suite(GREEN, "[install]\npackages = ['numpy>>2']")
    assert "isn't a requirement" in farm.command("run", "--suite", "sample.toml", "--backend=native", expect=2).stderr
    farm.write("waivers.toml", "[[waiver]]\nsuite = 'sample'")
    farm.write("farm.toml", "[[sweep]]\nname = 'nightly'\ncron = '0 2 * * *'\nsuites = ['toolkit']\nbackend = 'native'")
    for words in (["run", *farm.sample_choices], ["check", "--base=main", *farm.sample_choices], ["sweep", "nightly"]):
        assert "waivers.toml" in farm.command(*words, expect=2).stderr
    assert farm.document("runs")["runs"] == []


def test_resume_says_why_there_is_nothing_to_do(farm):
    farm.write_suite("import pytest\n@pytest.mark.skipif(True, reason='old')\ndef test_stale(): pass")
    farm.run_sample()
    assert "Nothing to resume" in farm.command("resume").stderr
    farm.command("challenge")
    assert "repeat that command" in farm.command("resume", "2", expect=2).stderr
    farm.write("junit.xml", '<testsuite name="pytest"><testcase classname="test_a" name="test_b"/></testsuite>')
    farm.command("import", "junit.xml", "--suite", "other", "--env", "ci")
    assert "was imported" in farm.command("resume", expect=2).stderr
