"""`farm run`, `plan`, `build`, `resume`, `cancel` and `shell`."""

import subprocess
from dataclasses import replace
from functools import partial
from typing import Annotated

import typer

from orchestrator.cli.options import (
    ExplainSeconds,
    Json,
    Label,
    OnlyEnvironment,
    OnlySuite,
    RunName,
    farm_of,
    user_name,
    with_choices,
)
from orchestrator.cli.output.conclusion import conclude
from orchestrator.cli.output.progress import tell, watching
from orchestrator.cli.output.terminal import hinted, print_json, print_table, say, styled
from orchestrator.model.activity import Author
from orchestrator.model.environment import short_names
from orchestrator.model.errors import BadInput, FarmError, Unavailable
from orchestrator.model.job import Status
from orchestrator.model.names import checked_label
from orchestrator.model.records import overall_status
from orchestrator.payload.runner.shell import PYTEST_COMMAND
from orchestrator.service.investigations.scratch import opened
from orchestrator.service.lifecycle import resume_run, run_request
from orchestrator.service.lookup import find_jobs, find_run
from orchestrator.service.runs.builds import build_plan, push_request
from orchestrator.service.runs.execution import request_cancel, wait_until_ended
from orchestrator.service.runs.planning import Request, plan_request
from orchestrator.service.sweeps.execution import find_sweep, plan_sweep
from orchestrator.service.views.documents.execution import build_document, plan_document

SweepName = Annotated[str | None, typer.Option("--sweep", metavar="NAME", help="Plan this [[sweep]] of farm.toml.")]
MAX_JOBS_NAMED = 8


@with_choices
def run(
    context: typer.Context,
    request: Request,
    label: Label = None,
    explain_seconds: ExplainSeconds = None,
    durations_from: Annotated[
        str | None, typer.Option(metavar="URL", help="Schedule jobs without history by the times on this `farm serve`.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Arguments after -- go to pytest; a path or node id among them replaces the suite's paths."""
    server = None
    if durations_from is not None:
        # The HTTP client is slow to import, and most runs need none.
        from orchestrator.service.remote.client import Remote

        server = Remote(durations_from)
    farm = farm_of(context)
    with watching() as watcher:
        if server:
            watcher = replace(watcher, stored=partial(server.lend_durations, farm, watcher.say))
        finished = run_request(farm, request, label, watcher, explain_seconds)
    conclude(farm, finished, as_json=as_json)


def resume(
    context: typer.Context, run: RunName = None, explain_seconds: ExplainSeconds = None, as_json: Json = False
) -> None:
    farm = farm_of(context)
    found = find_run(farm, run)
    was_complete = overall_status(find_jobs(farm, found)) is Status.COMPLETE
    with watching() as watcher:
        resume_run(farm, found, watcher, explain_seconds)
    if was_complete:
        tell(f"Nothing to resume: every test of {found.title} has an outcome. `farm run` runs them again.")
    conclude(farm, found, as_json=as_json)


def cancel(context: typer.Context, run: RunName = None) -> None:
    farm = farm_of(context)
    found = find_run(farm, run)
    if not request_cancel(farm, found, Author(user_name())):
        say(f"Nothing to cancel: {found.title} has ended.")
    elif wait_until_ended(farm, found):
        say(hinted(f"Cancelled {found.title}. `farm resume {found.id}` runs the rest."))
    else:
        raise FarmError(f"{found.title} was told to stop, but hasn't yet; `farm show {found.id}` follows it")


@with_choices
def plan(
    context: typer.Context, request: Request, sweep: SweepName = None, label: Label = None, as_json: Json = False
) -> None:
    checked_label(label)
    if sweep is None:
        planned = plan_request(farm_of(context), request)
    elif request.choices.model_fields_set:
        raise BadInput("--sweep takes all its choices from farm.toml; drop the others, or edit the sweep")
    else:
        farm = farm_of(context)
        planned = plan_sweep(farm, find_sweep(farm, sweep))
    if as_json:
        print_json(plan_document(planned))
        return
    names = short_names([job.spec.environment for job in planned.jobs])
    numbers = {detail: n for n, detail in enumerate(dict.fromkeys(job.detail for job in planned.jobs), 1)}
    rows = [
        (
            job.spec.suite.name,
            names[job.spec.environment.name],
            job.spec.backend if job.runnable else styled("can't run", "bold red"),
            f"[{numbers[job.detail]}]",
        )
        for job in planned.jobs
    ]
    print_table(["suite", "environment", "backend", "why"], rows)
    say()
    for detail, number in numbers.items():
        say(f"[{number}] {hinted(detail)}")
    for note in planned.left_out:
        say(styled("note", "dim"), f" {note}")


Push = Annotated[bool, typer.Option("--push", help="Build images and push them to the cluster's registry.")]


@with_choices
def build(context: typer.Context, request: Request, push: Push = False, as_json: Json = False) -> None:
    farm = farm_of(context)
    outcomes = []
    for built in push_request(farm, request, tell) if push else build_plan(farm, plan_request(farm, request), tell):
        outcomes.append(built)
        state = styled("failed", "bold red") if built.problem else styled("ready", "green")
        what = f" {built.spec.suite.name} in {built.spec.environment.name}: "
        say(state, what, built.problem or f"{built.backend} on {built.host}", stderr=as_json)
    if as_json:
        print_json(build_document(outcomes))
    if any(built.problem for built in outcomes):
        raise typer.Exit(Unavailable.exit_code)


def shell(
    context: typer.Context,
    run: RunName = None,
    suite: OnlySuite = None,
    environment: OnlyEnvironment = None,
    command: Annotated[
        str | None, typer.Option("--command", "-c", metavar="LINE", help="Run this in the shell, and exit with it.")
    ] = None,
) -> None:
    """There, farm-pytest is the job's pytest command."""
    farm = farm_of(context)
    found = find_run(farm, run)
    job, *others = jobs = find_jobs(farm, found, suite, environment)
    if others:
        choices = "; ".join(f"--suite {each.suite} --env {each.environment.name}" for each in jobs[:MAX_JOBS_NAMED])
        raise BadInput(f"{len(jobs)} jobs of {found.title} fit; choose one, such as: {choices}")
    with opened(farm, job, tell) as job_shell:
        for problem in job_shell.problems:
            say(problem, stderr=True)
        if command is None:
            say(f"{job.suite} in {job.environment.name}, as in {found.title}. Changes here are lost.", stderr=True)
            say(f"{PYTEST_COMMAND} [TEST] [PYTEST ARGS] runs the tests; exit leaves.", stderr=True)
        status = subprocess.run([*job_shell.command, *([] if command is None else [command])]).returncode
    raise typer.Exit(status if status >= 0 else 128 - status)
