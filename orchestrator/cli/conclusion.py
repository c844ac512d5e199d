"""How `run`, `resume` and `sweep` end: the report, then the exit code."""

from typing import NoReturn

import typer

from orchestrator.cli.audit_report import print_audit
from orchestrator.cli.job_table import print_failures, print_jobs
from orchestrator.cli.removal_report import print_removal
from orchestrator.cli.terminal import print_json, say
from orchestrator.model.records import Run
from orchestrator.service.auditing import audit_run
from orchestrator.service.browsing import failures_of
from orchestrator.service.documents import run_document
from orchestrator.service.investigation_documents import removal_document
from orchestrator.service.opening import Farm
from orchestrator.service.removals import removals_in
from orchestrator.service.verdict import run_exit_code


def conclude(farm: Farm, run: Run, *, as_json: bool) -> NoReturn:
    audit = audit_run(farm, run)
    jobs = [audited.job for audited in audit.jobs]
    removals = removals_in(farm, audit)
    if as_json:
        without = {"without": list(map(removal_document, removals))} if removals else {}
        print_json(run_document(farm, run) | without)
    else:
        failures = failures_of(farm, jobs)
        print_jobs(run, jobs)
        print_failures(run, failures)
        if covered := len(failures) - sum(audited.open_failures for audited in audit.jobs):
            say(f"Waivers cover {covered:,} of {len(failures):,} failing results.")
        for removal in removals:
            print_removal(removal)
        say()
        print_audit(audit, under_job_table=True)
    raise typer.Exit(run_exit_code(audit))
