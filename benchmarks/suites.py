"""Made-up suites, and the reports that real pytest writes for them."""

import json
import os
import sys
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import run

SUITE = "example"
TESTS_RAN = (0, 1)
FEWEST_TESTS = 400
"""That still hold every kind of test, and one to be renamed each week."""
WORKERS = min(4, len(os.sched_getaffinity(0)))
_CASES_PER_FUNCTION, _FUNCTIONS_PER_FILE = 4, 12

# Of 36 functions one skips and one breaks with the helper, about as in cuda_core's worst nights.
_BODIES = {5: 'pytest.skip("Requires {needs}")', 11: "need_pools()"}
_NEEDS = ("at least 2 GPUs", "compute capability 10.0", "CUDA 13.1+", "a display", "Windows")
_HEADER = """\
import os
import pytest

BROKEN = "BROKEN" in os.environ

def need_pools():
    if BROKEN:
        pytest.skip("Device does not support memory pools")

@pytest.fixture
def stream():
    yield {"flags": 0}
"""
_FUNCTION = """
@pytest.mark.parametrize("dtype", ["float32-device", "float64-pinned", "int32-managed", "complex64-ipc"])
def test_buffer_round_trip_keeps_contents_{number}(stream, dtype):
    {body}
"""
_FAILING = 'assert not (BROKEN and dtype.endswith("ipc")), "the copy differs"'
_FACTS = {
    "os": "linux",
    "arch": "x86_64",
    "python": "3.12.3",
    "gpus": [{"name": "NVIDIA H100 80GB HBM3", "compute_capability": "9.0", "memory_mib": 81079}],
    "driver_cuda": "13.0",
    "libraries": {name: {"version": "13.0", "found_via": "site-packages"} for name in ("nvrtc", "nvJitLink", "nvvm")},
    "packages": {f"package-{number}": "1.2.3" for number in range(60)},
}


class Reports(NamedTuple):
    suite_file: Path
    tests: int
    healthy: Path
    broken: Path
    """More skips, and some failures."""
    facts: Path


def pytest_of(python: str | Path) -> list[str]:
    """As the `pytest` command: `-m pytest` would let a checkout's own package hide the installed one."""
    return [str(python), "-c", "import sys; del sys.path[0]; import pytest; sys.exit(pytest.main())"]


def write_empty_suite(folder: Path, tests: int) -> Path:
    functions = (f"def test_{number}():\n    pass\n" for number in range(tests))
    return _write_suite(folder, list(iter(lambda: "\n".join(islice(functions, 100)), "")))


def write_asserting_suite(folder: Path, tests: int) -> Path:
    body = "".join(f"    assert {{0}} + {n} >= {n}\n" for n in range(10))
    functions = (f"def test_{number}():\n{body.format(number)}" for number in range(tests))
    return _write_suite(folder, list(iter(lambda: "\n".join(islice(functions, 100)), "")))


def write_reports(folder: Path, tests: int) -> Reports:
    count = max(1, tests // _CASES_PER_FUNCTION)
    functions = (_FUNCTION.format(number=number, body=_body(number)) for number in range(count))
    files = iter(lambda: "".join(islice(functions, _FUNCTIONS_PER_FILE)), "")
    suite_file = _write_suite(folder, [_HEADER + file for file in files])
    for name, variables in (("healthy", {}), ("broken", {"BROKEN": "1"})):
        command = [*pytest_of(sys.executable), "-q", "--json-report", f"--json-report-file=../{name}.json"]
        run(command, folder / "source", os.environ | variables, TESTS_RAN)
    (folder / "facts.json").write_text(json.dumps(_FACTS))
    written = (folder / f"{name}.json" for name in ("healthy", "broken", "facts"))
    return Reports(suite_file, count * _CASES_PER_FUNCTION, *written)


def _body(number: int) -> str:
    usual = "assert dtype" if number % 100 else _FAILING
    return _BODIES.get(number % 36, usual).format(needs=_NEEDS[number % len(_NEEDS)])


def _write_suite(folder: Path, files: list[str]) -> Path:
    tests = folder / "source" / "tests"
    tests.mkdir(parents=True)
    (tests.parent / "pytest.ini").write_text("[pytest]\n")
    for number, text in enumerate(files):
        (tests / f"test_memory_resource_{number}.py").write_text(text)
    suite_file = folder / "suite.toml"
    suite_file.write_text(
        f'name = "{SUITE}"\ngpus = 0\n[source]\npath = "source"\n[pytest]\nargs = ["tests"]\nworkers = {WORKERS}\n'
    )
    return suite_file
