"""`farm lint` as users run it."""

import json

BROAD = """import pytest
open("imported", "w")
try:
    build()
except Exception:
    pytest.skip("é")
"""


def test_text_names_the_line_and_the_narrow_form(farm):
    farm.write("tests/test_a.py", BROAD)
    farm.write("tests/env/pyvenv.cfg", "")
    farm.write("tests/env/lib/test_b.py", BROAD)
    first, summary = farm.command("lint", "tests", "tests/test_a.py", expect=1).stdout.splitlines()
    assert first.startswith("tests/test_a.py:5: broad-skip: ") and "except ExpectedError" in first
    assert summary == "1 finding in 1 file."
    assert not (farm.folder / "imported").exists()


def test_clean_file_exits_zero(farm):
    farm.write("test_a.py", BROAD.replace("Exception:", "Exception:  # farm: ignore"))
    assert farm.command("lint", ".").stdout == "0 findings in 1 file, 1 suppressed.\n"


def test_sarif(farm):
    farm.write("my tests/test_a.py", BROAD)
    (run,) = json.loads(farm.command("lint", "--sarif", "my tests", expect=1).stdout)["runs"]
    (result,) = run["results"]
    assert result["ruleId"] in {rule["id"] for rule in run["tool"]["driver"]["rules"]}
    place = {"artifactLocation": {"uri": "my%20tests/test_a.py"}, "region": {"startLine": 5}}
    assert result["locations"] == [{"physicalLocation": place}]


def test_unreadable_files_are_named_and_the_rest_are_checked(farm):
    files = {
        "bom.py": BROAD.replace("\n", "\r\n").encode("utf-8-sig"),
        "declared.py": BROAD.replace("import pytest", "# coding: latin-1\nimport pytest").encode("latin-1"),
        "broken.py": b"def (",
        "undeclared.py": BROAD.encode("latin-1"),
        "wide.py": BROAD.encode("utf-16"),
    }
    for name, content in files.items():
        (farm.folder / name).write_bytes(content)
    farm.write("other/pyproject.toml", "[project")
    farm.write("other/test_a.py", "")
    result = farm.command("lint", "--json", ".", expect=2)
    assert [(f["file"], f["line"]) for f in json.loads(result.stdout)["findings"]] == [
        ("bom.py", 5),
        ("declared.py", 6),
    ]
    assert all(name in result.stderr for name in ("broken.py:1", "undeclared.py", "wide.py", "pyproject.toml"))


def test_nothing_to_check_is_not_clean(farm):
    assert "typo" in farm.command("lint", "typo", expect=2).stderr
    assert "no .py file" in farm.command("lint", ".", expect=2).stderr
