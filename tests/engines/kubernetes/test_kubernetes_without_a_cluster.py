"""Reading a pod's status and log, and the messages of a farm that can't reach a cluster."""

import json
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from orchestrator.backends.kubernetes.api import extend_journal, has_gap
from orchestrator.backends.kubernetes.jobs import ApiView, state_at_end, state_before_start
from orchestrator.backends.kubernetes.nodes import gpu_models
from orchestrator.backends.protocol import Phase
from orchestrator.config.hosts import KubernetesTable
from tests.support.docker_engine import free_port

TABLE = '[kubernetes]\nregistry = "registry.example.com/farm"\nkubeconfig = "config"\n'
CHOICES = ("--backend", "kubernetes", "--suite", "toolkit")


def ended(**fields):
    return {"containerStatuses": [{"name": "payload", "state": {"terminated": fields}}]}


@pytest.mark.parametrize(
    ("status", "phase", "words"),
    [
        (ended(reason="OOMKilled", exitCode=137), Phase.ENDED, "OOMKilled"),
        (ended(reason="Error", exitCode=75), Phase.LOST, "waiting for its files"),
        ({"reason": "Evicted", "message": "The node was low on resource"}, Phase.LOST, "evicted (Evicted: The node"),
        ({"reason": "UnexpectedAdmissionError"}, Phase.LOST, "UnexpectedAdmissionError"),
    ],
)
def test_the_end_of_a_pod_is_named(tmp_path, status, phase, words):
    state = state_at_end(ApiView(pod={"status": {"phase": "Failed", **status}}), tmp_path / "journal")
    assert state.phase is phase and words in state.detail


@pytest.mark.parametrize(
    ("pod", "refusal", "phase"),
    [
        (None, 'pods "a" is forbidden: violates PodSecurity', Phase.ENDED),
        (None, 'pods "a" is forbidden: exceeded quota: gpus', Phase.WAITING),
        (None, 'Operation cannot be fulfilled on resourcequotas "gpus": the object has been modified', Phase.WAITING),
        ({"status": {"phase": "Pending"}}, 'serviceaccount "default" not found', Phase.WAITING),
    ],
)
def test_only_a_lasting_refusal_ends_a_job(pod, refusal, phase):
    now = datetime.now(UTC)
    view = ApiView({"metadata": {"creationTimestamp": now.isoformat()}}, pod)
    assert state_before_start(view, refusal, now, pending_seconds=60).phase is phase


def node(driver, capability="9.0", gpus="8", taint=None, **labels):
    major, minor = capability.split(".")
    told = {"cuda.driver.major": driver, "gpu.compute.major": major, "gpu.compute.minor": minor, "gpu.memory": "81559"}
    labels |= {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
    return {
        "metadata": {"labels": labels | {f"nvidia.com/{key}": value for key, value in told.items() if driver}},
        "spec": {"taints": [{"key": taint, "effect": "NoSchedule"}] if taint else []},
        "status": {"capacity": {"nvidia.com/gpu": gpus}},
    }


@pytest.mark.parametrize(
    ("table", "nodes", "promised"),
    [
        ({}, [], (None, None, 0, 8)),
        ({"driver": "580.65.06", "compute_capability": "8.9"}, [], ("580.65.06", "8.9", 0, 8)),
        ({}, [node("535", "7.0"), node("580", gpus="2"), node(None), node("590", gpus="0")], ("580", "9.0", 81559, 2)),
        ({}, [node("580", "7.0"), node("580", "12.0")], ("580", None, 81559, 8)),
        ({}, [node("580", "7.0"), node("580", "6.1")], ("580", "7.0", 81559, 8)),
        ({"node_selector": {"pool": "a"}}, [node("535", pool="a"), node("580")], ("535", "9.0", 81559, 8)),
        ({}, [node("535"), node("580", taint="theirs")], ("535", "9.0", 81559, 8)),
        ({"tolerations": [{"key": "ours"}]}, [node("535"), node("580", taint="ours")], ("580", "9.0", 81559, 8)),
        ({}, [node("535"), node("580", taint="node.kubernetes.io/unschedulable")], ("580", "9.0", 81559, 8)),
    ],
)
def test_a_model_is_described_by_the_nodes_that_its_pods_may_get(table, nodes, promised):
    (model,) = gpu_models(KubernetesTable(registry="example.com/farm", **table), nodes)
    assert (model.driver, model.compute_capability, model.memory_mib, model.count) == promised


def test_a_kubeconfig_in_nobodys_home_is_no_crash(farm):
    farm.write("farm.toml", TABLE.replace('"config"', '"~no-such-user/config"'))
    assert "no usable kubeconfig" in farm.document("plan", *CHOICES)["jobs"][0]["detail"]


def test_overlapping_reads_give_each_line_once(tmp_path):
    journal = tmp_path / "journal"
    journal.write_bytes(b"one\ntw")
    assert extend_journal(journal, b"0 one\n4 two\n8 thr", is_whole=False)
    assert extend_journal(journal, b"4 two\n8 three\nunable to retrieve container logs\n", is_whole=False)
    assert journal.read_bytes() == b"one\ntwo\nthree\n" and not has_gap(journal)


def test_a_part_that_was_rotated_away_is_marked_and_the_rest_keeps_its_place(tmp_path):
    journal, log = tmp_path / "journal", b"500 late\n"
    assert not extend_journal(journal, log, is_whole=False)
    assert journal.read_bytes() == b""
    for _ in range(2):
        assert extend_journal(journal, log, is_whole=True)
    assert journal.read_bytes()[499:] == b"\nlate\n" and has_gap(journal)


def test_a_missing_table_is_bad_input(farm):
    assert "no [kubernetes] table" in farm.command("plan", *CHOICES, expect=2).stderr
    assert "no [slurm] table" in farm.command("plan", "--backend", "slurm", expect=2).stderr
    assert "names no registry" in farm.command("build", "--push", expect=2).stderr


def test_a_missing_client_names_the_extra(farm):
    farm.write("farm.toml", TABLE)
    hidden = "import sys; sys.modules['kubernetes'] = None; from orchestrator.cli.main import main; sys.exit(main())"
    done = subprocess.run(
        [sys.executable, "-c", hidden, "plan", *CHOICES],
        cwd=farm.folder,
        env=farm.variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and "cuda-farm[kubernetes]" in done.stderr


def test_a_cluster_that_is_out_of_reach_takes_no_job(farm):
    farm.write("farm.toml", TABLE)
    (job,) = farm.document("plan", *CHOICES)["jobs"]
    assert not job["runnable"] and "no usable kubeconfig" in job["detail"]
    settings = {
        "clusters": [{"name": "it", "cluster": {"server": f"https://127.0.0.1:{free_port()}"}}],
        "contexts": [{"name": "it", "context": {"cluster": "it"}}],
        "current-context": "it",
    }
    farm.write("config", json.dumps(settings))
    (job,) = farm.document("plan", *CHOICES)["jobs"]
    assert not job["runnable"] and "Connection refused" in job["detail"]
