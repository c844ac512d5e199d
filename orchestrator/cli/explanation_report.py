"""Prints an explanation."""

from collections.abc import Sequence

from orchestrator.cli.terminal import say, styled
from orchestrator.cli.text import shortened
from orchestrator.model.explanations import Caught, Excerpt, Explanation
from orchestrator.model.results import Outcome

MAX_MESSAGE_LENGTH = 300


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
        _print_excerpt(excerpt)
    related = [each for each in explanation.caught if each.distance is not None]
    others = [each for each in explanation.caught if each.distance is None]
    _print_caught("Caught by code that the condition depends on:", related, "bold red")
    _print_caught("Caught on the way, by code that the condition doesn't name:", others, "")
    if not explanation.caught:
        say()
        say("The suite's code caught no exception on the way to the skip.")


def _print_excerpt(excerpt: Excerpt) -> None:
    say()
    say(styled(f"{excerpt.file}:{excerpt.line}", "dim"))
    for number, line in enumerate(excerpt.text.split("\n"), excerpt.line):
        say(styled(f"{number:>6}  ", "dim"), line.expandtabs(4))


def _print_caught(heading: str, caught: Sequence[Caught], style: str) -> None:
    if caught:
        say()
        say(heading)
    for each in caught:
        handled, when = each.handled, ", at import" if each.at_import else ""
        place = styled(f"  {handled.type} at {handled.file}:{handled.line}", style)
        say(place, f"{when}: {shortened(handled.message, MAX_MESSAGE_LENGTH)}")
