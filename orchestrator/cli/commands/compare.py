"""`farm coverage`, `diff` and `history`."""

from collections.abc import Mapping
from typing import Annotated

import typer

from orchestrator.cli.options import Json, OnlyEnvironment, OnlySuite, RunName, farm_of
from orchestrator.cli.output.comparisons import print_diff, print_history
from orchestrator.cli.output.terminal import counted, print_json, say, shortened, styled
from orchestrator.model.audits import CheckCoverage, GapKind, IdleKind, SuiteCoverage
from orchestrator.model.environment import short_names
from orchestrator.model.errors import BadInput, NotFound
from orchestrator.model.records import Job
from orchestrator.service.comparisons import coverage_of, diff_jobs, find_test, history_of
from orchestrator.service.farm import Farm
from orchestrator.service.lookup import find_jobs, find_run, is_run
from orchestrator.service.views.documents.comparisons import coverage_document, diff_document, history_document

MAX_GAPS_OF_A_KIND = 15
MAX_TITLE_LENGTH = 120
_HEADINGS = {
    "lost": "Ran in an earlier run",
    "unlockable": "What would unlock them",
    "contradicted": "Skipped for a reason that the facts refute",
    "unknown": "Skipped for a reason that the farm can't check",
    "broken": "Never started",
    "inapplicable": "Declared inapplicable by the suite",
}
_IDLE_HEADINGS = {
    IdleKind.BYPASSED: "Checks that passing tests went round",
    IdleKind.UNKNOWN: "Unknown, since they may have run in a child process",
    IdleKind.UNCALLED: "In functions that never started",
    IdleKind.NOT_PASSED: "Only in tests that passed nowhere",
}


def coverage(
    context: typer.Context,
    run: RunName = None,
    suite: OnlySuite = None,
    tests: Annotated[
        bool, typer.Option("--tests", help="List every group with its tests, and every check that ran nowhere.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Also gives the smallest set of environments that runs all the others."""
    farm = farm_of(context)
    found = coverage_of(farm, find_run(farm, run), suite)
    if as_json:
        print_json(coverage_document(found))
        return
    names = short_names([job.environment for job in find_jobs(farm, found.run)])
    say(styled(f"Coverage of {found.run.title}", "bold"))
    for job in found.not_full:
        status = "partial" if job.status == "complete" else job.status
        say(styled(status, "bold red"), f" {job.suite} in {names[job.environment.name]}: it may execute more")
    for covered in found.suites:
        say()
        _print_suite(covered, names, with_tests=tests)
        if covered.checks and covered.checks.total:
            _print_checks(covered.checks, everything=tests)


def _print_checks(checks: CheckCoverage, *, everything: bool) -> None:
    say(f"{checks.total - len(checks.idle):,} of {counted(checks.total, 'check')} ran")
    for kind, heading in _IDLE_HEADINGS.items():
        idle = [it for it in checks.idle if it.kind is kind]
        if idle:
            say(styled(f"{heading}:", "bold"), f" {len(idle):,}")
        shown = idle if everything else idle[: MAX_GAPS_OF_A_KIND if kind is IdleKind.BYPASSED else 0]
        for it in shown:
            say(f"  - {it.file}:{it.line} in {it.function}: {shortened(it.text, MAX_TITLE_LENGTH)}")
            if it.why:
                say(styled(f"      {it.why}", "dim"))
    hidden = sum(it.kind is not IdleKind.BYPASSED for it in checks.idle) or len(checks.idle) > MAX_GAPS_OF_A_KIND
    if hidden and not everything:
        say("  --tests lists them all")


def _print_suite(suite: SuiteCoverage, names: Mapping[str, str], *, with_tests: bool) -> None:
    cover, ran = suite.cover, f"{suite.executed:,} of {suite.total:,} tests ran, {suite.never_executed:,} nowhere"
    apart = ((kind, suite.count(kind)) for kind in (GapKind.BROKEN, GapKind.INAPPLICABLE))
    say(styled(suite.suite, "bold"), f": {ran}", *(f", {count:,} {kind}" for kind, count in apart if count))
    if cover.environments:
        size = f"{len(cover.environments)} of {counted(len(suite.environments), 'environment')}"
        title = "Smallest set" if cover.smallest else "A small set"
        say(f"{title} that runs them all ({size}): {', '.join(names[name] for name in cover.environments)}")
    for kind, heading in _HEADINGS.items():
        gaps = [gap for gap in suite.gaps if gap.kind == kind]
        if gaps:
            say(styled(f"{heading}:", "bold"))
        for gap in gaps if with_tests else gaps[:MAX_GAPS_OF_A_KIND]:
            say(f"  - {shortened(gap.title, MAX_TITLE_LENGTH)}: {counted(len(gap.tests), 'test')}")
            for test in gap.tests if with_tests else ():
                say(styled(f"      - {test}", "dim"))
        if not with_tests and len(gaps) > MAX_GAPS_OF_A_KIND:
            say(f"  and {len(gaps) - MAX_GAPS_OF_A_KIND:,} more; --tests lists them")


def diff(
    context: typer.Context,
    before: Annotated[str, typer.Argument(metavar="A", help="A run, or an environment.")],
    after: Annotated[str, typer.Argument(metavar="B", help="Another run, or another environment.")],
    run: Annotated[
        str | None, typer.Option("--run", metavar="RUN", help="A and B are environments of it. Default: the newest.")
    ] = None,
    suite: OnlySuite = None,
    environment: OnlyEnvironment = None,
    tests: Annotated[bool, typer.Option("--tests", help="List every test that changed.")] = False,
    as_json: Json = False,
) -> None:
    if run is not None and environment is not None:
        raise BadInput("--env: with --run, A and B already name the environments; leave it out")
    farm = farm_of(context)
    sides: list[list[Job]]
    if run is not None or not (is_run(farm, before) or is_run(farm, after)):
        sides = [_environment_jobs(farm, run, suite, name) for name in (before, after)]
    else:
        sides = [find_jobs(farm, find_run(farm, name), suite, environment) for name in (before, after)]
    found = diff_jobs(farm, *sides)
    if as_json:
        print_json(diff_document(found))
    else:
        print_diff(found, with_tests=tests)


def history(
    context: typer.Context,
    test: Annotated[str, typer.Argument(metavar="TEST", help="A test's id, or a part that no other id has.")],
    suite: OnlySuite = None,
    environment: OnlyEnvironment = None,
    branch: Annotated[str | None, typer.Option(metavar="NAME", help="Only this branch.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10**6, metavar="N", help="How many runs. Default: 20.")] = 20,
    as_json: Json = False,
) -> None:
    farm = farm_of(context)
    found = history_of(farm, *find_test(farm, test, suite), environment=environment, branch=branch, limit=limit)
    if as_json:
        print_json(history_document(found))
    else:
        print_history(found)


def _environment_jobs(farm: Farm, run: str | None, suite: str | None, name: str) -> list[Job]:
    found = find_run(farm, run)
    find_jobs(farm, found, suite)
    try:
        return find_jobs(farm, found, suite, name)
    except NotFound as error:
        what = "no environment" if run else "neither a run nor an environment"
        raise NotFound(f"{name} is {what} of {found.title}; `farm runs` and `farm show` list them") from error
