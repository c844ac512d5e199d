"""A diff, and a test's history, in the terminal."""

from orchestrator.cli.output.jobs import describe_work, outcome_style
from orchestrator.cli.output.terminal import Cell, counted, print_table, say, shortened, styled
from orchestrator.cli.output.wording import describe_difference
from orchestrator.model.audits import Appearance, Diff, History, JobDiff
from orchestrator.model.environment import short_names
from orchestrator.model.job import Status
from orchestrator.model.results import Outcome

MAX_LINES = 15
MAX_REASON_LENGTH = 120
FEW_TESTS = 3


def print_diff(diff: Diff, *, with_tests: bool) -> None:
    same_run = diff.before.id == diff.after.id
    say(styled(f"In {diff.before.title}" if same_run else f"From {diff.before.title} to {diff.after.title}", "bold"))
    for job_diff in diff.jobs:
        say()
        _print_job_diff(job_diff, limit=None if with_tests else MAX_LINES)
    for job in diff.unpaired:
        say(f"Not compared: {job.suite} in {job.environment.name} of run {job.run_id} has no counterpart.")


def print_history(history: History) -> None:
    newest, *older = history.ids
    say(styled(newest, "bold"), f" in {history.suite}")
    for test in older:
        say(styled(f"also known as {test}", "dim"))
    if not history.sightings:
        say("No run of its suite matches --env and --branch.")
        return
    names = short_names([seen.job.environment for seen in history.sightings])
    rows = [
        (
            str(seen.run.id),
            seen.run.label or "",
            seen.run.branch,
            seen.job.origin.title,
            f"{seen.run.started_at.astimezone():%Y-%m-%d}",
            names[seen.job.environment.name],
            *_outcome_and_reason(seen, history),
        )
        for seen in history.sightings
    ]
    print_table(
        ["run", "label", "branch", "commit", "day", "environment", "outcome", "reason or work"],
        rows,
        right=["run"],
        lesser=["reason or work", "commit", "branch"],
        optional=["label"],
    )


def _print_job_diff(diff: JobDiff, limit: int | None) -> None:
    environments = " -> ".join(dict.fromkeys(job.environment.name for job in (diff.before, diff.after)))
    changed = sum(len(transition.tests) for transition in diff.transitions)
    say(styled(f"{diff.after.suite} in {environments}", "bold"), f": {changed:,} changed, {diff.unchanged:,} the same")
    for side, job in (("first", diff.before), ("second", diff.after)):
        if job.partial or job.status is not Status.COMPLETE:
            say(f"  The {side} is {'partial' if job.partial else job.status}; tests that it lacks are left out.")
    for transition in diff.transitions[:limit]:
        reason = f": {shortened(transition.reason, MAX_REASON_LENGTH)}" if transition.reason else ""
        count = counted(len(transition.tests), "test")
        say("  ", _outcome(transition.before), " -> ", _outcome(transition.after), f", {count}{reason}")
        for test in transition.tests if limit is None or len(transition.tests) <= FEW_TESTS else ():
            say(styled(f"    - {test}", "dim"))
    _print_more(len(diff.transitions), limit)
    if diff.moves:
        say(f"  moved, {counted(len(diff.moves), 'test')}")
    for new, old in diff.moves.items() if limit is None else ():
        say(styled(f"    - {new} was {old}", "dim"))
    say("  Facts that differ:" if diff.differences else "  No known fact differs.")
    for difference in diff.differences[:limit]:
        say(f"    - {describe_difference(difference)}")
    _print_more(len(diff.differences), limit)


def _print_more(count: int, limit: int | None) -> None:
    if limit and count > limit:
        say(f"  and {count - limit:,} more; --tests lists them")


def _outcome(outcome: Outcome | None) -> Cell:
    return styled(outcome, outcome_style(outcome)) if outcome else styled("absent", "yellow")


def _outcome_and_reason(seen: Appearance, history: History) -> tuple[Cell, str]:
    result, job = seen.result, seen.job
    if result is None and (job.partial or job.status is not Status.COMPLETE):
        return styled("-", "dim"), f"the job is {'partial' if job.partial else job.status}"
    if result is None:
        return _outcome(None), ""
    hidden_by = "" if result.id in history.ids else f"with {result.id}: "
    return _outcome(result.outcome), hidden_by + shortened(result.reason or describe_work(result), MAX_REASON_LENGTH)
