import pytest

from tests.support.payload import outcomes, run_job

TESTS = """
    import gc, weakref

    class Cycle:
        def __init__(self): self.own = self

    def test_usual():
        assert gc.get_threshold()[0] <= 2000 and not gc.get_freeze_count() > 1000

    def test_own_choice():
        assert gc.get_threshold()[0] == 123

    def test_collects_on_demand():
        reference = weakref.ref(Cycle())
        gc.collect()
        assert reference() is None
"""


@pytest.mark.parametrize(
    "order, conftest, passing",
    [
        ({"workers": 0}, "", {"test_usual"}),
        ({"workers": 1}, "import gc; gc.set_threshold(123)", {"test_usual", "test_own_choice"}),
        ({"workers": 1, "lazy_gc": True}, "", set()),
    ],
)
def test_tests_meet_the_usual_collector_unless_the_suite_asks(tmp_path, order, conftest, passing):
    journal = run_job(tmp_path, {"test_a.py": TESTS, "conftest.py": conftest}, **order)
    passed = {test for test, outcome in outcomes(journal).items() if outcome == "passed"}
    assert passed == passing | {"test_collects_on_demand"}
