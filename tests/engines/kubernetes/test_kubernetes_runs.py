"""`farm run` on a real kubelet, with no more rights than the docs give."""

import contextlib
import json
import textwrap

import pytest

from tests.support.farm import eventually
from tests.support.kubernetes_cluster import NAMESPACE, NODE

pytestmark = [pytest.mark.kubernetes, pytest.mark.docker, pytest.mark.indexes]

BOTH_PASSED = {"test_first": "passed", "test_second": "passed"}


def test_the_toolkit_suite_runs_in_a_pod_on_an_image_that_was_pushed_earlier(cluster_farm):
    farm, choices = cluster_farm, ("--suite", "toolkit", "--no-gpu")
    farm.command("build", "--push", *choices)
    farm.lose_docker()
    (job,) = farm.document("run", *choices)["jobs"]
    assert job["status"] == "complete" and job["counts"]["passed"] > 3
    assert job["facts"]["libraries"]["nvrtc"]["path"].startswith("/opt/farm/env")
    assert farm.cluster.items("jobs") == []


def test_a_pod_gets_its_gpu_its_place_and_its_user_from_farm_toml(cluster_farm):
    farm = cluster_farm
    farm.configure("""
        user = 4321
        tolerations = [{ key = "reserved", operator = "Exists" }]
        [[kubernetes.gpu]]
        name = "L4"
        node_selector = { pool = "gpu" }
    """)
    farm.write_suite("import os\ndef test_it(): assert (os.getuid(), os.environ['TOKEN']) == (4321, '$(s3cret)')")
    suite = farm.folder / "sample.toml"
    suite.write_text(suite.read_text().replace("gpus = 0", 'gpus = 1\npass_env = ["TOKEN"]'))
    farm.variables["TOKEN"] = "$(s3cret)"
    farm.cluster.kubectl("taint", "nodes", "--all", "reserved:NoSchedule")
    try:
        process = farm.spawn("run", *farm.sample_choices)
        (pod,) = eventually(lambda: farm.cluster.items("pods"), 900)
        farm.finish(process, 3)
    finally:
        farm.cluster.kubectl("taint", "nodes", "--all", "reserved-")
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "1"}
    assert pod["spec"]["nodeSelector"]["pool"] == "gpu" and "s3cret" not in json.dumps(pod)
    assert farm.outcomes() == {"test_it": "passed"}
    # The node's GPU is only declared.
    assert farm.only_job()["detail"] == "the job was promised 1 GPU but the probe saw none"


@contextlib.contextmanager
def labelled(cluster, subject, labels, restored=()):
    cluster.kubectl("label", "--overwrite", *subject, *(f"{key}={value}" for key, value in labels.items()))
    try:
        yield
    finally:
        cluster.kubectl("label", "--overwrite", *subject, *(restored or (f"{key}-" for key in labels)))


def write_gpu_suite(farm, tests="def test_it(): pass"):
    farm.write_suite(tests)
    farm.write("sample.toml", (farm.folder / "sample.toml").read_text().replace("gpus = 0", "gpus = 1"))


def test_a_pod_can_make_numa_and_ipc_calls_where_the_namespace_allows_it(cluster_farm):
    farm, level = cluster_farm, "pod-security.kubernetes.io/enforce"
    tests = """
        import ctypes, errno, os

        def test_it():
            c = ctypes.CDLL(None, use_errno=True)
            get_mempolicy = 239 if os.uname().machine == "x86_64" else 236
            assert c.syscall(get_mempolicy, *[ctypes.c_long()] * 5) == 0 or ctypes.get_errno() == errno.ENOSYS
            assert c.syscall(438, c.syscall(434, os.getpid(), 0), 1, 0) >= 0
    """
    write_gpu_suite(farm, textwrap.dedent(tests))
    with labelled(farm.cluster, ("namespace", NAMESPACE), {level: "privileged"}, [f"{level}=restricted"]):
        farm.run_sample(expect=3)
    assert farm.outcomes() == {"test_it": "passed"}


def test_capabilities_that_were_asked_for_and_refused_end_the_job_with_the_fix(cluster_farm):
    farm = cluster_farm
    farm.configure('capabilities = ["SYS_NICE"]')
    farm.lose_docker()
    write_gpu_suite(farm)
    farm.run_sample(expect=3)
    assert "enforce=privileged" in farm.only_job()["detail"]


