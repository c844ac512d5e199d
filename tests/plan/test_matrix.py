import pytest

from orchestrator.config.choices import Choices
from orchestrator.model.environment import Mode, short_names
from orchestrator.model.errors import BadInput
from orchestrator.model.hosts import Gpu, Host
from orchestrator.model.suite import Suite
from orchestrator.plan.matrix import Pool, narrows, plan_jobs
from orchestrator.plan.placement import free_gpus, worker_count

ON_GPU = Suite(name="kernels")
ON_CPU = Suite(name="paths", gpus=0)
SIMULATED = Suite(name="jit", no_gpu={"device": "simulator", "env": {"SIMULATE": "1"}})


def host(name="a", *models, backend="docker", driver="580.65", cores=16, memory_mib=80_000, **more):
    gpus = [Gpu(uuid=f"{name}-{n}", name=f"NVIDIA {model}", memory_mib=memory_mib) for n, model in enumerate(models)]
    settings = {"platform": "linux-64"} | more
    return Host(name=name, backend=backend, cores=cores, gpus=gpus, driver=driver, **settings)


def plan(suites, *hosts, **choices):
    return plan_jobs(Choices(**choices), suites, [Pool("docker", hosts)])


def test_every_suite_meets_every_environment():
    jobs = plan([ON_GPU, ON_CPU], host("a", "H100"), mode="all", cu="all").jobs
    assert len(jobs) == 16
    assert all(job.runnable for job in jobs)
    assert {job.spec.environment.name for job in jobs} >= {
        "conda/cu13/linux-64/py3.12/1xH100/driver:580",
        "custom/cu12/linux-64/py3.12/none",
    }


def test_short_names_drop_the_axes_that_do_not_vary():
    jobs = plan([ON_CPU], host(), cu="all", python_version="3.11,3.12").jobs
    assert sorted(short_names([job.spec.environment for job in jobs]).values())[:2] == [
        "wheel/cu12/py3.11",
        "wheel/cu12/py3.12",
    ]


def test_an_old_driver_runs_only_cuda_12():
    twelve, thirteen = plan([ON_GPU], host("a", "A100", driver="550.54"), cu="all").jobs
    assert twelve.runnable
    assert not thirteen.runnable
    assert "CUDA 13 needs driver 580 or later" in thirteen.detail


@pytest.mark.parametrize(
    "suite, choices, cause",
    [
        (Suite(name="pair", gpus=2), {}, "needs 2xgpu"),
        (Suite(name="large", gpu_memory_mib=100_000), {}, "100000 MiB"),
        (ON_GPU, {"gpu": "L4"}, "needs 1xL4"),
        (ON_CPU, {"platform": "linux-aarch64"}, "it is linux-64"),
    ],
)
def test_a_job_that_fits_nowhere_says_why(suite, choices, cause):
    (job,) = plan([suite], host("a", "H100"), **choices).jobs
    assert not job.runnable
    assert cause in job.detail


def test_each_gpu_model_is_an_environment():
    jobs = plan([ON_GPU, ON_CPU], host("a", "H100"), host("b", "L4"), gpu="h100,l4").jobs
    assert [job.spec.environment.device for job in jobs] == ["1xH100", "1xL4", "none"]


def test_auto_falls_back_job_by_job_and_says_why():
    engine = host("local", no_gpu_reason="no NVIDIA runtime")
    machine = host("local", "H100", backend="native", missing_modes={Mode.SYSTEM: "needs a container"})
    pools = [Pool("docker", [engine]), Pool("native", [machine])]
    gpu, cpu, system_gpu, _ = plan_jobs(Choices(mode="wheel,system"), [ON_GPU, ON_CPU], pools).jobs
    assert (gpu.spec.backend, cpu.spec.backend) == ("native", "docker")
    assert "no NVIDIA runtime" in gpu.detail
    assert not system_gpu.runnable
    assert "no NVIDIA runtime" in system_gpu.detail
    assert "needs a container" in system_gpu.detail


def test_no_gpu_uses_the_simulator_and_names_what_it_leaves_out():
    planned = plan([ON_GPU, SIMULATED], host(), no_gpu=True)
    (job,) = planned.jobs
    assert (job.spec.gpus, job.spec.environment.device, job.spec.suite.env) == (0, "simulator", {"SIMULATE": "1"})
    assert planned.left_out == ["kernels needs a GPU; --no-gpu left it out"]


def test_no_gpu_never_leaves_an_empty_plan():
    (job,) = plan([ON_GPU], host("a", "H100"), no_gpu=True).jobs
    assert not job.runnable


def test_an_interpreter_keeps_its_simulator_history_apart():
    jobs = plan([SIMULATED, ON_CPU], host(), no_gpu=True, python="/bin/python", env="desk").jobs
    assert [job.spec.environment.name for job in jobs] == ["desk/simulator", "desk"]


def test_a_variant_applies_to_the_suites_that_have_it():
    checked = Suite(name="checked", gpus=0, variants={"sanitized": {"wrapper": ["compute-sanitizer"]}})
    jobs = plan([checked, ON_CPU], host(), variant="plain,sanitized").jobs
    assert [(job.spec.suite.name, job.spec.suite.pytest.wrapper) for job in jobs] == [
        ("checked", ()),
        ("paths", ()),
        ("checked", ("compute-sanitizer",)),
    ]
    with pytest.raises(BadInput, match="did you mean sanitized"):
        plan([checked], host(), variant="sanitised")


def test_only_free_gpus_of_the_promised_model_are_leased():
    mixed = host("a", "H100", "L4", "H100")
    (job,) = plan([ON_GPU], mixed).jobs
    assert free_gpus(job.spec, mixed, leased={"a-0"}) == ("a-2",)
    assert free_gpus(job.spec, mixed, leased={"a-0", "a-2"}) is None


@pytest.mark.parametrize(
    "machine, workers",
    [(host("a", "H100", "H100"), 8), (host("a", "T4", memory_mib=6000), 2), (host("a", "H100", cores=96), 16)],
)
def test_workers_follow_cores_and_gpu_memory(machine, workers):
    (job,) = plan([ON_GPU], machine).jobs
    assert worker_count(job.spec, machine) == workers


@pytest.mark.parametrize("arguments", ["-k fast", "tests/test_a.py", "-q --ignore tests/x", "--lf", "-x", "-vk fast"])
def test_arguments_that_may_narrow(arguments):
    assert narrows(arguments.split())


@pytest.mark.parametrize("arguments", ["", "-W error", "-vv --tb=short", "-n 4 -rs"])
def test_arguments_that_do_not_narrow(arguments):
    assert not narrows(arguments.split())


def test_mode_none_is_apart_from_all_and_has_no_cuda_version():
    names = [job.spec.environment.name for job in plan([ON_CPU], host(), mode="all,none", cu="all").jobs]
    assert (len(names), names[-1]) == (9, "none/linux-64/py3.12/none")


def test_a_suite_can_choose_its_mode():
    jobs = plan([ON_CPU, Suite(name="plain", gpus=0, mode="None")], host(), mode="wheel,conda").jobs
    chosen = [(job.spec.suite.name, job.spec.environment.mode) for job in jobs]
    assert chosen == [("paths", Mode.WHEEL), ("paths", Mode.CONDA), ("plain", Mode.NONE)]
