"""`farm hosts`, `gc`, `backup`, `init` and `doctor`."""

import os
import shlex
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.filesize import decimal

from orchestrator.cli.options import Json, config_of, farm_of
from orchestrator.cli.output.terminal import Cell, command, counted, hinted, print_json, print_table, say, styled, whole
from orchestrator.config.folders import Home
from orchestrator.config.starter import SUITE_FILE, Project, read_project, write_starters
from orchestrator.environments.sources.git import ask
from orchestrator.model.errors import BadInput, FarmError, Unavailable
from orchestrator.service.admin.doctor import examine
from orchestrator.service.admin.hosts import HostReport, forget_host, report_hosts, set_drained
from orchestrator.service.admin.storage import Harvest, Retention, back_up, collect_garbage
from orchestrator.service.views.documents.admin import doctor_document, gc_document, hosts_document

_HEALTH_STYLES = {"ready": "green", "down": "bold red", "drained": "yellow", "set-aside": "yellow"}
_MAX_DAYS = 10_000
_USUAL_BASES = ("main", "origin/HEAD", "master")


def _host(help: str) -> Any:
    return typer.Option(metavar="HOST", help=help)


def hosts(
    context: typer.Context,
    drain: Annotated[str | None, _host("Let its jobs finish, and give it no more.")] = None,
    undrain: Annotated[str | None, _host("Give it jobs again, also if it was set aside.")] = None,
    forget: Annotated[str | None, _host("Drop its remembered GPUs, its failures and its lost leases.")] = None,
    as_json: Json = False,
) -> None:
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


def _print_reports(reports: list[HostReport]) -> None:
    headers = ["host", "backend", "health", "platform", "cores", "driver", "GPUs"]
    labelled = any(report.survey and report.survey.labels for report in reports)
    headers += ["labels"] * labelled
    print_table(
        headers, (_row(report)[: len(headers)] for report in reports), right=["cores"], lesser=["GPUs", "platform"]
    )
    if leases := list(dict.fromkeys(row for report in reports for row in _lease_rows(report))):
        say()
        print_table(["leased GPU", "host", "run", "suite", "environment", "since (UTC)"], leases)
    if notes := [f"{it.record.backend} on {it.record.name}: {note}" for it in reports for note in _notes(it)]:
        say()
        for note in notes:
            say(hinted(note))


def _row(report: HostReport) -> list[Cell]:
    head: list[Cell] = [report.record.name, report.record.backend, styled(report.health, _HEALTH_STYLES[report.health])]
    if not (survey := report.survey):
        return head
    models = Counter(f"{gpu.name} ({gpu.memory_mib} MiB)" if gpu.memory_mib else gpu.name for gpu in survey.gpus)
    gpus = ", ".join(f"{count} x {model}" for model, count in models.items())
    return [*head, survey.platform, str(survey.cores), survey.driver or "", gpus or "none", ", ".join(survey.labels)]


def _lease_rows(report: HostReport) -> Iterator[tuple[str, ...]]:
    for gpu in report.survey.gpus if report.survey else ():
        for lease in report.leases.get(gpu.uuid, ()):
            job = lease.job
            since = f"{lease.attempt.started_at:%Y-%m-%d %H:%M}{', lost' if lease.is_lost else ''}"
            yield gpu.uuid, lease.attempt.host, str(job.run_id), job.suite, job.environment.name, since


def _notes(report: HostReport) -> list[str]:
    survey = report.survey
    notes = [report.detail, *([survey.no_gpu_reason, *survey.missing_modes.values()] if survey else [])]
    return list(dict.fromkeys(filter(None, notes)))


