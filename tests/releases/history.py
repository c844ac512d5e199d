"""A project's files, and the FARM_HOME that a release writes for them."""

import json
import os
import signal
import subprocess
import sys

import psutil

from tests.support.dashboard import FACTS, report
from tests.support.farm import eventually

LOCAL = ("--python", sys.executable, "--env", "local")
TESTS = """
    import os
    import pytest

    def has_feature():
        try:
            return bool(os.getpid())
        except Exception:
            return False

    @pytest.mark.skipif(not has_feature(), reason="no feature")
    def test_probed(): pass

    @pytest.mark.parametrize("text", ["größe", "a b"])
    def test_passes(text): assert os.environ.get("GREETING", "hello") == "hello"

    def test_fails(): assert has_feature()

    @pytest.mark.skipif(True, reason="headers not found")
    def test_never_runs(): pass

    @pytest.mark.xfail(reason="known")
    def test_known(): assert 0
"""
SUITE = """
    name = "sample"
    description = "A sample"
    gpus = 0
    gpu_memory_mib = 0
    cuda_home = false
    pass_env = ["SECRET"]
    env = { GREETING = "hello" }
    source = { path = "sample", subdir = "." }
    install = { packages = ["six"], groups = [], conda = ["six"], system = [], setup = ["true"] }
    leave_out = [{ path = "tests/test_out.py", why = "It needs root" }]
    cuda.12 = { packages = ["six<2"] }
    no_gpu = { args = ["-m", "not gpu"] }
    variants.strict = { args = ["-Werror"], env = { STRICT = "1" }, wrapper = ["env"] }

    [pytest]
    args = ["tests"]
    workers = 0
    timeout = 300
    job_timeout = 900
    pythonpath = ["tests"]
    wrapper = []
    split_collection = false

    [skips]
    never_lift = ["*::test_known"]
    meaning = [{ reason = "*headers not found", needs = "CUDA_HOME or CUDA_PATH" }]
"""
SETTINGS = """
    defaults = {{ suites = ["sample.toml"], mode = ["wheel"], cu = "13", backend = "native" }}
    investigate = {{ explain_seconds = 0, challenge_timeout = 300 }}
    notify = {{ urls = ["{url}"], dashboard_url = "https://farm.example.com" }}

    [[sweep]]
    name = "leap"
    cron = "0 2 29 2 *"
    timezone = "Europe/Berlin"
    catch_up_hours = 0
    challenge = false
    branch = "main"
    refresh = false
    suites = ["sample.toml"]
    row = [{{ python = "{python}", env = "local" }}]
"""
FLEET = """
    host = [{{ name = "desk", url = "unix://{folder}/no-docker.sock", cores = 8 }}]

    [build]
    base_image = "debian:12-slim"
    toolkit."12.9" = {{ image = "nvidia/cuda:12.9.1-devel-ubuntu24.04" }}
"""
CLUSTER = """
    [slurm]
    folder = "{folder}/shared"
    partition = "gpu"
    account = "team"
    time_limit = "1:00:00"
    memory = "32G"
    gpu = [{{ name = "H100", type = "h100", partition = "hopper", count = 8, memory_mib = 81559 }}]
"""
WAIVERS = """
    [[waiver]]
    suite = "lib"
    environment = "wh*"
    tests = ["*::test_waived"]
    rule = "new-skip"
    reason = "no disp*"
    when = { os = "linux", packages.numpy = "2.*" }
    why = "The hosts are headless"
    owner = "graphics"
    expires = 2999-01-01

    [[waiver]]
    suite = "lib"
    why = "Long ago"
    expires = 2020-01-01
"""
BLOCKING = """
    import os, pathlib, time
    folder = pathlib.Path({folder!r})

    def test_first():
        assert not (folder / "pid").exists(), "a finished test was run again"

    def test_blocks():
        (folder / "pid.new").write_text(str(os.getpid()))
        (folder / "pid.new").rename(folder / "pid")
        while not (folder / "go").exists():
            time.sleep(0.05)
"""
GOOD = dict.fromkeys(["kept", "lost", "meant", "waived", "broken", "gone"], "passed")
BAD = {"kept": "passed", "lost": "no luck", "meant": "dropped", "waived": "no display", "broken": "failed"}


