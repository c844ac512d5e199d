"""Crosses suites with environments, and gives each job a backend and a device."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from orchestrator.config.choices import Choices
from orchestrator.config.files import suggest
from orchestrator.model.environment import (
    ANY_GPU,
    DEFAULT_PYTHON,
    EARLIEST,
    EVERY_DRIVER,
    LATEST,
    NO_DEVICE,
    SIMULATOR,
    Environment,
    Mode,
    driver_branch,
    gpu_device,
    gpu_model,
)
from orchestrator.model.errors import BadInput
from orchestrator.model.hosts import Host
from orchestrator.model.job import JobSpec
from orchestrator.model.suite import Overlay, Suite
from orchestrator.plan.placement import driver_for, models_offered, refusal

_TAKES_A_VALUE = r"-[Wnr]|--(tb|dist|durations|color|numprocesses|pythonwarnings|timeout|reruns|log-level|capture)"
_HARMLESS_ALONE = re.compile(
    rf"-[qvsl]+|--(quiet|verbose|(no-)?showlocals|no-header|full-trace)|({_TAKES_A_VALUE})=?.+"
)
DEFAULT_MODE = Mode.WHEEL
DEFAULT_CUDA = "13"
DEFAULT_PLATFORM = "linux-64"
NO_VARIANT = "plain"


def narrows(arguments: Sequence[str]) -> bool:
    """Any plugin's option might select tests, so only those known not to count as a full run."""
    words = iter(arguments)
    for word in words:
        if re.fullmatch(_TAKES_A_VALUE, word):
            next(words, None)
        elif not _HARMLESS_ALONE.fullmatch(word):
            return True
    return False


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
    notes = [f"{name} needs a GPU; --no-gpu left it out" for name in left_out]
    environments = _environments(choices, suites, pools)
    for environment, suite, model, count, driver in product(
        environments, suites, choices.gpu or [None], choices.gpus or [None], choices.driver or [None]
    ):
        if suite.name in left_out or environment.mode not in (None, *_modes(choices, suite)):
            continue
        if environment.variant not in (None, *suite.variants):
            notes.append(f"{suite.name} has no variant {environment.variant}, so it has no such job")
            continue
        for spec in _for_each_driver(_spec(choices, suite, environment, count, driver), model, pools):
            job = _without_gpu(spec, pools[0]) if spec.gpus and choices.no_gpu else _place(spec, model, pools)
            notes += coinciding(jobs.setdefault((suite.name, job.spec.environment.name), job).spec, job.spec)
    return Plan(list(jobs.values()), list(dict.fromkeys(notes)), pools)


def coinciding(kept: JobSpec, dropped: JobSpec) -> list[str]:
    """A note where two drivers that were asked for turn out to be one."""
    if not (kept.driver and dropped.driver) or kept.driver == dropped.driver:
        return []
    both = f"{kept.driver} and {dropped.driver} are both {kept.environment.driver}"
    return [f"On {kept.environment.device}, the drivers {both}, so those jobs run once"]


def place_again(spec: JobSpec, pools: Sequence[Pool]) -> PlannedJob:
    """For a job that never started. Its device may be no more than what was asked for."""
    if spec.gpus and spec.environment.device == NO_DEVICE:
        return _without_gpu(spec, pools[0])
    return _place(spec, spec.gpu_model, pools)


def no_host(reasons: Sequence[str]) -> str:
    return f"No host can take it. {'; '.join(reasons) or 'Its hosts are no longer in farm.toml'}"


def _check_variants(choices: Choices, suites: Sequence[Suite]) -> None:
    known = {NO_VARIANT, *(name for suite in suites for name in suite.variants)}
    for name in choices.variant:
        if name not in known:
            raise BadInput(f"--variant: no chosen suite has {name!r}; {suggest(name, known)}")


def _modes(choices: Choices, suite: Suite) -> list[Mode]:
    return [suite.mode] if suite.mode else [Mode(mode) for mode in choices.mode or [DEFAULT_MODE]]


def _environments(choices: Choices, suites: Sequence[Suite], pools: Sequence[Pool]) -> Iterator[Environment]:
    variants = [None if name == NO_VARIANT else name for name in choices.variant or [NO_VARIANT]]
    first_platform = next((host.platform for pool in pools for host in pool.known), DEFAULT_PLATFORM)
    if choices.env is not None:
        yield from (Environment(name=choices.env, platform=first_platform, variant=variant) for variant in variants)
        return
    modes = dict.fromkeys(mode for suite in suites for mode in _modes(choices, suite))
    versions: Sequence[str | None] = choices.cu or [DEFAULT_CUDA]
    toolkits = [(mode, cuda) for mode in modes for cuda in ([None] if mode is Mode.NONE else versions)]
    for (mode, cuda), platform, python, variant in product(
        toolkits,
        choices.platform or [first_platform],
        choices.python_version or [DEFAULT_PYTHON],
        variants,
    ):
        yield Environment(name="", mode=mode, cuda=cuda, platform=platform, python=python, variant=variant)


