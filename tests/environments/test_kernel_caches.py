"""The kept kernel caches: what is taken in, and what is given out."""

import io
import os
import time
from zipfile import ZipFile

import pytest

from orchestrator.environments import kernels
from orchestrator.environments.kernels import LIFE_SECONDS, KernelCache, remove_surplus

CUPY = ".cupy/kernel_cache"


def send(cache, job, *names, warm_from=None, stamp="", age=0):
    with ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.comment = stamp.encode()
        for name in names:
            archive.writestr(name, "kernel")
    cache.receive(job, warm_from, [packed.getvalue()])
    for file in cache.folder.glob("*.sent"):
        os.utime(file, (time.time() - age,) * 2)
    cache.publish(job, job, afresh=False)


def held(cache, target):
    return cache.unpack(target) and sorted(path.name for path in target.rglob("*") if path.is_file())


@pytest.fixture
def cache(tmp_path):
    cache = KernelCache.of(tmp_path, "key")
    send(cache, 1, f"{CUPY}/a")
    return cache


def test_a_warm_job_adds_only_to_the_cache_that_it_had(cache, tmp_path, monkeypatch):
    monkeypatch.setattr(kernels, "MOST_FILES", 3)
    send(cache, 2, f"{CUPY}/b", warm_from=1)
    send(cache, 3, f"{CUPY}/of-a-replaced-cache", warm_from=9)
    send(cache, 4, f"{CUPY}/of-another-driver", warm_from=1, stamp="other")
    send(cache, 5, f"{CUPY}/too", f"{CUPY}/many", warm_from=1)
    assert held(cache, tmp_path / "job") == ["a", "b"]
    assert len(list(cache.folder.iterdir())) == 3


@pytest.mark.parametrize("name", [".bashrc", f"{CUPY}/../../.bashrc", f"/{CUPY}/b", f"{CUPY}2/b", f"{CUPY}/..\\b"])
def test_nothing_outside_the_caches_is_taken(cache, tmp_path, name):
    send(cache, 2, f"{CUPY}/c", name, warm_from=1)
    assert held(cache, tmp_path / "job") == ["a"]


@pytest.mark.parametrize(("file", "sound", "damaged"), [("*.zip", b"akernel", b"akennel"), ("*.json", b"{", b"")])
def test_a_damaged_cache_gives_nothing(cache, tmp_path, file, sound, damaged):
    (path,) = cache.folder.glob(file)
    path.write_bytes(path.read_bytes().replace(sound, damaged))
    assert cache.unpack(tmp_path / "job") is None
    assert not (tmp_path / "job").exists()


def test_additions_do_not_lengthen_a_cache_s_life(cache, tmp_path, monkeypatch):
    send(cache, 2, f"{CUPY}/b", age=LIFE_SECONDS - 1000)
    send(cache, 3, f"{CUPY}/c", warm_from=2)
    assert held(cache, tmp_path / "job") == ["b", "c"]
    monkeypatch.setattr(kernels, "LIFE_SECONDS", LIFE_SECONDS - 2000)
    assert cache.unpack(tmp_path / "later") is None


def test_the_oldest_go_when_all_are_too_large(cache, tmp_path, monkeypatch):
    os.utime(cache.folder, (time.time() - 60,) * 2)
    send(newer := KernelCache.of(tmp_path, "newer"), 2, f"{CUPY}/a")
    monkeypatch.setattr(kernels, "MOST_BYTES_IN_ALL", sum(it.stat().st_size for it in newer.folder.iterdir()))
    remove_surplus(tmp_path)
    assert (cache.folder.exists(), newer.folder.exists()) == (False, True)
