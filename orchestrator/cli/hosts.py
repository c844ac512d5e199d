"""`farm hosts`."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from orchestrator.cli.options import Json, farm_of

if TYPE_CHECKING:
    from orchestrator.cli.terminal import Cell
    from orchestrator.service.hosts import HostReport

_HEALTH_STYLES = {"ready": "green", "down": "bold red", "drained": "yellow", "set-aside": "yellow"}


def _host(help: str) -> Any:
    return typer.Option(metavar="HOST", help=help)


def hosts(
    context: typer.Context,
    drain: Annotated[str | None, _host("Let its jobs finish, and give it no more.")] = None,
    undrain: Annotated[str | None, _host("Give it jobs again, also if it was set aside.")] = None,
    forget: Annotated[str | None, _host("Drop its remembered GPUs, its failures and its lost leases.")] = None,
    as_json: Json = False,
) -> None:
    """List the hosts with their GPUs and health, or drain one."""
    from orchestrator.cli.terminal import print_json
    from orchestrator.model.errors import BadInput
    from orchestrator.service.hosts import forget_host, hosts_document, report_hosts, set_drained

    if sum(name is not None for name in (drain, undrain, forget)) > 1:
        raise BadInput("give only one of --drain, --undrain and --forget")
    farm = farm_of(context)
    if drain is not None:
        set_drained(farm, drain, drained=True)
    if undrain is not None:
        set_drained(farm, undrain, drained=False)
    if forget is not None:
        forget_host(farm, forget)
    reports = report_hosts(farm)
    if as_json:
        print_json(hosts_document(reports))
    else:
        _print_reports(reports)


def _print_reports(reports: "list[HostReport]") -> None:
    from orchestrator.cli.terminal import print_table, say

    headers = ["host", "backend", "health", "platform", "cores", "driver", "GPUs"]
    labelled = any(report.survey and report.survey.labels for report in reports)
    headers += ["labels"] * labelled
    print_table(headers, (_row(report)[: len(headers)] for report in reports), right=["cores"])
    if leases := list(dict.fromkeys(row for report in reports for row in _lease_rows(report))):
        say()
        print_table(["leased GPU", "host", "run", "suite", "environment", "since (UTC)"], leases)
    if notes := [f"{it.record.backend} on {it.record.name}: {note}" for it in reports for note in _notes(it)]:
        say()
        for note in notes:
            say(note)


def _row(report: "HostReport") -> "list[Cell]":
    from orchestrator.cli.terminal import styled

    head: list[Cell] = [report.record.name, report.record.backend, styled(report.health, _HEALTH_STYLES[report.health])]
    if not (survey := report.survey):
        return head
    models = Counter(f"{gpu.name} ({gpu.memory_mib} MiB)" if gpu.memory_mib else gpu.name for gpu in survey.gpus)
    gpus = ", ".join(f"{count} x {model}" for model, count in models.items())
    return [*head, survey.platform, str(survey.cores), survey.driver or "", gpus or "none", ", ".join(survey.labels)]


def _lease_rows(report: "HostReport") -> Iterator[tuple[str, ...]]:
    for gpu in report.survey.gpus if report.survey else ():
        if lease := report.leases.get(gpu.uuid):
            job = lease.job
            since = f"{lease.attempt.started_at:%Y-%m-%d %H:%M}{', lost' if lease.is_lost else ''}"
            yield gpu.uuid, lease.attempt.host, str(job.run_id), job.suite, job.environment.name, since


def _notes(report: "HostReport") -> list[str]:
    survey = report.survey
    notes = [report.detail, *([survey.no_gpu_reason, *survey.missing_modes.values()] if survey else [])]
    return list(dict.fromkeys(filter(None, notes)))
