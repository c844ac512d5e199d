"""A built-in suite, as farm.toml changes it, on a checkout whose package has moved."""

import subprocess
import sys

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
CHOICES = ("--suite", "cuda_bindings", "--python", sys.executable, "--env", "local", "--variant", "loud")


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
