"""Asks a Docker engine for GPUs, and finds out which ones its containers get."""

import contextlib
import csv
import threading
from collections.abc import Sequence

from docker.errors import APIError
from docker.types import DeviceRequest

from orchestrator.backends.sighting import Sighting
from orchestrator.environments.engine import Engine
from orchestrator.environments.images import JOB_USER
from orchestrator.environments.redaction import complaint
from orchestrator.model.host import Gpu

SURVEY_LABEL = "cuda-farm.survey"

_QUERY = ["nvidia-smi", "--query-gpu=uuid,name,memory.total,driver_version", "--format=csv,noheader,nounits"]
_CAPABILITIES = [["gpu", "compute", "utility"]]
_NO_RUNTIME = "could not select device driver"
_ANSWER_SECONDS = 60


def gpu_request(uuids: Sequence[str]) -> DeviceRequest:
    return DeviceRequest(device_ids=list(uuids), capabilities=_CAPABILITIES)


def container_gpus(engine: Engine, image: str) -> Sighting:
    """NVIDIA's runtime puts nvidia-smi into any image."""
    api = engine.api
    every_gpu = DeviceRequest(count=-1, capabilities=_CAPABILITIES)
    container = api.create_container(
        image,
        entrypoint=_QUERY,
        command=[],
        user=str(JOB_USER),
        stdin_open=True,
        labels={SURVEY_LABEL: ""},
        environment={"NVIDIA_DISABLE_REQUIRE": "1"},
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
        return Sighting(no_gpu_reason=_why_none(str(error.explanation)))
    finally:
        with contextlib.suppress(APIError):
            api.remove_container(container, v=True, force=True)


def read_listing(text: str) -> Sighting:
    rows = [row for row in csv.reader(text.splitlines(), skipinitialspace=True) if len(row) == 4]
    rows = [row for row in rows if row[0].startswith("GPU-")]
    if not rows:
        return Sighting(no_gpu_reason=_why_none(text or "nvidia-smi gave no answer"))
    # An integrated GPU has no memory of its own, and reports [N/A].
    gpus = (Gpu(uuid=uuid, name=name, memory_mib=int(mib) if mib.isdecimal() else 0) for uuid, name, mib, _ in rows)
    return Sighting(tuple(gpus), rows[0][3])


def _why_none(said: str) -> str:
    if _NO_RUNTIME in said:
        return "Docker has no GPU runtime; install the NVIDIA Container Toolkit, or use --no-gpu"
    return f"a container gets no GPU ({complaint(said)}); check the driver with nvidia-smi, or use --no-gpu"
