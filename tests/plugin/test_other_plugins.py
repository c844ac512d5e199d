"""Recording changes no outcome beside widely used plugins, on the oldest pytest and on the newest."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

import pytest_cuda_farm
from orchestrator.ingest.reports import read_reports
from pytest_cuda_farm.journal import FORCED_PASS
from tests.support.payload import results, write_files

pytestmark = pytest.mark.indexes

PLUGINS = [
    *("anyio", "django", "flaky", "freezegun", "hypothesis", "pyfakefs", "syrupy", "typeguard"),
    *("pytest-asyncio", "pytest-benchmark", "pytest-check", "pytest-cov", "pytest-django", "pytest-env"),
    *("pytest-forked", "pytest-html", "pytest-json-report", "pytest-metadata", "pytest-mock", "pytest-order"),
    *("pytest-randomly", "pytest-repeat", "pytest-rerunfailures", "pytest-timeout", "pytest-xdist"),
]
PYTESTS = {"oldest": ["pytest==8.0.0", "pytest-subtests"], "newest": ["pytest"]}
SUITE = {
    "pytest.ini": """
        [pytest]
        env = FROM_INI=yes
        DJANGO_SETTINGS_MODULE = settings
        pythonpath = .
    """,
    "settings.py": "SECRET_KEY = 'x'",
    "conftest.py": """
        import json, os, pytest
        seen = []
        def pytest_runtest_logreport(report):
            seen.append([report.nodeid, report.when, report.outcome, hasattr(report, "wasxfail")])
        def pytest_unconfigure(config):
            if not hasattr(config, "workerinput"):
                with open("seen.json", "w") as file: json.dump(sorted(seen), file)
        @pytest.fixture
        def anyio_backend(): return "asyncio"
    """,
    "testing_helpers.py": '''
        def half(n: int) -> int:
            """
            >>> half(4)
            2
            """
            assert n
            return n // 2
        def wrong():
            """
            >>> 1
            2
            """
    ''',
    "test_typed.py": """
        def double(n: int) -> int:
            assert n
            return n * 2
        def test_typed(): assert double(1) == 2
        def test_fails_by_type(): double("a")
    """,
    "test_debugged.py": """
        def test_stepped():
            value = 41
            if value: assert value
            assert value + 1 == 42
        def test_fails_into_pdb():
            value = 7
            assert value == 8
    """,
    "test_plugins.py": """
        import asyncio, datetime, os, time, unittest
        import anyio, pytest
        from freezegun import freeze_time
        from hypothesis import given, settings, strategies
        from typeguard import TypeCheckError, typechecked

        @pytest.mark.asyncio
        async def test_asyncio(): assert await asyncio.sleep(0, 1)
        @pytest.mark.asyncio
        async def test_fails_in_asyncio(): assert await asyncio.sleep(0)
        @pytest.mark.anyio
        async def test_anyio():
            with pytest.raises(TimeoutError), anyio.fail_after(0): await anyio.sleep(9)

        few = settings(max_examples=5, database=None, deadline=None, derandomize=True)
        @few
        @given(strategies.integers())
        def test_hypothesis(n): assert n == n
        @few
        @given(strategies.booleans())
        def test_fails_in_hypothesis(b): assert b

        def test_typeguard():
            @typechecked
            def one(n: int) -> int:
                assert n
                return n
            with pytest.raises(TypeCheckError): one("a")

        @pytest.mark.forked
        def test_forked(): assert os.getpid()
        @pytest.mark.forked
        def test_fails_forked(): assert not os.getpid()
        @pytest.mark.forked
        def test_dies_forked(): os.kill(os.getpid(), 9)

        def test_fake_files(fs):
            fs.create_file("/a/b", contents="c")
            try: open(__file__)
            except OSError: assert os.listdir("/a") == ["b"]
            else: assert 0
        def test_fails_with_fake_files(fs): assert os.path.exists(__file__)
        def test_skips_with_fake_files(fs): pytest.skip("no")

        @freeze_time("2020-01-01")
        def test_frozen(): assert datetime.date.today().year == 2020
        @pytest.fixture
        def ticking():
            with freeze_time("2020-01-01", auto_tick_seconds=1): yield
        def test_fails_frozen(ticking): assert time.time() < 0

        def test_mock(mocker):
            called = mocker.patch("os.getcwd", return_value="x")
            os.getcwd()
            called.assert_called_once_with()
        @pytest.mark.order(1)
        def test_mock_counts_no_call_of_the_recorder(mocker):
            spies = [mocker.patch(name) for name in ("os.getpid", "sysconfig.get_path", "tempfile.gettempdir")]
            try: open("/no/such/file")
            except OSError: pass
            counts = [spy.call_count for spy in spies]
            mocker.stopall()
            assert counts == [0, 0, 0]
        def test_fails_with_mock(mocker):
            mocker.patch("json.dumps", side_effect=OSError)
            mocker.Mock().assert_called()

        @pytest.mark.flaky(reruns=1)
        def test_rerun(tries=[]):
            tries.append(1)
            assert len(tries) > 1
        def test_django(settings, rf): assert (settings.SECRET_KEY, rf.get("/a").path) == ("x", "/a")
        def test_env(): assert os.environ["FROM_INI"] == "yes"
        def test_metadata(metadata): assert "Python" in metadata
        def test_json_metadata(json_metadata): json_metadata["a"] = 1
        def test_html(extras): assert extras == []
        def test_benchmark(benchmark): assert benchmark.pedantic(abs, (-1,), rounds=1) == 1
        def test_fails_without_snapshot(snapshot): assert snapshot == 1
        def test_fails_softly(check): check.equal(1, 2)
        @pytest.mark.repeat(2)
        def test_repeat(): assert 1
        @pytest.mark.order(0)
        def test_order(request): assert request.session.items[0] is request.node
        @pytest.mark.timeout(0.5, func_only=True)
        def test_times_out(): time.sleep(60)
        def test_fails_with_stop_iteration(): next(iter(()))
        @pytest.mark.xfail
        def test_xfails(): assert 0

        def test_subtests(subtests):
            with subtests.test(n=1): pytest.skip("one")
            with subtests.test(n=2): assert 1
        class TestCase(unittest.TestCase):
            def test_subtests(self):
                for n in (1, 2):
                    with self.subTest(n=n):
                        if n == 1: self.skipTest("one")
            def test_fails_in_a_subtest(self):
                with self.subTest(n=1): self.fail()
            @unittest.expectedFailure
            def test_xfails(self): self.fail()
    """,
    "test_flaky.py": """
        from flaky import flaky
        @flaky
        def test_second_try(tries=[]):
            tries.append(1)
            assert len(tries) > 1
    """,
}
MAIN = ["test_plugins.py", "testing_helpers.py", "--doctest-modules", "-p", "no:flaky"]
REPORTS = ["--cov=.", "--cov-branch", "--cov-report=json", "--json-report", "--html=report.html"]
DEBUGGED = ["test_debugged.py", "test_flaky.py", "test_typed.py", "--typeguard-packages=test_typed"]
BY_START = {"fails": "failed", "dies": "crashed", "skips": "skipped", "xfails": "xfailed", "times": "timeout"}


@pytest.fixture(scope="module", params=PYTESTS)
def python(request, tmp_path_factory):
    """The oldest pytest runs on the oldest Python, where the machine has it."""
    folder, uv = tmp_path_factory.mktemp("venv"), find_uv_bin()
    pyenv = sorted(Path.home().glob(".pyenv/versions/3.10*/bin/python"))
    base = pyenv[0] if pyenv and request.param == "oldest" else sys.executable
    subprocess.run([uv, "venv", "--quiet", "--python", base, folder], check=True)
    packages = [*PYTESTS[request.param], *PLUGINS]
    subprocess.run([uv, "pip", "install", "--quiet", "--python", folder / "bin/python", *packages], check=True)
    (site,) = folder.glob("lib/*/site-packages")
    shutil.copytree(Path(pytest_cuda_farm.__file__).parent, site / "pytest_cuda_farm")
    return folder / "bin/python"


def run(python, folder, args, typed=""):
    write_files(folder, SUITE)
    dropped = ("PYTEST_", "COV", "PYTHONDONTWRITEBYTECODE")
    env = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    command = [python, "-m", "pytest", "-p", "no:cacheprovider", "--tb=short", *args]
    done = subprocess.run(command, cwd=folder, env=env, input=typed, capture_output=True, text=True, timeout=300)
    assert (done.returncode, (folder / "seen.json").exists()) == (1, True), done.stdout + done.stderr
    return json.loads((folder / "seen.json").read_text()), done.stdout


def with_and_without(python, folder, args, typed=""):
    plain, plain_output = run(python, folder / "plain", args, typed)
    recorded, output = run(python, folder / "recorded", [*args, "-p", "pytest_cuda_farm"], typed)
    assert recorded == plain, output
    found = results(read_reports(folder / "recorded/farm-report.jsonl"))
    named = {name: name.rpartition("test_")[2].partition("_")[0] for name in found if "test_" in name}
    # Where pytest-forked's children die even without the recorder, the report has to say just that.
    named |= {test.partition("::")[2]: "dies" for test, phase, _, _ in plain if phase == "???"}
    assert {name: found[name].outcome for name in named} == {
        name: BY_START.get(start, "passed") for name, start in named.items()
    }, output
    assert not [it for it in found.values() if FORCED_PASS in (it.reason or "")]
    return found, plain_output, output


def test_plugins(python, tmp_path, request):
    workers = "-n1" if "newest" in request.node.name else "-n0"
    found, _, _ = with_and_without(python, tmp_path, [*MAIN, *REPORTS, "--randomly-seed=1", workers])
    assert [found[f"testing_helpers.{name}"].outcome for name in ("half", "wrong")] == ["passed", "failed"]
    assert all(found[name].work.checks for name in ("test_asyncio", "test_anyio", "test_hypothesis"))
    for name in ("test_subtests", "TestCase::test_subtests"):
        assert (found[name].work.subtests.ran, found[name].work.subtests.skipped) == (1, 1)
    plain, recorded = (json.loads((tmp_path / it / "coverage.json").read_text()) for it in ("plain", "recorded"))
    assert recorded["files"] == plain["files"]


def test_debugger_and_import_hooks(python, tmp_path):
    args = [*DEBUGGED, "-p", "no:randomly", "-p", "no:rerunfailures", "--trace", "--pdb"]
    _, *outputs = with_and_without(python, tmp_path, args, typed="n\nn\nn\nc\nc\np value * 6\n" + "c\n" * 9)
    plain, recorded = ([line for line in it.splitlines() if line.startswith(("->", "(Pdb) 4"))] for it in outputs)
    assert recorded == plain
    assert "(Pdb) 42" in recorded
