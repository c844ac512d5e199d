"""Drivers, GPU counts, labels, variables and pins, and the GPUs that need special care."""

import pytest
from pydantic import ValidationError

from orchestrator.config.choices import Choices
from orchestrator.model.environment import short_names
from orchestrator.model.job import JobSpec
from orchestrator.model.suite import Suite
from orchestrator.plan.matrix import Pool, place_again, plan_jobs
from orchestrator.plan.placement import free_gpus, refusal, worker_count
from tests.plan.test_matrix import ON_CPU, ON_GPU, host, plan

BASE = "wheel/cu13/linux-64/py3.12"
OLD, STABLE, NEXT = (host(name, "L4", driver=name) for name in ("550.54.15", "580.65.06", "610.43.02"))


def with_gpus(machine, *changes):
    gpus = tuple(gpu.model_copy(update=change) for gpu, change in zip(machine.gpus, changes, strict=True))
    return machine.model_copy(update={"gpus": gpus})


def name_of(suite=ON_GPU, **choices):
    (job,) = plan([suite], STABLE, **choices).jobs
    return job.spec.environment.name


@pytest.mark.parametrize(
    "choices, drivers",
    [
        ({}, ["580"]),
        ({"driver": "latest"}, ["610"]),
        ({"driver": "earliest"}, ["580"]),
        ({"driver": "earliest", "cu": "12"}, ["550"]),
        ({"driver": "all"}, ["580", "610"]),
        ({"driver": ["R610", 580, "580.65.06"]}, ["610", "580", "580.65.06"]),
    ],
)
def test_a_job_runs_only_on_hosts_of_its_driver(choices, drivers):
    jobs = plan([ON_GPU], OLD, STABLE, NEXT, **choices).jobs
    assert [job.spec.environment.name.partition("/1xL4/driver:")[2] for job in jobs] == drivers
    for job, driver in zip(jobs, drivers, strict=True):
        assert [it.driver[:3] for it in (OLD, STABLE, NEXT) if not refusal(job.spec, it)] == [driver[:3]]


def test_a_driver_that_no_host_has_is_said_and_found_on_resuming():
    (job,) = plan([ON_GPU], STABLE, driver="580.82").jobs
    assert "needs driver 580.82, and it has 580.65.06" in job.detail
    (job,) = plan([ON_GPU], host(), driver="latest").jobs
    assert not job.runnable
    assert place_again(job.spec, [Pool("docker", [STABLE, NEXT])]).spec.environment.driver == "610"


def test_a_windows_driver_belongs_to_the_branch_below_it():
    assert plan([ON_GPU], host("a", "L4", driver="581.15"), driver="580").jobs[0].runnable


def test_latest_waits_for_its_host_where_any_driver_moves_on():
    pools = [Pool("docker", [STABLE], down={NEXT.name: "it is drained"}, usual=[NEXT, STABLE])]
    (latest,), (any_driver,) = (plan_jobs(Choices(driver=it), [ON_GPU], pools).jobs for it in ("latest", []))
    assert (latest.runnable, latest.spec.environment.driver) == (False, "610")
    assert (any_driver.runnable, any_driver.spec.environment.driver) == (True, "580")


def test_two_drivers_that_are_one_are_noted():
    planned = plan([ON_GPU, ON_CPU], STABLE, driver="latest,earliest")
    assert planned.left_out == ["On 1xL4, the drivers latest and earliest are both 580, so those jobs run once"]
    assert set(short_names([job.spec.environment for job in planned.jobs]).values()) == {
        "wheel/cu13/1xL4",
        "wheel/cu13/none",
    }


def test_only_built_environments_on_a_gpu_have_a_driver_in_their_name():
    assert name_of(ON_CPU, driver="610", gpus=2) == f"{BASE}/none"
    assert name_of(python="python", env="mine", driver="580") == "mine"
    assert name_of(python="python", env="mine", gpus=2, variable="A=1") == "mine/gpus:2/A=1"


def test_every_difference_makes_a_name_and_no_spelling_does():
    long = "x" * 300
    variables = [{"A": value} for value in ("1", "2", "", "a b", "a_b", "1/B=2", long + "1", long + "2")]
    others = [{}, {"gpus": 2}, {"cu": "13.0.2"}, {"host_label": "wsl"}, {"pin": "a==1"}, {"pin": "a==2"}]
    names = [name_of(variable=it) for it in (*variables, {"A": "1", "B": "2"})] + [name_of(**it) for it in others]
    assert len(set(names)) == len(names)
    assert max(map(len, names)) < 200
    assert name_of(pin=["B_c == 2", "a==1"], host_label="WSL,tcc") == name_of(
        pins=["a==1", "b-c==2"], host_labels=["tcc", "wsl"]
    )


