"""The probe, poisoned workers and lost GPUs, against a stand-in for the driver."""

import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from orchestrator.payload.staging import probe
from tests.support.engines import require
from tests.support.payload import outcomes, results, run_job

HEADER = """
import ctypes, os, pytest
cuda = ctypes.CDLL("libcuda.so.1")
context = ctypes.c_void_p()
if cuda.cuInit(0) == 0:
    cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
def launch():
    cuda.cuCtxPushCurrent_v2(context)
    status = cuda.cuStreamQuery(None)
    cuda.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))
    return status
def healthy():
    current = ctypes.c_void_p()
    cuda.cuCtxGetCurrent(ctypes.byref(current))
    assert (launch(), cuda.fakeRetained(), current.value) == (0, 1, None)
def lose(): open(os.environ["FAKE_GPU_LOST"], "w").close()
"""


@pytest.fixture(scope="module")
def driver_folder(tmp_path_factory):
    require(shutil.which("gcc"), "gcc")
    folder = tmp_path_factory.mktemp("driver")
    source = Path(__file__).parents[1] / "support/fake_libcuda.c"
    subprocess.run(
        ["gcc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", folder / "libcuda.so.1", source], check=True
    )
    return folder


@pytest.fixture
def gpu(driver_folder, tmp_path):
    return {"LD_LIBRARY_PATH": str(driver_folder), "FAKE_GPU_LOST": str(tmp_path / "lost")}


def test_the_probe_sees_usable_gpus_and_listed_variables_only(gpu, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for name, value in {**gpu, "CUDA_HOME": "/opt/odd", "TOKEN": "secret-value"}.items():
        monkeypatch.setenv(name, value)
    facts = probe()
    [found] = facts["gpus"]
    assert (found["name"], found["compute_capability"], found["memory_mib"]) == ("Fake GPU", "8.9", 8192)
    assert found["uuid"] == "GPU-abababab-abab-abab-abab-abababababab"
    assert found["attributes"]["managed_memory"] == 1
    assert "multicast_supported" not in found["attributes"]
    assert (facts["format"], facts["python"], facts["driver_cuda"]) == (1, platform.python_version(), "13.1")
    assert facts["wsl"] == ("microsoft" in platform.release().lower())
    assert facts["packages"]["pytest"] == pytest.__version__
    assert facts["env"]["CUDA_HOME"] == "/opt/odd"
    assert "secret-value" not in str(facts)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert probe()["gpus"] == []


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.long
def test_a_fault_costs_one_test(tmp_path, gpu, workers):
    source = """
def test_before(): healthy()
def test_fault(): cuda.cuCtxPushCurrent_v2(context); cuda.fakeFault(); healthy()
def test_between(): healthy()
def test_hidden_fault(): cuda.fakeFault(); pytest.skip("unsupported")
def test_unnoticed_fault(): cuda.fakeFault()
@pytest.mark.xfail
def test_expected_fault(): cuda.fakeFault(); raise OSError("CUDA_ERROR_ILLEGAL_ADDRESS")
def test_after(): healthy()
"""
    journal = run_job(tmp_path, {"test_a.py": HEADER + source}, workers=workers, gpus=1, variables=gpu)
    assert list(outcomes(journal).values()) == ["passed", "failed", "passed", "failed", "failed", "xfailed", "passed"]
    for name in ("test_fault", "test_hidden_fault", "test_unnoticed_fault"):
        assert results(journal)[name].reason.endswith("Left its process with CUDA_ERROR_ILLEGAL_ADDRESS")
    assert journal.account.problems == []
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in journal.log


WAIT_FOR_PROBE = """
def test_before():
    import time
    while b'"gpus"' not in open("../journal.jsonl", "rb").read(): time.sleep(0.05)
"""


def test_a_lost_gpu_is_not_a_wall_of_skips(tmp_path, gpu):
    source = """
def test_true_failure(): assert 0
@pytest.mark.parametrize("n", range(3))
def test_after(n):
    lose()
    if launch(): pytest.skip("no GPU")
"""
    journal = run_job(tmp_path, {"test_a.py": HEADER + WAIT_FOR_PROBE + source}, workers=1, gpus=1, variables=gpu)
    assert list(outcomes(journal).values()) == ["passed", "failed", "not-run", "not-run", "not-run"]
    assert "GPU was lost" in journal.account.problems[0]


def test_a_loss_that_no_worker_notices_voids_the_skips(tmp_path, gpu):
    source = "def test_after():\n import os, pytest; open(os.environ['FAKE_GPU_LOST'], 'w').close(); pytest.skip('no')"
    journal = run_job(tmp_path, {"test_a.py": WAIT_FOR_PROBE + source}, gpus=1, variables=gpu)
    assert outcomes(journal) == {"test_before": "passed", "test_after": "not-run"}
    assert results(journal)["test_after"].reason is None
    assert "GPU was lost" in journal.account.problems[0]


def test_a_worker_that_starts_after_the_loss_leaves_no_skips(tmp_path, gpu):
    early = """
def test_loss():
    import time
    lose()
    while b'"skipped"' not in open("../journal.jsonl", "rb").read(): time.sleep(0.05)
    assert not launch()
"""
    late = "import os, time\nwhile not os.path.exists(os.environ['FAKE_GPU_LOST']): time.sleep(0.05)" + HEADER
    late += "def test_late():\n if not context: pytest.skip('no GPU')"
    journal = run_job(
        tmp_path,
        {"test_early.py": HEADER + WAIT_FOR_PROBE + early, "test_late.py": late},
        workers=2,
        gpus=1,
        variables=gpu,
        split_collection=True,
        durations={"test_early.py::test_before": 1, "test_late.py::test_late": 1},
    )
    assert outcomes(journal) == {"test_before": "passed", "test_loss": "not-run", "test_late": "not-run"}
    assert "GPU was lost" in journal.account.problems[0]
