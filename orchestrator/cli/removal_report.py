"""Prints whether the tests that need a removed package skip cleanly or break."""

from orchestrator.cli.terminal import say, styled
from orchestrator.cli.text import shortened
from orchestrator.investigate.removals import Removal

MAX_BROKEN_SHOWN = 10
MAX_REASON_LENGTH = 160


def print_removal(removal: Removal) -> None:
    job, skipped, broken = removal.job, removal.skipped, removal.broken
    title = styled(f"Without {', '.join(removal.packages)}", "bold")
    say()
    if not skipped and not broken:
        say(title, f", {job.suite} in {job.environment.name}: no test was seen to skip or break for lack of it")
        return
    verdict = styled(f"{len(broken):,} broke", "bold red") if broken else styled("none broke", "green")
    say(title, f", {job.suite} in {job.environment.name}: {len(skipped):,} skipped cleanly, ", verdict)
    for result in broken[:MAX_BROKEN_SHOWN]:
        why = f"{result.cause.type}: {result.cause.message}" if result.cause else result.reason or ""
        say(f"  {result.outcome} {result.id}: {shortened(why, MAX_REASON_LENGTH)}")
    if len(broken) > MAX_BROKEN_SHOWN:
        say(f"  and {len(broken) - MAX_BROKEN_SHOWN:,} more")