def test_variables_and_pins_reach_the_job():
    suite = Suite(name="own", env={"A": "0", "B": "0"})
    (job,) = plan([suite], host("a", "L4", "L4"), variable={"A": 1}, pin="numpy<2", gpus=2).jobs
    assert (job.spec.suite.env, job.spec.with_packages, job.spec.gpus) == ({"A": "1", "B": "0"}, ("numpy<2",), 2)


@pytest.mark.parametrize(
    "choices, cause",
    [
        ({"gpus": 0}, "no count from 1"),
        ({"driver": 596.30}, "in quotes"),
        ({"driver": "newest"}, "unknown driver"),
        ({"variable": "A"}, "NAME=VALUE"),
        ({"variable": ["A=1", "A=2"]}, "two values"),
        ({"variable": "CUDA_VISIBLE_DEVICES=0"}, "leases GPUs"),
        ({"pin": "./dist"}, "go under with"),
        ({"pin": ["a==1", "A==2"]}, "two pins"),
        ({"host_label": "a/b"}, "no label"),
        ({"python": "python", "env": "mine", "driver": "580,610"}, "holds no driver"),
    ],
)
def test_bad_choices_are_named(choices, cause):
    with pytest.raises(ValidationError, match=cause):
        Choices(**choices)


def test_a_label_keeps_a_job_to_hosts_that_have_it():
    labelled = host("b", "L4", labels=["WSL"])
    (job,) = plan([ON_CPU], STABLE, labelled, host_label="wsl").jobs
    assert (refusal(job.spec, STABLE), refusal(job.spec, labelled)) == ("it lacks the label wsl", None)


@pytest.mark.parametrize("model, device", [("l4", "1xL4"), ("l40", "1xL40S"), ("rtxpro6000", "1xRTX-PRO-6000")])
def test_a_model_is_found_by_whole_words_first_and_without_its_spaces(model, device):
    (job,) = plan([ON_GPU], host("a", "L40S"), host("b", "L4", "RTX PRO 6000"), gpu=model).jobs
    assert job.spec.environment.device == device


def test_cuda_13_passes_over_gpus_below_sm_75():
    mixed = with_gpus(host("a", "V100", "T4"), {"compute_capability": "7.0"}, {"compute_capability": "7.5"})
    assert [job.spec.environment.device for job in plan([ON_GPU], mixed, cu="all").jobs] == ["1xV100", "1xT4"]
    (job,) = plan([ON_GPU], mixed, gpu="V100").jobs
    assert not job.runnable
    assert "CUDA 13 can't compile for a GPU below sm_75, and its NVIDIA V100 is sm_70" in job.detail


def test_a_cluster_s_driver_is_checked_too():
    (job,) = plan([ON_GPU], host("a", "L4", driver="550", is_cluster=True)).jobs
    assert "needs driver 580 or later" in job.detail


def test_a_job_gets_one_mig_device_at_most():
    split = with_gpus(host("a", "A100 MIG 1g.10gb", "A100 MIG 1g.10gb"), {"uuid": "MIG-1"}, {"uuid": "MIG-2"})
    one, two = plan([ON_GPU], split, gpus="1,2").jobs
    assert free_gpus(one.spec, split, ["MIG-1"]) == ("MIG-2",)
    assert "only one MIG device" in two.detail


@pytest.mark.parametrize("asked, given", [(None, 1), (8, 1), (0, 0)])
def test_an_exclusive_gpu_serves_one_process(asked, given):
    exclusive = with_gpus(STABLE, {"exclusive": True})
    (job,) = plan([Suite(name="own", pytest={"workers": asked})], exclusive).jobs
    assert worker_count(job.spec, exclusive) == given


def test_each_model_of_a_cluster_has_its_own_driver():
    cluster = with_gpus(host("c", "H100", "L4", driver=None), {"driver": "595.10"}, {"driver": "570.1"})
    (new,) = plan([ON_GPU], cluster, gpu="H100", cu="13").jobs
    (old,) = plan([ON_GPU], cluster, gpu="L4", cu="13").jobs
    assert (new.runnable, new.spec.environment.driver) == (True, "595")
    assert "needs driver 580 or later, and it has 570.1" in old.detail


@pytest.mark.parametrize(("asked", "device"), [({"gpu": "H100"}, "1xH100-NVL"), ({}, "1xL4")])
@pytest.mark.parametrize("left_out", [None, {"gpu_model"}], ids=["today", "first release"])
def test_a_stored_job_is_placed_again_on_the_model_that_it_asked_for(asked, device, left_out):
    (job,) = plan([ON_GPU], host("a"), **asked).jobs
    stored = JobSpec.model_validate_json(job.spec.model_dump_json(exclude=left_out))
    placed = place_again(stored, [Pool("docker", [host("b", "L4", "H100 NVL")])])
    assert (job.runnable, placed.runnable, placed.spec.environment.device) == (False, True, device)
