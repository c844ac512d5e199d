import pytest

from orchestrator.environments.toolkit.verification import broken_promises
from tests.support.docker_engine import spec_for


def facts(route, version="13.0", path="/somewhere/libnvrtc.so", **others):
    nvrtc = {"version": version, "found_via": route, "path": path}
    return {"gpus": [], "libraries": {"nvrtc": nvrtc, "cublas": {"found_via": "site-packages"}, "nvvm": None}, **others}


def with_the_machines_nvfatbin(version):
    seen = facts("conda", version)
    seen["libraries"]["nvfatbin"] = {"found_via": "system-search"}
    return seen


@pytest.mark.parametrize(
    ("spec", "seen"),
    [
        (spec_for("wheel"), facts("site-packages", packages={"nvidia-cuda-nvrtc": "13.0.88"})),
        (spec_for("conda", "13.0"), facts("conda", packages={"nvidia-ml-py": "13", "cuda-toolkit": "13"})),
        (spec_for("conda", "13.0.2"), facts("conda")),
        (spec_for("conda", "12.2"), with_the_machines_nvfatbin("12.2")),
        (spec_for("system"), facts("system-search")),
        (spec_for("system"), facts("CUDA_PATH", path="/usr/local/cuda-13.0/lib64/libnvrtc.so")),
        (spec_for("custom", gpus=1), facts("CUDA_PATH", gpus=[{}])),
        (spec_for(None, None, interpreter="/bin/python"), {}),
    ],
)
def test_facts_that_prove_the_job(spec, seen):
    assert broken_promises(spec, seen) == []


@pytest.mark.parametrize(
    ("spec", "seen", "words"),
    [
        (spec_for("conda"), facts("site-packages"), "nvrtc via site-packages"),
        (spec_for("conda"), facts("conda", packages={"nvidia-nvjitlink-cu12": "12"}), "nvidia-nvjitlink-cu12"),
        (spec_for("custom"), facts("system-search"), "system-search"),
        (spec_for("system"), facts("CUDA_PATH"), "CUDA_PATH"),
        (spec_for("wheel"), facts("site-packages", "12.9"), "NVRTC 12.9"),
        (spec_for("wheel", "13.1"), facts("site-packages", "13.10"), "NVRTC 13.10"),
        (spec_for("wheel", "13.1.1"), facts("site-packages"), "NVRTC 13.0"),
        (spec_for("conda", "12.4"), with_the_machines_nvfatbin("12.4"), "nvfatbin via system-search"),
        (spec_for("wheel"), {}, "no NVRTC"),
        (spec_for("wheel", gpus=2), facts("site-packages", gpus=[{}]), "2 GPUs but the probe saw 1"),
        (spec_for(None, None, interpreter="/bin/python", gpus=1), {}, "saw none"),
        (spec_for("wheel", gpus=1), facts("site-packages", gpus=[{}], simulator=True), "simulator"),
    ],
)
def test_facts_that_do_not(spec, seen, words):
    (problem,) = broken_promises(spec, seen)
    assert words in problem
