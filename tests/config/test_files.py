import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.config.files import MAX_FILE_BYTES
from orchestrator.config.settings import load_config
from orchestrator.config.starter import Project, write_starters
from orchestrator.config.suites import built_in_suites, load_suite
from orchestrator.model.errors import BadInput
from orchestrator.model.names import matches

SUITE = 'name = "sample"\n[source]\npath = "code"\n[pytest]\nworkers = 2\n'


def load(folder, content):
    (folder / "sample.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_suite("sample.toml", folder)


def test_a_file_saved_on_windows_reads_like_a_clean_one(tmp_path):
    assert load(tmp_path, SUITE.replace("\n", "\r\n").encode("utf-8-sig")) == load(tmp_path, SUITE)


def test_the_source_is_relative_to_the_suite_file(tmp_path):
    assert load(tmp_path, SUITE).source.path == tmp_path / "code"
    assert load(tmp_path, SUITE.replace("code", "~code")).source.path == tmp_path / "~code"
    (tmp_path / "code").mkdir()
    assert load(tmp_path, SUITE.replace("path", "git")).source.git == str(tmp_path / "code")


@pytest.mark.parametrize(
    "content, message",
    [
        (SUITE.encode("utf-16"), "save it as UTF-8"),
        (SUITE.replace("workers", "wrokers"), "unknown key pytest.wrokers; did you mean workers?"),
        (SUITE.replace("name", "nmae"), "did you mean name?"),
        (SUITE.replace("2", '"2"'), "pytest.workers: should be a whole number"),
        (SUITE.replace("2", "-1"), "pytest.workers: should be greater than or equal to 0"),
        (SUITE + 'args = "tests"', "pytest.args: should be a list"),
        (SUITE + "[env]\nLEVEL = 1", "env.LEVEL: should be text in quotes"),
        (SUITE.replace('path = "code"', ""), "source: give either path or git"),
        (SUITE.replace('"sample"', '"my suite"'), "name: should be 1 to 100 ASCII letters"),
        (SUITE + '[env]\nMY-LEVEL = "1"', "env.MY-LEVEL: should be a variable's name"),
        ('pass_env = ["A=1"]\n' + SUITE, "pass_env[1]: should be a variable's name"),
        (SUITE.replace('"code"', '"code"\nref = "v1"'), "source: ref goes with git"),
        (SUITE.replace("code", "a\\u0000b"), "source.path: should be text without a NUL"),
        (SUITE + "gpus = 0", "unknown key pytest.gpus; it belongs to no table"),
        ("workers = 2\n" + SUITE, "unknown key workers; it belongs in the table pytest"),
        (SUITE + '[leave_out]\npath = "a"\nwhy = "b"', "in double brackets"),
        (SUITE.replace("code", r"..\code"), "write paths with /"),
        (SUITE.replace('path = "code"', 'git = ""'), "give either path or git"),
        ("", "name is required"),
        ("name = \n", "line 1"),
        ("a = " + "[" * 100_000, "not valid TOML"),
        ("#" * (MAX_FILE_BYTES + 1), "larger than the limit"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_a_bad_suite_file_is_named_with_its_fault(tmp_path, content, message):
    with pytest.raises(BadInput, match=rf"sample\.toml: .*{re.escape(message)}"):
        load(tmp_path, content)


@pytest.mark.parametrize("name", built_in_suites())
def test_built_in_suites_load_under_their_own_names(tmp_path, name):
    assert load_suite(name, tmp_path).name == name


def test_starters_load_as_they_are_and_with_every_setting_switched_on(tmp_path):
    write_starters(tmp_path, Project("sample"))
    assert not load_config(tmp_path / "farm.toml").settings.host
    assert load_suite("suite.toml", tmp_path).pytest.workers is None
    for path in tmp_path.iterdir():
        path.write_text(re.sub(r"(?m)^# (\w+ = |\[)", r"\1", path.read_text()))
    assert load_config(tmp_path / "farm.toml").settings.host
    assert load_suite("suite.toml", tmp_path).pytest.workers == 4


def test_starters_never_overwrite(tmp_path):
    (tmp_path / "farm.toml").write_text("# mine")
    assert write_starters(tmp_path, Project("sample")) == {tmp_path / "farm.toml": False, tmp_path / "suite.toml": True}
    assert (tmp_path / "farm.toml").read_text() == "# mine"


@given(st.text("ab[*", max_size=6), st.text("ab[", max_size=6))
def test_only_the_star_is_special_in_a_pattern(pattern, text):
    assert matches(pattern, text) == bool(re.fullmatch(re.escape(pattern).replace(r"\*", ".*"), text))
