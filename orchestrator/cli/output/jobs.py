"""A run's jobs in the terminal: the table of counts, what didn't run and why, and the failures."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import attrgetter

from orchestrator.cli.output.terminal import (
    Cell,
    command,
    counted,
    hinted,
    is_fitted,
    print_table,
    say,
    shortened,
    styled,
)
from orchestrator.cli.output.wording import known_failures
from orchestrator.model.environment import short_names
from orchestrator.model.expectations import KnownFailureUse
from orchestrator.model.findings import Problem
from orchestrator.model.job import Status
from orchestrator.model.records import Job, Run, overall_status, tested_commits, total_counts
from orchestrator.model.results import FAILING, PASSING, Outcome, Result
from orchestrator.service.findings.tallies import Tally

MAX_FAILURES_SHOWN = 10
MAX_KNOWN_SHOWN = 3
MAX_JOBS_NAMED = 4
STATUS_STYLES = {
    Status.QUEUED: "dim",
    Status.RUNNING: "cyan",
    Status.COMPLETE: "",
    Status.INCOMPLETE: "bold red",
    Status.NOT_RUN: "bold red",
    Status.CANCELLED: "bold red",
}
_ALWAYS_SHOWN = (Outcome.PASSED, Outcome.FAILED, Outcome.SKIPPED)


def describe_counts(counts: Mapping[Outcome, int]) -> str:
    return ", ".join(f"{counts[outcome]:,} {outcome}" for outcome in Outcome if counts.get(outcome))


def describe_work(result: Result) -> str:
    """`3 checks, 1 launch`, as far as it is known, for a test that passed."""
    if not result.work or result.outcome not in PASSING:
        return ""
    checks, launches = result.work.all_checks, result.work.all_launches
    parts = [] if checks is None else [counted(checks, "check")]
    return ", ".join([*parts, f"{launches:,} launch{'es' if launches > 1 else ''}"] if launches else parts)


def outcome_style(outcome: Outcome) -> str:
    if outcome in FAILING or outcome is Outcome.NOT_RUN:
        return "bold red"
    return "green" if outcome is Outcome.PASSED else "yellow"


def print_jobs(run: Run, jobs: Sequence[Job], high: Sequence[Problem] = ()) -> None:
    names = short_names([job.environment for job in jobs])
    outcomes = [o for o in Outcome if o in _ALWAYS_SHOWN or any(job.counts.get(o) for job in jobs)]
    say(styled(f"R{run.title[1:]}", "bold"), f" on {run.branch}, {_local_time(run)}")
    _print_origins(jobs, names)
    rows = [
        [
            job.suite,
            names[job.environment.name],
            styled(job.status + (", partial" if job.partial else ""), STATUS_STYLES[job.status]),
            *([_high_in(job, high)] if high else []),
            *(_count(job, outcome) for outcome in outcomes),
            f"{job.seconds:,.0f} s" if job.seconds else "",
        ]
        for job in jobs
    ]
    headers = ["suite", "environment", "status", *(["findings"] if high else []), *outcomes, "time"]
    rare = sorted((it for it in outcomes if it not in _ALWAYS_SHOWN), key=lambda outcome: outcome not in FAILING)
    print_table(headers, rows, right=[*outcomes, "time"], lesser=rare, optional=["time"])
    _print_remarks(run, jobs, names)


def print_failures(
    run: Run, jobs: Sequence[Job], failures: Sequence[tuple[Job, Result]], known: Sequence[tuple[Job, KnownFailureUse]]
) -> None:
    """Each test once, however many environments it failed in. The known ones come last, under their reasons.

    A terminal gets only the first case of a function, so that one function can't crowd out the others.
    """
    covered = {(job.id, test) for job, use in known for test in use.failed}
    by_test: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for job, result in failures:
        if (job.id, result.id) not in covered:
            by_test[job.suite, result.id].append(result)
    if failures:
        say()
    alike: dict[tuple[str, str, Outcome], list[list[Result]]] = defaultdict(list)
    for (suite, test), results in by_test.items():
        alike[suite, test.partition("[")[0] if is_fitted() else test, results[0].outcome].append(results)
    shown = list(alike.values())[:MAX_FAILURES_SHOWN]
    for results, *others in shown:
        first = results[0]
        where = f" (in {len(results)} environments)" if len(results) > 1 else ""
        where += f" and {counted(len(others), 'more case')}" if others else ""
        why = f": {shortened(first.reason, 160)}" if first.reason else ""
        say(styled(first.outcome, "bold red"), f" {first.id}{where}{why}")
    if more := len(by_test) - sum(map(len, shown)):
        say(f"and {more:,} more: ", command(f"farm show {run.id} --outcome failing"))
    print_known(run, known, short_names([job.environment for job in jobs]))


def print_known(
    run: Run, known: Sequence[tuple[Job, KnownFailureUse]], names: Mapping[str, str], *, everything: bool = False
) -> None:
    for entry in known_failures(known, names):
        say(styled(entry.title, "yellow"), f": {entry.why}")
        shown = entry.tests if everything else entry.tests[:MAX_KNOWN_SHOWN]
        for test in shown:
            say(f"  - {test}")
        if more := len(entry.tests) - len(shown):
            say(f"  - and {more:,} more: ", command(f"farm show {run.id} --outcome failing"))


def print_tests(job: Job, results: Sequence[Result], known: Mapping[str, str]) -> None:
    """`known` says why, by test."""
    say()
    say(styled(f"{job.suite} in {job.environment.name}: {counted(len(results), 'test')}", "bold"))
    for result in results:
        why = f": {result.reason}" if result.reason else ""
        work = styled(f"  ({done})" if (done := describe_work(result)) else "", "dim")
        say(styled(f"{result.outcome:<10}", outcome_style(result.outcome)), f" {result.id}{why}", work)
        if result.id in known:
            say(" " * 11, styled("known:", "yellow"), f" {known[result.id]}")


def print_runs(listed: Sequence[tuple[Run, list[Job]]], tallies: Mapping[int, Tally]) -> None:
    rows = [
        (
            str(run.id),
            run.label or "",
            run.branch,
            _commits(jobs),
            _local_time(run),
            str(len(jobs)),
            styled(overall_status(jobs), STATUS_STYLES[overall_status(jobs)]),
            _findings(tallies.get(run.id)),
            describe_counts(total_counts(jobs)),
        )
        for run, jobs in listed
    ]
    print_table(
        ["id", "label", "branch", "commit", "started", "jobs", "status", "findings", "tests"],
        rows,
        right=["id", "jobs"],
        lesser=["tests", "commit"],
        optional=["jobs"],
    )


def _findings(tally: Tally | None) -> Cell:
    if tally is None:
        return styled("?", "dim")
    if tally.high:
        return styled(f"{len(tally.high):,} high" + (f", {tally.new:,} new" if tally.new else ""), "bold red")
    return styled(f"{len(tally.waived):,} waived" if tally.waived else "-", "dim")


def _high_in(job: Job, high: Sequence[Problem]) -> Cell:
    series = job.suite, job.environment.name
    count = sum(any((it.suite, it.environment) == series for it in problem.grave) for problem in high)
    return styled(f"{count:,} high", "bold red") if count else styled("-", "dim")


def _commits(jobs: Sequence[Job]) -> str:
    titles = [origin.title for origin in tested_commits(jobs)]
    return f"{len(titles)} commits" if len(titles) > 1 else "".join(titles)


def _print_origins(jobs: Sequence[Job], names: Mapping[str, str]) -> None:
    for label, text_of in (("commit", attrgetter("origin.description")), ("CI job", attrgetter("origin.url"))):
        for text in filter(None, dict.fromkeys(map(text_of, jobs))):
            alike = [job for job in jobs if text_of(job) == text]
            say(styled(label, "dim"), f" {text}", "" if len(alike) == len(jobs) else f" for {_which(alike, names)}")


def _which(jobs: Sequence[Job], names: Mapping[str, str]) -> str:
    if len(jobs) > MAX_JOBS_NAMED:
        return f"{counted(len(jobs), 'job')} of {', '.join(dict.fromkeys(job.suite for job in jobs))}"
    return ", ".join(f"{job.suite} in {names[job.environment.name]}" for job in jobs)


def _local_time(run: Run) -> str:
    return f"{run.started_at.astimezone():%Y-%m-%d %H:%M}"


def _count(job: Job, outcome: Outcome) -> Cell:
    count = job.counts.get(outcome)
    return styled(f"{count:,}", outcome_style(outcome)) if count else styled("0" if job.counts else "-", "dim")


def _print_remarks(run: Run, jobs: Sequence[Job], names: Mapping[str, str]) -> None:
    details: dict[tuple[Status, str], list[Job]] = defaultdict(list)
    for job in jobs:
        if job.detail:
            details[job.status, job.detail].append(job)
    notes = [*run.notes, *dict.fromkeys(f"{job.suite}: {note}" for job in jobs for note in job.notes)]
    if details or notes:
        say()
    for (status, detail), alike in details.items():
        say(styled(status, STATUS_STYLES[status]), f" {_which(alike, names)}: {hinted(detail)}")
    for note in notes:
        say(styled("note", "dim"), f" {hinted(note)}")
