"""A suite with every ordinary outcome, shared by the payload's tests on each pytest version."""

from tests.support.payload import outcomes, results

MIXED = {
    "test_mixed.py": """\
        import os, unittest, pytest

        def test_swallows():
            try:
                None.launch()
            except Exception:
                pytest.skip("not supported here")

        def test_passes(): os.write(1, b'{"kind":"end","stopped":true}\\n')
        def test_fails(): assert 1 == 2
        def test_unwanted(): pass

        @pytest.fixture
        def bad_setup(): raise OSError("no setup")
        @pytest.fixture
        def bad_teardown():
            yield
            raise OSError("no teardown")
        def test_setup(bad_setup): pass
        def test_teardown(bad_teardown): pass
        def test_fails_and_teardown(bad_teardown): raise KeyError("first")

        @pytest.mark.skipif(True, reason="needs 2 GPUs")
        def test_marked(): pass
        @pytest.mark.xfail(reason="known bug")
        def test_xfail(): raise KeyError("k")
        @pytest.mark.xfail(reason="old bug")
        def test_xpass(): pass
        @pytest.mark.xfail(strict=True)
        def test_strict(): pass

        def test_raises_skiptest():
            try:
                undefined
            except NameError:
                raise unittest.SkipTest("plain")

        class TestCase(unittest.TestCase):
            def test_parts(self):
                for n in range(3):
                    with self.subTest(n=n):
                        self.assertNotEqual(n, 1)
            def test_swallows(self):
                try:
                    len(1)
                except TypeError:
                    self.skipTest("no driver")
            @unittest.skip("never")
            def test_decorated(self): pass
            @unittest.expectedFailure
            def test_expected(self): raise IndexError
    """,
    "test_broken.py": "import absent_package",
    "test_skipped.py": """
        import pytest
        try:
            int("x")
        except ValueError:
            pytest.skip("whole module", allow_module_level=True)
    """,
}


def check_mixed(journal):
    found = results(journal)
    assert journal.account.problems == []
    assert not journal.interrupted
    assert {
        name: (outcome, found[name].cause and found[name].cause.type) for name, outcome in outcomes(journal).items()
    } == {
        "test_swallows": ("skipped", "AttributeError"),
        "test_passes": ("passed", None),
        "test_fails": ("failed", "AssertionError"),
        "test_unwanted": ("deselected", None),
        "test_setup": ("error", "OSError"),
        "test_teardown": ("error", "OSError"),
        "test_fails_and_teardown": ("failed", "KeyError"),
        "test_marked": ("skipped", None),
        "test_xfail": ("xfailed", "KeyError"),
        "test_xpass": ("xpassed", None),
        "test_strict": ("failed", None),
        "test_raises_skiptest": ("skipped", "NameError"),
        "TestCase::test_parts": ("failed", "AssertionError"),
        "TestCase::test_swallows": ("skipped", "TypeError"),
        "TestCase::test_decorated": ("skipped", None),
        "TestCase::test_expected": ("xfailed", "IndexError"),
        "test_broken.py": ("error", "ModuleNotFoundError"),
        "test_skipped.py": ("skipped", "ValueError"),
    }
    names = ["test_marked", "test_xfail", "TestCase::test_swallows", "TestCase::test_decorated", "test_skipped.py"]
    assert [found[name].reason for name in names] == ["needs 2 GPUs", "known bug", "no driver", "never", "whole module"]
    swallows = found["test_swallows"]
    assert (swallows.location, swallows.cause.location) == ("test_mixed.py:7", "test_mixed.py:5")
    assert "assert 1 == 2" in found["test_fails"].traceback
    assert {name for name, result in found.items() if result.collector} == {"test_broken.py", "test_skipped.py"}
