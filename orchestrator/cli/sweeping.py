"""`farm sweep`."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.options import Json, Label, farm_of
from orchestrator.model.errors import BadInput

if TYPE_CHECKING:
    from orchestrator.service.opening import Farm
    from orchestrator.service.sweep_states import SweepState


def sweep(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="A [[sweep]] of farm.toml.")] = None,
    label: Label = None,
    listing: Annotated[bool, typer.Option("--list", help="Show where every sweep stands, and fire none.")] = False,
    as_json: Json = False,
) -> None:
    """Fire a sweep now, and send its message."""
    if name is not None and not listing:
        _fire(farm_of(context), name, label, as_json)
    elif listing and name is None and label is None:
        _list(farm_of(context), as_json)
    else:
        raise BadInput("give either a sweep's NAME or --list")


def _fire(farm: "Farm", name: str, label: str | None, as_json: bool) -> None:
    from orchestrator.cli.conclusion import conclude
    from orchestrator.cli.progress import watching
    from orchestrator.cli.terminal import say
    from orchestrator.service.notifying import deliver
    from orchestrator.service.sweeping import find_sweep, fire_by_hand

    chosen = find_sweep(farm, name)
    try:
        with watching() as watcher:
            run = fire_by_hand(farm, chosen, label, watcher)
    finally:
        for failure in deliver(farm):
            say(f"Not notified: {failure}. The next `farm sweep` or `farm serve` tries again.", stderr=True)
    conclude(farm, run, as_json=as_json)


def _list(farm: "Farm", as_json: bool) -> None:
    from orchestrator.cli.terminal import print_json, print_table, say
    from orchestrator.service.notifying import undelivered, unusable_receivers
    from orchestrator.service.sweep_states import sweep_states, sweeps_document
    from orchestrator.service.sweeping import foresee

    states, waiting = foresee(farm, sweep_states(farm)), undelivered(farm)
    for complaint in unusable_receivers(farm.config.settings.notify):
        say(complaint, stderr=True)
    if as_json:
        print_json(sweeps_document(states, waiting))
        return
    if states:
        print_table(["sweep", "cron", "zone", "last", "run", "next", "state"], map(_row, states))
    else:
        say("No sweeps. Add a [[sweep]] table to farm.toml.")
    for state in states:
        for remark in dict.fromkeys(filter(None, [state.error, state.obstacle])):
            say(f"{state.name}: {remark}")
        if state.unrunnable and not state.obstacle:
            say(f"{state.name}: `farm plan --sweep {state.name}` says why some of its jobs can't run")
    if unscheduled := [state.name for state in states if not state.scheduled]:
        fix = "start `farm serve` with this farm.toml and FARM_HOME, or have a timer call `farm sweep NAME`"
        say(f"Nothing is known to fire {', '.join(unscheduled)}; {fix}.")
    for message in waiting:
        say(f"Not delivered yet: {message.title}" + (f" ({message.error})" if message.error else ""))


def _row(state: "SweepState") -> list[str]:
    from zoneinfo import ZoneInfo

    def local(moment: datetime | None) -> str:
        return f"{moment.astimezone(ZoneInfo(state.zone)):%Y-%m-%d %H:%M}" if moment else "-"

    words = {
        "running": state.running,
        "overdue": state.overdue,
        f"{state.missed} missed": state.missed,
        "failed": state.error and not state.overdue,
        "can't run": state.obstacle,
        f"{state.unrunnable} of its jobs can't run": state.unrunnable and not state.obstacle,
        "not scheduled": not state.scheduled,
    }
    standing = ", ".join(word for word, holds in words.items() if holds) or "on time"
    run = str(state.last_run.id) if state.last_run else "-"
    return [state.name, state.cron, state.zone, local(state.last_slot), run, local(state.next_slot), standing]
