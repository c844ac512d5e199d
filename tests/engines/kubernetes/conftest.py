import contextlib
import sqlite3
import textwrap

import pytest

from tests.support.docker_engine import shared_cache  # noqa: F401
from tests.support.farm import Farm, eventually
from tests.support.kubernetes_cluster import kubernetes_cluster  # noqa: F401

# The second test waits until the pod has a file `go`, or the first has been left out of the attempt.
GATED = """
import os, time

ran = []

def test_first():
    ran.append(1)

def test_second():
    while ran and not os.path.exists("/job/go"):
        time.sleep(0.1)
"""


class KubernetesFarm(Farm):
    sample_choices = ("--suite", "sample.toml")

    def __init__(self, folder, cluster):
        super().__init__(folder)
        self.cluster, self.spawned = cluster, []
        self.configure()

    def spawn(self, *words):
        self.spawned.append(super().spawn(*words))
        return self.spawned[-1]

    def configure(self, settings="", repository="farm"):
        head = f"""
            [defaults]
            backend = "kubernetes"
            [kubernetes]
            kubeconfig = "{self.cluster.kubeconfig}"
            registry = "{self.cluster.registry.address}/{repository}"
            cores = 1
        """
        self.write("farm.toml", textwrap.dedent(head) + textwrap.dedent(settings))

    def lose_docker(self):
        self.variables["DOCKER_HOST"] = f"unix://{self.folder}/no-docker.sock"

    def start_gated(self):
        """Returns the process and the pod's name."""
        self.write_suite(GATED)
        process = self.spawn("run", *self.sample_choices)

        def is_at_the_gate():
            assert process.poll() is None, process.communicate()
            return any("passed" in journal.read_text() for journal in self.home.glob("work/*/journal.jsonl"))

        eventually(is_at_the_gate, 900)
        (pod,) = self.cluster.items("pods")
        return process, pod["metadata"]["name"]

    @property
    def attempt_details(self):
        with contextlib.closing(sqlite3.connect(self.home / "farm.db")) as database:
            return [detail for (detail,) in database.execute("SELECT detail FROM attempts ORDER BY id")]

    def finish(self, process, expect):
        output = "".join(process.communicate(timeout=300))
        assert process.returncode == expect, output


@pytest.fixture
def cluster_farm(kubernetes_cluster, shared_cache, tmp_path):  # noqa: F811
    farm = KubernetesFarm(tmp_path, kubernetes_cluster)
    yield farm
    for process in farm.spawned:
        process.kill()
