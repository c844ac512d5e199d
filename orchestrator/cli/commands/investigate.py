"""`farm bisect`, `challenge`, `explain`, `check` and `lint`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.commands.audit import require_format
from orchestrator.cli.options import (
    ExplainSeconds,
    Format,
    Json,
    OnlyEnvironment,
    OnlySuite,
    RunName,
    farm_of,
    with_choices,
)
from orchestrator.cli.output.audit import print_audit
from orchestrator.cli.output.ci_formats import of_check
from orchestrator.cli.output.investigations import print_bisection, print_explanation
from orchestrator.cli.output.jobs import describe_counts, print_failures, print_jobs
from orchestrator.cli.output.progress import watching
from orchestrator.cli.output.terminal import command, counted, hinted, print_json, say, shortened, styled
from orchestrator.environments.sources.git import GitRefusal, checkout_of
from orchestrator.investigate.lint import LintFinding, LintReport, lint_paths
from orchestrator.investigate.lint.sarif import sarif_document
from orchestrator.model.audits import Audit
from orchestrator.model.errors import BadInput, FarmError
from orchestrator.model.investigations import Challenge, TrialVerdict
from orchestrator.model.records import total_counts
from orchestrator.service.farm import Farm
from orchestrator.service.investigations.bisect import bisect_finding
from orchestrator.service.investigations.challenge import Selection, challenge_jobs
from orchestrator.service.investigations.check import Check, annotated_check, audit_check, check_exit_code, run_check
from orchestrator.service.investigations.explain import explain_new_skips, explain_skip, find_skipped
from orchestrator.service.lookup import failures_of, find_jobs, find_run
from orchestrator.service.runs.planning import Request
from orchestrator.service.views.documents.investigations import (
    bisection_document,
    challenge_document,
    check_document,
    explanation_document,
    lint_document,
)

MAX_REASON_LENGTH = 120


def bisect(
    context: typer.Context,
    key: Annotated[str, typer.Argument(metavar="KEY", help="Of a finding or a problem, as `farm audit` shows it.")],
    run: Annotated[str | None, typer.Option("--run", metavar="RUN", help="Default: the newest that has it.")] = None,
    again: Annotated[bool, typer.Option("--again", help="Forget the earlier search and its steps.")] = False,
    as_json: Json = False,
) -> None:
    """Exits 0 with a culprit and 1 without one. A search that was interrupted goes on where it stopped."""
    farm = farm_of(context)
    with watching() as watcher:
        finding, found = bisect_finding(farm, key, find_run(farm, run) if run else None, watcher, again=again)
    if as_json:
        print_json(bisection_document(finding, found))
    else:
        print_bisection(finding, found)
    raise typer.Exit(int(not found.culprits) if found.finished else FarmError.exit_code)


def challenge(
    context: typer.Context,
    run: RunName = None,
    suite: OnlySuite = None,
    environment: OnlyEnvironment = None,
    tests: Annotated[
        list[str] | None, typer.Option("--test", metavar="PATTERN", help="Only these tests, even on a GPU.")
    ] = None,
    reasons: Annotated[
        list[str] | None, typer.Option("--reason", metavar="PATTERN", help="Only skips with this reason, likewise.")
    ] = None,
    timeout: Annotated[
        int | None, typer.Option(metavar="SECONDS", min=1, max=10**6, help="For one test. Default: 30.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="List every test with its verdict.")] = False,
    as_json: Json = False,
) -> None:
    farm = farm_of(context)
    challenged = find_run(farm, run)
    jobs, selection = (
        find_jobs(farm, challenged, suite, environment),
        Selection(tuple(tests or ()), tuple(reasons or ())),
    )
    with watching() as watcher:
        found = challenge_jobs(farm, challenged, jobs, selection, watcher, timeout)
    if as_json:
        print_json(challenge_document(found))
    else:
        for each in found:
            _print_challenge(each, everything=everything)
    if any(each.problem for each in found):
        raise typer.Exit(FarmError.exit_code)


def _print_challenge(found: Challenge, *, everything: bool) -> None:
    passes, fails, untried = map(found.count, TrialVerdict)
    say(
        styled(f"{found.suite} in {found.environment}", "bold"),
        f", {found.run.title}: of {counted(len(found.trials), 'skipped test')}, "
        f"{passes:,} passed with the skip lifted, {fails:,} failed, {untried:,} not tried",
    )
    if found.problem:
        say(styled("incomplete", "bold red"), f" {hinted(found.problem)}")
    for skip in found.stale:
        total = len(skip.tests) + skip.still_needed_by
        scope = f"stale for {len(skip.tests):,} of {total:,} tests" if skip.still_needed_by else "stale"
        say(styled(f"  {skip.file}:{skip.line}", "cyan"), f' {scope}: "{shortened(skip.reason, MAX_REASON_LENGTH)}"')
        for test in skip.tests if skip.still_needed_by else ():
            say(styled(f"    {test.partition('::')[2]}", "dim"))
    if everything:
        for trial in found.trials:
            say(f"{trial.verdict} {trial.id}", styled(f" ({trial.why})" if trial.why else "", "dim"))
        return
    whys = (trial.obstacle or trial.why for trial in found.trials if trial.verdict is TrialVerdict.NOT_TRIED)
    for why, count in Counter(whys).most_common():
        say(styled(f"  not tried ({count:,}): {why}", "dim"))
    if fails:
        say(styled("Every test: --all. pytest's output: ", "dim"), command(f"farm logs {found.scratch_run}", "dim"))


def explain(
    context: typer.Context,
    test: Annotated[str, typer.Argument(metavar="TEST", help="A skipped test's id, or the end of it.")],
    run: Annotated[str | None, typer.Option("--run", metavar="RUN", help="Default: the newest run.")] = None,
    suite: OnlySuite = None,
    environment: OnlyEnvironment = None,
    as_json: Json = False,
) -> None:
    farm = farm_of(context)
    skipped = find_skipped(farm, find_run(farm, run), test, suite, environment)
    with watching() as watcher:
        explanation = explain_skip(farm, skipped, watcher)
    if as_json:
        print_json(explanation_document(explanation))
    else:
        print_explanation(explanation)


@with_choices
def check(
    context: typer.Context,
    request: Request,
    base: Annotated[str, typer.Option(metavar="REF", help="The branch that the change is to be merged into.")],
    everything: Annotated[bool, typer.Option("--all", help="List every finding and every test.")] = False,
    form: Format = None,
    explain_seconds: ExplainSeconds = None,
    as_json: Json = False,
) -> None:
    """Runs the working tree and its merge base side by side. It needs no history and moves no baseline.

    Arguments after -- go to pytest.
    """
    require_format(form, as_json=as_json)
    farm = farm_of(context)
    with watching() as watcher:
        done = run_check(farm, request, base, watcher)
        explain_new_skips(farm, done.change, watcher, explain_seconds, done.baselines)
    audit = audit_check(farm, done)
    status = check_exit_code(done, audit)
    if as_json:
        print_json(check_document(done, audit, base))
    elif form:
        print(of_check(form, *annotated_check(done, audit), done.notes), end="")
    else:
        _print_check(farm, done, audit, base, everything=everything)
    for finding in done.lint:
        _print_lint_finding(finding, stderr=as_json or bool(form))
    for note in done.notes:
        say(note, stderr=as_json or bool(form))
    for problem in done.problems:
        say(styled("incomplete", "bold red"), f" {hinted(problem)}", stderr=as_json or bool(form))
    raise typer.Exit(status)


def _print_check(farm: Farm, done: Check, audit: Audit, ref: str, *, everything: bool) -> None:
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


def lint(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Python files, or folders of them.")],
    as_json: Json = False,
    sarif: Annotated[bool, typer.Option("--sarif", help="Print SARIF, for code scanning.")] = False,
) -> None:
    if as_json and sarif:
        raise BadInput("--json and --sarif are two formats; choose one")
    report = lint_paths(paths)
    if as_json or sarif:
        print_json(sarif_document(report, _checkout_here()) if sarif else lint_document(report))
    else:
        _print(report)
    for problem in report.problems:
        say(f"farm: {problem}", stderr=True)
    raise typer.Exit(BadInput.exit_code if report.problems else int(bool(report.findings)))


def _checkout_here() -> Path | None:
    try:
        return checkout_of(Path.cwd())
    except GitRefusal as error:
        say(f"Paths stay as they were given, since {error}", stderr=True)
        return None


def _print_lint_finding(finding: LintFinding, *, stderr: bool = False) -> None:
    place = styled(f"{finding.file}:{finding.line}: ", "bold")
    say(place, styled(finding.rule, "yellow"), f": {finding.message}", stderr=stderr)


def _print(report: LintReport) -> None:
    for finding in report.findings:
        _print_lint_finding(finding)
    summary = f"{counted(len(report.findings), 'finding')} in {counted(report.checked, 'file')}"
    if report.suppressed:
        summary += f", {report.suppressed} suppressed"
    say(f"{summary}; some files weren't checked." if report.problems else f"{summary}.")
