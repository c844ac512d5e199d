"""A crash or a hang costs one test, and no test runs twice."""

import random
import subprocess
import sys
from collections import Counter

import pytest
from uv import find_uv_bin

from tests.support.payload import outcomes, results, run_job
from tests.support.payload_suites import MIXED, check_mixed

pytestmark = pytest.mark.long

HEADER = """
import ctypes, os, signal, time, pytest
@pytest.fixture(autouse=True)
def tally(request):
    with open("ran", "a") as file:
        print(request.node.name, file=file)
@pytest.fixture
def dies_before(tally): os.abort()
@pytest.fixture
def dies_after():
    yield
    os._exit(0)
@pytest.fixture
def broken(tally): raise OSError
"""
ORDINARY = [
    ("(): pass", "passed"),
    ("(): time.sleep(0.05)", "passed"),
    ("(): assert 0", "failed"),
    ("(broken): pass", "error"),
    ("(): pytest.skip('no')", "skipped"),
    ("(): pytest.xfail('bug')", "xfailed"),
]
FATAL = [
    "(): ctypes.string_at(0)",
    "(): os._exit(0)",
    "(): os.kill(os.getpid(), signal.SIGKILL)",
    "(): pytest.exit('stop', returncode=0)",
    "(): raise KeyboardInterrupt",
    "(dies_before): pass",
    "(dies_after): pass",
]
OTHERS = "".join(f"def test_other_{n}(): pass\n" for n in range(3))
OTHERS_PASS = {f"test_other_{n}": "passed" for n in range(3)}
MODES = ["no", "load", "loadscope", "loadfile", "loadgroup", "worksteal"]


@pytest.mark.parametrize("seed", range(len(MODES)))
def test_generated_suites_have_each_test_once_with_its_true_outcome(tmp_path, seed):
    chance = random.Random(seed)
    fatal = [(FATAL[(2 * seed + n) % len(FATAL)], "crashed") for n in range(2)]
    bodies = chance.choices(ORDINARY, k=chance.randint(8, 20)) + fatal
    chance.shuffle(bodies)
    files = {f"test_{letter}.py": HEADER for letter in "abc"}
    for number, (body, _) in enumerate(bodies):
        files[chance.choice(list(files))] += f"def test_{number}{body}\n"
    mode = MODES[seed % len(MODES)]
    workers = 0 if mode == "no" else chance.randint(1, 3)
    journal = run_job(tmp_path, files, workers=workers, args=["--dist", mode])
    expected = {f"test_{number}": outcome for number, (_, outcome) in enumerate(bodies)}
    assert (outcomes(journal), journal.account.problems) == (expected, [])
    assert Counter((tmp_path / "source/ran").read_text().split()) == dict.fromkeys(expected, 1)


def test_a_hang_in_native_code_has_its_stack(tmp_path):
    hang = """
def test_bad():
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    ctypes.PyDLL(None).sleep(600)
"""
    journal = run_job(tmp_path, {"test_a.py": HEADER + hang + OTHERS}, workers=1, timeout=2)
    assert outcomes(journal) == {"test_bad": "timeout", **OTHERS_PASS}
    assert "in test_bad" in results(journal)["test_bad"].traceback


def test_a_crash_is_not_rerun_and_is_noticed_although_a_fork_lives_on(tmp_path):
    bad = "def test_bad():\n if not os.fork(): time.sleep(600)\n ctypes.string_at(0)\n"
    args = ["--reruns", "2", "--dist", "loadscope"]
    journal = run_job(tmp_path, {"test_a.py": HEADER + bad + OTHERS}, workers=1, args=args)
    assert outcomes(journal) == {"test_bad": "crashed", **OTHERS_PASS}
    assert "SIGSEGV" in results(journal)["test_bad"].reason
    assert (tmp_path / "source/ran").read_text().count("test_bad") == 1


def test_a_test_in_flight_is_not_blamed_for_the_controllers_death(tmp_path):
    source = """
        import os, signal, time
        def test_killer():
            while not os.path.exists("flying"): time.sleep(0.01)
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(600)
    """
    innocent = """
        import os, time
        def test_innocent():
            if not os.path.exists("flying"):
                open("flying", "w").close()
                time.sleep(600)
    """
    journal = run_job(tmp_path, {"test_a.py": source, "test_b.py": innocent}, workers=2, args=["--dist=loadfile"])
    assert outcomes(journal) == {"test_killer": "crashed", "test_innocent": "passed"}


@pytest.mark.parametrize("workers, death", [(2, "import ctypes; ctypes.string_at(0)"), (0, "raise SystemExit(0)")])
def test_a_crash_at_import_costs_that_module(tmp_path, workers, death):
    journal = run_job(tmp_path, {"test_a.py": death, "test_b.py": OTHERS}, workers=workers)
    assert (outcomes(journal), journal.account.problems) == ({"test_a.py": "crashed", **OTHERS_PASS}, [])
    assert results(journal)["test_a.py"].collector


@pytest.mark.parametrize("workers, body, outcome", [(1, "assert 0", "failed"), (0, "os._exit(1)", "crashed")])
def test_exitfirst_leaves_the_rest_not_run_and_says_so(tmp_path, workers, body, outcome):
    source = f"import os\ndef test_bad(): {body}\n{OTHERS}"
    journal = run_job(tmp_path, {"test_a.py": source}, workers=workers, extra_args=["-x"])
    assert outcomes(journal) == {"test_bad": outcome, **dict.fromkeys(OTHERS_PASS, "not-run")}
    assert "-x" in journal.account.problems[0]


@pytest.mark.indexes
def test_pytest_8_and_pytest_timeout(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    python = tmp_path / "venv/bin/python"
    packages = ["pytest>=8,<9", "pytest-xdist<3.7", "pytest-json-report", "pytest-timeout"]
    subprocess.run([find_uv_bin(), "pip", "install", "--quiet", "--python", python, *packages], check=True)
    mixed = run_job(tmp_path / "mixed", MIXED, python=python, workers=1, args=["-W", "error", "-k", "not unwanted"])
    check_mixed(mixed)
    assert "nvrtc" in mixed.facts["libraries"]
    assert not {"cuda-pathfinder", "nvidia-ml-py"} & mixed.facts["packages"].keys()

    slow = "".join(
        f"@pytest.mark.xdist_group('g')\n@pytest.mark.timeout(1, method={method!r})\n"
        f"def test_{method}(): time.sleep(600)\n"
        for method in ("signal", "thread")
    )
    files = {"test_a.py": HEADER + slow + OTHERS}
    journal = run_job(tmp_path / "slow", files, python=python, workers=1, args=["--dist=loadgroup"])
    assert outcomes(journal) == {"test_signal": "timeout", "test_thread": "timeout", **OTHERS_PASS}


@pytest.mark.parametrize("workers", [0, 1])
def test_tests_that_tamper_with_their_process_cost_no_other_test(tmp_path, workers):
    source = """
        import os, sys, pytest

        @pytest.fixture
        def fake_files(monkeypatch):
            "As pyfakefs does it: in every module that holds the function."
            write = os.write
            for module in list(sys.modules.values()):
                for name, value in list(getattr(module, "__dict__", {}).items()):
                    if value is write:
                        monkeypatch.setattr(module, name, None)

        def test_fakes(fake_files): pass
        def test_closes(): sys.stdout.close()
        def test_after(): print("fine")
    """
    journal = run_job(tmp_path, {"test_a.py": source}, workers=workers)
    assert outcomes(journal) == {"test_fakes": "passed", "test_closes": "failed", "test_after": "passed"}
    assert not journal.account.problems
