"""`farm push`."""

from typing import Annotated

import typer

from orchestrator.cli.options import Json, RunName, farm_of


def push(
    context: typer.Context,
    url: Annotated[str, typer.Argument(metavar="URL", help="The address of a `farm serve`.")],
    run: RunName = None,
    label: Annotated[str | None, typer.Option(metavar="LABEL", help="Its label there. Default: its own.")] = None,
    branch: Annotated[str | None, typer.Option(metavar="NAME", help="Its branch there. Default: its own.")] = None,
    as_json: Json = False,
) -> None:
    """Send a run to a team's server, with the token in FARM_TOKEN."""
    from orchestrator.cli.terminal import print_json, say
    from orchestrator.service.browsing import find_run
    from orchestrator.service.remote import Remote

    server = Remote(url)
    farm = farm_of(context)
    found = find_run(farm, run)
    answer = server.push(farm, found, label=label, branch=branch)
    page = f"{server.url}/runs/{answer.id}"
    if as_json:
        print_json(answer.model_dump() | {"url": page})
    else:
        say(f"{'Pushed' if answer.changed else 'Already pushed'} {found.title}, on {answer.branch}: {page}")
