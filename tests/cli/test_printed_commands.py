"""Every command that the farm prints about a real job runs as it is printed, from another folder.

Only the stand-in for a reason is replaced, since `accept` and `waive` refuse it.
"""

import re
import shlex

import pytest

from orchestrator.model.environment import Environment
from orchestrator.model.job import Status
from orchestrator.model.suite import Suite
from orchestrator.store import jobs
from tests.support.dashboard import Stocked
from tests.support.nights import Nights

TESTS = """
import pytest
def test_kept(): assert len("a")
@pytest.mark.skipif({broken}, reason="it's not here")
@pytest.mark.parametrize("text", ["a b"])
def test_lost(text): assert text
"""


def test_the_commands_of_a_real_job_run(farm):
    farm.write_suite("def test_unused(): pass")
    (farm.folder / "sample.toml").rename(farm.folder / "odd name.toml")
    farm.write("farm.toml", "")
    choices = ["--suite", "odd name.toml", *farm.sample_choices[2:], "--source", "sample=fork", "--branch", "main"]
    for broken in (False, True):
        farm.write("fork/tests/test_sample.py", TESTS.format(broken=broken))
        output = farm.command("run", *choices, "--variable", "A=b c", "--explain-seconds", 0, expect=int(broken)).stdout
    printed = re.findall(r"farm (?:audit|coverage|accept) .*", output)
    problem = farm.document("audit", expect=1)["problems"][0]["key"]
    shown = Stocked(farm.folder).client().get(f"/api/findings/{problem}").json()["commands"]
    environment, home = farm.only_job()["environment"], farm.folder
    farm.folder = home / "elsewhere"
    farm.folder.mkdir()

    def run(command, expect=0):
        program, *words = shlex.split(re.sub("'why this [a-z ]+'", "'a reason of my own'", command))
        assert program == "farm"
        return farm.command(*words, expect=expect).stdout

    run(shown["reproduce"], expect=1)
    job = farm.only_job()
    assert (job["environment"], farm.outcomes()) == (environment, {"test_lost[a b]": "skipped"})
    assert "test_lost" in run(shown["explain"])
    run(shown["waive"])
    assert (home / "waivers.toml").exists()
    assert sorted(command.split()[1] for command in printed) == ["accept", "audit", "coverage"]
    for command in printed:
        run(command, expect=int(" audit " in command))
    assert "accepted" in run("farm audit 2")


def test_hints_and_errors_repeat_the_settings_that_were_given(farm):
    stocked, config = Stocked(farm.folder), farm.write("our team/farm.toml", "")
    for outcome in ("passed", "not here"):
        stocked.add(None, {"t.py::test_a": outcome})

    def hints(*words, expect=0):
        done = farm.command(*words, "--config", "our team/farm.toml", expect=expect)
        return [shlex.split(it) for it in re.findall("farm [^`\n]*", done.stdout + done.stderr)]

    printed = [*hints("audit", expect=1), *hints("show"), *hints("show", 7, expect=2)]
    assert {tuple(words[:3]) for words in printed} == {("farm", "--config", str(config))}
    assert {words[3] for words in printed} == {"show", "audit", "accept", "coverage", "runs"}
    assert "--config" not in farm.command("show").stdout


def test_only_the_farms_own_words_get_the_settings(farm):
    config, own = farm.write("team/farm.toml", ""), "it's gone; see `farm audit`"
    stocked = Stocked(farm.folder)
    for outcome in ("passed", own):
        stocked.add(None, {"t.py::test_a": outcome})

    def said(*words, expect=0):
        done = farm.command(*words, "--config", config, expect=expect)
        return done.stdout + done.stderr

    key = farm.document("audit", expect=1)["problems"][0]["key"]
    said("waive", key, "--why", own, "--expires", "3d")
    shown = said("show", key)
    assert f'"{own}"' in shown and f": {own}" in shown and "`farm --config" not in shown
    assert own in said("show", "--tests")
    assert f"{own!r}; `farm --config {config} runs`" in said("show", own, expect=2)
    with stocked.farm.database.write() as connection:
        jobs.update_job(connection, 2, status=Status.CANCELLED, detail="Interrupted; `farm resume 2` runs the rest")
    for text in (said("show"), said("audit", "--rebuild", expect=3)):
        assert f"`farm --config {config} resume 2`" in text and "`farm resume" not in text


@pytest.fixture
def nights(tmp_path):
    return Nights(tmp_path)


def rerun(nights, before, after, now="skipped", **job):
    nights.add({"x[1]": "passed", "y": "passed"}, facts={"packages": before}, **job)
    run = nights.add({"y": "passed"} | ({"x[1]": now} if now else {}), facts={"packages": after}, **job)
    return nights.finding(run, "new-skip" if now else "vanished").evidence.rerun


def test_a_rerun_builds_the_same_environment_with_the_old_packages(nights):
    environment = Environment(name="conda-12", mode="conda", cuda="12", platform="linux-64")
    job = {"suite": Suite(name="cuda_core", gpus=0), "env": environment}
    assert rerun(nights, {"numpy": "1"}, {"numpy": "2", "plugin": "1"}, **job) == (
        "farm run --suite cuda_core --mode conda --cu 12 --platform linux-64 --backend native"
        " --with numpy==1 --without plugin -- tests/test_a.py::x"
    )


def test_a_rerun_guesses_no_suite_file_and_names_no_test_that_is_gone(nights):
    assert rerun(nights, {"numpy": "1"}, {"numpy": "2"}, now=None) == "pip install numpy==1 && pytest tests/test_a.py"


def test_a_rerun_pins_nothing_that_an_index_cant_supply(nights):
    before, after = {"numpy": "1+cu12", "lib": "1.1.dev3+g1a2b3c4"}, {"numpy": "2", "lib": "1.1.dev4+g5d6e7f8"}
    assert rerun(nights, before, after) == "pip install numpy==1+cu12 && pytest tests/test_a.py::x"


def test_a_package_that_is_built_from_the_source_is_not_pinned(nights):
    def add(outcome, version):
        run = nights.add({"x": outcome}, source={}, facts={"packages": {"lib": version}})
        with nights.farm.database.write() as connection:
            (job,) = jobs.jobs_of(connection, run.id)
            lock = jobs.lock_of(connection, job.id)
            jobs.set_lock(connection, job.id, lock.model_copy(update={"local": {"lib": lock.source.folder / "lib"}}))
        return run

    add("passed", "1")
    evidence = nights.finding(add("skipped", "2"), "new-skip").evidence
    assert evidence.differences and evidence.rerun is None
