"""`farm serve`, `demo`, `tokens` and `sweep`."""

import logging
import os
import signal
import tempfile
from datetime import datetime
from pathlib import Path
from socket import socket
from typing import Annotated
from zoneinfo import ZoneInfo

import typer

from dashboard.access import Access, Site, host_name, is_loopback
from dashboard.app import address_of, create_app, listen, stoppable_server
from orchestrator.cli.options import Json, Label, farm_of
from orchestrator.cli.output.conclusion import conclude
from orchestrator.cli.output.jobs import describe_counts
from orchestrator.cli.output.progress import watching
from orchestrator.cli.output.terminal import hinted, print_json, print_table, say
from orchestrator.model.access import Role
from orchestrator.model.errors import BadInput
from orchestrator.model.records import total_counts
from orchestrator.service.admin.demo import Night, demo_farm
from orchestrator.service.admin.tokens import create_token, list_tokens, revoke_token
from orchestrator.service.farm import Farm
from orchestrator.service.remote.launcher import Launcher
from orchestrator.service.sweeps.execution import find_sweep, fire_by_hand, foresee
from orchestrator.service.sweeps.firings import SweepState, sweep_states
from orchestrator.service.sweeps.notifications import deliver, undelivered, unusable_receivers
from orchestrator.service.sweeps.scheduler import scheduler
from orchestrator.service.views.documents.admin import tokens_document
from orchestrator.service.views.documents.execution import sweeps_document

LOOPBACK = "127.0.0.1"
Host = Annotated[str, typer.Option(metavar="H", help="The address to listen on; 0.0.0.0 for all.")]
Port = Annotated[int, typer.Option(min=0, max=65535, metavar="P", help="0 takes any free one.")]
AllowedHosts = Annotated[
    list[str] | None,
    typer.Option("--allow-host", metavar="NAME", envvar="FARM_ALLOW_HOST", help="A name that a proxy serves it under."),
]


def serve(context: typer.Context, host: Host = LOOPBACK, port: Port = 8000, allowed: AllowedHosts = None) -> None:
    """Changes need a token from `farm tokens`, or the one in FARM_TOKEN, which has every role."""
    names = _host_names(allowed or [])
    with listen(host, port) as listener:
        _serve(farm_of(context), listener, os.environ.get("FARM_TOKEN", "").strip(), names)


def demo(host: Host = LOOPBACK, port: Port = 8000) -> None:
    """Its data lives in a temporary folder, which goes when you stop it."""
    os.environ.pop("FARM_CACHE", None)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with listen(host, port) as listener, tempfile.TemporaryDirectory(prefix="farm-demo-") as folder:
        say(f"This is a demo: a made-up suite, really run. Its data stays in {folder}, apart from yours.")
        farm = demo_farm(Path(folder), _tell)
        say("pytest passed every night, yet a regression hides behind a skip. Find it on the dashboard:")
        _serve(farm, listener, None, frozenset(), is_demo=True)


def _tell(night: Night) -> None:
    say(f"  {night.run.label}, in {len(night.jobs)} environments: {describe_counts(total_counts(night.jobs))}")


def _host_names(given: list[str]) -> frozenset[str]:
    names = {word: host_name(word.strip()) for words in given for word in words.split(",") if word.strip()}
    for word, name in names.items():
        if not name or "*" in name:
            raise BadInput(f"--allow-host {word}: give one whole name, such as farm.example.com")
    return frozenset(names.values())


def _serve(farm: Farm, listener: socket, token: str | None, names: frozenset[str], is_demo: bool = False) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("orchestrator").setLevel(logging.INFO)
    public, proxy = farm.config.settings.notify.dashboard_url, farm.config.settings.proxy
    access = Access(token, is_loopback(listener.getsockname()[0]), names, public and host_name(public), proxy)
    launcher = Launcher(farm)
    server = stoppable_server(create_app(Site(farm, access, launcher, is_demo)))
    with scheduler(farm), launcher:
        say(f"Serving on {address_of(listener)} (Ctrl-C stops it)")
        server.run([listener])


def tokens(
    context: typer.Context,
    create: Annotated[str | None, typer.Option(metavar="NAME", help="Make one, and print its secret once.")] = None,
    roles: Annotated[
        list[str] | None,
        typer.Option("--role", metavar="R,…", help="What the new token may do: logs, triage, run, or several."),
    ] = None,
    revoke: Annotated[str | None, typer.Option(metavar="NAME", help="End it, and its sessions, at once.")] = None,
    as_json: Json = False,
) -> None:
    """Run it with the server's FARM_HOME. What a token changes is recorded under its name."""
    if create is not None and revoke is not None:
        raise BadInput("give only one of --create and --revoke")
    if roles and create is None:
        raise BadInput("--role goes with --create; to change a token's roles, revoke it and create it again")
    farm, secret = farm_of(context), None
    if create is not None:
        token, secret = create_token(farm, create, roles or [])
        say(f"The token {token.name}, for the farm in {farm.config.home.root}. It is shown only now:", stderr=True)
    if revoke is not None:
        revoke_token(farm, revoke)
        say(f"Revoked {revoke}.", stderr=True)
    listed = list_tokens(farm)
    if as_json:
        print_json(tokens_document(listed, secret))
    elif secret:
        say(secret)
    elif listed:
        rows = [(it.name, ", ".join(filter(it.roles.__contains__, Role)), f"{it.created_at:%Y-%m-%d}") for it in listed]
        print_table(["token", "roles", "created"], rows)
    else:
        say(hinted("No named tokens. `farm tokens --create NAME --role logs,triage` makes one."))


def sweep(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="A [[sweep]] of farm.toml.")] = None,
    label: Label = None,
    listing: Annotated[bool, typer.Option("--list", help="Show where every sweep stands, and fire none.")] = False,
    as_json: Json = False,
) -> None:
    if name is not None and not listing:
        _fire(farm_of(context), name, label, as_json)
    elif listing and name is None and label is None:
        _list(farm_of(context), as_json)
    else:
        raise BadInput("give either a sweep's NAME or --list")


def _fire(farm: Farm, name: str, label: str | None, as_json: bool) -> None:
    chosen = find_sweep(farm, name)
    try:
        with watching() as watcher:
            run = fire_by_hand(farm, chosen, label, watcher)
    finally:
        for failure in deliver(farm):
            say(f"Not notified: {failure}. ", hinted("The next `farm sweep` or `farm serve` tries again."), stderr=True)
    conclude(farm, run, as_json=as_json)


def _list(farm: Farm, as_json: bool) -> None:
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
            say(f"{state.name}: {hinted(remark)}")
        if state.unrunnable and not state.obstacle:
            say(hinted(f"{state.name}: `farm plan --sweep {state.name}` says why some of its jobs can't run"))
    if unscheduled := [state.name for state in states if not state.scheduled]:
        fix = "start `farm serve` with this farm.toml and FARM_HOME, or have a timer call `farm sweep NAME`"
        say(f"Nothing is known to fire {', '.join(unscheduled)}; {hinted(fix)}.")
    for message in waiting:
        say(f"Not delivered yet: {message.title}" + (f" ({message.error})" if message.error else ""))


def _row(state: SweepState) -> list[str]:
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
