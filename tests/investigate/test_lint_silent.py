"""Lint's rules about tests that can't run or can't fail, and what `farm check` takes from them."""

import pytest

from orchestrator.investigate.lint import lint_paths
from orchestrator.investigate.lint.changes import new_findings

PROBE = "import pytest\ndef has_gpu(): return False\n"
CLASS = "class Checks:\n def test_x(self): assert f()\n"


def written(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def rules(tmp_path, source, others=None):
    written(tmp_path, {"tests/test_a.py": source} | (others or {}))
    report = lint_paths([tmp_path / "tests/test_a.py"])
    assert report.problems == []
    return [finding.rule for finding in report.findings]


def in_a_test(body):
    return "import contextlib, pytest\ndef test_x():\n " + body.replace("\n", "\n ")


@pytest.mark.parametrize(
    ("source", "rule"),
    [
        (CLASS, "uncollected-test"),
        (in_a_test("return\nassert f()"), "unreachable-code"),
        (in_a_test("if True:\n return\nlaunch()"), "unreachable-code"),
        (PROBE + "@pytest.mark.skipif(has_gpu, reason='')\ndef test_x(): pass", "uncalled-condition"),
        (PROBE + "pytestmark = pytest.mark.skipif(condition=f() or not has_gpu)", "uncalled-condition"),
        (in_a_test("try: assert f()\nexcept AssertionError: pass"), "swallowed-check"),
        (in_a_test("try: np.testing.assert_equal(a, b)\nexcept Exception as e: print(e)"), "swallowed-check"),
        (in_a_test("with contextlib.suppress(AssertionError): assert f()"), "swallowed-check"),
        (in_a_test("f() == 1"), "bare-comparison"),
        (in_a_test("f() == 1, 'wrong'"), "bare-comparison"),
    ],
)
def test_code_that_cant_fail_is_flagged(tmp_path, source, rule):
    assert rules(tmp_path, source) == [rule]


@pytest.mark.parametrize(
    "source",
    [
        CLASS.replace("f()\n", "f()  # farm: ignore[uncollected-test]"),
        in_a_test("if f():\n return\nassert f()"),
        in_a_test("return\nyield"),
        in_a_test("return f()\nassert False"),
        PROBE + "pytestmark = pytest.mark.skipif(not has_gpu())",
        PROBE + "has_gpu = has_gpu()\npytestmark = pytest.mark.skipif(has_gpu)",
        in_a_test("try: assert f()\nexcept KeyError: pass"),
        in_a_test("try: assert f()\nexcept AssertionError: raise\nexcept Exception: pass"),
        in_a_test("try: assert f()\nexcept Exception as e: errors.append(e)"),
        in_a_test("try: assert f()\nexcept AssertionError: pass\nelse: pytest.fail()"),
        in_a_test("for _ in tries:\n try:\n  assert f()\n  break\n except AssertionError: pass"),
        in_a_test("with pytest.raises(TypeError): a < b"),
        in_a_test("def kernel(a):\n a == 1\nlaunch(kernel)"),
    ],
)
def test_what_is_meant_is_left_alone(tmp_path, source):
    assert rules(tmp_path, source) == []


def test_files_that_werent_named_are_read_where_they_decide(tmp_path):
    source = "import pytest\nfrom helpers import has_gpu\npytestmark = pytest.mark.skipif(has_gpu)\n" + CLASS
    others = {"tests/helpers.py": PROBE, "tests/test_b.py": "from test_a import Checks\nclass TestB(Checks): pass"}
    assert rules(tmp_path, source, others) == ["uncalled-condition"]


def test_the_projects_naming_counts(tmp_path):
    assert rules(tmp_path, CLASS, {"pytest.ini": "[pytest]\npython_classes = Test Check"}) == []


def test_a_change_brings_only_what_the_base_lacks(tmp_path):
    before = written(tmp_path / "before", {"tests/test_a.py": in_a_test("a == 1")})
    after = written(tmp_path / "after", {"tests/test_b.py": in_a_test("b == 2\na == 1")})
    assert [(it.file, it.line) for it in new_findings(before, after)] == [("tests/test_b.py", 3)]
