"""The tracer and the skip watcher in a real pytest, under each Python that jobs may use."""

import pytest

from orchestrator.investigate.explain import INSTRUMENT, culprits, explanation_from
from tests.support.payload import run_job


def explained(folder, files, test, skipped=None, **options):
    instruments = {INSTRUMENT: {"test": test, "skipped": skipped or test}}
    journal = run_job(folder, files, only=[test, skipped or test], instruments=instruments, **options)
    assert not journal.account.problems, journal.log
    (result,) = journal.account.results
    return explanation_from(test, None, result, result, journal.notes.get(INSTRUMENT, []))


def places(handled):
    return [(each.type, each.file, each.line) for each in handled]


HANDLERS = """\
import contextlib, json, os, threading, unittest
import pytest

def fail(name): raise type(name, (Exception,), {})("on purpose")

def returns_none():
    try: fail("ReturnsNone")
    except Exception: pass

def suppressed():
    with contextlib.suppress(Exception): fail("Suppressed")

@contextlib.contextmanager
def swallowing():
    try: yield
    except Exception: pass

@contextlib.contextmanager
def transparent():
    try: yield
    finally: pass

def generator():
    try: fail("InGenerator")
    except Exception: yield 1
    yield 2

class Escapes:
    @property
    def plain(self): return os.nothing_plain
    @property
    def past_finally(self):
        try: return os.nothing_finally
        finally: pass
    @property
    def past_handler(self):
        try: return os.nothing_handler
        except KeyError: return None
    @property
    def raised_again(self):
        try: return os.nothing_again
        except AttributeError: raise
    @property
    def past_with(self):
        with transparent(): return os.nothing_with

def test_it():
    returns_none(); returns_none(); suppressed()
    with swallowing(): fail("Thrown")
    next(generator())
    thread = threading.Thread(target=lambda: (suppressed(), in_thread())); thread.start(); thread.join()
    for name in vars(Escapes): hasattr(Escapes(), name)
    os.path.exists("/no/such/file")
    with pytest.raises(Exception): fail("Expected")
    with unittest.TestCase().assertRaises(Exception): fail("Asserted")
    try: next(iter(()))
    except StopIteration: pass
    try: pytest.importorskip("no_such_module")
    except pytest.skip.Exception: pass
    try:
        json.loads("{")
    except ValueError:
        try: pytest.skip("broken")
        finally:
            with contextlib.suppress(Exception): fail("AfterTheSkip")

def in_thread():
    try: fail("InThread")
    except Exception: return False
"""


def test_only_what_the_suite_caught_is_listed_and_each_once(tmp_path, python):
    found = explained(tmp_path, {"test_a.py": HANDLERS}, "test_a.py::test_it", python=python)
    types = [each.handled.type for each in found.caught]
    assert sorted(types) == ["InGenerator", "InThread", "JSONDecodeError", "ReturnsNone", "Suppressed", "Thrown"]
    assert places(culprits(found)) == [("JSONDecodeError", "test_a.py", 61)]
    assert found.condition == "except ValueError"


PROJECT = {
    "helpers.py": """\
        import functools, os

        @functools.cache
        def supports_ipc(device):
            try:
                return os.ipc_handle_types(device) > 0
            except Exception:
                return False

        def can_import(name):
            try:
                return bool(__import__(name))
            except ImportError:
                return False

        HAS_PLOTS = can_import("no_plots")
        HAS_MAPS = can_import("no_maps")
        """,
    "conftest.py": """\
        import pytest
        from helpers import supports_ipc

        try:
            import no_accelerator
        except ImportError:
            no_accelerator = None
        supports_ipc(1)

        def require_ipc(device):
            if not supports_ipc(device):
                pytest.skip("IPC not supported")

        @pytest.fixture
        def ipc_device():
            try:
                int("first")
            except ValueError:
                pass
            require_ipc(0)
        """,
    "test_a.py": """\
        import unittest
        import pytest
        from helpers import HAS_MAPS, supports_ipc

        def test_fixture(ipc_device): pass

        def test_cached():
            supported = supports_ipc(1)
            if not supported:
                pytest.skip("IPC not supported")

        @pytest.mark.skipif("not HAS_MAPS", reason="no maps")
        def test_string(): pass

        def needs_ipc(device):
            return unittest.skipUnless(supports_ipc(device), "IPC not supported")

        @needs_ipc(2)
        class TestOld(unittest.TestCase):
            def test_class(self): pass
        """,
}
IN_THE_PROBE = ("AttributeError", "helpers.py", 6)


@pytest.mark.parametrize(
    ("test", "condition", "source", "culprit"),
    [
        ("test_fixture", "not supports_ipc(device)", ("conftest.py", 11), IN_THE_PROBE),
        ("test_cached", "not supported", ("test_a.py", 9), IN_THE_PROBE),
        ("test_string", "not HAS_MAPS", ("test_a.py", 12), ("ModuleNotFoundError", "helpers.py", 12)),
        ("TestOld::test_class", "not (supports_ipc(device))", ("test_a.py", 16), IN_THE_PROBE),
    ],
)
def test_the_culprit_is_told_from_harmless_exceptions(tmp_path, test, condition, source, culprit):
    found = explained(tmp_path, PROJECT, f"test_a.py::{test}")
    assert (found.condition, (found.source[0].file, found.source[0].line)) == (condition, source)
    assert places(culprits(found)) == [culprit]
    assert "no_plots" not in culprits(found)[0].message
    assert ("ModuleNotFoundError", "conftest.py", 5) in places(each.handled for each in found.caught)


def test_a_test_hidden_by_its_module(tmp_path):
    module = """\
        import pytest
        from helpers import supports_ipc
        if not supports_ipc(3):
            pytest.skip("IPC not supported", allow_module_level=True)
        def test_hidden(): pass
        """
    found = explained(tmp_path, PROJECT | {"test_b.py": module}, "test_b.py::test_hidden", "test_b.py")
    assert places(culprits(found)) == [IN_THE_PROBE]
    assert found.source[0].text.splitlines()[0] == "if not supports_ipc(3):"
