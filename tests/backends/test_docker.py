"""What only the Docker backend does."""

import json
from dataclasses import replace

import pytest

from orchestrator.backends.docker.backend import DockerBackend
from orchestrator.backends.protocol import Phase, State
from orchestrator.config.hosts import HostTable
from orchestrator.model.environment import Mode
from orchestrator.model.errors import HostLost
from tests.support.docker_engine import config_in, docker, free_port, require_docker
from tests.support.farm import eventually


@pytest.mark.docker
@pytest.mark.indexes
class TestContainers:
    def test_a_job_is_confined(self, local_docker):
        tests = """
            import ctypes, errno, os, pathlib, shutil, sys

            def test_confined():
                assert os.getuid() != 0 and os.getgid() != 0
                assert "CapEff:\\t0000000000000000" in pathlib.Path("/proc/self/status").read_text()
                assert "docker-init" in pathlib.Path("/proc/1/cmdline").read_text()
                assert not os.access(sys.prefix, os.W_OK)

            def test_cuda_ipc_has_what_it_needs():
                assert shutil.disk_usage("/dev/shm").total >= 2**30
                syscall, pidfd_open, pidfd_getfd = ctypes.CDLL(None).syscall, 434, 438
                assert syscall(pidfd_getfd, syscall(pidfd_open, os.getpid(), 0), 1, 0) >= 0

            def test_pinned_memory_has_its_numa_calls():
                c = ctypes.CDLL(None, use_errno=True)
                numbers = (237, 238, 239) if os.uname().machine == "x86_64" else (235, 236, 237)
                # A kernel without NUMA lacks them, which is no refusal.
                for number in numbers:
                    assert c.syscall(number, *[ctypes.c_long()] * 6) == 0 or ctypes.get_errno() == errno.ENOSYS

            def test_the_image_has_no_say_in_the_driver():
                assert os.environ["NVIDIA_DISABLE_REQUIRE"] == "1"
        """
        attempt, _ = local_docker.run(tests)
        assert local_docker.outcomes(attempt) == {
            "test_confined": "passed",
            "test_cuda_ipc_has_what_it_needs": "passed",
            "test_pinned_memory_has_its_numa_calls": "passed",
            "test_the_image_has_no_say_in_the_driver": "passed",
        }
        assert json.loads(docker("inspect", attempt.name))[0]["Mounts"] == []

    @pytest.mark.parametrize("lacks", [False, True])
    def test_the_probes_spare_packages_are_sent_only_where_the_lock_lacks_one(self, local_docker, lacks):
        attempt = local_docker.stage(f"import os\ndef test_it(): assert os.path.isdir('/job/payload/spare') is {lacks}")
        packages = {name: pin for name, pin in attempt.lock.packages.items() if not (lacks and name == "nvidia-ml-py")}
        attempt = replace(attempt, lock=attempt.lock.model_copy(update={"packages": packages}))
        local_docker.backend.start(attempt)
        local_docker.wait(attempt)
        assert local_docker.outcomes(attempt) == {"test_it": "passed"}

    def test_a_start_that_fails_leaves_no_container(self, local_docker):
        attempt = local_docker.stage("", gpus=("GPU-00000000-0000-0000-0000-000000000000",))
        with pytest.raises(HostLost, match="can't start the container"):
            local_docker.backend.start(attempt)
        assert local_docker.backend.names(local_docker.prefix) == []

    def test_running_out_of_memory_is_named(self, local_docker):
        tests = """
            import os, time

            def test_quick(): pass

            def test_greedy():
                while not os.path.exists("/tmp/limited"):
                    time.sleep(0.05)
                b"x" * 2**30
        """
        attempt = local_docker.stage(tests)
        local_docker.backend.start(attempt)
        eventually(lambda: "passed" in attempt.journal.read_text())
        docker("update", "--memory=500m", "--memory-swap=500m", attempt.name)
        docker("exec", attempt.name, "touch", "/tmp/limited")
        assert local_docker.wait(attempt) == State(Phase.ENDED, "a process was killed for using too much memory")

    def test_a_cut_link_stops_the_job_and_loses_none_of_its_journal(self, ssh_docker, sshd):
        attempt = ssh_docker.start_endless()
        sshd.cut_links()
        eventually(lambda: not ssh_docker.is_alive(attempt))
        assert ssh_docker.wait(attempt).phase is Phase.LOST
        assert attempt.journal.read_text() == docker("logs", attempt.name)


@pytest.mark.docker
def test_without_a_base_image_every_mode_is_missing(tmp_path, monkeypatch):
    require_docker()
    monkeypatch.setenv("FARM_BASE_IMAGE", f"127.0.0.1:{free_port()}/absent:1")
    missing = DockerBackend(config_in(tmp_path), HostTable(name="local")).survey().missing_modes
    assert set(missing) == set(Mode)
    assert "absent:1" in missing[Mode.WHEEL] and "FARM_BASE_IMAGE" in missing[Mode.WHEEL]


@pytest.mark.docker
def test_a_host_that_is_down_is_lost_in_the_words_of_ssh(tmp_path, sshd):
    sshd.close()
    with pytest.raises(HostLost, match="Connection refused"):
        DockerBackend(config_in(tmp_path), HostTable(name="box", url=sshd.url)).survey()


def test_an_engine_that_is_not_running_is_lost_only_when_asked(tmp_path):
    backend = DockerBackend(config_in(tmp_path), HostTable(name="box", url=f"unix://{tmp_path}/none.sock"))
    with pytest.raises(HostLost, match="isn't running"):
        backend.survey()
