"""`farm coverage`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.options import Json, OnlySuite, RunName, farm_of
from orchestrator.cli.text import counted, shortened

if TYPE_CHECKING:
    from orchestrator.model.coverage import SuiteCoverage

MAX_GAPS_OF_A_KIND = 15
MAX_TITLE_LENGTH = 120
_HEADINGS = {
    "unlockable": "What would unlock them",
    "contradicted": "Skipped for a reason that the facts refute",
    "unknown": "Skipped for a reason that the farm can't check",
    "broken": "Never started",
    "inapplicable": "Declared inapplicable by the suite",
}


def coverage(
    context: typer.Context,
    run: RunName = None,
    suite: OnlySuite = None,
    tests: Annotated[bool, typer.Option("--tests", help="List every group and its tests.")] = False,
    as_json: Json = False,
) -> None:
    """Show the tests that ran nowhere, and what would unlock them.

    Also gives the smallest set of environments that runs all the others.
    """
    from orchestrator.cli.terminal import print_json, say, styled
    from orchestrator.model.environment import short_names
    from orchestrator.service.browsing import find_jobs, find_run
    from orchestrator.service.coverage import coverage_document, coverage_of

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


def _print_suite(suite: "SuiteCoverage", names: Mapping[str, str], *, with_tests: bool) -> None:
    from orchestrator.cli.terminal import say, styled

    total, cover = suite.executed + suite.never_executed, suite.cover
    say(styled(suite.suite, "bold"), f": {suite.executed:,} of {total:,} tests ran, {suite.never_executed:,} nowhere")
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
