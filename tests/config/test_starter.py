"""The suite that `farm init` writes for a project."""

import pytest

from orchestrator.config.starter import read_project, write_starters
from orchestrator.config.suites import load_suite
from orchestrator.model.errors import BadInput
from tests.support.repository import Repository

NAMED = '[project]\nname = "My.Project"\nversion = "1"\n'


@pytest.fixture
def init(tmp_path):
    def init(files):
        folder = tmp_path / "a folder"
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text("\ufeff" + text, newline="\r\n")
        project = read_project(folder)
        write_starters(folder, project)
        return load_suite("suite.toml", folder), project

    return init


def test_a_plain_project_gets_its_extra_and_no_toolkit(init):
    text = NAMED + 'optional-dependencies = { docs = ["cupy"], tests = ["lz4"], dev = ["x"] }'
    suite, _ = init({"pyproject.toml": text, "src/a/tests/test_a.py": ""})
    assert (suite.name, suite.gpus, suite.mode) == ("My.Project", 0, "none")
    assert (suite.install.packages, suite.pytest.args) == (("{source}[tests]",), ("src/a/tests",))
    assert not suite.pytest.pythonpath


def test_an_included_group_tells_of_a_gpu_and_its_cuda(init):
    groups = '[dependency-groups]\nOn_Gpu = ["cupy-cuda12x"]\ntest = [{ include-group = "on-gpu" }]'
    suite, project = init({"pyproject.toml": NAMED + 'requires-python = ">=3.13"\n' + groups})
    assert (suite.install.groups, suite.gpus, suite.mode) == (("test",), 1, None)
    assert project.options == ["--cu", "12", "--python-version", "3.13"]


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": '[tool.pytest.ini_options]\ntestpaths = "checks"'},
        {"pyproject.toml": '[tool.pytest]\ntestpaths = ["checks"]'},
        {"setup.cfg": "[tool:pytest]\ntestpaths =\n  checks"},
        {"pytest.ini": "[pytest]\ntestpaths = checks", "tox.ini": "[pytest]\ntestpaths = other"},
    ],
)
def test_testpaths_are_left_to_pytest_so_that_a_change_to_them_counts(init, files):
    suite, project = init(files | {"tests/test_a.py": ""})
    assert (suite.pytest.args, project.testpaths) == ((), ["checks"])


@pytest.mark.parametrize(
    "files",
    [
        {"setup.py": 'setup(\n  name="old", extras_require={"test": ["a"]})'},
        {"setup.py": "setup()", "setup.cfg": "[metadata]\nname = old\n[options.extras_require]\ntest = a"},
    ],
)
def test_setuptools_files_tell_the_name_and_the_extra(init, files):
    suite, _ = init(files)
    assert (suite.name, suite.install.packages) == ("old", ("{source}[test]",))


def test_a_folder_that_is_no_package_is_imported_in_place(init):
    suite, _ = init({"requirements.txt": "cuda-pathfinder", "requirements-dev.txt": "", "src/a.py": ""})
    assert (suite.name, suite.install.packages, suite.pytest.pythonpath) == ("a_folder", (), ("src",))
    assert suite.install.requirements == ("requirements-dev.txt", "requirements.txt")
    assert (suite.gpus, suite.mode) == (0, None)


@pytest.mark.parametrize("text", ["[project", "project = 1", "[project]\nname = 1", NAMED + 'requires-python = "3"'])
def test_a_broken_pyproject_is_named(init, text):
    with pytest.raises(BadInput, match=r"pyproject\.toml"):
        init({"pyproject.toml": text})


def test_the_check_that_it_offers_starts_from_a_branch_that_exists(farm):
    repository = Repository(farm.folder / "project")
    repository.commit("Start")
    repository.git("branch", "-m", "master")
    assert "--base master" in farm.command("init", "project").stdout
