"""`farm import` and `probe`."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.options import Json, farm_of
from orchestrator.model.errors import BadInput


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
    as_json: Json = False,
) -> None:
    """Store a report from another CI."""
    from orchestrator.cli.job_table import describe_counts
    from orchestrator.cli.terminal import print_json, say, styled
    from orchestrator.service.documents import run_document
    from orchestrator.service.importing import Destination, import_report
    from orchestrator.service.refreshing import refresh_audits

    destination = Destination(suite, environment, label, branch, partial, _moment(time) if time else None)
    farm = farm_of(context)
    stored = import_report(farm, file, facts, destination)
    # The report is stored, so a bad suite file is for the command that reads the audit to complain of.
    with suppress(BadInput):
        refresh_audits(farm)
    if as_json:
        print_json(run_document(farm, stored.run))
        return
    verb = "Stored" if stored.changed else "Already stored"
    say(f"{verb} in {stored.run.title}: {suite} in {environment}, {describe_counts(stored.job.counts) or 'no tests'}")
    if stored.job.detail:
        say(styled(stored.job.status, "bold red"), f" {stored.job.detail}")


def probe(
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="The interpreter that runs the tests. Default: the farm's own.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = False,
) -> None:
    """Print this machine's facts, for `farm import --facts`."""
    from orchestrator.cli.terminal import print_json
    from orchestrator.service.probing import probe_interpreter

    print_json(probe_interpreter(python))


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError as error:
        raise BadInput(f"--time {text}: not an ISO 8601 time such as 2026-03-01T02:00:00Z") from error
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