def gc(
    context: typer.Context,
    run_days: Annotated[
        int, typer.Option(min=0, max=_MAX_DAYS, metavar="N", help="Keep the runs of this many days.")
    ] = 90,
    cache_days: Annotated[
        int,
        typer.Option(
            min=0, max=_MAX_DAYS, metavar="N", help="Keep the images, caches and scratch runs used in this many days."
        ),
    ] = 14,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would go, and remove nothing.")] = False,
    as_json: Json = False,
) -> None:
    keep = Retention(timedelta(days=run_days), timedelta(days=cache_days))
    harvest = collect_garbage(farm_of(context), keep, datetime.now(UTC), dry_run=dry_run)
    if as_json:
        print_json(gc_document(harvest))
    else:
        _print_harvest(harvest)
    for error in harvest.errors:
        say(hinted(f"Not pruned: {error}"), stderr=True)
    raise typer.Exit(FarmError.exit_code if harvest.errors else 0)


def _print_harvest(harvest: Harvest) -> None:
    listed = [item for item in harvest.removed if item.kind != "record"]
    if listed:
        rows = [(item.kind, item.host or "", item.name, decimal(item.size) if item.size else "") for item in listed]
        print_table(["kind", "host", "name", "size"], rows, right=["size"])
    cached = decimal(sum(item.size or 0 for item in harvest.removed))
    verb = "Would remove" if harvest.dry_run else "Removed"
    say(f"{verb} {counted(len(harvest.runs), 'run')}, and {cached} of images and caches.")
    if harvest.database_freed:
        say(f"The database shrank by {decimal(harvest.database_freed)}.")
    if harvest.spared_runs:
        say(f"Kept {counted(len(harvest.spared_runs), 'older run')} for baselines and open findings.")
    for note in harvest.notes:
        say(f"{note}.")


def backup(
    destination: Annotated[str, typer.Argument(metavar="FILE|FOLDER", help="A new file, or a folder to put one in.")],
) -> None:
    """Prints the copy's path."""
    path = Path(os.path.expanduser(destination))
    if not destination or (destination.endswith(("/", os.sep)) and not path.is_dir()):
        raise BadInput(f"{destination!r}: no such folder; make it first, or give a file's name")
    say(whole(str(back_up(Home.from_environment(), path))))


def init(folder: Annotated[Path, typer.Argument(metavar="[FOLDER]", help="Default: here.")] = Path()) -> None:
    project, suite = read_project(folder), folder / SUITE_FILE
    written = write_starters(folder, project)
    for path, is_new in written.items():
        say(f"Wrote {path}" if is_new else f"Kept {path}, which was already there")
    if written[suite]:
        _print_project(project)
    choices = shlex.join(["--suite", str(suite), *(project.options if written[suite] else ())])
    base = next((it for it in _USUAL_BASES if ask(folder, "rev-parse", "--verify", "--quiet", it)), "main")
    say()
    say("Run it:          ", command(f"farm run {choices}"))
    say("Check a change:  ", command(f"farm check --base {base} {choices}"))


def _print_project(project: Project) -> None:
    installs = [
        *(["the project"] if project.installable else []),
        *(f"its extra {name}" for name in project.extras),
        *(f"the group {name}" for name in project.groups),
        *project.files,
        *project.packages,
    ]
    needs = (
        f"a CUDA toolkit but no GPU, because of {project.toolkit}" if project.toolkit else "no CUDA toolkit and no GPU"
    )
    say(f"  suite     {project.name}")
    say(f"  installs  {', '.join(installs) or 'only pytest and its plugins'}")
    say(f"  tests     {', '.join(project.testpaths or project.args) or 'whatever pytest finds; name them in args'}")
    say(f"  needs     {f'a CUDA toolkit and a GPU, because of {project.gpu}' if project.gpu else needs}")


def doctor(context: typer.Context, as_json: Json = False) -> None:
    """Exits 3 if any of them needs a fix."""
    checks = examine(config_of(context))
    if as_json:
        print_json(doctor_document(checks))
    else:
        for check in checks:
            say(
                styled("ok  ", "green") if check.ok else styled("FIX ", "bold red"),
                f"{check.name}: {hinted(check.detail)}",
            )
            if not check.ok:
                say(f"    {hinted(check.fix)}")
    raise typer.Exit(0 if all(check.ok for check in checks) else Unavailable.exit_code)