def isolate(farm):
    """Keeps the machine's engine and caches out of reach, of `farm gc` above all."""
    farm.variables |= {"DOCKER_HOST": f"unix://{farm.folder}/no-docker.sock", "SECRET": "a-long-secret"}
    farm.variables.pop("FARM_CACHE", None)
    return farm


def key_of(farm, run, reason):
    findings = farm.document("audit", run, expect=None)["findings"]
    return next(finding["key"] for finding in findings if finding["reason"] == reason)


def record_with_plugin(farm, file):
    command = [sys.executable, "-m", "pytest", "-p", "pytest_cuda_farm", f"--farm-report={file}", "--rootdir=."]
    variables = farm.variables | dict(getattr(farm, "plugin_variables", ()))
    command.append("sample/tests/test_sample.py")
    return subprocess.run(command, cwd=farm.folder, env=variables, capture_output=True).returncode


def write_history(farm, receiver):
    isolate(farm)
    write_project(farm, receiver)
    import_nights(farm)
    farm.command("run", *LOCAL, "--label", "good")
    farm.write("sample/tests/test_sample.py", TESTS.replace("getpid", "get_pid"))
    farm.command("sweep", "leap", "--label", "swept", expect=1)
    assert record_with_plugin(farm, "released.jsonl") == 1
    farm.command("import", "released.jsonl", "--suite", "own", "--env", "ci", "--label", "plugin")
    kill_a_run(farm)


def write_project(farm, receiver):
    farm.write("sample/tests/test_sample.py", TESTS)
    farm.write("sample/tests/test_out.py", "def test_out(): assert 0")
    farm.write("sample.toml", SUITE)
    farm.write("farm.toml", SETTINGS.format(url=receiver.url(), python=sys.executable))
    farm.write("fleet.toml", FLEET.format(folder=farm.folder))
    farm.write("cluster.toml", CLUSTER.format(folder=farm.folder))
    farm.write("waivers.toml", WAIVERS)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for words in (["init", "--quiet", "--initial-branch=main"], ["add", "."], ["commit", "--quiet", "-m", "Base"]):
        subprocess.run(["git", *identity, *words], cwd=farm.folder, check=True)


def import_nights(farm):
    farm.write("facts.json", json.dumps(FACTS))
    for label, outcomes in {"monday": GOOD, "tuesday": BAD}.items():
        farm.write(f"{label}.json", report({f"tests/test_lib.py::test_{name}": it for name, it in outcomes.items()}))
    for label, file, env in [
        ("monday", "monday", "wheel"),
        ("tuesday",) * 2 + ("wheel",),
        ("tuesday", "monday", "conda"),
    ]:
        farm.command(
            "import", f"{file}.json", "--suite", "lib", "--env", env, "--label", label, "--facts", "facts.json"
        )
    farm.command("accept", key_of(farm, "tuesday", "dropped"), "--why", "It was dropped")


def kill_a_run(farm):
    farm.write("slow/test_slow.py", BLOCKING.format(folder=str(farm.folder)))
    farm.write("slow.toml", 'name = "slow"\ngpus = 0\nsource.path = "slow"\npytest.workers = 0')
    with farm.spawn("run", "--suite", "slow.toml", *LOCAL, "--label", "killed") as run:
        try:
            eventually((farm.folder / "pid").exists)
            job = psutil.Process(run.pid).children(recursive=True)
        finally:
            os.killpg(run.pid, signal.SIGKILL)
    eventually(lambda: all(map(has_ended, job)))
    farm.write("go", "")


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
