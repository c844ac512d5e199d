"""One finding or problem in full, in the terminal."""

from collections.abc import Iterator, Sequence

from orchestrator.audit.rules import rule_of
from orchestrator.cli.output import wording as words
from orchestrator.cli.output.audit import STYLES, as_worded, label_of
from orchestrator.cli.output.investigations import print_source
from orchestrator.cli.output.terminal import command, counted, is_fitted, say, styled, whole
from orchestrator.cli.output.tests import by_function
from orchestrator.model.audits import Way
from orchestrator.model.changes import Changes
from orchestrator.model.findings import Finding, Problem
from orchestrator.model.origins import COMMIT_SHOWN
from orchestrator.model.records import run_title
from orchestrator.service.views.finding import Commands, FindingView, Traceback

FEW_TESTS = 10
TRACEBACK_LINES = 15
# These are given at length below.
_ABRIDGED = ("caught", "changed", "commits", "culprit", "bisected", "rerun", "since")


def print_finding(view: FindingView, problems: Sequence[Problem], *, every_id: bool) -> None:
    """`problems` are what the view is of: none where it has closed."""
    if view.closed:
        _print_closed(view)
    else:
        _print_open(view, problems)
    _print_tests(view, every_id=every_id)
    for purpose, line in _commands(view.commands):
        _heading(purpose)
        say("  ", command(line, "cyan"))


def _heading(text: str) -> None:
    say()
    say(styled(text, "bold"))


def _print_closed(view: FindingView) -> None:
    say(styled(view.key, "cyan"), f" is no longer open on {view.closed[0].closure['branch']}: {view.problem.headline}")
    if view.problem.reason:
        say("  ", styled(f'"{view.problem.reason}"', "bold"))
    _heading("How it closed")
    for part in view.closed:
        finding, closure = part.finding, part.closure
        way = styled(closure["way"], "green" if closure["way"] is Way.FIXED else "yellow")
        where = f"{finding['suite']} in {finding['environment']}"
        say("  ", way, " ", styled(finding["key"], "cyan"), f" {finding['rule']}, {where}")
        say(f"    {closure['account']}")
        for key in closure["successors"]:
            say("    Now: ", command(f"farm show {key}"))


def _print_open(view: FindingView, problems: Sequence[Problem]) -> None:
    problem, run = problems[0], view.parts[0].job.run
    findings = [finding for each in problems for finding in each.findings]
    say(*label_of(problem), " ", styled(view.key, "cyan"), f" in {run_title(run.id, run.label)} on {run.branch}")
    say("  ", styled(view.problem.headline, "bold"))
    if problem.lead.reason and not problem.is_mixed:
        say(f'  "{as_worded(problem.lead, problem.lead.reason)}"')
    for label, text in _evidence(problem, findings):
        say("  ", styled(f"{label}:", "dim"), f" {text}")
    _heading("Where")
    for part, finding in zip(view.parts, findings, strict=True):
        severity = styled("waived", "dim") if finding.waived else styled(finding.severity, STYLES[finding.severity])
        where = f"{finding.suite} in {finding.environment}, {counted(part.test_count, 'test')}"
        say("  ", styled(finding.key, "cyan"), " ", severity, f" {finding.rule}, {where}")
        if finding.reason and (problem.is_mixed or finding.reason != problem.lead.reason):
            say(f'    "{as_worded(finding, finding.reason)}"')
        if place := finding.evidence.location:
            others = finding.evidence.other_locations
            say(f"    at {place}", f" and {counted(others, 'other place')}" if others else "")
        if waiver := part.waiver:
            say(f"    waived until {waiver.expires}", f" for {waiver.owner}" if waiver.owner else "", f": {waiver.why}")
    for traceback in view.tracebacks:
        _print_traceback(traceback)
    for excerpt in view.excerpts:
        print_source(f"{excerpt.file}:{excerpt.line}", excerpt.lines, excerpt.first_line)
    _print_changes(findings)


