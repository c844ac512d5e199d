import pytest

from orchestrator.environments.sources.arguments import arguments_for_job
from orchestrator.model.errors import BadInput
from orchestrator.model.suite import Suite


@pytest.fixture
def translate(tmp_path):
    for name in ("repo/core/tests/gpu/test_a.py", "repo/core/tests/test_b.py", "repo/tests/test_b.py", "far/test_c.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "shortcut").symlink_to("repo/core")
    (tmp_path / "repo/core/tests/linked").symlink_to(tmp_path / "far")
    suite = Suite(name="core", source={"path": tmp_path / "repo", "subdir": "core"})

    def translate(caller, line):
        words = line.replace("TOP", str(tmp_path)).split()
        return " ".join(arguments_for_job(words, tmp_path / caller, suite, suite.source.path))

    return translate


@pytest.mark.parametrize(
    "caller, typed, meant",
    [
        (".", "repo/core/tests/test_b.py::test_x[a/../b]", "tests/test_b.py::test_x[a/../b]"),
        ("far", "-x TOP/repo/core/tests/gpu/", "-x tests/gpu"),
        ("far", "--exitfirst ../shortcut/tests", "--exitfirst tests"),
        (".", "TOP/repo/core/tests/linked/test_c.py TOP/repo/core/typo.py", "tests/linked/test_c.py typo.py"),
        ("repo/core/tests/gpu", ". test_a.py", "tests/gpu tests/gpu/test_a.py"),
        ("repo/core/tests", "-m gpu --device gpu gpu", "-m gpu --device gpu tests/gpu"),
        ("repo/core/tests", "--ignore gpu --deselect=test_b.py::t", "--ignore tests/gpu --deselect=tests/test_b.py::t"),
        ("repo/core/tests", "tests/test_b.py", "tests/test_b.py"),
        ("repo", "tests/test_b.py", "tests/test_b.py"),
        (".", "--basetemp /absent/folder --junitxml /out.xml", "--basetemp /absent/folder --junitxml /out.xml"),
    ],
)
def test_paths_become_ids_and_other_words_stay(translate, caller, typed, meant):
    assert translate(caller, typed) == meant


def test_tests_outside_the_source_are_refused(translate):
    with pytest.raises(BadInput, match="outside the source of suite core"):
        translate(".", "TOP/far/test_c.py")
