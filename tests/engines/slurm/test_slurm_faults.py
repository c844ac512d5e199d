"""What a real Slurm does to jobs, and what happens to the farm meanwhile."""

import pytest

from tests.support.farm import eventually

pytestmark = pytest.mark.slurm

BOTH_PASSED = {"test_first": "passed", "test_second": "passed"}
CUT_SHORT = {"test_first": "passed", "test_second": "not-run"}


def requeue(cluster, job):
    cluster.command("scontrol", "update", f"JobId={job}", "Requeue=1")
    cluster.command("scontrol", "requeue", job)


def preempt(cluster, job):
    cluster.command("sbatch", "--partition=urgent", "--cpus-per-task=4", "--output=/dev/null", "--wrap=true")


def fail_node(cluster, job):
    cluster.command("scontrol", "update", "NodeName=node", "State=DOWN", "Reason=test")
    # Refused where the node has already registered again by itself.
    cluster.command("scontrol", "update", "NodeName=node", "State=RESUME", check=False)


def reach_time_limit(cluster, job):
    cluster.command("scontrol", "update", f"JobId={job}", "EndTime=now+1")


def kill(process):
    process.kill()
    process.communicate()


@pytest.mark.parametrize("fault", [requeue, preempt, fail_node])
def test_a_lost_job_is_retried_for_the_tests_without_an_outcome(farm, slurm_cluster, fault):
    process = farm.start_gated()
    fault(slurm_cluster, *slurm_cluster.jobs())
    eventually(lambda: farm.began.count("second") == 2 or process.poll() is not None)
    farm.open_gate()
    farm.finish(process, 0)
    assert (farm.outcomes(), farm.began) == (BOTH_PASSED, ["first", "second", "second"])
    assert (farm.calls("sbatch"), farm.leftovers, slurm_cluster.jobs()) == (2, [], [])


def test_a_requeued_job_runs_no_test_again_while_nobody_watches(farm, slurm_cluster):
    kill(farm.start_gated())
    (job,) = slurm_cluster.jobs()
    requeue(slurm_cluster, job)
    eventually(lambda: slurm_cluster.jobs(states="PD"))
    # Slurm would wait two minutes for the old credential to lapse.
    slurm_cluster.command("scontrol", "update", f"JobId={job}", "StartTime=now")
    eventually(lambda: not slurm_cluster.jobs())
    assert farm.began == ["first", "second"]
    farm.open_gate()
    farm.command("resume")
    assert (farm.outcomes(), farm.began) == (BOTH_PASSED, ["first", "second", "second"])


def test_the_time_limit_is_named_even_after_slurm_has_forgotten_the_job(farm, slurm_cluster):
    kill(farm.start_gated())
    (job,) = slurm_cluster.jobs()
    with slurm_cluster.forgetting():
        reach_time_limit(slurm_cluster, job)
        eventually(lambda: job not in slurm_cluster.jobs(states="all"))
    farm.command("resume", expect=3)
    assert "at its time limit" in farm.only_job()["detail"]
    assert (farm.outcomes(), farm.calls("sbatch"), farm.calls("sacct")) == (CUT_SHORT, 1, 1)


def test_too_much_memory_is_named(farm):
    farm.configure('memory = "300M"')
    farm.write_suite("import time\ndef test_greedy():\n    held = b'x' * 2**29\n    time.sleep(300)")
    farm.run_sample(expect=3)
    assert "too much memory" in farm.only_job()["detail"]
    assert farm.calls("sbatch") == 1


@pytest.mark.parametrize("watched", [True, False])
def test_cancel_ends_the_job_in_slurm(farm, slurm_cluster, watched):
    process = farm.start_gated()
    if not watched:
        kill(process)
    farm.command("cancel")
    assert slurm_cluster.jobs() == []
    if watched:
        farm.finish(process, 3)
    assert (farm.only_job()["status"], farm.outcomes(), farm.leftovers) == ("cancelled", CUT_SHORT, [])


def test_a_job_that_somebody_cancels_in_slurm_is_not_submitted_again(farm, slurm_cluster):
    process = farm.start_gated()
    slurm_cluster.command("scancel", *slurm_cluster.jobs())
    assert "cancelled in Slurm" in farm.finish(process, 3)
    assert (farm.outcomes(), farm.calls("sbatch")) == (CUT_SHORT, 1)


def test_a_restarted_farm_finds_its_job(farm):
    kill(farm.start_gated())
    assert farm.only_job()["status"] == "running"
    asked, process = farm.calls("squeue"), farm.spawn("resume")
    eventually(lambda: farm.calls("squeue") > asked + 2)
    farm.open_gate()
    farm.finish(process, 0)
    assert (farm.outcomes(), farm.began, farm.calls("sbatch")) == (BOTH_PASSED, ["first", "second"], 1)


def test_a_farm_killed_in_mid_submit_waits_for_that_sbatch(farm):
    farm.wrap("sbatch", f"until [ -e {farm.folder}/go ]; do sleep 0.1; done")
    farm.write_gated()
    process = farm.spawn("run", *farm.sample_choices)
    eventually(lambda: farm.calls("sbatch"))
    kill(process)
    asked, process = farm.calls("squeue"), farm.spawn("resume")
    eventually(lambda: farm.calls("squeue") > asked + 2)
    farm.open_gate()
    farm.finish(process, 0)
    assert (farm.outcomes(), farm.began, farm.calls("sbatch")) == (BOTH_PASSED, ["first", "second"], 1)


def test_a_job_outlasts_a_controller_that_does_not_answer(farm):
    process = farm.start_gated()
    farm.wrap(
        "squeue", "echo 'slurm_load_jobs error: Unable to contact slurm controller' >&2; echo down >> calls; exit 1"
    )
    eventually(lambda: farm.calls("down") > 1)
    farm.wrap("squeue")
    farm.open_gate()
    farm.finish(process, 0)
    assert (farm.outcomes(), farm.began, farm.calls("sbatch")) == (BOTH_PASSED, ["first", "second"], 1)
