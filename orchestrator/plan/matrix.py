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
ANY_GPU = "gpu"


@dataclass(frozen=True)
class Pool:
    """The hosts of one backend."""

    backend: str
    hosts: Sequence[Host]
    down: Mapping[str, str] = field(default_factory=dict)
    """Why each of the hosts that can't be used now can't."""
    usual: Sequence[Host] = ()
    """Earlier surveys too, so that a job keeps its device and its history while its host is out of order."""

    @property
    def known(self) -> list[Host]:
        return [*self.usual, *self.hosts]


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
            spec = _spec(choices, suite, environment)
            job = _without_gpu(spec, pools[0]) if spec.gpus and choices.no_gpu else _place(spec, model, pools)
            jobs.setdefault((suite.name, job.spec.environment.name), job)
    return Plan(list(jobs.values()), [f"{name} needs a GPU; --no-gpu left it out" for name in left_out], pools)


def place_again(spec: JobSpec, pools: Sequence[Pool]) -> PlannedJob:
    """For a job that never started. Its device may be no more than what was asked for."""
    if spec.gpus and spec.environment.device == NO_DEVICE:
        return _without_gpu(spec, pools[0])
    model = (spec.environment.device or "").partition("x")[2]
    return _place(spec, None if model == ANY_GPU else model, pools)


def no_host(reasons: Sequence[str]) -> str:
    return f"No host can take it. {'; '.join(reasons) or 'Its hosts are no longer in farm.toml'}"


def _check_variants(choices: Choices, suites: Sequence[Suite]) -> None:
    known = {NO_VARIANT, *(name for suite in suites for name in suite.variants)}
    for name in choices.variant:
        if name not in known:
            raise BadInput(f"--variant: no chosen suite has {name!r}; {suggest(name, known)}")


def _environments(choices: Choices, pools: Sequence[Pool]) -> Iterator[Environment]:
    variants = [None if name == NO_VARIANT else name for name in choices.variant or [NO_VARIANT]]
    first_platform = next((host.platform for pool in pools for host in pool.known), DEFAULT_PLATFORM)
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
    device = without_gpu.device if without_gpu else NO_DEVICE
    # Under --env, the simulator's history mustn't mix with that of the same interpreter on a GPU.
    name = "/".join(filter(None, [environment.name, SIMULATOR if device == SIMULATOR else None, environment.variant]))
    return JobSpec(
        suite=suite,
        environment=environment.model_copy(update={"name": name, "device": device}),
        backend="",
        hosts=choices.host,
        gpus=0 if without_gpu else suite.gpus,
        interpreter=Path(choices.python) if choices.python else None,
        with_packages=choices.with_,
        without_packages=choices.without,
        pytest_args=choices.args,
        refresh=choices.refresh,
    )


def _without_gpu(spec: JobSpec, pool: Pool) -> PlannedJob:
    return PlannedJob(_on(spec, pool, NO_DEVICE), False, "The suite needs a GPU, and --no-gpu was given")


def _place(spec: JobSpec, model: str | None, pools: Sequence[Pool]) -> PlannedJob:
    reasons: list[str] = []
    candidates = [_candidate(spec, model, pool) for pool in pools]
    for pool, candidate in zip(pools, candidates, strict=True):
        refusals = {**{host.name: refusal(candidate, host) for host in pool.hosts}, **pool.down}
        if takers := [name for name, reason in refusals.items() if not reason]:
            reasons += [f"{pool.backend} on {name}: {reason}" for name, reason in pool.down.items()]
            chosen = f"{pool.backend} on {', '.join(takers)}"
            return PlannedJob(candidate, True, "; ".join([chosen, *(f"not {reason}" for reason in reasons)]))
        reasons += [f"{pool.backend} on {name}: {reason}" for name, reason in refusals.items()]
    usual = (it for pool, it in zip(pools, candidates, strict=True) if _would_take(pool, it))
    return PlannedJob(next(usual, candidates[0]), False, no_host(reasons))


def _candidate(spec: JobSpec, model: str | None, pool: Pool) -> JobSpec:
    """On the first device that would do if every host were in order."""
    candidates = [_on(spec, pool, device) for device in _devices(spec, model, pool)]
    return next((candidate for candidate in candidates if _would_take(pool, candidate)), candidates[0])


def _would_take(pool: Pool, spec: JobSpec) -> bool:
    return any(not refusal(spec, host) for host in pool.known)


def _devices(spec: JobSpec, model: str | None, pool: Pool) -> list[str | None]:
    if not spec.gpus:
        return [spec.environment.device]
    offered: list[str | None] = [
        device for host in pool.known for device in devices_offered(host, spec.gpus, spec.suite.gpu_memory_mib, model)
    ]
    return list(dict.fromkeys(offered)) or [gpu_device(model or ANY_GPU, spec.gpus)]


def _on(spec: JobSpec, pool: Pool, device: str | None) -> JobSpec:
    environment = spec.environment.model_copy(update={"device": device})
    if not spec.interpreter:
        environment = environment.named_by_axes()
    return spec.model_copy(update={"environment": environment, "backend": pool.backend})
