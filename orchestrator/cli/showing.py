"""`farm show`, `runs`, `logs` and `export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.options import Json, OnlyEnvironment, OnlySuite, RunName, farm_of
from orchestrator.cli.text import counted, visible

if TYPE_CHECKING:
    from orchestrator.model.results import Outcome

DEFAULT_RUNS_LISTED = 30


def show(
    context: typer.Context,
    run: RunName = None,
    tests: Annotated[bool, typer.Option("--tests", help="List every test.")] = False,
    outcome: Annotated[
        str | None, typer.Option(metavar="O,...", help="List the tests with these outcomes; `failing` is all bad ones.")
    ] = None,
    suite: OnlySuite = None,
    environment: OnlyEnvironment = None,
    as_json: Json = False,
) -> None:
    """Show a run's jobs and counts, or its tests."""
    from orchestrator.cli.job_table import print_failures, print_jobs, print_tests
    from orchestrator.cli.terminal import print_json
    from orchestrator.model.known_failures import why_by_test
    from orchestrator.service.browsing import failures_of, find_jobs, find_run, results_of
    from orchestrator.service.documents import run_document
    from orchestrator.service.known_failures import known_failures_in

    listed = _outcomes(outcome or "all") if tests or outcome else set()
    farm = farm_of(context)
    found = find_run(farm, run)
    jobs = find_jobs(farm, found, suite, environment)
    if as_json:
        print_json(run_document(farm, found, jobs, tests=listed))
        return
    print_jobs(found, jobs)
    known = known_failures_in(farm, jobs)
    if not listed:
        print_failures(found, jobs, failures_of(farm, jobs), known)
        return
    for job in jobs:
        whys = why_by_test(use for its_job, use in known if its_job is job)
        print_tests(job, [result for result in results_of(farm, job) if result.outcome in listed], whys)


def runs(
    context: typer.Context,
    branch: Annotated[str | None, typer.Option(metavar="NAME", help="Only this branch.")] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, max=10**9, metavar="N", help="Default: 30, or all with --json.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List runs, newest first."""
    from orchestrator.cli.job_table import print_runs
    from orchestrator.cli.terminal import print_json, say
    from orchestrator.service.browsing import each_run
    from orchestrator.service.documents import runs_document

    found = each_run(farm_of(context), branch=branch, limit=limit or (None if as_json else DEFAULT_RUNS_LISTED))
    if as_json:
        print_json(runs_document(found))
    elif listed := list(found):
        print_runs(listed)
    elif branch:
        say(f"No runs on {branch}.")
    else:
        say("No runs yet. Start one with `farm run`, or bring a report with `farm import`.")


def logs(
    context: typer.Context, run: RunName = None, suite: OnlySuite = None, environment: OnlyEnvironment = None
) -> None:
    """Print the build and pytest logs of a run's jobs."""
    from orchestrator.cli.terminal import say, styled
    from orchestrator.service.browsing import find_jobs, find_run
    from orchestrator.service.logs import logs_of

    farm = farm_of(context)
    for job in find_jobs(farm, find_run(farm, run), suite, environment):
        nothing = job.detail or "An import has none; `farm export` writes its reports."
        for title, text in list(logs_of(farm, job)) or [("no log", nothing)]:
            say(styled(f"==> {job.suite} in {job.environment.name}: {title}", "bold"))
            print(visible(text, keep_lines=True).rstrip("\n"))


def export(
    context: typer.Context,
    run: RunName = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FOLDER", help="New or empty. Default: farm-run-ID.")
    ] = None,
    suite: OnlySuite = None,
    environment: OnlyEnvironment = None,
) -> None:
    """Write a run's raw reports, logs, events and facts to a folder."""
    from orchestrator.cli.terminal import say
    from orchestrator.service.browsing import find_jobs, find_run
    from orchestrator.service.exporting import export_jobs

    farm = farm_of(context)
    found = find_run(farm, run)
    written = export_jobs(farm, find_jobs(farm, found, suite, environment), output or Path(f"farm-run-{found.id}"))
    for path in written:
        say(str(path))
    say(f"Wrote {counted(len(written), 'file')}.", stderr=True)


def _outcomes(option: str) -> "set[Outcome]":
    from orchestrator.config.files import suggest
    from orchestrator.model.errors import BadInput
    from orchestrator.model.results import FAILING, Outcome

    known = {"all": set(Outcome), "failing": set(FAILING)} | {outcome.value: {outcome} for outcome in Outcome}
    for word in option.split(","):
        if word not in known:
            raise BadInput(f"--outcome: unknown value {word!r}; {suggest(word, known)}")
    return {outcome for word in option.split(",") for outcome in known[word]}
