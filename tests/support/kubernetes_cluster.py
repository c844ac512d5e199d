"""A one-node Kubernetes cluster of the tests' own, with a registry. All of it listens on loopback."""

import functools
import json
import os
import secrets
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.support.docker_engine import docker, free_port, require_docker
from tests.support.engines import require
from tests.support.farm import eventually

NODE = "localhost"
NAMESPACE = "cuda-farm"
_PROGRAMS = (
    *("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kubectl"),
    *("containerd", "runc", "docker-registry", "openssl", "unshare", "gcc"),
)
_CGROUPS = Path("/sys/fs/cgroup")
_CONTAINERD = """\
version = 2
root = "{folder}/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[grpc]
address = "{folder}/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
disable_apparmor = true
restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{folder}/cni"
conf_dir = "{folder}/cni"
"""
# Each pod has a network namespace with nothing in it. containerd only insists on hearing of an address.
_CNI_PLUGIN = """\
#!/bin/sh
cat >/dev/null
echo '{"cniVersion": "0.3.1", "interfaces": [{"name": "eth0", "sandbox": "pod"}],
       "ips": [{"version": "4", "address": "127.0.0.2/8", "interface": 0}]}'
"""


class Registry:
    def __init__(self, folder):
        self.address = f"127.0.0.1:{free_port()}"
        storage = {"filesystem": {"rootdirectory": str(folder / "registry")}}
        settings = folder / "registry.json"
        settings.write_text(json.dumps({"version": "0.1", "storage": storage, "http": {"addr": self.address}}))
        log = folder / "registry.log"
        with log.open("wb") as output:
            self._process = subprocess.Popen(["docker-registry", "serve", settings], stdout=output, stderr=output)
        eventually(lambda: "listening on" in log.read_text())

    def close(self):
        self._process.kill()
        self._process.wait()


