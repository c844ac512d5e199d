"""`farm audit`."""

from typing import Annotated

import typer

from orchestrator.cli.options import Json, RunName, farm_of
from orchestrator.model.errors import BadInput


def audit(
    context: typer.Context,
    run: RunName = None,
    against: Annotated[str | None, typer.Option(metavar="RUN", help="Compare with this one run only.")] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="URL", help="Compare with main on the `farm serve` at this address.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="List every finding and every test.")] = False,
    form: Annotated[
        str | None, typer.Option("--format", metavar="FORMAT", help="For CI: markdown, github, junit or csv.")
    ] = None,
    rebuild: Annotated[
        bool, typer.Option("--rebuild", help="First compute all runs' findings again from their results.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show the tests that stopped running, and false skip reasons."""
    from orchestrator.cli.audit_formats import FORMATS
    from orchestrator.cli.audit_report import print_audit
    from orchestrator.cli.terminal import print_json
    from orchestrator.service.audit_documents import audit_document
    from orchestrator.service.auditing import audit_run
    from orchestrator.service.baselines import run_baselines
    from orchestrator.service.browsing import find_jobs, find_run
    from orchestrator.service.refreshing import rebuild_audits
    from orchestrator.service.verdict import audit_exit_code

    require_format(form, as_json=as_json)
    if baseline is not None and against is not None:
        raise BadInput("--against and --baseline both choose what to compare with; give one")
    farm = farm_of(context)
    audited = find_run(farm, run)
    other = None if against is None else find_run(farm, against)
    if other and other.id == audited.id:
        raise BadInput(f"--against {against}: that is the run being audited; name an earlier one")
    if rebuild:
        rebuild_audits(farm)
    baselines = run_baselines(farm, other) if other else None
    if baseline is not None:
        from orchestrator.service.remote import Remote

        baselines = Remote(baseline).baselines(find_jobs(farm, audited))
    found = audit_run(farm, audited, baselines)
    if as_json:
        print_json(audit_document(found))
    elif form:
        print(FORMATS[form](found), end="")
    else:
        print_audit(found, everything=everything)
    raise typer.Exit(audit_exit_code(found))


def require_format(form: str | None, *, as_json: bool) -> None:
    from orchestrator.cli.audit_formats import FORMATS
    from orchestrator.config.files import suggest

    if form is not None and form not in FORMATS:
        raise BadInput(
            f"--format: unknown value {form!r}; {'use --json' if form == 'json' else suggest(form, FORMATS)}"
        )
    if form and as_json:
        raise BadInput("--format and --json both choose the output; give one")
