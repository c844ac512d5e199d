"""`farm check`."""

from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.explaining import ExplainSeconds, explain_run
from orchestrator.cli.options import Json, farm_of, with_choices

if TYPE_CHECKING:
    from orchestrator.model.audits import Audit
    from orchestrator.service.checking import Check
    from orchestrator.service.opening import Farm
    from orchestrator.service.planning import Request


@with_choices
def check(
    context: typer.Context,
    request: "Request",
    base: Annotated[str, typer.Option(metavar="REF", help="The branch that the change is to be merged into.")],
    everything: Annotated[bool, typer.Option("--all", help="List every finding and every test.")] = False,
    form: Annotated[
        str | None, typer.Option("--format", metavar="FORMAT", help="For CI: markdown, github, junit or csv.")
    ] = None,
    explain_seconds: ExplainSeconds = None,
    as_json: Json = False,
) -> None:
    """Show what a change stopped testing.

    Runs the working tree and its merge base in one environment.

    It needs no history and moves no baseline. Arguments after -- go to pytest.
    """
    from orchestrator.cli.audit_formats import FORMATS
    from orchestrator.cli.auditing import require_format
    from orchestrator.cli.progress import watching
    from orchestrator.cli.terminal import print_json, say, styled
    from orchestrator.service.audit_documents import audit_document
    from orchestrator.service.checking import audit_check, check_exit_code, run_check

    require_format(form, as_json=as_json)
    farm = farm_of(context)
    with watching() as watcher:
        done = run_check(farm, request, base, watcher)
        explain_run(farm, done.change, watcher, explain_seconds, done.baselines)
    audit = audit_check(farm, done)
    status = check_exit_code(done, audit)
    if as_json:
        about = {"ref": base, "commit": done.commit, "run": done.base and done.base.id, "problems": done.problems}
        print_json(audit_document(audit) | {"exit_code": status, "base": about})
    elif form:
        print(FORMATS[form](audit), end="")
    else:
        _print_check(farm, done, audit, base, everything=everything)
    for problem in done.problems:
        say(styled("incomplete", "bold red"), f" {problem}", stderr=as_json or bool(form))
    raise typer.Exit(status)


def _print_check(farm: "Farm", done: "Check", audit: "Audit", ref: str, *, everything: bool) -> None:
    from orchestrator.cli.audit_report import print_audit
    from orchestrator.cli.job_table import describe_counts, print_failures, print_jobs
    from orchestrator.cli.terminal import say
    from orchestrator.model.records import total_counts
    from orchestrator.service.browsing import failures_of, find_jobs

    jobs = [audited.job for audited in audit.jobs]
    if done.base:
        counts = describe_counts(total_counts(find_jobs(farm, done.base))) or "no results"
        say(f"The base, {done.commit[:12]} of {ref}, is {done.base.title}: {counts}")
    say(f"The working tree is {done.change.title}.")
    say()
    print_jobs(done.change, jobs)
    print_failures(done.change, jobs, failures_of(farm, jobs), audit.known)
    say()
    print_audit(audit, everything=everything, under_job_table=True)
