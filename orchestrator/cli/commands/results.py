"""`farm show`, `runs`, `logs`, `export`, `import`, `probe` and `push`."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer
from pydantic import TypeAdapter

from orchestrator.cli.options import Json, OnlyEnvironment, OnlySuite, RunName, farm_of
from orchestrator.cli.output.audit import print_tally
from orchestrator.cli.output.finding import print_finding
from orchestrator.cli.output.jobs import describe_counts, print_failures, print_jobs, print_runs, print_tests
from orchestrator.cli.output.junit import ExportedJob, tests_as_junit
from orchestrator.cli.output.terminal import counted, hinted, print_json, say, styled, visible, whole
from orchestrator.config.files import suggest
from orchestrator.model.environment import short_names
from orchestrator.model.errors import BadInput, NotFound
from orchestrator.model.expectations import why_by_test
from orchestrator.model.job import ACTIVE
from orchestrator.model.records import Job, Run
from orchestrator.model.results import FAILING, Outcome
from orchestrator.service.farm import Farm
from orchestrator.service.findings.audits import audit_run, known_failures_in
from orchestrator.service.findings.refresh import refresh_audits
from orchestrator.service.findings.tallies import RUNS_TALLIED, Tallies, tally_runs, waived_failures
from orchestrator.service.lookup import (
    each_run,
    export_jobs,
    failures_of,
    find_jobs,
    find_run,
    is_run,
    logs_of,
    results_of,
    results_so_far,
)
from orchestrator.service.remote.client import Remote
from orchestrator.service.runs.imports import Destination, import_report
from orchestrator.service.runs.planning import probe_interpreter
from orchestrator.service.views.documents.audits import tallied_run_document, tallied_runs_document
from orchestrator.service.views.documents.runs import run_document
from orchestrator.service.views.documents.server import push_document
from orchestrator.service.views.finding import (
    FindingQuery,
    FindingView,
    finding_view,
    is_key,
    locate_finding,
    problems_named,
)

DEFAULT_RUNS_LISTED = 30
JUNIT_FILE = "junit.xml"


def show(
    context: typer.Context,
    name: Annotated[
        str | None,
        typer.Argument(metavar="[RUN|KEY]", help="A run's id or label, or a finding's key. Default: the newest run."),
    ] = None,
    tests: Annotated[bool, typer.Option("--tests", help="List every test.")] = False,
    outcome: Annotated[
        str | None, typer.Option(metavar="O,...", help="List the tests with these outcomes; `failing` is all bad ones.")
    ] = None,
    suite: OnlySuite = None,
    environment: OnlyEnvironment = None,
    in_run: Annotated[
        str | None, typer.Option("--run", metavar="RUN", help="With a key: as it is in this run. Default: the latest.")
    ] = None,
    as_json: Json = False,
) -> None:
    listed = _outcomes(outcome or "all") if tests or outcome else set()
    farm = farm_of(context)
    # A label that looks like a key still names its run.
    if name and is_key(name) and (in_run or not is_run(farm, name)):
        if outcome:
            raise BadInput("--outcome is for a run; --tests lists a finding's tests")
        query = _finding_query(farm, name, in_run, suite, environment)
        view = finding_view(farm, name, query, page_size=sys.maxsize, raw=True)
        if as_json:
            print_json(TypeAdapter(FindingView).dump_python(view, mode="json"))
        else:
            print_finding(view, problems_named(farm, name, query), every_id=tests)
        return
    if in_run is not None:
        raise BadInput("--run goes with a finding's key, as `farm audit` shows it; for a run, give `farm show RUN`")
    found = find_run(farm, name)
    jobs = find_jobs(farm, found, suite, environment)
    if as_json:
        print_json(tallied_run_document(farm, found, jobs, tests=listed))
        return
    tallies = tally_runs(farm, [(found, jobs)])
    tally = tallies.by_run.get(found.id)
    print_jobs(found, jobs, tally.high if tally else ())
    known = known_failures_in(farm, jobs)
    if not listed:
        print_failures(found, jobs, failures_of(farm, jobs), known)
    for job in jobs if listed else ():
        whys = why_by_test(use for its_job, use in known if its_job is job)
        print_tests(job, [result for result in results_so_far(farm, job) if result.outcome in listed], whys)
    # A list of tests is searched for ids and reasons, which the findings would repeat.
    if tally and not listed and (tally.high or any(job.status not in ACTIVE for job in jobs)):
        print_tally(found, tally, short_names([job.environment for job in jobs]))
    _warn_of(tallies)


def _finding_query(farm: Farm, key: str, run: str | None, suite: str | None, environment: str | None) -> FindingQuery:
    try:
        query = FindingQuery(run=str(find_run(farm, run).id)) if run else locate_finding(farm, key)
    except NotFound as error:
        raise error if run else NotFound(f"no run or finding {key}; `farm runs` and `farm audit` list them") from error
    if environment is not None:
        parts = finding_view(farm, key, query).parts
        environment = next((it.job.environment for it in parts if it.job.short_environment == environment), environment)
    return query.model_copy(update={"suite": suite, "env": environment})


def _warn_of(tallies: Tallies) -> None:
    if tallies.error:
        say(styled("Findings are unknown: ", "yellow"), hinted(tallies.error), stderr=True)


def runs(
    context: typer.Context,
    branch: Annotated[str | None, typer.Option(metavar="NAME", help="Only this branch.")] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, max=10**9, metavar="N", help="Default: 30, or all with --json.")
    ] = None,
    as_json: Json = False,
) -> None:
    farm = farm_of(context)
    found = each_run(farm, branch=branch, limit=limit or (None if as_json else DEFAULT_RUNS_LISTED))
    if as_json:
        print_json(tallied_runs_document(farm, found))
    elif listed := list(found):
        tallies = tally_runs(farm, listed)
        print_runs(listed, tallies.by_run)
        if len(listed) > RUNS_TALLIED:
            say(
                hinted(f"Findings are counted for the first {RUNS_TALLIED}; `farm show RUN` has any run's."),
                stderr=True,
            )
        _warn_of(tallies)
    elif branch:
        say(f"No runs on {branch}.")
    else:
        say(hinted("No runs yet. Start one with `farm run`, or bring a report with `farm import`."))


def logs(
    context: typer.Context, run: RunName = None, suite: OnlySuite = None, environment: OnlyEnvironment = None
) -> None:
    farm = farm_of(context)
    for job in find_jobs(farm, find_run(farm, run), suite, environment):
        nothing = hinted(job.detail or "An import has none; `farm export` writes its reports.")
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
    form: Annotated[
        str | None,
        typer.Option("--format", metavar="junit", parser=str.lower, help="Only the JUnit XML: printed, or in -o FILE."),
    ] = None,
) -> None:
    """The folder also gets junit.xml, in which each test with an open high finding fails."""
    if form not in (None, "junit"):
        raise BadInput(f"--format: unknown value {form!r}; use junit, or `farm audit --format` for the findings alone")
    farm = farm_of(context)
    found = find_run(farm, run)
    jobs = find_jobs(farm, found, suite, environment)
    if form and output is None:
        print(_junit(farm, found, jobs), end="")
        return
    if form and output:
        written = [_write(output / JUNIT_FILE if output.is_dir() else output, _junit(farm, found, jobs))]
    else:
        folder = output or Path(f"farm-run-{found.id}")
        written = export_jobs(farm, jobs, folder)
        try:
            written.append(_write(folder / JUNIT_FILE, _junit(farm, found, jobs)))
        except BadInput as error:
            # The raw files don't depend on waivers.toml or a suite file.
            say(hinted(f"No {JUNIT_FILE}: {error}"), stderr=True)
    for path in written:
        say(whole(str(path)))
    say(f"Wrote {counted(len(written), 'file')}.", stderr=True)


def _junit(farm: Farm, run: Run, jobs: Sequence[Job]) -> str:
    audit = audit_run(farm, run)
    read = ((job, results_of(farm, job)) for job in jobs)
    return tests_as_junit(audit, (ExportedJob(job, its, waived_failures(farm, audit, job, its)) for job, its in read))


def _write(path: Path, text: str) -> Path:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="ascii")
    except OSError as error:
        raise BadInput(f"--output {path}: {error.strerror}") from error
    return path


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
