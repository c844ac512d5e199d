"""`farm run`, `resume` and `cancel`."""

from typing import TYPE_CHECKING

import typer

from orchestrator.cli.explaining import ExplainSeconds, explain_run
from orchestrator.cli.options import Json, Label, RunName, farm_of, with_choices

if TYPE_CHECKING:
    from orchestrator.service.planning import Request


@with_choices
def run(
    context: typer.Context,
    request: "Request",
    label: Label = None,
    explain_seconds: ExplainSeconds = None,
    as_json: Json = False,
) -> None:
    """Run suites and store the results.

    Arguments after -- go to pytest; a path or node id among them replaces the suite's paths.
    """
    from orchestrator.cli.progress import watching
    from orchestrator.service.running import run_request

    farm = farm_of(context)
    with watching() as watcher:
        finished = run_request(farm, request, label, watcher)
        explain_run(farm, finished, watcher, explain_seconds)
    # Only now, because it loads the audit, which no job should wait for.
    from orchestrator.cli.conclusion import conclude

    conclude(farm, finished, as_json=as_json)


def resume(
    context: typer.Context, run: RunName = None, explain_seconds: ExplainSeconds = None, as_json: Json = False
) -> None:
    """Run the tests of a run that have no outcome yet."""
    from orchestrator.cli.conclusion import conclude
    from orchestrator.cli.progress import watching
    from orchestrator.cli.terminal import say
    from orchestrator.model.job import Status
    from orchestrator.model.records import overall_status
    from orchestrator.service.browsing import find_jobs, find_run
    from orchestrator.service.running import resume_run

    farm = farm_of(context)
    found = find_run(farm, run)
    was_complete = overall_status(find_jobs(farm, found)) is Status.COMPLETE
    with watching() as watcher:
        resume_run(farm, found, watcher)
        explain_run(farm, found, watcher, explain_seconds)
    if was_complete:
        say(f"Nothing to resume: every test of {found.title} has an outcome. `farm run` runs them again.", stderr=True)
    conclude(farm, found, as_json=as_json)


def cancel(context: typer.Context, run: RunName = None) -> None:
    """Stop a run, keeping what has finished."""
    from orchestrator.cli.terminal import say
    from orchestrator.model.errors import FarmError
    from orchestrator.service.browsing import find_run
    from orchestrator.service.running import request_cancel, wait_until_ended

    farm = farm_of(context)
    found = find_run(farm, run)
    if not request_cancel(farm, found):
        say(f"Nothing to cancel: {found.title} has ended.")
    elif wait_until_ended(farm, found):
        say(f"Cancelled {found.title}. `farm resume {found.id}` runs the rest.")
    else:
        raise FarmError(f"{found.title} was told to stop, but hasn't yet; `farm show {found.id}` follows it")
