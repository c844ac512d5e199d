"""What a look at a host's GPUs found."""

import re
from typing import NamedTuple

from orchestrator.model.host import Gpu

PROHIBITED = "{} is in prohibited compute mode; run `nvidia-smi -c DEFAULT` as root, or use --no-gpu"
NO_INSTANCES = "{} is in MIG mode and shows no instance; create one with `nvidia-smi mig -cgi`, or use --no-gpu"


class Sighting(NamedTuple):
    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    no_gpu_reason: str | None = None
    labels: tuple[str, ...] = ()

    def under(self, kernel_release: str) -> "Sighting":
        """WSL has this one label: a driver mode seen from there is Windows's, and not what a job asks for by it."""
        return self._replace(labels=("wsl",)) if re.search("microsoft|wsl", kernel_release, re.IGNORECASE) else self