def _print_traceback(traceback: Traceback) -> None:
    lines = (traceback.text or "").expandtabs().splitlines()
    shown = lines[-TRACEBACK_LINES:] if is_fitted() else lines
    _heading(f"{'Traceback' if shown == lines else 'The end of the traceback'} of {traceback.test}")
    for line in shown:
        say("  ", whole(line))


def _evidence(problem: Problem, findings: Sequence[Finding]) -> Iterator[tuple[str, str]]:
    lines = [line for line in words.evidence_lines(problem) if line[0] not in _ABRIDGED]
    for finding in findings:
        evidence = finding.evidence
        lines += [("culprit", " with ".join(it.title for it in evidence.culprits))] if evidence.culprits else []
        lines += [("bisected", evidence.bisection)] if evidence.bisection else []
        lines += rule_of(finding).remarks(finding)
    for handled in problem.handled:
        place = f" at {handled.file}:{handled.line}" if handled.file and handled.line else ""
        lines.append(("caught", f"{handled.type}{place}: {handled.message}"))
    yield from dict.fromkeys(lines)
    if first := min(filter(None, (it.evidence.first_run for it in problem.grave)), default=None):
        yield "since", first.title


def _print_changes(findings: Sequence[Finding]) -> None:
    """Once for all the environments in which the same changed."""
    places: dict[tuple[str, tuple[str, ...]], dict[str, None]] = {}
    for finding in findings:
        evidence = finding.evidence
        if evidence.baseline_run and evidence.first_run:
            span = f"From {evidence.baseline_run.title} to {evidence.first_run.title}"
            changes = tuple(map(words.describe_difference, evidence.differences))
            places.setdefault((span, changes), {})[finding.environment] = None
    if places:
        _heading("What changed")
    for (span, changes), environments in places.items():
        say(f"  {span}, in {', '.join(environments)}:")
        for change in changes or ["no recorded fact, package or revision, so look at the code"]:
            say(f"  - {change}")
    # Findings in other files rank the same commits otherwise, and the gravest one's order stands.
    spans = {(it.good, it.bad): it for finding in reversed(findings) if (it := finding.evidence.changes)}
    for commits in spans.values():
        _print_commits(commits)


def _print_commits(changes: Changes) -> None:
    note = f" ({changes.note})" if changes.note else ""
    _heading(f"From {changes.good[:COMMIT_SHOWN]} to {changes.bad[:COMMIT_SHOWN]}: {changes.extent}{note}")
    for commit in changes.commits:
        say(f"  - {commit.title}", styled(f", touches {', '.join(commit.touches)}" if commit.touches else "", "bold"))
        if commit.url:
            say("    ", whole(commit.url))
    if (more := changes.count - len(changes.commits)) > 0:
        say(f"  and {more:,} more")
    if changes.url:
        say("  Their diff: ", whole(changes.url))


def _print_tests(view: FindingView, *, every_id: bool) -> None:
    if not view.tests:
        return
    folds = is_fitted() and not every_id and len(view.tests) > FEW_TESTS
    for suite in dict.fromkeys(test.suite for test in view.tests):
        tests = [test for test in view.tests if test.suite == suite]
        _heading(f"{counted(len(tests), 'test')} of {suite}" + (" (--tests lists their ids)" if folds else ""))
        if folds:
            for line in by_function([test.id for test in tests]):
                say(f"  - {line}")
        for test in () if folds else tests:
            say("  - ", whole(test.id), styled(f" was {test.moved_from}" if test.moved_from else "", "dim"))


def _commands(commands: Commands) -> Iterator[tuple[str, str]]:
    purposes = {
        "Fix the cause, then run the rest": commands.resume,
        "Reproduce it with one test": commands.reproduce,
        "Try the baseline's packages": commands.rerun,
        "Name the commit or release": commands.bisect,
        "See what the suite caught on the way": commands.explain,
        "If it was meant": commands.accept,
        "If it can wait": commands.waive,
    }
    return ((purpose, line) for purpose, line in purposes.items() if line)
