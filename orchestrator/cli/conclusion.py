"""How `run`, `resume` and `sweep` end: the report, then the exit code."""

from typing import NoReturn

import typer

from orchestrator.cli.job_table import print_failures, print_jobs
from orchestrator.cli.terminal import print_json
from orchestrator.model.records import Run
from orchestrator.service.auditing import audit_run
from orchestrator.service.browsing import failures_of, find_jobs
from orchestrator.service.documents import run_document
from orchestrator.service.opening import Farm
from orchestrator.service.verdict import run_exit_code


def conclude(farm: Farm, run: Run, *, as_json: bool) -> NoReturn:
    jobs = find_jobs(farm, run)
    if as_json:
        print_json(run_document(farm, run))
    else:
        print_jobs(run, jobs)
        print_failures(run, failures_of(farm, jobs))
    raise typer.Exit(run_exit_code(audit_run(farm, run)))