class KubernetesCluster:
    def __init__(self):
        # Short, for the sockets' sake.
        self.folder = Path(tempfile.mkdtemp(prefix="kube-"))
        self.kubeconfig = self.folder / "farm.json"
        """Of a service account that has only the role which the docs give."""
        self.registry = Registry(self.folder)
        self._port = free_port()
        self._daemons = {}
        self._cgroups = {}

    def start(self):
        self._start_control_plane()
        self._start_node()
        docs = (Path(__file__).parents[2] / "docs/guides/clusters.md").read_text()
        self.kubectl("create", "namespace", NAMESPACE)
        self.kubectl("label", "namespace", NAMESPACE, "pod-security.kubernetes.io/enforce=restricted")
        self.kubectl("apply", "--filename=-", text=docs.partition("```yaml\n")[2].partition("```")[0])
        self._write_kubeconfig(self.kubeconfig, self.kubectl("create", "token", "cuda-farm", "--duration=24h").strip())
        self._await(lambda: self.kubectl("get", "node", "-ojsonpath={.items[*].metadata.name}"))
        gpus = json.dumps({"status": {"capacity": {"nvidia.com/gpu": "1"}}})
        self.kubectl("patch", "node", NODE, "--subresource=status", "--patch", gpus)
        self._await(lambda: self.kubectl("get", "node", NODE, r"-ojsonpath={.status.allocatable.nvidia\.com/gpu}"))
        self._await(lambda: not self.kubectl("get", "node", NODE, "-ojsonpath={.spec.taints}"))

    def kubectl(self, *words, text=None, check=True):
        options = [f"--kubeconfig={self.folder}/admin.json", f"--cache-dir={self.folder}/cache", f"-n{NAMESPACE}"]
        done = subprocess.run(["kubectl", *options, *words], input=text, capture_output=True, text=True, timeout=180)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def items(self, kind):
        return json.loads(self.kubectl("get", kind, "-ojson"))["items"]

    def processes(self):
        """The Python processes of all pods, found behind the cluster's back."""
        on_node = psutil.Process(self._daemons["sh"].pid).children(recursive=True)
        return [it for it in psutil.process_iter(["name"]) if it.info["name"] == "python" and it in on_node]

    def clear(self):
        self.kubectl("delete", "jobs,pods,resourcequotas", "--all")

    def close(self):
        for daemon in self._daemons.values():
            daemon.kill()
            daemon.wait()
        self.registry.close()
        for root in self._cgroups.values():
            for folder, _, _ in os.walk(root, topdown=False):
                eventually(lambda folder=folder: not Path(folder, "tasks").read_text())
                os.rmdir(folder)
        shutil.rmtree(self.folder)

    def _start_control_plane(self):
        folder, token = self.folder, secrets.token_hex()
        store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        key, certificate = folder / "key.pem", folder / "certificate.pem"
        subject = ["-subj", "/CN=tests", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
        subprocess.run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject], capture_output=True)
        (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        self._write_kubeconfig(folder / "admin.json", token)
        self._launch(
            *("etcd", f"--data-dir={folder}/etcd", "--unsafe-no-fsync", f"--listen-peer-urls={peer}"),
            *(f"--initial-advertise-peer-urls={peer}", f"--initial-cluster=default={peer}"),
            *(f"--listen-client-urls={store}", f"--advertise-client-urls={store}"),
        )
        self._launch(
            *("kube-apiserver", f"--etcd-servers={store}", f"--secure-port={self._port}", "--bind-address=127.0.0.1"),
            *("--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--authorization-mode=RBAC"),
            *(f"--tls-cert-file={certificate}", f"--tls-private-key-file={key}", f"--client-ca-file={certificate}"),
            *(f"--kubelet-client-certificate={certificate}", f"--kubelet-client-key={key}"),
            *(f"--token-auth-file={folder}/tokens.csv", "--kubelet-preferred-address-types=Hostname"),
            *(f"--service-account-key-file={certificate}", f"--service-account-signing-key-file={key}"),
            *("--service-account-issuer=tests", "--service-cluster-ip-range=192.0.2.0/24"),
        )
        self._await(lambda: self.kubectl("get", "--raw=/readyz", check=False) == "ok")
        options = (f"--kubeconfig={folder}/admin.json", "--leader-elect=false", "--secure-port=0")
        controllers = "job,garbagecollector,serviceaccount,nodelifecycle,resourcequota"
        self._launch("kube-scheduler", *options)
        self._launch("kube-controller-manager", *options, f"--controllers={controllers}", "--node-monitor-period=1s")

    def _start_node(self):
        folder = self.folder
        (folder / "containerd.toml").write_text(_CONTAINERD.format(folder=folder, pause=self._push_pause_image()))
        (folder / "cni").mkdir()
        network = {"cniVersion": "0.3.1", "name": "none", "plugins": [{"type": "loopback"}]}
        (folder / "cni/none.conflist").write_text(json.dumps(network))
        (folder / "cni/loopback").write_text(_CNI_PLUGIN)
        (folder / "cni/loopback").chmod(0o755)
        (folder / "kubelet.json").write_text(json.dumps(self._kubelet_settings()))
        self._make_cgroups()
        join = "".join(f"echo $$ >{cgroup}/cgroup.procs; " for cgroup in self._cgroups.values())
        isolate = "exec unshare --mount --cgroup --pid --mount-proc --fork --kill-child"
        script = Path(__file__).with_name("kubernetes_node.sh")
        self._launch("sh", "-ec", f'{join}{isolate} "$@"', "sh", "sh", script, folder, *self._cgroups)

    def _kubelet_settings(self):
        return {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "address": "127.0.0.1",
            "port": free_port(),
            "healthzPort": 0,
            "authentication": {"x509": {"clientCAFile": f"{self.folder}/certificate.pem"}},
            "authorization": {"mode": "AlwaysAllow"},
            "containerRuntimeEndpoint": f"unix://{self.folder}/containerd.sock",
            "makeIPTablesUtilChains": False,
            "failSwapOn": False,
            "failCgroupV1": False,
            "oomScoreAdj": 0,
            "evictionHard": {"memory.available": "1Mi"},
            "imageGCHighThresholdPercent": 100,
            "nodeStatusUpdateFrequency": "2s",
            "syncFrequency": "3s",
            "resolvConf": "",
        }

    def _make_cgroups(self):
        """Beneath this process's own, so that its limits hold for the node too."""
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, own = line.split(":", 2)
            if controllers and not controllers.startswith("name="):
                cgroup = self._cgroups[controllers] = _CGROUPS / controllers / own.lstrip("/") / self.folder.name
                cgroup.mkdir()
                for name in ("cpuset.cpus", "cpuset.mems") if controllers == "cpuset" else ():
                    (cgroup / name).write_text((cgroup.parent / name).read_text())

    def _push_pause_image(self):
        """A pod's first container only has to wait. There is no registry to get the usual one from."""
        image, program, archive = f"{self.registry.address}/pause:1", self.folder / "pause", self.folder / "pause.tar"
        source = b"#include <unistd.h>\nint main(void) { for (;;) pause(); }"
        subprocess.run(["gcc", "-static", "-xc", "-o", program, "-"], input=source, check=True)
        with tarfile.open(archive, "w") as files:
            files.add(program, "pause")
        docker("import", '--change=ENTRYPOINT ["/pause"]', archive, image)
        docker("push", image)
        docker("rmi", image)
        return image

    def _write_kubeconfig(self, path, token):
        server = {"server": f"https://127.0.0.1:{self._port}", "certificate-authority": "certificate.pem"}
        settings = {
            "clusters": [{"name": "tests", "cluster": server}],
            "users": [{"name": "tests", "user": {"token": token}}],
            "contexts": [{"name": "tests", "context": {"cluster": "tests", "user": "tests", "namespace": NAMESPACE}}],
            "current-context": "tests",
        }
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "Config", **settings}))

    def _launch(self, name, *options):
        with (self.folder / f"{name}.log").open("wb") as log:
            self._daemons[name] = subprocess.Popen(
                [name, *options], env={"PATH": os.environ["PATH"]}, cwd=self.folder, stdout=log, stderr=log
            )

    def _await(self, condition):
        def holds():
            for name, daemon in self._daemons.items():
                assert daemon.poll() is None, (self.folder / f"{name}.log").read_text()[-4000:]
            return condition()

        eventually(holds, 240)


@functools.cache
def _running_cluster(config):
    """Not a session fixture: each conftest that imports one gets its own, and would push the images again."""
    cluster = KubernetesCluster()
    config.add_cleanup(cluster.close)
    cluster.start()
    return cluster


@pytest.fixture
def kubernetes_cluster(pytestconfig):
    require_docker()
    missing = [program for program in _PROGRAMS if not shutil.which(program)]
    require(not missing, f"{', '.join(missing)} on the PATH")
    require(os.getuid() == 0 and (_CGROUPS / "memory").is_dir(), "root and cgroup v1, to run a kubelet")
    cluster = _running_cluster(pytestconfig)
    yield cluster
    cluster.clear()
