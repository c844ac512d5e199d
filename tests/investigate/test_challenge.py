import pytest

from orchestrator.config.folders import Home
from orchestrator.config.settings import Config, Settings
from orchestrator.investigate.challenge import INSTRUMENT, ON_A_GPU, Selection, choose_lifts, trials_from
from orchestrator.model.environment import Environment
from orchestrator.model.job import JobSpec
from orchestrator.model.results import Outcome, Result
from orchestrator.model.suite import Suite
from orchestrator.service.farm import open_farm
from orchestrator.service.investigations.challenge import stale_skips
from tests.support.farm import Farm
from tests.support.payload import run_job

SKIPS = """
    import os, time, unittest
    import pytest
    from a_library import skip_on_simulator

    SIMULATOR = True
    shared = pytest.mark.skipif(SIMULATOR, reason="shared")
    def danger(): open(os.environ["EVIDENCE"], "w").close()

    def test_runs(): pass
    @pytest.mark.skipif("SIMULATOR", reason="a string")
    def test_string(): pass
    @shared
    def test_shared(): pass
    @shared
    def test_needed(): assert 0
    @pytest.mark.parametrize("n", [1, pytest.param(2, marks=pytest.mark.skipif(True, reason="two"))])
    def test_parameter(n): pass
    @shared
    def test_again(): pytest.skip("for another reason")
    def test_imperative(): pytest.skip("by hand")
    @shared
    def test_crash(): os.abort()
    @shared
    def test_hang(): time.sleep(600)
    @shared
    @pytest.mark.skip(reason="always")
    def test_both(): danger()
    @pytest.mark.skipif(reason="no condition")
    def test_bare(): danger()

    @skip_on_simulator("the whole class")
    class TestOld(unittest.TestCase):
        @classmethod
        def setUpClass(cls): cls.ready = True
        def test_class(self): assert self.ready
        @unittest.skipUnless(False, "and its own")
        def test_twice(self): pass
        @unittest.skip("always")
        def test_always(self): danger()
        @unittest.skipIf(True, "outside")
        @unittest.skip("always")
        def test_wrapped(self): danger()
        def test_listed(self): danger()
        @unittest.skipIf(True, "listed")
        def test_listed_too(self): danger()
        def test_calls_another(self): self.test_listed_too()

    @unittest.skip("always")
    class TestNever(unittest.TestCase):
        @unittest.skipIf(True, "inside")
        def test_inside(self): danger()

    @unittest.skipIf(True, "an heir")
    class TestHeir(TestNever):
        pass

    class TestAsync(unittest.IsolatedAsyncioTestCase):
        @unittest.skipIf(True, "awaited")
        async def test_awaited(self): assert 0
"""
MODULE = """
    import pytest
    from test_sample import danger
    pytestmark = pytest.mark.skipif(True, reason="the whole module")
    def test_module(): pass
    @pytest.mark.parametrize("n", [1])
    def test_listed(n): danger()
"""


@pytest.fixture(scope="module")
def challenged(tmp_path_factory):
    farm = Farm(tmp_path_factory.mktemp("challenge"))
    settings = f"""
        workers = 0
        [env]
        EVIDENCE = '{farm.folder / "evidence"}'
        [skips]
        never_lift = ["*::test_listed", "*::test_listed_too"]
    """
    farm.write_suite(SKIPS, settings)
    farm.write("sample/tests/test_module.py", MODULE)
    farm.write("sample/tests/test_import.py", "import pytest; pytest.importorskip('no_such_module')")
    farm.write("library/a_library.py", "import unittest\ndef skip_on_simulator(why): return unittest.skipIf(1, why)")
    farm.variables["PYTHONPATH"] = str(farm.folder / "library")
    farm.run_sample("--", "-x")
    return farm, farm.document("challenge", "--timeout", 5)


@pytest.mark.long
def test_verdicts(challenged):
    _, document = challenged
    tried = {test["id"].partition("::")[2]: test["verdict"] for test in document["tests"]}
    assert {name for name, verdict in tried.items() if verdict == "passes"} == {
        *("test_string", "test_shared", "test_parameter[2]", "test_module"),
        *("TestOld::test_class", "TestOld::test_twice"),
    }
    assert {name for name, verdict in tried.items() if verdict == "fails"} == {
        *("test_needed", "test_crash", "test_hang", "TestAsync::test_awaited")
    }


