"""Crosses suites with environments, and gives each job a backend and a device."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from orchestrator.config.choices import Choices
from orchestrator.config.files import suggest
from orchestrator.model.environment import NO_DEVICE, SIMULATOR, Environment, Mode, gpu_device
from orchestrator.model.errors import BadInput
from orchestrator.model.host import Host
from orchestrator.model.job import JobSpec
from orchestrator.model.suite import Suite
from orchestrator.plan.placement import devices_offered, refusal

DEFAULT_MODE = Mode.WHEEL
DEFAULT_CUDA = "13"
DEFAULT_PYTHON = "3.12"
DEFAULT_PLATFORM = "linux-64"
NO_VARIANT = "plain"


@dataclass(frozen=True)
class Pool:
    """The hosts of one backend."""

    backend: str
    hosts: Sequence[Host]
    down: Mapping[str, str] = field(default_factory=dict)
    """Why each of the hosts that can't be used now can't."""


@dataclass(frozen=True)
class PlannedJob:
    spec: JobSpec
    runnable: bool
    detail: str
    """Why this backend, or why none."""


@dataclass(frozen=True)
class Plan:
    jobs: list[PlannedJob]
    left_out: list[str]
    """What the choices rule out, a sentence each."""
    pools: Sequence[Pool] = ()


def plan_jobs(choices: Choices, suites: Sequence[Suite], pools: Sequence[Pool]) -> Plan:
    """`pools` are in order of preference: a job goes to the first that can take it."""
    _check_variants(choices, suites)
    needing_gpu = [suite.name for suite in suites if choices.no_gpu and suite.gpus and not suite.no_gpu]
    # Where nothing else was asked for, they stay as jobs that can't run: an empty run mustn't look green.
    left_out = needing_gpu if len(needing_gpu) < len(suites) else []
    jobs: dict[tuple[str, str], PlannedJob] = {}
    for environment, suite, model in product(_environments(choices, pools), suites, choices.gpu or [None]):
        if suite.name not in left_out and environment.variant in (None, *suite.variants):
            job = _place(_spec(choices, suite, environment), model, choices, pools)
            jobs.setdefault((suite.name, job.spec.environment.name), job)
    return Plan(list(jobs.values()), [f"{name} needs a GPU; --no-gpu left it out" for name in left_out], pools)


def _check_variants(choices: Choices, suites: Sequence[Suite]) -> None:
    known = {NO_VARIANT, *(name for suite in suites for name in suite.variants)}
    for name in choices.variant:
        if name not in known:
            raise BadInput(f"--variant: no chosen suite has {name!r}; {suggest(name, known)}")


def _environments(choices: Choices, pools: Sequence[Pool]) -> Iterator[Environment]:
    variants = [None if name == NO_VARIANT else name for name in choices.variant or [NO_VARIANT]]
    first_platform = next((host.platform for pool in pools for host in pool.hosts), DEFAULT_PLATFORM)
    if choices.env is not None:
        yield from (Environment(name=choices.env, platform=first_platform, variant=variant) for variant in variants)
        return
    for mode, cuda, platform, python, variant in product(
        choices.mode or [DEFAULT_MODE],
        choices.cu or [DEFAULT_CUDA],
        choices.platform or [first_platform],
        choices.python_version or [DEFAULT_PYTHON],
        variants,
    ):
        yield Environment(name="", mode=Mode(mode), cuda=cuda, platform=platform, python=python, variant=variant)


def _spec(choices: Choices, suite: Suite, environment: Environment) -> JobSpec:
    without_gpu = suite.no_gpu if choices.no_gpu else None
    for_cuda = next((overlay for major, overlay in suite.cuda.items() if major == environment.cuda_major), None)
    for overlay in filter(None, [for_cuda, without_gpu, suite.variants.get(environment.variant or "")]):
        suite = suite.overlaid(overlay)
    return JobSpec(
        suite=suite,
        environment=environment.model_copy(update={"device": without_gpu.device if without_gpu else NO_DEVICE}),
        backend="",
        hosts=choices.host,
        gpus=0 if without_gpu else suite.gpus,
        interpreter=Path(choices.python) if choices.python else None,
        with_packages=choices.with_,
        without_packages=choices.without,
        pytest_args=choices.args,
        refresh=choices.refresh,
    )


def _place(spec: JobSpec, model: str | None, choices: Choices, pools: Sequence[Pool]) -> PlannedJob:
    if spec.gpus and choices.no_gpu:
        unplaced = _on(spec, pools[0], gpu_device("gpu", spec.gpus))
        return PlannedJob(unplaced, False, "The suite needs a GPU, and --no-gpu was given")
    reasons: list[str] = []
    candidates: list[JobSpec] = []
    for pool in pools:
        for_pool = [_on(spec, pool, device) for device in _devices(spec, model, pool)]
        for candidate in for_pool:
            if takers := [host.name for host in pool.hosts if not _refusal(candidate, host, pool)]:
                chosen = f"{pool.backend} on {', '.join(takers)}"
                return PlannedJob(candidate, True, "; ".join([chosen, *(f"not {reason}" for reason in reasons)]))
        refusals = {**pool.down, **{host.name: _refusal(for_pool[0], host, pool) for host in pool.hosts}}
        reasons += [f"{pool.backend} on {name}: {reason}" for name, reason in refusals.items()]
        candidates += for_pool
    return PlannedJob(candidates[0], False, f"No host can take it. {'; '.join(reasons)}")


def _refusal(spec: JobSpec, host: Host, pool: Pool) -> str | None:
    return pool.down.get(host.name) or refusal(spec, host)


def _devices(spec: JobSpec, model: str | None, pool: Pool) -> list[str | None]:
    if not spec.gpus:
        return [spec.environment.device]
    offered: list[str | None] = [
        device for host in pool.hosts for device in devices_offered(host, spec.gpus, spec.suite.gpu_memory_mib, model)
    ]
    return offered or [gpu_device(model or "gpu", spec.gpus)]


def _on(spec: JobSpec, pool: Pool, device: str | None) -> JobSpec:
    environment = spec.environment.model_copy(update={"device": device})
    if spec.interpreter:
        # The simulator's history mustn't mix with that of the same interpreter on a GPU.
        parts = [environment.name, SIMULATOR if device == SIMULATOR else None, environment.variant]
        environment = environment.model_copy(update={"name": "/".join(filter(None, parts))})
    else:
        environment = environment.named_by_axes()
    return spec.model_copy(update={"environment": environment, "backend": pool.backend})
