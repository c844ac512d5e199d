"""`farm challenge`."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.options import Json, OnlyEnvironment, OnlySuite, RunName, farm_of
from orchestrator.cli.text import counted, shortened
from orchestrator.model.errors import FarmError

if TYPE_CHECKING:
    from orchestrator.model.challenges import Challenge

MAX_REASON_LENGTH = 120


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
    """Lift a run's conditional skips, and list those that are stale."""
    from orchestrator.cli.progress import watching
    from orchestrator.cli.terminal import print_json
    from orchestrator.service.browsing import find_jobs, find_run
    from orchestrator.service.challenging import Selection, challenge_jobs
    from orchestrator.service.investigation_documents import challenge_document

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


def _print_challenge(found: "Challenge", *, everything: bool) -> None:
    from orchestrator.cli.terminal import say, styled
    from orchestrator.model.challenges import TrialVerdict

    passes, fails, untried = map(found.count, TrialVerdict)
    say(
        styled(f"{found.suite} in {found.environment}", "bold"),
        f", {found.run.title}: of {counted(len(found.trials), 'skipped test')}, "
        f"{passes:,} passed with the skip lifted, {fails:,} failed, {untried:,} not tried",
    )
    if found.problem:
        say(styled("incomplete", "bold red"), f" {found.problem}")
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
    whys = (trial.why or "" for trial in found.trials if trial.verdict is TrialVerdict.NOT_TRIED)
    for why, count in Counter(why.partition(": ")[0] for why in whys).most_common():
        say(styled(f"  not tried ({count:,}): {why}", "dim"))
    if fails:
        say(styled(f"Every test: --all. pytest's output: farm logs {found.scratch_run}", "dim"))
