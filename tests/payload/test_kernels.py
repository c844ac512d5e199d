"""What a job does with the kernel caches that it is offered, and what it sends."""

import io
import math
import time
from zipfile import ZipFile

import pytest

from orchestrator.ingest.journal import kernel_pieces
from orchestrator.payload.kernels.offer import OFFERED_FOLDER, Offer
from orchestrator.payload.kernels.stamp import InDoubt, files_stamp, machine_stamp
from tests.support.payload import run_job, write_files

COMPILES = """
    import os, pathlib

    def test_compile():
        (cache := pathlib.Path.home() / ".nv/ComputeCache").mkdir(parents=True, exist_ok=True)
        (cache / "index").write_text("used")
        for number in range(int(os.environ["KERNELS"])):
            (cache / str(number)).write_bytes(os.urandom(40_000))
"""


def job(folder, kernels, **offer):
    """Its journal, and the names of the files that it sent."""
    write_files(folder / OFFERED_FOLDER, {".nv/ComputeCache/index": "", ".nv/ComputeCache/old": ""})
    Offer("key", run=7, journal_limit=200_000, **offer).write(folder)
    journal = run_job(folder, {"test_a.py": COMPILES}, env={"KERNELS": str(kernels), "HOME": str(folder / "home")})
    packed = b"".join(kernel_pieces(folder / "journal.jsonl"))
    assert not journal.account.problems
    return journal, [name.rpartition("/")[2] for name in ZipFile(io.BytesIO(packed)).namelist()] if packed else []


def test_a_job_that_compiled_nothing_sends_nothing(tmp_path):
    journal, sent = job(tmp_path, 0)
    assert (journal.warm_from, sent) == (7, [])


def test_only_what_is_new_is_sent_up_to_the_limit_and_none_of_it_is_stored(tmp_path):
    journal, sent = job(tmp_path, 9)
    assert (len(sent), "index" in sent, "old" in sent) == (4, True, False)
    assert (tmp_path / "journal.jsonl").stat().st_size < 200_000
    assert len(journal.events) + len(journal.log) < 20_000
    assert "6 of the 10 new files" in journal.log


def test_a_warm_job_that_missed_most_of_its_kernels_adds_none(tmp_path):
    journal, sent = job(tmp_path, 101)
    assert (journal.warm_from, sent) == (7, [])
    assert "lacked 101 files" in journal.log


@pytest.mark.parametrize("driver", [None, "580.65.06"])
def test_on_a_cluster_the_probe_must_confirm_the_machine(tmp_path, driver):
    stamp = machine_stamp({"gpus": [{"name": "L4"}], "driver": driver}, gpus=int(bool(driver)))
    journal, _ = job(tmp_path, 0, stamps_machine=True, stamp=stamp)
    assert (journal.warm_from, "caches are cold" in journal.log) == ((None, True) if driver else (7, False))


def test_a_machine_s_stamp_needs_its_model_and_driver():
    machines = [("L4", "580.65.06"), ("L4", "580.82.07"), ("H100", "580.65.06")]
    assert len({machine_stamp({"gpus": [{"name": name}], "driver": driver}, 1) for name, driver in machines}) == 3
    with pytest.raises(InDoubt):
        machine_stamp({"gpus": [{"name": "L4"}]}, 1)


def test_the_stamp_follows_packages_and_the_toolkit_but_no_by_products(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", [str(tmp_path / "site")])

    def stamp_after(*names, since=math.inf):
        write_files(tmp_path, dict.fromkeys(names, ""))
        return files_stamp(
            {"CUDA_HOME": str(tmp_path / "cuda")}, tmp_path / "job", [str(tmp_path / "site/farm")], since
        )

    first = stamp_after("site/a.py", "site/farm/farm.db")
    assert stamp_after("site/__pycache__/a.pyc", "site/farm/new") == first
    assert len({first, stamp_after("site/b.py"), stamp_after("cuda/nvvm/lib64/libnvvm.so")}) == 3
    with pytest.raises(InDoubt, match="changed while the job ran"):
        stamp_after(since=time.time() - 600)


def test_the_stamp_follows_a_toolkit_that_is_only_on_the_path(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", [])
    write_files(tmp_path, {"cuda/bin/nvcc": "", "cuda/nvvm/libdevice.bc": ""})
    (tmp_path / "cuda/bin/nvcc").chmod(0o755)
    arguments = {"PATH": str(tmp_path / "cuda/bin")}, tmp_path / "job", [], math.inf
    first = files_stamp(*arguments)
    write_files(tmp_path, {"cuda/include/cuda_fp16.h": ""})
    assert files_stamp(*arguments) != first