def test_unconditional_and_listed_tests_never_run_and_say_why(challenged):
    farm, document = challenged
    assert not (farm.folder / "evidence").exists()
    whys = {test["id"].split("::", 1)[-1]: test["why"] for test in document["tests"] if test["verdict"] == "not-tried"}
    expected = {
        "unconditional": [
            *("test_both", "test_bare", "TestOld::test_always", "TestOld::test_wrapped"),
            *("TestNever::test_inside", "TestHeir::test_inside"),
        ],
        "never_lift": ["TestOld::test_listed", "TestOld::test_listed_too", "test_listed[1]"],
        "skips again": ["test_again", "TestOld::test_calls_another"],
        "no condition to lift": ["test_imperative", "tests/test_import.py"],
    }
    assert {word: {name for name, why in whys.items() if word in why} for word in expected} == {
        word: set(names) for word, names in expected.items()
    }


def test_stale_skips_are_listed_by_line_and_outlast_a_narrow_challenge(challenged):
    farm, document = challenged
    lines = [(skip["file"], skip["line"], skip["still_needed_by"]) for skip in document["stale"]]
    assert lines == [
        ("tests/test_module.py", 3, 0),
        *(("tests/test_sample.py", line, 0) for line in (10, 12, 16)),
        ("tests/test_sample.py", 31, 3),
        ("tests/test_sample.py", 36, 0),
    ]
    shown = farm.command("challenge", "--reason", "a str*").stdout
    assert 'tests/test_sample.py:10 stale: "a string"' in shown
    assert "1 passed with the skip lifted, 0 failed" in shown
    (latest,) = stale_skips(open_farm(Config(Settings(), farm.folder, Home(farm.home))))
    assert [(skip.file, skip.line, skip.still_needed_by) for skip in latest.stale] == lines
    assert len(farm.document("runs")["runs"]) == 1


def test_a_selection_that_matches_nothing_is_refused(challenged):
    assert "match no skipped test" in challenged[0].command("challenge", "--test", "typo", expect=2).stderr


H100 = {"gpus": [{"name": "NVIDIA H100", "compute_capability": "9.0"}]}
FALSE, TRUE = "requires compute capability >= 8.0", "requires 2 GPUs"


@pytest.mark.parametrize(
    "pattern", ["test_reset", "TestFans", "TestFans::test_reset[1]", "test_a.py", "tests/gpu/", "./tests/gpu/test_a.py"]
)
def test_never_lift_holds_however_the_test_is_spelt(pattern):
    listed, other = "tests/gpu/test_a.py::TestFans::test_reset[1]", "tests/my_test_a.py::TestFansOff::test_reset_not"
    suite = Suite.model_validate({"name": "sample", "skips": {"never_lift": [pattern]}})
    spec = JobSpec(suite=suite, environment=Environment(name="cpu"), backend="native")
    skipped = [Result(test, Outcome.SKIPPED, "hangs") for test in (listed, other)]
    assert list(choose_lifts(skipped, spec, {}, Selection(tests=("*",))).allowed) == [other]


def lifts_on_a_gpu(skipped, selection):
    suite = Suite.model_validate({"name": "sample", "skips": {"never_lift": ["*::test_listed"]}})
    spec = JobSpec(suite=suite, environment=Environment(name="gpu"), backend="native", gpus=1)
    return choose_lifts(skipped, spec, H100, selection)


def test_on_a_gpu_only_false_or_selected_skips_are_lifted(tmp_path):
    reasons = {"test_false": FALSE, "test_true": TRUE, "test_listed": FALSE, "test_second_skip": FALSE}
    skipped = [Result(f"test_a.py::{name}", Outcome.SKIPPED, reason) for name, reason in reasons.items()]
    assert list(lifts_on_a_gpu(skipped, Selection(reasons=("* GPUs",))).allowed) == ["test_a.py::test_true"]
    assert "test_a.py::test_listed" not in lifts_on_a_gpu(skipped, Selection(tests=("*",))).allowed

    source = f"""
        import pytest
        @pytest.mark.skipif(True, reason="{FALSE}")
        def test_false(): pass
        @pytest.mark.skipif(True, reason="hangs the device")
        @pytest.mark.skipif(True, reason="{FALSE}")
        def test_second_skip(): pass
        @pytest.mark.skipif(True, reason="{TRUE}")
        def test_true(): pass
    """
    lifts = lifts_on_a_gpu(skipped, Selection())
    # Without `only`, so that the instrument's own guard is what stops test_true.
    journal = run_job(tmp_path, {"test_a.py": source}, instruments={INSTRUMENT: lifts.allowed})
    assert [result.id for result in journal.account.results if result.outcome == "passed"] == ["test_a.py::test_false"]
    trials = trials_from(skipped, lifts, journal.account.results, journal.notes[INSTRUMENT])
    assert [trial.verdict for trial in trials] == ["passes", "not-tried", "not-tried", "not-tried"]
    assert trials[1].why == ON_A_GPU
    assert trials[3].why.endswith("hangs the device")
