"""A bisection, an explanation, and the effect of a removed package, in the terminal."""

from collections.abc import Sequence

from orchestrator.cli.output.terminal import counted, hinted, say, shortened, styled, whole
from orchestrator.investigate.removals import Removal
from orchestrator.model.findings import Finding
from orchestrator.model.investigations import Bisection, Caught, Explanation
from orchestrator.model.results import Outcome

MAX_MESSAGE_LENGTH = 300
MAX_BROKEN_SHOWN = 10
MAX_REASON_LENGTH = 160


def print_bisection(finding: Finding, found: Bisection) -> None:
    say(styled(finding.key, "cyan"), f" {finding.suite} in {finding.environment}: {finding.summary}")
    steps = counted(found.jobs, "step")
    for culprit in found.culprits:
        say(f"Culprit, after {steps}: " if found.jobs else "Culprit: ", styled(culprit.title, "bold"))
    if found.finished and not found.culprits:
        say(styled(f"No culprit after {steps}.", "bold"))
    if found.detail:
        say(hinted(found.detail))


def print_explanation(explanation: Explanation) -> None:
    job, skipped, rerun = explanation.job, explanation.skipped, explanation.rerun
    say(styled(explanation.id, "bold"))
    by = f" with all of {skipped.id}" if skipped.id != explanation.id else ""
    say(f"Skipped{by} in {job.environment.name}, run {job.run_id}: {skipped.reason or 'no reason given'}")
    if rerun is None or rerun.outcome is not Outcome.SKIPPED:
        outcome = f"its outcome is {rerun.outcome}" if rerun else "it isn't collected"
        say(f"Run alone, {outcome}. So the skip depends on other tests, or on something that has changed since.")
        return
    if rerun.reason != skipped.reason:
        say(f"Run alone, it skips for another reason: {rerun.reason}")
    if explanation.condition:
        say("Condition: ", styled(explanation.condition, "bold"))
    for excerpt in explanation.source:
        print_source(f"{excerpt.file}:{excerpt.line}", excerpt.text.split("\n"), excerpt.line)
    related = [each for each in explanation.caught if each.distance is not None]
    others = [each for each in explanation.caught if each.distance is None]
    _print_caught("Caught by code that the condition depends on:", related, "bold red")
    _print_caught("Caught on the way, by code that the condition doesn't name:", others, "")
    if not explanation.caught:
        say()
        say("The suite's code caught no exception on the way to the skip.")


def print_source(place: str, lines: Sequence[str], first: int) -> None:
    say()
    say(styled(place, "dim"))
    for number, line in enumerate(lines, first):
        say(whole(f"{number:>6}  ", "dim"), whole(line.expandtabs(4)))


def _print_caught(heading: str, caught: Sequence[Caught], style: str) -> None:
    if caught:
        say()
        say(heading)
    for each in caught:
        handled, when = each.handled, ", at import" if each.at_import else ""
        place = styled(f"  {handled.type} at {handled.file}:{handled.line}", style)
        say(place, f"{when}: {shortened(handled.message, MAX_MESSAGE_LENGTH)}")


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
