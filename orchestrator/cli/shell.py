"""`farm shell`."""

from typing import Annotated

import typer

from orchestrator.cli.options import OnlyEnvironment, OnlySuite, RunName, farm_of
from orchestrator.model.errors import BadInput

MAX_JOBS_NAMED = 8


def shell(
    context: typer.Context,
    run: RunName = None,
    suite: OnlySuite = None,
    environment: OnlyEnvironment = None,
    command: Annotated[
        str | None, typer.Option("--command", "-c", metavar="LINE", help="Run this in the shell, and exit with it.")
    ] = None,
) -> None:
    """Open a shell in a job's exact environment. There, farm-pytest is the job's pytest command."""
    import subprocess

    from orchestrator.cli.terminal import say
    from orchestrator.payload.shell import PYTEST_COMMAND
    from orchestrator.service.browsing import find_jobs, find_run
    from orchestrator.service.shell import opened

    farm = farm_of(context)
    found = find_run(farm, run)
    job, *others = jobs = find_jobs(farm, found, suite, environment)
    if others:
        choices = "; ".join(f"--suite {each.suite} --env {each.environment.name}" for each in jobs[:MAX_JOBS_NAMED])
        raise BadInput(f"{len(jobs)} jobs of {found.title} fit; choose one, such as: {choices}")
    with opened(farm, job, lambda line: say(line, stderr=True)) as entrance:
        for problem in entrance.problems:
            say(problem, stderr=True)
        if command is None:
            say(f"{job.suite} in {job.environment.name}, as in {found.title}. Changes here are lost.", stderr=True)
            say(f"{PYTEST_COMMAND} [TEST] [PYTEST ARGS] runs the tests; exit leaves.", stderr=True)
        status = subprocess.run([*entrance.command, *([] if command is None else [command])]).returncode
    raise typer.Exit(status if status >= 0 else 128 - status)
