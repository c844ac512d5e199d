"""What `farm hosts`, `tokens`, `gc` and `doctor` print."""

from collections.abc import Sequence

from typing_extensions import TypedDict

from orchestrator.backends.checks import Check
from orchestrator.model.access import Role, Token
from orchestrator.model.environment import Mode
from orchestrator.model.hosts import Gpu
from orchestrator.model.value import FORMAT_VERSION
from orchestrator.service.admin.hosts import Health, HostReport, Lease
from orchestrator.service.admin.storage import Harvest
from orchestrator.service.views.documents.runs import Document


class LeaseEntry(TypedDict):
    run: int
    job: int
    suite: str
    environment: str
    since: str
    lost: bool


class GpuEntry(TypedDict):
    uuid: str
    name: str
    memory_mib: int
    compute_capability: str | None
    exclusive: bool
    driver: str | None
    lease: LeaseEntry | None
    shared_with: LeaseEntry | None
    """The later lease, while two jobs share it."""


class HostEntry(TypedDict):
    name: str
    backend: str
    health: Health
    detail: str
    failures: int
    last_failure: str
    platform: str | None
    cores: int | None
    driver: str | None
    labels: list[str]
    gpus: list[GpuEntry]
    no_gpu_reason: str | None
    missing_modes: dict[Mode, str]


class HostsDocument(Document):
    hosts: list[HostEntry]


def hosts_document(reports: Sequence[HostReport]) -> HostsDocument:
    return {"format": FORMAT_VERSION, "hosts": list(map(_host, reports))}


def _host(report: HostReport) -> HostEntry:
    record, survey = report.record, report.survey
    return {
        "name": record.name,
        "backend": record.backend,
        "health": report.health,
        "detail": report.detail,
        "failures": record.failures,
        "last_failure": record.last_failure,
        "platform": survey.platform if survey else None,
        "cores": survey.cores if survey else None,
        "driver": survey.driver if survey else None,
        "labels": list(survey.labels) if survey else [],
        "gpus": [_gpu(gpu, report.leases.get(gpu.uuid, [])) for gpu in survey.gpus] if survey else [],
        "no_gpu_reason": survey.no_gpu_reason if survey else None,
        "missing_modes": survey.missing_modes if survey else {},
    }


def _gpu(gpu: Gpu, leases: Sequence[Lease]) -> GpuEntry:
    return {
        "uuid": gpu.uuid,
        "name": gpu.name,
        "memory_mib": gpu.memory_mib,
        "compute_capability": gpu.compute_capability,
        "exclusive": gpu.exclusive,
        "driver": gpu.driver,
        "lease": _lease(leases[0]) if leases else None,
        "shared_with": _lease(leases[1]) if len(leases) > 1 else None,
    }


def _lease(lease: Lease) -> LeaseEntry:
    return {
        "run": lease.job.run_id,
        "job": lease.job.id,
        "suite": lease.job.suite,
        "environment": lease.job.environment.name,
        "since": lease.attempt.started_at.isoformat(timespec="seconds"),
        "lost": lease.is_lost,
    }


class PrunedEntry(TypedDict):
    kind: str
    name: str
    size: int | None
    host: str | None


class GcDocument(Document):
    dry_run: bool
    runs: list[int]
    spared_runs: list[int]
    removed: list[PrunedEntry]
    database_freed: int
    notes: list[str]
    errors: list[str]


def gc_document(harvest: Harvest) -> GcDocument:
    return {
        "format": FORMAT_VERSION,
        "dry_run": harvest.dry_run,
        "runs": harvest.runs,
        "spared_runs": harvest.spared_runs,
        "removed": [{"kind": it.kind, "name": it.name, "size": it.size, "host": it.host} for it in harvest.removed],
        "database_freed": harvest.database_freed,
        "notes": harvest.notes,
        "errors": harvest.errors,
    }


class DoctorCheckEntry(TypedDict):
    name: str
    ok: bool
    detail: str
    fix: str


class DoctorDocument(Document):
    checks: list[DoctorCheckEntry]


def doctor_document(checks: Sequence[Check]) -> DoctorDocument:
    return {
        "format": FORMAT_VERSION,
        "checks": [{"name": it.name, "ok": it.ok, "detail": it.detail, "fix": it.fix} for it in checks],
    }


class TokenEntry(TypedDict):
    name: str
    roles: list[Role]
    created_at: str


class TokensDocument(Document):
    tokens: list[TokenEntry]
    secret: str | None
    """Of the token that was just created."""


def tokens_document(tokens: Sequence[Token], secret: str | None) -> TokensDocument:
    entries = [TokenEntry(name=it.name, roles=sorted(it.roles), created_at=it.created_at.isoformat()) for it in tokens]
    return {"format": FORMAT_VERSION, "tokens": entries, "secret": secret}
