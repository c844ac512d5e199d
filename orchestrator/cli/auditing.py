"""`farm audit`."""

from typing import Annotated

import typer

from orchestrator.cli.options import Json, RunName, farm_of


def audit(
    context: typer.Context,
    run: RunName = None,
    against: Annotated[str | None, typer.Option(metavar="RUN", help="Compare with this one run only.")] = None,
    as_json: Json = False,
) -> None:
    """Show a run's findings: the tests that stopped running, and the skips whose reasons are false."""
    from orchestrator.cli.terminal import print_json
    from orchestrator.service.audit_documents import audit_document
    from orchestrator.service.auditing import audit_run
    from orchestrator.service.baselines import run_baselines
    from orchestrator.service.browsing import find_run
    from orchestrator.service.verdict import audit_exit_code

    farm = farm_of(context)
    found = audit_run(farm, find_run(farm, run), run_baselines(farm, find_run(farm, against)) if against else None)
    print_json(audit_document(found))
    raise typer.Exit(audit_exit_code(found))
