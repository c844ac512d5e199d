"""A built-in suite, as farm.toml changes it, on a checkout whose package has moved."""

import subprocess

import pytest

from tests.support.interpreter import PYTHON

CHANGES = """
    [suite.cuda_bindings]
    gpus = 0
    pytest.workers = 0
    variants.loud.env.VOLUME = "11"
"""
TESTS = """
    import os

    def test_path(): assert __file__.endswith("cuda_bindings/tests/test_a.py")
    def test_volume(): assert os.environ["VOLUME"] == "11"
"""
CHOICES = ("--suite", "cuda_bindings", "--python", PYTHON, "--env", "local", "--variant", "loud")


def git(farm, *words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *identity, *words], cwd=farm.folder, check=True, capture_output=True)


def test_ids_and_guards_outlast_a_move_and_check_sees_farm_toml(farm):
    farm.write("farm.toml", CHANGES)
    farm.write(".gitignore", "home")
    farm.write("cuda_bindings/pyproject.toml", '[project]\nname = "cuda-bindings"')
    farm.write("cuda_bindings/tests/test_a.py", TESTS)
    farm.write("cuda_bindings/tests/test_b.py", "def test_b(): pass")
    git(farm, "init", "--initial-branch=main")
    git(farm, "add", ".")
    git(farm, "commit", "-m", "Start")
    git(farm, "mv", "cuda_bindings", "cuda_bindings_13")
    farm.write("cuda_bindings_13/tests/legacy_api/nvml/test_fans.py", "def test_fans(): assert False")
    farm.write("farm.toml", CHANGES + '[[suite.cuda_bindings.leave_out]]\npath = "**/test_b.py"\nwhy = "slow"')

    farm.command("run", *CHOICES, "--source", "cuda_bindings=cuda_bindings_13")
    assert farm.outcomes() == {"test_path": "passed", "test_volume": "passed"}

    printed = farm.command("check", *CHOICES, "--base", "main", expect=1).stdout
    assert "test_b.py" in printed
    assert "test_path" not in printed


def test_a_bad_requirement_in_farm_toml_is_named(farm):
    farm.write("farm.toml", 'suite.pathfinder.install.packages = ["numpy=2"]')
    assert "farm.toml: suite.pathfinder: packages" in farm.command("plan", "--suite", "pathfinder", expect=2).stderr


@pytest.mark.parametrize("has_settings", [False, True])
def test_check_reports_what_the_change_leaves_out_and_never_runs_it(farm, has_settings):
    farm.write(".gitignore", "home")
    farm.write("cuda_bindings/tests/test_a.py", TESTS)
    farm.write("cuda_bindings/tests/test_b.py", f"open({str(farm.folder / 'ran')!r}, 'w')\ndef test_b(): pass")
    if has_settings:
        farm.write("farm.toml", "suite.cuda_bindings.pytest.workers = 0")
    git(farm, "init", "--initial-branch=main")
    git(farm, "add", ".")
    git(farm, "commit", "-m", "Start")
    farm.write("farm.toml", CHANGES + '[[suite.cuda_bindings.leave_out]]\npath = "tests/test_b.py"\nwhy = "resets"')

    printed = farm.command("check", *CHOICES, "--base", "main", expect=1).stdout
    assert "tests/test_b.py::test_b" in printed
    assert "leaves tests/test_b.py out of cuda_bindings (resets)" in printed
    assert "farm accept" not in printed
    assert not (farm.folder / "ran").exists()


def test_subdir_follows_the_major(farm):
    farm.write("farm.toml", 'suite.cuda_bindings.source.subdir = "v{major}"')
    farm.write("v13/tests/test_a.py", "")
    plan = ("plan", "--suite", "cuda_bindings", "--source", "cuda_bindings=.", "--backend", "native", "--cu")
    farm.command(*plan, "13")
    assert "holds no folder v12" in farm.command(*plan, "all", expect=2).stderr


def test_a_pin_for_another_major_is_refused_by_row(farm):
    rows = (("13", "==13.0.1"), ("12", ">12.5,<13"), ("all", ">=12"), ("all", "==13.0.1"))
    sweep = '[[sweep]]\nname = "n"\ncron = "@daily"\nsuites = "cuda_core"\nbackend = "native"\n'
    farm.write("farm.toml", sweep + "".join(f'[[sweep.row]]\ncu = "{a}"\npin = "cuda_bindings{b}"\n' for a, b in rows))
    said = farm.command("plan", "--sweep", "n", expect=2).stderr
    assert "row 4: the pin cuda-bindings==13.0.1 contradicts cuda-bindings==12.*" in said


def test_a_suite_without_the_variant_is_noted(farm):
    choices = ("--suite", "cuda_core", "--suite", "pathfinder", "--variant", "sanitizer", "--backend", "native")
    assert farm.document("plan", *choices)["notes"] == ["pathfinder has no variant sanitizer, so it has no such job"]
