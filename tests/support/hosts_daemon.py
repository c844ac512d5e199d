"""A Docker daemon in namespaces of its own, which believes that it has NVIDIA's runtime."""

import os
import shutil
import subprocess

import docker
import psutil
from docker.errors import DockerException

from tests.support.engines import require
from tests.support.farm import eventually

# With its own network it can't touch the machine's bridges or firewall, and with its own /run it starts its own
# containerd. The shell stays, to reap orphans.
NAMESPACES = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
IN_NAMESPACES = 'mount -t tmpfs tmpfs /run && { dockerd "$@" & wait; }'


class Daemon:
    def __init__(self, name, folder):
        require(os.getuid() == 0 and shutil.which("dockerd") and shutil.which("unshare"), "root, dockerd and unshare")
        self.name, self.folder, self.socket = name, folder, folder / "docker.sock"
        self.url = f"unix://{self.socket}"
        self._process = None
        (folder / "bin").mkdir(parents=True)
        (folder / "daemon.json").write_text("{}")
        # Docker accepts a request for GPUs once it finds a program of this name.
        hook = folder / "bin" / "nvidia-container-runtime-hook"
        hook.write_text("#!/bin/sh\n")
        hook.chmod(0o755)

    def start(self):
        if self._process:
            return
        options = [
            f"--config-file={self.folder}/daemon.json",
            f"--data-root={self.folder}/data",
            f"--host={self.url}",
            *("--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false"),
        ]
        variables = os.environ | {"PATH": f"{self.folder}/bin:{os.environ['PATH']}"}
        with (self.folder / "log").open("a") as log:
            self._process = subprocess.Popen(
                [*NAMESPACES, "sh", "-c", IN_NAMESPACES, "sh", *options], env=variables, stdout=log, stderr=log
            )
        self.api = eventually(self._client)

    def _client(self):
        assert self._process.poll() is None, (self.folder / "log").read_text()
        try:
            return docker.APIClient(self.url, version="auto")
        except DockerException:
            return None

    def stop(self):
        if not self._process:
            return
        self.api.close()
        (shell,) = psutil.Process(self._process.pid).children()
        next(child for child in shell.children() if child.name() == "dockerd").terminate()
        try:
            self._process.wait(120)
        finally:
            self._process.kill()
            self._process = None

    def close(self):
        self.stop()
        shutil.rmtree(self.folder)

    def docker(self, *words, **options):
        return subprocess.run(["docker", "--host", self.url, *words], check=True, capture_output=True, **options)

    def containers(self):
        return self.api.containers(all=True)

    def running_attempts(self):
        return [container["Id"] for container in self.api.containers(filters={"label": "cuda-farm.attempt"})]

    def gpus_requested(self, container):
        requests = self.api.inspect_container(container)["HostConfig"]["DeviceRequests"] or []
        return [gpu for request in requests for gpu in request["DeviceIDs"]]
