"""How the native and the Docker backend find GPUs, against stand-ins for the driver's libraries and nvidia-smi."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.backends.docker.gpus import SURVEY_SCRIPT, read_listing, why_none
from orchestrator.backends.native.gpus import Board, visible_boards
from orchestrator.backends.protocol import GpuSurvey
from orchestrator.model.hosts import Gpu
from tests.support.engines import require

SURVEY = (
    "import json, orchestrator.backends.native.gpus as it; print(json.dumps(it.local_gpus()._asdict(), default=dict))"
)
LARGE, SMALL = "NVIDIA A100 MIG 3g.20gb", "NVIDIA A100 MIG 1g.5gb"
NVIDIA_SMI = r"""#!/bin/sh
case $1 in
*"$UNKNOWN"*) echo "Field \"$UNKNOWN\" is not a valid field to query."; exit 2;;
--query-gpu=*) cut -d, -f"1-$(echo "$1" | tr , '\n' | wc -l)" <<END
GPU-a, NVIDIA H100, 81559, 580.95.05, Exclusive_Process, Disabled, 9.0
GPU-b, NVIDIA GB10, [N/A], 580.95.05, Default, [N/A], 12.1
GPU-c, NVIDIA L4, 23034, 580.95.05, Prohibited, [N/A], 8.9
GPU-d, NVIDIA A100, [Insufficient Permissions], 580.95.05, Default, Enabled, 8.0
GPU-e, NVIDIA A30, [Insufficient Permissions], 580.95.05, Default, Enabled, 8.0
END
;;
-L) cat <<END
GPU 0: NVIDIA H100 (UUID: GPU-a)
GPU 3: NVIDIA A100 (UUID: GPU-d)
  MIG 3g.20gb     Device  0: (UUID: MIG-d0)
  MIG 1g.5gb      Device  1: (UUID: MIG-d1)
GPU 4: NVIDIA A30 (UUID: GPU-e)
  MIG 1g.6gb+me   Device  0: (UUID: MIG-e0)
