"""The backends that `--backend` can name."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec

from orchestrator.backends.protocol import Backend
from orchestrator.config.hosts import HostTable
from orchestrator.config.settings import Config
from orchestrator.model.errors import BadInput

LOCAL_HOST = "local"


@dataclass(frozen=True)
class BackendKind:
    hosts: Callable[[Config], dict[str, Backend]]
    poll_seconds: float = 0.5
    """Between two calls of `poll` on one host, unless it says that an attempt has ended."""
    patience_seconds: float = 60
    """How long a host may go without answering before its jobs stop waiting for it."""


def _native(config: Config) -> dict[str, Backend]:
    from orchestrator.backends.native.backend import NativeBackend

    return {LOCAL_HOST: NativeBackend(config)}


def _docker(config: Config) -> dict[str, Backend]:
    from orchestrator.backends.docker.backend import DockerBackend

    return {host.name: DockerBackend(config, host) for host in config.settings.host or [HostTable(name=LOCAL_HOST)]}


def _slurm(config: Config) -> dict[str, Backend]:
    from orchestrator.backends.slurm.backend import SlurmBackend

    return {"slurm": SlurmBackend(config)}


def _kubernetes(config: Config) -> dict[str, Backend]:
    if not find_spec("kubernetes"):
        raise BadInput("the kubernetes backend needs its client; install it with: pip install 'cuda-farm[kubernetes]'")
    from orchestrator.backends.kubernetes.backend import KubernetesBackend

    return {"kubernetes": KubernetesBackend(config)}


# Each is imported on use: an engine's client takes longer to import than a small job takes to run.
BACKENDS = {
    "native": BackendKind(_native),
    "docker": BackendKind(_docker),
    # Journals are read this often. Slurm itself is asked only as often as its table says.
    "slurm": BackendKind(_slurm, poll_seconds=1, patience_seconds=1800),
    "kubernetes": BackendKind(_kubernetes, poll_seconds=2, patience_seconds=1800),
}
