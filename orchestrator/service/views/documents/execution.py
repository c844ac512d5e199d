"""What the commands that plan and start work print: `farm plan`, `build`, `run` and `sweep`."""

from collections.abc import Sequence
from datetime import datetime

from typing_extensions import TypedDict

from orchestrator.investigate.removals import Removal
from orchestrator.model.records import Run
from orchestrator.model.value import FORMAT_VERSION
from orchestrator.plan.matrix import Plan
from orchestrator.service.farm import Farm
from orchestrator.service.lookup import find_jobs
from orchestrator.service.runs.builds import Built
from orchestrator.service.sweeps.firings import SweepState
from orchestrator.service.views.documents.audits import TalliedRunDocument, tallied_run_document
from orchestrator.service.views.documents.runs import (
    Document,
    EnvironmentKeys,
    environment_keys,
)
from orchestrator.store.sweeps import Waiting


class PlannedJobEntry(EnvironmentKeys):
    suite: str
    backend: str
    runnable: bool
    detail: str


class PlanDocument(Document):
    jobs: list[PlannedJobEntry]
    notes: list[str]


def plan_document(plan: Plan) -> PlanDocument:
    entries: list[PlannedJobEntry] = [
        {
            "suite": job.spec.suite.name,
            **environment_keys(job.spec.environment),
            "backend": job.spec.backend,
            "runnable": job.runnable,
            "detail": job.detail,
        }
        for job in plan.jobs
    ]
    return {"format": FORMAT_VERSION, "jobs": entries, "notes": plan.left_out}


class BuildEntry(TypedDict):
    suite: str
    environment: str
    backend: str | None
    host: str | None
    lock: str | None
    """Its key."""
    detail: str


class BuildDocument(Document):
    builds: list[BuildEntry]


def build_document(outcomes: Sequence[Built]) -> BuildDocument:
    entries: list[BuildEntry] = [
        {
            "suite": built.spec.suite.name,
            "environment": built.spec.environment.name,
            "backend": built.backend,
            "host": built.host,
            "lock": built.lock.key if built.lock else None,
            "detail": built.problem,
        }
        for built in outcomes
    ]
    return {"format": FORMAT_VERSION, "builds": entries}


class RemovalEntry(TypedDict):
    suite: str
    environment: str
    packages: list[str]
    skipped: list[str]
    broken: list[str]


class RemovalRunDocument(TalliedRunDocument):
    """That of a run in which packages were removed."""

    without: list[RemovalEntry]


def finished_run_document(farm: Farm, run: Run, removals: Sequence[Removal]) -> TalliedRunDocument:
    document = tallied_run_document(farm, run, find_jobs(farm, run))
    if not removals:
        return document
    extended: RemovalRunDocument = {**document, "without": list(map(_removal, removals))}
    return extended


def _removal(removal: Removal) -> RemovalEntry:
    return {
        "suite": removal.job.suite,
        "environment": removal.job.environment.name,
        "packages": list(removal.packages),
        "skipped": [result.id for result in removal.skipped],
        "broken": [result.id for result in removal.broken],
    }


class SweepEntry(TypedDict):
    name: str
    cron: str
    zone: str
    last_slot: str | None
    last_run: int | None
    next_slot: str | None
    missed: int
    overdue: bool
    running: bool
    error: str
    scheduled: bool
    obstacle: str
    unrunnable: int | None


class UndeliveredEntry(TypedDict):
    title: str
    posted_at: str | None
    error: str


class SweepsDocument(Document):
    sweeps: list[SweepEntry]
    undelivered: list[UndeliveredEntry]


def sweeps_document(states: Sequence[SweepState], waiting: Sequence[Waiting]) -> SweepsDocument:
    return {
        "format": FORMAT_VERSION,
        "sweeps": list(map(sweep_entry, states)),
        "undelivered": [
            {"title": it.title, "posted_at": _timestamp(it.posted_at), "error": it.error} for it in waiting
        ],
    }


def sweep_entry(state: SweepState) -> SweepEntry:
    return {
        "name": state.name,
        "cron": state.cron,
        "zone": state.zone,
        "last_slot": _timestamp(state.last_slot),
        "last_run": state.last_run.id if state.last_run else None,
        "next_slot": _timestamp(state.next_slot),
        "missed": state.missed,
        "overdue": state.overdue,
        "running": state.running,
        "error": state.error,
        "scheduled": state.scheduled,
        "obstacle": state.obstacle,
        "unrunnable": state.unrunnable,
    }


def _timestamp(moment: datetime | None) -> str | None:
    return moment.isoformat(timespec="seconds") if moment else None