@pytest.mark.parametrize(
    ("settings", "labels"),
    [('driver = "580"', {"cuda.driver.major": 535}), ("", {"gpu.compute.major": 7, "gpu.compute.minor": 0})],
    ids=["driver", "capability"],
)
def test_a_pod_keeps_off_a_node_that_is_not_what_its_job_was_promised(cluster_farm, settings, labels):
    farm = cluster_farm
    farm.configure(f"pending_seconds = 1\n{settings}")
    farm.lose_docker()
    write_gpu_suite(farm)
    with labelled(farm.cluster, ("node", NODE), {f"nvidia.com/{key}": value for key, value in labels.items()}):
        output = farm.run_sample("--cu", "13", expect=3)
    assert "didn't match Pod's node affinity" in farm.only_job()["detail"]
    assert "pods go without" in output.stdout


def test_with_the_right_to_list_nodes_a_job_is_planned_by_their_labels(cluster_farm):
    farm = cluster_farm
    write_gpu_suite(farm)
    farm.cluster.kubectl("create", "clusterrole", "nodes", "--verb=list", "--resource=nodes")
    account = f"--serviceaccount={NAMESPACE}:cuda-farm"
    farm.cluster.kubectl("create", "clusterrolebinding", "nodes", "--clusterrole=nodes", account)
    try:
        with labelled(farm.cluster, ("node", NODE), {"nvidia.com/cuda.driver-version.major": 535}):
            (job,) = farm.document("plan", *farm.sample_choices, "--cu", "13")["jobs"]
    finally:
        farm.cluster.kubectl("delete", "clusterrole,clusterrolebinding", "nodes")
    assert not job["runnable"] and "535" in job["detail"]


@pytest.mark.parametrize(
    ("settings", "repository", "words"),
    [
        ('node_selector = { pool = "none" }\npending_seconds = 1', "farm", "Unschedulable: 0/1 nodes"),
        ("", "never-pushed", "its image can't be pulled"),
        ('node_selector = { pool = "a b" }', "farm", "Kubernetes refused the job"),
    ],
    ids=["unschedulable", "failed-pull", "invalid"],
)
def test_a_pod_that_cannot_start_says_why(cluster_farm, settings, repository, words):
    farm = cluster_farm
    farm.configure(settings, repository)
    farm.lose_docker()
    farm.write_suite("def test_it(): pass")
    farm.run_sample(expect=3)
    assert words in farm.only_job()["detail"]
    assert farm.cluster.items("jobs") == []


def test_an_evicted_pod_is_named_and_retried_for_the_tests_without_an_outcome(cluster_farm):
    farm = cluster_farm
    process, pod = farm.start_gated()
    eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}})
    farm.cluster.kubectl("create", f"--raw=/api/v1/namespaces/cuda-farm/pods/{pod}/eviction", "-f-", text=eviction)
    farm.finish(process, 0)
    assert farm.outcomes() == BOTH_PASSED
    assert "its pod was evicted" in farm.attempt_details[0]


def test_a_pod_that_ended_while_the_farm_was_down_is_collected(cluster_farm):
    farm = cluster_farm
    process, pod = farm.start_gated()
    process.kill()
    farm.cluster.kubectl("exec", pod, "--", "touch", "/job/go")
    farm.cluster.kubectl("wait", f"pod/{pod}", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=120s")
    farm.command("resume")
    assert (farm.outcomes(), farm.attempt_details) == (BOTH_PASSED, [""])


def test_the_deadline_ends_the_job(cluster_farm):
    farm = cluster_farm
    process, pod = farm.start_gated()
    farm.cluster.kubectl("patch", "pod", pod, "--patch", '{"spec": {"activeDeadlineSeconds": 1}}')
    farm.finish(process, 3)
    assert "DeadlineExceeded" in farm.only_job()["detail"]
    assert farm.outcomes() == {"test_first": "passed", "test_second": "not-run"}


def test_a_test_that_exceeds_the_memory_limit_costs_only_itself(cluster_farm):
    """Under cgroup v1. Under v2 the kernel ends the whole container."""
    farm = cluster_farm
    farm.configure('memory = "500Mi"')
    farm.write_suite("def test_greedy(): b'x' * 2**30\ndef test_next(): pass")
    farm.run_sample(expect=1)
    assert farm.outcomes() == {"test_greedy": "crashed", "test_next": "passed"}
