"""Fills a farm of its own by really running the example suite, night after night."""

import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from orchestrator.config.choices import Choices
from orchestrator.config.folders import SUITES, Home
from orchestrator.config.settings import Config, Settings
from orchestrator.dispatch.dispatcher import Watcher, dispatch
from orchestrator.model.errors import FarmError
from orchestrator.model.findings import State
from orchestrator.model.job import Status
from orchestrator.model.records import MAIN, Job, Run, RunKind
from orchestrator.model.suite import Overlay
from orchestrator.plan.matrix import Plan, PlannedJob
from orchestrator.service.farm import Farm, open_farm
from orchestrator.service.findings.audits import audit_run
from orchestrator.service.investigations.bisect import bisect_finding
from orchestrator.service.lookup import find_jobs
from orchestrator.service.runs.execution import queued
from orchestrator.service.runs.history import record_history
from orchestrator.service.runs.planning import Request, plan_request
from orchestrator.store import lineage

NIGHTS = 5
FIRST_BROKEN_NIGHT = 4
OLD, NEW = "1.4.0", "2.0.0"
"""Releases of the made-up dependency. The new one breaks the suite's probe, and reaches only the wheels."""
ENVIRONMENTS = {
    "wheel-cu13": {"DEMO_CUDA": "13", "DEMO_HEADERS": "1"},
    "wheel-cu12": {"DEMO_CUDA": "12", "DEMO_HEADERS": "1"},
    "conda-cu13": {"DEMO_CUDA": "13"},
}
SLIPS = {(NIGHTS - 1, "conda-cu13"): {"DEMO_CUDA": "12"}, (NIGHTS, "wheel-cu12"): {"DEMO_HEADERS": "0"}}
"""Set-ups that are wrong for one night, so that the last has a fixed problem and a new one."""


@dataclass(frozen=True)
class Night:
    run: Run
    jobs: list[Job]


def demo_farm(folder: Path, tell: Callable[[Night], None]) -> Farm:
    """`folder` is empty, and becomes its home."""
    example = shutil.copytree(SUITES / "demo", folder / "example", ignore=shutil.ignore_patterns("__pycache__"))
    # Or the waivers of the current folder would apply.
    (folder / "waivers.toml").touch()
    farm = open_farm(Config(Settings(), folder, Home(folder)))
    for release in (OLD, NEW):
        _publish(example / "releases" / release, release)
    for night in range(1, NIGHTS + 1):
        run = _run_night(farm, example, night)
        its_jobs = find_jobs(farm, run)
        if broken := next((job for job in its_jobs if job.status is not Status.COMPLETE), None):
            raise FarmError(f"the demo's suite couldn't run in {sys.executable}: {broken.detail}")
        tell(Night(run, its_jobs))
    oldest = next(it for it in audit_run(farm, run).findings if it.alarming and it.state is State.ONGOING)
    bisect_finding(farm, oldest.problem, run, Watcher())
    return farm


def _publish(folder: Path, release: str) -> None:
    metadata = folder / "tinypool.dist-info" / "METADATA"
    metadata.parent.mkdir(parents=True)
    metadata.write_text(f"Metadata-Version: 2.1\nName: tinypool\nVersion: {release}\n")


def _run_night(farm: Farm, example: Path, night: int) -> Run:
    choices = Choices(suites=("demo.toml",), python=sys.executable, env="demo")
    (planned,) = plan_request(farm, Request(choices, example)).jobs
    plan = Plan([_in_environment(planned, name, night) for name in ENVIRONMENTS], [])
    with queued(farm, plan, RunKind.RUN, f"night-{night}", MAIN) as run:
        with farm.database.write() as connection:
            lineage.backdate_run(connection, run.id, datetime.now(UTC) - timedelta(days=NIGHTS - night))
        dispatch(farm, run.id, Watcher())
    record_history(farm, run, Watcher())
    return run


def _in_environment(planned: PlannedJob, name: str, night: int) -> PlannedJob:
    release = NEW if night >= FIRST_BROKEN_NIGHT and name.startswith("wheel") else OLD
    spec = planned.spec
    variables = ENVIRONMENTS[name] | SLIPS.get((night, name), {})
    suite = spec.suite.overlaid(Overlay(env=variables | {"PYTHONPATH": f"{{source}}/releases/{release}"}))
    environment = spec.environment.model_copy(update={"name": name})
    return replace(planned, spec=spec.model_copy(update={"suite": suite, "environment": environment}))
