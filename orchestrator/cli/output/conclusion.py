"""How `run`, `resume` and `sweep` end: the report, then the exit code."""

from collections.abc import Iterator, Sequence
from typing import NoReturn

import typer

from orchestrator.cli.output.audit import print_audit
from orchestrator.cli.output.investigations import print_removal
from orchestrator.cli.output.jobs import print_failures, print_jobs
from orchestrator.cli.output.terminal import command, print_json, say, styled
from orchestrator.config.suites import built_in_suites
from orchestrator.model.environment import NO_DEVICE, SIMULATOR
from orchestrator.model.records import Job, Run, RunKind
from orchestrator.model.results import Outcome
from orchestrator.service.farm import Farm
from orchestrator.service.findings.audits import audit_run, run_exit_code
from orchestrator.service.investigations.explain import removals_in
from orchestrator.service.lookup import failures_of
from orchestrator.service.views.documents.execution import finished_run_document


def conclude(farm: Farm, run: Run, *, as_json: bool) -> NoReturn:
    audit = audit_run(farm, run)
    jobs = [audited.job for audited in audit.jobs]
    removals = removals_in(farm, audit)
    exit_code = run_exit_code(audit)
    if as_json:
        print_json(finished_run_document(farm, run, removals))
    else:
        failures = failures_of(farm, jobs)
        print_jobs(run, jobs)
        print_failures(run, jobs, failures, audit.known)
        known = sum(len(use.failed) for _, use in audit.known)
        if covered := len(failures) - known - sum(audited.open_failures for audited in audit.jobs):
            say(f"Waivers cover {covered:,} of {len(failures):,} failing results.")
        for removal in removals:
            print_removal(removal)
        say()
        print_audit(audit, under_job_table=True)
        # After a bad run, the report has already said what to do.
        if run.id == 1 and run.kind is RunKind.RUN and not exit_code:
            say()
            say(styled("What to try next", "bold"))
            for line, purpose in _next_steps(jobs):
                step = command(line, "cyan")
                say("  ", step, " " * max(2, 31 - len(step)), purpose, hang=33)
    raise typer.Exit(exit_code)


def _next_steps(jobs: Sequence[Job]) -> Iterator[tuple[str, str]]:
    if any(job.counts.get(Outcome.SKIPPED) for job in jobs):
        yield "farm coverage", "which tests didn't run, and what each needs"
    yield "farm serve", "this run in the dashboard"
    yield "farm demo", "an example of a skip that hides a regression"
    if all(job.suite in built_in_suites() for job in jobs):
        if all(job.environment.device in (NO_DEVICE, SIMULATOR) for job in jobs):
            yield "farm run --mode conda --cu 13", "NVIDIA's suites, on a machine with a GPU"
        yield "farm init", "starter files for a suite of your own"