def _spec(choices: Choices, suite: Suite, environment: Environment, count: str | None, driver: str | None) -> JobSpec:
    without_gpu = suite.no_gpu if choices.no_gpu else None
    for_cuda = next((overlay for major, overlay in suite.cuda.items() if major == environment.cuda_major), None)
    variant = suite.variants.get(environment.variant or "")
    for overlay in filter(None, [for_cuda, without_gpu, variant, Overlay(env=choices.variable, shards=choices.shards)]):
        suite = suite.overlaid(overlay)
    device = without_gpu.device if without_gpu else NO_DEVICE
    gpus = 0 if without_gpu or not suite.gpus else int(count or suite.gpus)
    variables = tuple(f"{name}={value}" for name, value in sorted(choices.variable.items()))
    extras = {"host_labels": choices.host_label, "variables": variables, "pins": choices.pin}
    environment = environment.model_copy(update=extras)
    # An --env name holds no device, yet the simulator and another count of GPUs need histories of their own.
    apart = SIMULATOR if device == SIMULATOR else f"gpus:{gpus}" if gpus not in (0, suite.gpus) else None
    name = "/".join(filter(None, [environment.name, apart, environment.variant, environment.extras]))
    return JobSpec(
        suite=suite.model_copy(update={"mode": None}),
        environment=environment.model_copy(update={"name": name, "device": device}),
        backend="",
        hosts=choices.host,
        gpus=gpus,
        driver=driver if gpus and not choices.no_gpu else None,
        interpreter=Path(choices.python) if choices.python else None,
        with_packages=(*choices.pin, *choices.with_),
        without_packages=choices.without,
        pytest_args=choices.args,
        refresh=choices.refresh,
    )


def _for_each_driver(spec: JobSpec, model: str | None, pools: Sequence[Pool]) -> list[JobSpec]:
    if spec.driver != EVERY_DRIVER:
        return [spec]
    branches = {it for pool in pools for it in _branches(_on_device(spec, model, pool), pool.known)}
    each = [spec.model_copy(update={"driver": branch}) for branch in sorted(branches, key=int)]
    return each or [spec]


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
    spec = _on_device(spec, model, pool)
    if not spec.gpus or spec.environment.driver:
        return spec
    driver: str | None
    if spec.driver in (LATEST, EARLIEST):
        choose = max if spec.driver == LATEST else min
        driver = choose(_branches(spec, pool.known), key=int, default=spec.driver)
    else:
        # Any branch will do, so one whose hosts are in service comes first.
        hosts = [*(host for host in pool.hosts if host.name not in pool.down), *pool.known]
        driver = None if spec.interpreter else next(iter(_branches(spec, hosts)), None)
    return _on(spec, pool, spec.environment.device, driver)


def _branches(spec: JobSpec, hosts: Sequence[Host]) -> list[str]:
    """Of the hosts that could take it, in their order."""
    return [branch for host in hosts if (branch := driver_branch(driver_for(spec, host))) and not refusal(spec, host)]


def _on_device(spec: JobSpec, model: str | None, pool: Pool) -> JobSpec:
    """On the first device that would do if every host were in order. It has a driver only if that was named."""
    driver = None if spec.driver in (LATEST, EARLIEST, EVERY_DRIVER) else spec.driver
    candidates = [_on(it, pool, device, driver) for it, device in _devices(spec, model, pool)]
    return next((candidate for candidate in candidates if _would_take(pool, candidate)), candidates[0])


def _would_take(pool: Pool, spec: JobSpec) -> bool:
    return any(not refusal(spec, host) for host in pool.known)


def _devices(spec: JobSpec, model: str | None, pool: Pool) -> Iterator[tuple[JobSpec, str | None]]:
    """The spec with each GPU model that might do, and the name of that device."""
    if not spec.gpus:
        yield spec, spec.environment.device
        return
    offered: Sequence[str | None] = models_offered(pool.known, spec.gpus, spec.suite.gpu_memory_mib, model)
    for each in offered or [model and gpu_model(model)]:
        yield spec.model_copy(update={"gpu_model": each}), gpu_device(each or ANY_GPU, spec.gpus)


def _on(spec: JobSpec, pool: Pool, device: str | None, driver: str | None = None) -> JobSpec:
    environment = spec.environment.model_copy(update={"device": device, "driver": driver})
    if not spec.interpreter:
        environment = environment.named_by_axes()
    return spec.model_copy(update={"environment": environment, "backend": pool.backend})