END
;;
-q) one() { echo "<mig_device><index>$1</index><fb_memory_usage><total>$2 MiB</total></fb_memory_usage></mig_device>"; }
cat <<END
<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">
<nvidia_smi_log>
<gpu><uuid>GPU-d</uuid><mig_devices>$(one 0 19968)$(one 1 4864)</mig_devices></gpu>
<gpu><uuid>GPU-e</uuid><mig_devices>$(one 0 5952)</mig_devices></gpu>
</nvidia_smi_log>
END
esac
"""


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    require(shutil.which("gcc"), "gcc")
    folder = tmp_path_factory.mktemp("gpus")
    source = Path(__file__).with_name("fake_gpus.c")
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", folder / "libcuda.so.1", source], check=True)
    shutil.copy(folder / "libcuda.so.1", folder / "libnvidia-ml.so.1")
    return {"LD_LIBRARY_PATH": str(folder)}


def survey(libraries, **variables):
    return json.loads(subprocess.check_output([sys.executable, "-c", SURVEY], env=libraries | variables))


def test_nvml_offers_what_a_job_can_use(libraries):
    found = survey(libraries)
    assert [
        (gpu["uuid"][:6], gpu["name"], gpu["memory_mib"], gpu["compute_capability"], gpu["exclusive"])
        for gpu in found["gpus"]
    ] == [
        ("GPU-11", "Quadro P620", 2048, "6.1", False),
        ("GPU-22", "NVIDIA H100", 81920, "9.0", True),
        ("MIG-55", LARGE, 20480, "8.0", False),
        ("MIG-66", SMALL, 5120, "8.0", False),
    ]
    assert (found["driver"], found["labels"], found["no_gpu_reason"]) == ("580.65.06", [], None)


@pytest.mark.parametrize(
    ("selection", "order", "names"),
    [
        ("0", "", ["NVIDIA H100"]),
        ("0", "PCI_BUS_ID", ["Quadro P620"]),
        ("3", "", [LARGE]),
        ("MIG-66, GPU-11", "", [SMALL, "Quadro P620"]),
        ("GPU-44,MIG-55", "", [LARGE, SMALL]),
    ],
)
def test_cuda_visible_devices_means_what_it_means_to_cuda(libraries, selection, order, names):
    found = survey(libraries, CUDA_VISIBLE_DEVICES=selection, CUDA_DEVICE_ORDER=order)
    assert [gpu["name"] for gpu in found["gpus"]] == names


@pytest.mark.parametrize(("selection", "words"), [("2", "L4 is in prohibited"), ("7", "CUDA_VISIBLE_DEVICES hides")])
def test_a_selection_that_leaves_no_gpu_says_why(libraries, selection, words):
    found = survey(libraries, CUDA_VISIBLE_DEVICES=selection)
    assert not found["gpus"] and words in found["no_gpu_reason"]


@pytest.mark.parametrize(
    ("selection", "indices"),
    [("", []), ("-1", []), ("2, 0", [2, 0]), ("1,7,0", [1]), ("1,1", [1]), ("GPU-b", [2]), ("GPU-aa", [])],
)
def test_like_gpus_are_selected_without_cuda(selection, indices):
    uuids = ("GPU-aa1", "GPU-aa2", "GPU-b")
    boards = [Board(uuid, "H100", (Gpu(uuid=uuid, name="H100", memory_mib=1),)) for uuid in uuids]
    assert visible_boards(boards, {"CUDA_VISIBLE_DEVICES": selection}) == [boards[index] for index in indices]


@pytest.mark.parametrize(("selection", "labels"), [("GPU-11", ["wddm"]), ("GPU-22", ["tcc"]), ("GPU-11,GPU-22", [])])
def test_a_driver_mode_is_a_label_where_all_gpus_have_it(libraries, selection, labels):
    assert survey(libraries, FAKE_WINDOWS="1", CUDA_VISIBLE_DEVICES=selection)["labels"] == labels


def test_wsl_is_known_by_its_kernel():
    assert GpuSurvey().under("5.15.167.4-microsoft-standard-WSL2").labels == ("wsl",)
    assert GpuSurvey().under("6.8.0-1021-azure").labels == ()


def test_a_job_on_a_mig_instance_finds_the_instance_that_it_leased(farm, libraries):
    farm.variables |= libraries
    farm.variables.pop("CUDA_VISIBLE_DEVICES", None)
    farm.write_suite("def test_it(): pass")
    farm.write("sample.toml", (farm.folder / "sample.toml").read_text().replace("gpus = 0", "gpus = 1"))
    farm.run_sample("--gpu", "1g.5gb")
    job = farm.only_job()
    (gpu,) = job["facts"]["gpus"]
    assert (gpu["name"], gpu["memory_mib"], gpu["uuid"][:6]) == (SMALL, 5120, "MIG-66")
    assert job["attempts"][0]["gpus"] == [gpu["uuid"]]


def ask_nvidia_smi(folder, unknown):
    (folder / "nvidia-smi").write_text(NVIDIA_SMI)
    (folder / "nvidia-smi").chmod(0o755)
    variables = {"PATH": f"{folder}{os.pathsep}{os.defpath}", "UNKNOWN": unknown}
    return read_listing(subprocess.check_output(["sh", "-c", SURVEY_SCRIPT], env=variables, text=True))


def test_nvidia_smi_offers_what_a_job_can_use(tmp_path):
    found = ask_nvidia_smi(tmp_path, unknown="nothing")
    assert [(gpu.uuid, gpu.name, gpu.memory_mib, gpu.compute_capability, gpu.exclusive) for gpu in found.gpus] == [
        ("GPU-a", "NVIDIA H100", 81559, "9.0", True),
        ("GPU-b", "NVIDIA GB10", 0, "12.1", False),
        ("MIG-d0", LARGE, 19968, "8.0", False),
        ("MIG-d1", SMALL, 4864, "8.0", False),
        ("MIG-e0", "NVIDIA A30 MIG 1g.6gb+me", 5952, "8.0", False),
    ]
    assert (found.driver, found.no_gpu_reason) == ("580.95.05", None)


@pytest.mark.parametrize(("unknown", "count"), [("compute_cap", 5), ("mig.mode", 4), ("compute_mode", 5)])
def test_an_old_nvidia_smi_costs_only_what_it_cannot_tell(tmp_path, unknown, count):
    gpus = ask_nvidia_smi(tmp_path, unknown).gpus
    assert (len(gpus), gpus[0].compute_capability, gpus[0].exclusive) == (count, None, unknown != "compute_mode")


@pytest.mark.parametrize(
    ("listing", "words"),
    [
        ("Failed to initialize NVML: Unknown Error", "Failed to initialize NVML"),
        ("GPU-a, NVIDIA L4, 1, 580.1, Prohibited, [N/A], 8.9", "prohibited"),
        ("GPU-a, NVIDIA A30, 1, 580.1, Default, Enabled, 8.0", "shows no instance"),
    ],
)
def test_a_listing_without_a_usable_gpu_says_why(listing, words):
    found = read_listing(listing)
    assert not found.gpus and words in found.no_gpu_reason


@pytest.mark.parametrize(
    "said",
    [
        'could not select device driver "" with capabilities: [[gpu]]',
        "failed to discover GPU vendor from CDI: no known GPU vendor found",
    ],
)
def test_a_missing_toolkit_is_not_laid_to_the_driver(said):
    assert "install the NVIDIA Container Toolkit" in why_none(said) and "driver" not in why_none(said)
