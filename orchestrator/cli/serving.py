"""`farm serve` and `demo`."""

import os
from typing import Annotated

import typer

from orchestrator.cli.options import farm_of

Port = Annotated[int, typer.Option(min=0, max=65535, metavar="P", help="0 takes any free one.")]


def serve(
    context: typer.Context,
    host: Annotated[str, typer.Option(metavar="H", help="The address to listen on.")] = "127.0.0.1",
    port: Port = 8000,
) -> None:
    """Serve the dashboard and its API, and fire the sweeps of farm.toml."""
    import logging

    from dashboard.access import Access, is_loopback
    from dashboard.app import create_app
    from dashboard.server import address_of, listen, stoppable_server
    from orchestrator.cli.terminal import say
    from orchestrator.service.scheduling import scheduler

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("orchestrator").setLevel(logging.INFO)
    with listen(host, port) as listener:
        farm = farm_of(context)
        access = Access(os.environ.get("FARM_TOKEN"), is_loopback(listener.getsockname()[0]))
        server = stoppable_server(create_app(farm, access))
        say(f"Serving on {address_of(listener)}")
        with scheduler(farm):
            server.run([listener])


def demo() -> None:
    """Run a small example suite, and serve the result."""
    raise NotImplementedError
