"""`farm serve` and `demo`."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.options import farm_of
from orchestrator.model.errors import BadInput

if TYPE_CHECKING:
    from socket import socket

    from orchestrator.service.demo import Night
    from orchestrator.service.opening import Farm

LOOPBACK = "127.0.0.1"
Host = Annotated[str, typer.Option(metavar="H", help="The address to listen on; 0.0.0.0 for all.")]
Port = Annotated[int, typer.Option(min=0, max=65535, metavar="P", help="0 takes any free one.")]
AllowedHosts = Annotated[
    list[str] | None,
    typer.Option("--allow-host", metavar="NAME", envvar="FARM_ALLOW_HOST", help="A name that a proxy serves it under."),
]


def serve(context: typer.Context, host: Host = LOOPBACK, port: Port = 8000, allowed: AllowedHosts = None) -> None:
    """Serve the dashboard and its API, and fire the sweeps.

    Changes through the API need the token in FARM_TOKEN.
    """
    from dashboard.server import listen

    names = _host_names(allowed or [])
    with listen(host, port) as listener:
        _serve(farm_of(context), listener, os.environ.get("FARM_TOKEN", "").strip(), names)


def demo(host: Host = LOOPBACK, port: Port = 8000) -> None:
    """Run an example over several nights, with no GPU, and serve it.

    Its data lives in a temporary folder, which goes when you stop it.
    """
    import signal
    import tempfile
    from pathlib import Path

    from dashboard.server import listen
    from orchestrator.cli.terminal import say
    from orchestrator.service.demo import demo_farm

    os.environ.pop("FARM_CACHE", None)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with listen(host, port) as listener, tempfile.TemporaryDirectory(prefix="farm-demo-") as folder:
        say(f"This is a demo: a made-up suite, really run. Its data stays in {folder}, apart from yours.")
        farm = demo_farm(Path(folder), _tell)
        say("pytest passed every night, yet a regression hides behind a skip. Find it on the dashboard:")
        _serve(farm, listener, None, frozenset(), is_demo=True)


def _tell(night: "Night") -> None:
    from orchestrator.cli.job_table import describe_counts
    from orchestrator.cli.terminal import say
    from orchestrator.model.records import total_counts

    say(f"  {night.run.label}, in {len(night.jobs)} environments: {describe_counts(total_counts(night.jobs))}")


def _host_names(given: list[str]) -> frozenset[str]:
    from dashboard.access import host_name

    names = {word: host_name(word.strip()) for words in given for word in words.split(",") if word.strip()}
    for word, name in names.items():
        if not name or "*" in name:
            raise BadInput(f"--allow-host {word}: give one whole name, such as farm.example.com")
    return frozenset(names.values())


def _serve(farm: "Farm", listener: "socket", token: str | None, names: frozenset[str], is_demo: bool = False) -> None:
    import logging

    from dashboard.access import Access, host_name, is_loopback
    from dashboard.app import create_app
    from dashboard.server import address_of, stoppable_server
    from dashboard.site import Site
    from orchestrator.cli.terminal import say
    from orchestrator.service.launching import Launcher
    from orchestrator.service.scheduling import scheduler

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("orchestrator").setLevel(logging.INFO)
    public = farm.config.settings.notify.dashboard_url
    access = Access(token, is_loopback(listener.getsockname()[0]), names, public and host_name(public))
    launcher = Launcher(farm)
    server = stoppable_server(create_app(Site(farm, access, launcher, is_demo)))
    with scheduler(farm), launcher:
        say(f"Serving on {address_of(listener)} (Ctrl-C stops it)")
        server.run([listener])
