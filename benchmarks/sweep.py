"""A simulated sweep, through the farm's own planning, placement and ordering, against its lower bound."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from benchmarks.bench import Bench
from benchmarks.measuring import BenchmarkError
from benchmarks.table import TIMES, Row
from orchestrator.config.choices import Choices
from orchestrator.config.suites import load_suite
from orchestrator.model.hosts import Gpu, Host
from orchestrator.model.job import JobSpec
from orchestrator.plan.load import Load
from orchestrator.plan.matrix import Pool, plan_jobs
from orchestrator.plan.scheduling import urgency

SECONDS = {"cuda_core": 37, "cuda_bindings": 25, "numba_cuda": 127, "toolkit": 3, "pathfinder": 8}
"""Of real jobs on a host with 16 cores. pathfinder needs no GPU."""
FLEETS = ((1, 1), (1, 4), (4, 4))
"""Hosts, and GPUs in each."""
CORES_PER_GPU = 16


@dataclass(frozen=True)
class Started:
    spec: JobSpec
    host: Host
    ends: int


def measure(bench: Bench) -> Iterator[Row]:
    # How much jobs that share slow each other is a matter for a real GPU.
    suites = [load_suite(name, bench.scratch).model_copy(update={"share": False}) for name in SECONDS]
    choices = Choices.model_validate({"mode": ["all"], "cu": ["all"]})
    for count, gpus_each in FLEETS:
        hosts, gpus = [_host(f"gpu{number}", gpus_each) for number in range(count)], count * gpus_each
        specs = [job.spec for job in plan_jobs(choices, suites, [Pool("docker", hosts)]).jobs]
        on_gpus = [SECONDS[spec.suite.name] for spec in specs if spec.gpus]
        took, bound = makespan(specs, hosts), max(sum(on_gpus) / gpus, *on_gpus)
        what = f"A simulated sweep of {len(on_gpus)} GPU jobs and {len(specs) - len(on_gpus)} others"
        what += " on 1 GPU" if gpus == 1 else f" on {gpus} GPUs"
        yield Row(what, "its lower bound", f"{took} s / {bound:.0f} s", f"{took / bound:.2f}{TIMES}")


def makespan(specs: Sequence[JobSpec], hosts: Sequence[Host]) -> int:
    """Whenever a job ends, each host starts the most urgent that it has room for. Every image is built."""
    now, waiting = 0, list(specs)
    running: list[Started] = []
    while waiting or running:
        for host in hosts:
            load = _load(host, running)
            for spec in sorted(waiting, key=lambda spec: -urgency(SECONDS[spec.suite.name], host.name, ())):
                if larger := load.with_job(spec, host):
                    load = larger
                    waiting.remove(spec)
                    running.append(Started(spec, host, now + SECONDS[spec.suite.name]))
        if not running:
            raise BenchmarkError(f"no host takes {waiting[0].suite.name}")
        now = min(job.ends for job in running)
        running = [job for job in running if job.ends > now]
    return now


def _load(host: Host, running: Sequence[Started]) -> Load:
    load = Load()
    for job in running:
        if job.host is host:
            larger = load.with_job(job.spec, host)
            assert larger, "it had room when it started"
            load = larger
    return load


def _host(name: str, count: int) -> Host:
    gpus = tuple(Gpu(uuid=f"{name}-{number}", name="NVIDIA H100", memory_mib=81079) for number in range(count))
    return Host(name=name, backend="docker", platform="linux-64", cores=CORES_PER_GPU * count, gpus=gpus, driver="580")
