"""`docker compose up` in a copy of the checkout, with whichever Compose is installed."""

import http.client
import json
import os
import secrets
import shutil
import ssl
import subprocess
from pathlib import Path

import pytest

from tests.support.docker_engine import docker, free_port, require_docker
from tests.support.engines import require
from tests.support.farm import eventually

pytestmark = [pytest.mark.docker, pytest.mark.indexes]

ROOT = Path(__file__).parents[3]
SWEEP = '[[sweep]]\nname = "often"\ncron = "* * * * *"\nsuites = "sample.toml"\npython = "env/bin/python"\nenv = "box"'


class Project:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        plugin = subprocess.run(["docker", "compose", "version"], capture_output=True).returncode == 0
        require(plugin or shutil.which("docker-compose"), "Docker Compose")
        self._command = [*(["docker", "compose"] if plugin else ["docker-compose"]), "-p", f"t{secrets.token_hex(4)}"]

    def compose(self, *words, check=True):
        done = subprocess.run([*self._command, *words], cwd=self.folder, capture_output=True, text=True, timeout=1500)
        assert not (check and done.returncode), done.stdout[-3000:] + done.stderr[-3000:]
        return done

    def container(self):
        return json.loads(docker("inspect", self.compose("ps", "-q").stdout.strip()))[0]

    def get(self, path, **headers):
        """None until the server answers."""
        server = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            server.request("GET", path, headers=headers)
            response = server.getresponse()
            return response.read().decode() if response.status == 200 else None
        except OSError:
            return None
        finally:
            server.close()

    def complete_runs(self):
        return [run for run in json.loads(self.get("/api/runs"))["runs"] if run["status"] == "complete"]


@pytest.fixture
def project(farm, monkeypatch):
    require_docker()
    monkeypatch.delenv("FARM_TOKEN", raising=False)
    for name in ("dashboard", "images", "orchestrator", "pytest_cuda_farm", "suites"):
        shutil.copytree(ROOT / name, farm.folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("compose.yaml", ".dockerignore", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, farm.folder)
    if trusted := ssl.get_default_verify_paths().cafile:
        shutil.copyfile(trusted, farm.folder / "ca.crt")
    farm.folder.chmod(0o755)
    made = Project(farm.folder)
    yield made
    print(made.compose("logs", check=False).stdout)
    made.compose("down", "--volumes", "--rmi", "local", check=False)


def test_up_serves_and_sweeps_and_the_data_outlives_the_container(farm, project):
    assert "FARM_TOKEN" in project.compose("config", check=False).stderr
    farm.write(".env", f"FARM_TOKEN={secrets.token_hex(16)}\nFARM_PORT={project.port}\nFARM_BUILD_NETWORK=host\n")
    project.compose("up", "--detach", "--build")
    container = project.container()
    assert container["HostConfig"]["PortBindings"]["8000/tcp"][0]["HostIp"] == "127.0.0.1"
    assert docker("exec", container["Id"], "sh", "-ec", "ssh -V; git version >&2; id -u") == "10001\n"

    # An interpreter for the jobs, made with the image's own Python, uv and certificates.
    as_caller = ["--user", str(os.getuid()), "--volume", f"{farm.folder}:/settings", "--network", "host"]
    install = "uv venv -n env && uv pip install -n -p env pytest pytest-xdist pytest-json-report"
    mirror = ["--env", f"UV_DEFAULT_INDEX={index}"] if (index := os.environ.get("PIP_INDEX_URL")) else []
    docker("run", "--rm", *as_caller, *mirror, "--env", "HOME=/tmp", container["Image"], "sh", "-c", install)
    farm.write_suite("def test_a(): pass")
    farm.write("farm.toml", SWEEP)
    eventually(lambda: project.get("/healthz"))
    run = eventually(project.complete_runs, seconds=300)[-1]
    assert (run["kind"], run["counts"]) == ("sweep", {"passed": 1})
    assert "sample" in project.get("/")
    assert project.get("/", Host="localhost") and not project.get("/", Host="rebound.example.com")
    eventually(lambda: project.container()["State"]["Health"]["Status"] == "healthy")

    project.compose("down")
    project.compose("up", "--detach")
    eventually(lambda: project.get("/healthz"))
    assert project.container()["Id"] != container["Id"]
    assert run in project.complete_runs()
