from pathlib import Path

from orchestrator.backends.checks import driver_check, failed
from orchestrator.config.suites import load_suite
from orchestrator.model.errors import Diagnosis, HostLost
from orchestrator.service.admin.doctor import examine, file_system_check
from tests.support.docker_engine import config_in
from tests.support.docker_mirror import PASSWORD, Mirror


def test_each_fault_comes_with_its_fix(tmp_path, repository, monkeypatch):
    repository.commit({"a": ""})
    mirror = Mirror(tmp_path, tls=False)
    mirror.publish_conda("cuda-version", "linux-64")
    variables = {
        "DOCKER_HOST": f"unix://{tmp_path}/none.sock",
        "UV_DEFAULT_INDEX": f"{mirror.url}/simple",
        "FARM_CONDA_CHANNEL": f"{mirror.url}/conda",
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"url.{repository.folder}.insteadOf",
        "GIT_CONFIG_VALUE_0": load_suite("pathfinder", tmp_path).source.git,
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    checks = {check.name: check for check in examine(config_in(tmp_path))}
    mirror.close()
    assert {name: checks[name].ok for name in ("Docker", "Python index", "conda channel", "git", "FARM_HOME")} == {
        "Docker": False,
        "Python index": False,
        "conda channel": True,
        "git": True,
        "FARM_HOME": True,
    }
    assert all(check.ok != bool(check.fix) for check in checks.values())
    assert PASSWORD not in str(checks)


def test_a_home_on_a_network_file_system_is_a_fault():
    mounts = {Path("/"): "ext4", Path("/home"): "nfs4", Path("/home/scratch"): "xfs"}
    assert not file_system_check(Path("/home/me/farm"), mounts).ok
    assert file_system_check(Path("/home/scratch/farm"), mounts).ok


def test_cuda_13_needs_driver_580():
    assert driver_check("driver", "580.65.06", ()).ok
    assert "--cu 12" in driver_check("driver", "575.57.08", ()).fix


def test_a_fix_is_taken_from_the_cause_and_never_cut_out_of_its_words():
    assert failed("x", HostLost("ssh said: no; really"), "general").fix == "general"
    check = failed("x", HostLost(Diagnosis.of("down", "start it; then wait")), "general")
    assert (check.detail, check.fix) == ("down", "start it; then wait")
