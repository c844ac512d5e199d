"""`farm show`, `runs`, `logs`, `export`, `import`, `probe` and `push`."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.options import Json, OnlyEnvironment, OnlySuite, RunName, farm_of
from orchestrator.cli.output.jobs import describe_counts, print_failures, print_jobs, print_runs, print_tests
from orchestrator.cli.output.terminal import counted, print_json, say, styled, visible
from orchestrator.config.files import suggest
from orchestrator.model.errors import BadInput
from orchestrator.model.expectations import why_by_test
from orchestrator.model.results import FAILING, Outcome
from orchestrator.service.findings.audits import known_failures_in
from orchestrator.service.findings.refresh import refresh_audits
from orchestrator.service.lookup import each_run, export_jobs, failures_of, find_jobs, find_run, logs_of, results_of
from orchestrator.service.remote.client import Remote
from orchestrator.service.runs.imports import Destination, import_report
from orchestrator.service.runs.planning import probe_interpreter
from orchestrator.service.views.documents.runs import run_document, runs_document
from orchestrator.service.views.documents.server import push_document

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
    farm = farm_of(context)
    found = find_run(farm, run)
    written = export_jobs(farm, find_jobs(farm, found, suite, environment), output or Path(f"farm-run-{found.id}"))
    for path in written:
        say(str(path))
    say(f"Wrote {counted(len(written), 'file')}.", stderr=True)


def _outcomes(option: str) -> set[Outcome]:
    known = {"all": set(Outcome), "failing": set(FAILING)} | {outcome.value: {outcome} for outcome in Outcome}
    for word in option.split(","):
        if word not in known:
            raise BadInput(f"--outcome: unknown value {word!r}; {suggest(word, known)}")
    return {outcome for word in option.split(",") for outcome in known[word]}


def import_(
    context: typer.Context,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A JSON report, JUnit XML or `pytest -v` log; or a zip or folder.")
    ],
    suite: Annotated[str, typer.Option(metavar="NAME", help="Any name; history is kept under it.")],
    environment: Annotated[str, typer.Option("--env", metavar="NAME", help="Any name; history is kept under it.")],
    facts: Annotated[Path | None, typer.Option(metavar="FILE", help="What `farm probe` printed in that job.")] = None,
    label: Annotated[str | None, typer.Option(metavar="LABEL", help="Imports with one label form one run.")] = None,
    branch: Annotated[str | None, typer.Option(metavar="NAME", help="Default: main.")] = None,
    partial: Annotated[bool, typer.Option("--partial", help="The report covers only some of the suite.")] = False,
    time: Annotated[
        str | None, typer.Option(metavar="ISO8601", help="When it ran, to file it among older runs. Default zone: UTC.")
    ] = None,
    commit: Annotated[
        str | None, typer.Option(metavar="SHA", help="The commit that was tested. Default: what the plugin found.")
    ] = None,
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="The CI job's page. Default: what the plugin found.")
    ] = None,
    as_json: Json = False,
) -> None:
    destination = Destination(suite, environment, label, branch, partial, _moment(time) if time else None, commit, url)
    farm = farm_of(context)
    stored = import_report(farm, file, facts, destination)
    # The report is stored, so a bad suite file is for the command that reads the audit to complain of.
    with suppress(BadInput):
        refresh_audits(farm)
    if as_json:
        print_json(run_document(farm, stored.run))
        return
    verb = "Stored" if stored.changed else "Already stored"
    tested = f"{suite} in {environment}{stored.job.origin.title and f' at {stored.job.origin.title}'}"
    say(f"{verb} in {stored.run.title}: {tested}, {describe_counts(stored.job.counts) or 'no tests'}")
    if stored.job.detail:
        say(styled(stored.job.status, "bold red"), f" {stored.job.detail}")
    for note in stored.job.notes:
        say(note)


def probe(
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="The interpreter that runs the tests. Default: the farm's own.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = False,
) -> None:
    print_json(probe_interpreter(python))


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError as error:
        raise BadInput(f"--time {text}: not an ISO 8601 time such as 2026-03-01T02:00:00Z") from error
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def push(
    context: typer.Context,
    url: Annotated[str, typer.Argument(metavar="URL", help="The address of a `farm serve`.")],
    run: RunName = None,
    label: Annotated[str | None, typer.Option(metavar="LABEL", help="Its label there. Default: its own.")] = None,
    branch: Annotated[str | None, typer.Option(metavar="NAME", help="Its branch there. Default: its own.")] = None,
    as_json: Json = False,
) -> None:
    server = Remote(url)
    farm = farm_of(context)
    found = find_run(farm, run)
    answer = server.push(farm, found, label=label, branch=branch)
    page = f"{server.url}/runs/{answer.id}"
    if as_json:
        print_json(push_document(answer, page))
    else:
        say(f"{'Pushed' if answer.changed else 'Already pushed'} {found.title}, on {answer.branch}: {page}")
