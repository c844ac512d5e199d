"""Asks a Docker engine for GPUs, and finds out which ones its containers get."""

import contextlib
import csv
import re
import threading
from collections.abc import Sequence
from xml.etree import ElementTree

from docker.errors import APIError
from docker.types import DeviceRequest

from orchestrator.backends.protocol import ANY_DRIVER, GpuSurvey, no_instances, prohibited
from orchestrator.environments.images.client import DockerClient
from orchestrator.environments.images.layers import JOB_USER
from orchestrator.environments.tools import complaint
from orchestrator.model.errors import Diagnosis
from orchestrator.model.hosts import Gpu

SURVEY_LABEL = "cuda-farm.survey"
# nvidia-smi refuses a whole query for one field that it doesn't know, so the newer ones stand last and are dropped in
# turn. No query lists MIG instances: -L has their UUIDs and profiles, and the XML report their memory.
SURVEY_SCRIPT = """\
for more in ,compute_mode,mig.mode.current,compute_cap ,compute_mode,mig.mode.current ,compute_mode ""; do
    out=$(nvidia-smi --query-gpu=uuid,name,memory.total,driver_version$more --format=csv,noheader,nounits 2>&1) && break
done
printf '%s\\n' "$out"
case $out in *", Enabled"*) nvidia-smi -L; nvidia-smi -q -x;; esac
"""

_CAPABILITIES = [["gpu", "compute", "utility"]]
_NO_RUNTIME = "could not select device driver"
_NO_CDI = ("failed to discover GPU vendor from CDI", "unresolvable CDI devices")
_PARENT_OR_INSTANCE = re.compile(r"^(?:GPU \d+: .*| +MIG (\S+) +Device +(\d+):) \(UUID: (\S+)\)", re.MULTILINE)
_ANSWER_SECONDS = 60


def gpu_request(uuids: Sequence[str]) -> DeviceRequest:
    return DeviceRequest(device_ids=list(uuids), capabilities=_CAPABILITIES)


def container_gpus(engine: DockerClient, image: str) -> GpuSurvey:
    """NVIDIA's runtime puts nvidia-smi into any image."""
    api = engine.api
    every_gpu = DeviceRequest(count=-1, capabilities=_CAPABILITIES)
    container = api.create_container(
        image,
        entrypoint=["/bin/sh", "-c", SURVEY_SCRIPT],
        command=[],
        user=str(JOB_USER),
        stdin_open=True,
        labels={SURVEY_LABEL: ""},
        environment=ANY_DRIVER,
        use_config_proxy=False,
        host_config=api.create_host_config(device_requests=[every_gpu], network_mode="none", auto_remove=True),
    )["Id"]
    try:
        with contextlib.closing(engine.attach(container)) as line:
            api.start(container)
            # nvidia-smi hangs on a GPU that does.
            alarm = threading.Timer(_ANSWER_SECONDS, line.close)
            alarm.daemon = True
            alarm.start()
            listing = b"".join(line.output())
            alarm.cancel()
            return read_listing(listing.decode(errors="replace"))
    except APIError as error:
        return GpuSurvey(no_gpu_reason=why_none(str(error.explanation)))
    finally:
        with contextlib.suppress(APIError):
            api.remove_container(container, v=True, force=True)


def read_listing(text: str) -> GpuSurvey:
    """Reads what `SURVEY_SCRIPT` prints."""
    rows = [row for row in csv.reader(text.splitlines(), skipinitialspace=True) if len(row) >= 4]
    rows = [row for row in rows if row[0].startswith("GPU-")]
    if not rows:
        return GpuSurvey(no_gpu_reason=why_none(text or "nvidia-smi gave no answer"))
    gpus: list[Gpu] = []
    reason = None
    for row in rows:
        uuid, name, memory, _, compute_mode, mig_mode, capability, *_ = *row, "", "", ""
        whole = Gpu(
            uuid=uuid,
            name=name,
            memory_mib=_mib(memory),
            compute_capability=capability if re.fullmatch(r"\d+\.\d+", capability) else None,
            exclusive=compute_mode == "Exclusive_Process",
        )
        if compute_mode == "Prohibited":
            reason = prohibited(name)
        elif mig_mode == "Enabled":
            gpus += _instances(whole, text)
            reason = no_instances(name)
        else:
            gpus.append(whole)
    return GpuSurvey(tuple(gpus), rows[0][3], None if gpus else reason)


def why_none(said: str) -> str:
    if _NO_RUNTIME in said:
        return Diagnosis.of("Docker has no GPU runtime", "install the NVIDIA Container Toolkit, or use --no-gpu")
    if any(words in said for words in _NO_CDI):
        return Diagnosis.of(
            "Docker has no GPU runtime (it finds no CDI specification of a GPU)",
            "install the NVIDIA Container Toolkit"
            " and restart Docker, run `nvidia-ctk cdi generate` if it is installed, or use --no-gpu",
        )
    return Diagnosis.of(
        f"a container gets no GPU ({complaint(said)})", "check the driver with nvidia-smi, or use --no-gpu"
    )


def _instances(whole: Gpu, text: str) -> list[Gpu]:
    """Named as NVML and CUDA name them, so that one has the same history under every backend."""
    memory = _memory_of_instances(whole.uuid, text)
    instances, parent = [], None
    for profile, index, uuid in _PARENT_OR_INSTANCE.findall(text):
        if not profile:
            parent = uuid
        elif parent == whole.uuid:
            own = {"uuid": uuid, "name": f"{whole.name} MIG {profile}", "memory_mib": memory.get(index, 0)}
            instances.append(whole.model_copy(update=own))
    return instances


def _memory_of_instances(uuid: str, text: str) -> dict[str, int]:
    if not (report := re.search("<nvidia_smi_log>.*</nvidia_smi_log>", text, re.DOTALL)):
        return {}
    try:
        gpus = ElementTree.fromstring(report[0]).findall("gpu")
    except ElementTree.ParseError:
        return {}
    devices = [it for gpu in gpus if gpu.findtext("uuid") == uuid for it in gpu.findall("mig_devices/mig_device")]
    return {it.findtext("index", ""): _mib(it.findtext("fb_memory_usage/total", "")) for it in devices}


def _mib(text: str) -> int:
    """An integrated GPU has no memory of its own, and reports [N/A]."""
    number = text.removesuffix(" MiB")
    return int(number) if number.isdecimal() else 0
