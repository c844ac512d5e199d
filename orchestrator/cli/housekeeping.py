"""`farm gc` and `backup`."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.options import Json, farm_of
from orchestrator.cli.text import counted
from orchestrator.model.errors import BadInput, FarmError

if TYPE_CHECKING:
    from orchestrator.service.pruning import Harvest

_MAX_DAYS = 10_000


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
    """Remove old runs, images and caches, sparing baselines."""
    from orchestrator.cli.terminal import print_json, say
    from orchestrator.service.pruning import Retention, collect_garbage, harvest_document

    keep = Retention(timedelta(days=run_days), timedelta(days=cache_days))
    harvest = collect_garbage(farm_of(context), keep, datetime.now(UTC), dry_run=dry_run)
    if as_json:
        print_json(harvest_document(harvest))
    else:
        _print_harvest(harvest)
    for error in harvest.errors:
        say(f"Not pruned: {error}", stderr=True)
    raise typer.Exit(FarmError.exit_code if harvest.errors else 0)


def backup(
    destination: Annotated[str, typer.Argument(metavar="FILE|FOLDER", help="A new file, or a folder to put one in.")],
) -> None:
    """Copy the database, even while runs go on. Prints the copy's path."""
    from orchestrator.cli.terminal import say
    from orchestrator.config.home import Home
    from orchestrator.service.backing_up import back_up

    path = Path(os.path.expanduser(destination))
    if not destination or (destination.endswith(("/", os.sep)) and not path.is_dir()):
        raise BadInput(f"{destination!r}: no such folder; make it first, or give a file's name")
    say(str(back_up(Home.from_environment(), path)))


def _print_harvest(harvest: "Harvest") -> None:
    from rich.filesize import decimal

    from orchestrator.cli.terminal import print_table, say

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
