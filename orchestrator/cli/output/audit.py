"""An audit in the terminal: each high problem in a few lines, and the rest in a line each."""

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence

from orchestrator.audit.rules import rule_of
from orchestrator.cli.output import wording as words
from orchestrator.cli.output.jobs import print_known
from orchestrator.cli.output.terminal import Cell, command, counted, hinted, is_fitted, say, shortened, styled, whole
from orchestrator.cli.output.tests import by_file
from orchestrator.model.audits import Audit, Way
from orchestrator.model.findings import Finding, Problem, Severity
from orchestrator.model.records import Run, RunKind
from orchestrator.service.findings.audits import fold, headline
from orchestrator.service.findings.tallies import Tally

MAX_IN_FULL = 10
MAX_LESSER = 8
MAX_REASON_LENGTH = 300
MAX_ROUTINE_REASON = 130
FEW_TESTS = 3
FEW_REASONS = 4
LINES_OF_TESTS = 10
LINES_OF_TESTS_IN_ALL = 4
STYLES = {Severity.HIGH: "bold red", Severity.MEDIUM: "yellow", Severity.INFO: "cyan"}


def print_audit(audit: Audit, *, everything: bool = False, under_job_table: bool = False) -> None:
    problems, names = fold(audit.findings), words.environment_names(audit)
    title = "Audit" if under_job_table else f"R{audit.run.title[1:]} on {audit.run.branch}"
    say(styled(title, "bold"), f"{words.compared_with(audit)}: ", styled(words.verdict(audit, problems), "bold"))
    if under_job_table and any(problem.lead.about_job for problem in problems):
        say(styled("high", STYLES[Severity.HIGH]), " incomplete: not every job has a full account, as listed above")
        problems = [problem for problem in problems if not problem.lead.about_job]
    high = [problem for problem in problems if problem.lead.alarming]
    # A terminal gets a line for each routine problem, and folded tests. A pipe gets every id.
    routine = [problem for problem in problems if everything and is_fitted() and words.is_routine(problem)]
    in_full = [problem for problem in problems if problem not in routine] if everything else high[:MAX_IN_FULL]
    # Several problems have to share one screen.
    lines = LINES_OF_TESTS if under_job_table or len(in_full) == 1 else 1
    for problem in in_full:
        say()
        _print_in_full(problem, names, LINES_OF_TESTS_IN_ALL if everything else lines, everything=everything)
    if in_full:
        say()
    _print_routine(routine, names)
    if not everything:
        for problem in high[MAX_IN_FULL:]:
            print_briefly(problem, names)
        _print_lesser(audit, problems[len(high) :], names)
    if not under_job_table:
        print_known(audit.run, audit.known, names, everything=everything)
    _print_on_main(audit, everything=everything)
    _print_closures(audit, everything=everything)
    for caveat in words.caveats(audit):
        say(caveat)
    _print_next_steps(audit, problems, everything=everything)


def _print_next_steps(audit: Audit, problems: Sequence[Problem], *, everything: bool) -> None:
    high = [problem for problem in problems if problem.lead.alarming]
    first = next((problem for problem in high if not problem.lead.about_job), None)
    if everything and problems and is_fitted():
        say(styled("Tests are folded here. In a pipe, such as `| less`, every id is listed.", "dim"))
    if not first:
        return
    run, which = str(audit.run.id), "it" if len(high) == 1 else "the first"
    is_scratch = audit.run.kind is RunKind.SCRATCH
    if not (is_scratch or audit.options):
        say(styled(f"To see {which} in full: ", "dim"), command(f"farm show {first.key} --run {run}", "dim"))
    if not (is_scratch or everything):
        say(
            styled("Every finding: ", "dim"),
            command(shlex.join(["farm", "audit", run, "--all", *audit.options]), "dim"),
        )
    if accept := words.to_accept(audit, first):
        say(styled(f"If {which} was meant: ", "dim"), command(accept, "dim"))


def print_tally(run: Run, tally: Tally, names: Mapping[str, str]) -> None:
    """Under a run's counts, which can look clean while its tests hide."""
    say()
    if not tally.high:
        waived = f", apart from {len(tally.waived):,} waived" if tally.waived else ""
        blind = ", but no history to compare with" if tally.lacks_history else ""
        say(f"No high findings{waived}{blind}. The audit: ", command(f"farm audit {run.id}"))
        return
    tests = f" in {counted(tally.tests, 'test')}" if tally.tests else ""
    say(styled(f"Findings: {counted(len(tally.high), 'high problem')}{tests}, {tally.new or 'none'} new", "bold"))
    for problem in tally.high[:MAX_LESSER]:
        print_briefly(problem, names)
    if len(tally.high) > MAX_LESSER:
        say(f"and {len(tally.high) - MAX_LESSER:,} more")
    if run.kind is not RunKind.SCRATCH:
        say(styled("The first in full: ", "dim"), command(f"farm show {tally.high[0].key} --run {run.id}", "dim"))
    say(styled("The audit: ", "dim"), command(f"farm audit {run.id}", "dim"))


def _print_routine(problems: Sequence[Problem], names: Mapping[str, str]) -> None:
    groups: dict[tuple[str, str], list[Problem]] = defaultdict(list)
    for problem in problems:
        groups["waived" if problem.lead.waived else problem.lead.severity, problem.lead.rule].append(problem)
    for (label, rule), alike in groups.items():
        for where in dict.fromkeys(words.where(problem, names) for problem in alike):
            say(styled(label, "yellow"), f" {rule}, {where}")
            for problem in (it for it in alike if words.where(it, names) == where):
                reason = shortened(problem.lead.reason or "no reason given", MAX_ROUTINE_REASON)
                say("  ", styled(problem.key, "cyan"), f" {counted(problem.test_count, 'test')}: {reason}")
    if problems:
        say()


def _print_on_main(audit: Audit, *, everything: bool) -> None:
    shared = list(words.also_on_main(audit))
    for key, text in shared if everything else shared[:MAX_LESSER]:
        say(styled("also on main", "yellow"), " ", styled(key, "cyan"), f" {text}")
    if len(shared) > MAX_LESSER and not everything:
        say(f"and {len(shared) - MAX_LESSER:,} more on main: ", command(f"farm audit {audit.run.id} --all"))


def _print_closures(audit: Audit, *, everything: bool) -> None:
    closures = list(words.closures(audit))
    for way, key, text in closures if everything else closures[:MAX_LESSER]:
        say(styled(way, "green" if way is Way.FIXED else "dim"), " ", styled(key, "cyan"), f" {text}")
    if len(closures) > MAX_LESSER and not everything:
        say(f"and {len(closures) - MAX_LESSER:,} more closed: ", command(f"farm audit {audit.run.id} --all"))


def _print_in_full(problem: Problem, names: Mapping[str, str], lines: int, *, everything: bool) -> None:
    """With that many lines for its tests."""
    lead = problem.lead
    place = words.location(problem)
    say(*label_of(problem), f" {words.where(problem, names)}", f", {place}" if place else "")
    if problem.is_mixed:
        say("  ", styled(problem.headline, "bold"))
    elif lead.reason:
        reason = as_worded(lead, lead.reason if everything else shortened(lead.reason, MAX_REASON_LENGTH))
        say("  ", styled(f'"{reason}"', "bold"))
    parts = list(words.by_rule(problem.findings if everything else problem.grave))
    shown = parts if everything or not problem.is_mixed else parts[:FEW_REASONS]
    for key, finding in shown:
        say("  ", styled(key, "cyan"), f" {finding.rule}: {finding.summary if problem.is_mixed else headline(finding)}")
    if rest := parts[len(shown) :]:
        say(f"  and {len(rest):,} more under {', '.join(dict.fromkeys(finding.rule for _, finding in rest))}")
    for label, text in words.evidence_lines(problem):
        say("  ", styled(f"{label}: ", "dim"), command(text) if text == lead.evidence.rerun else text)
    tests = problem.tests
    if (everything and not is_fitted()) or len(tests) <= max(lines, FEW_TESTS):
        for test in tests:
            old = rule_of(lead).former_ids(lead).get(test)
            say("  - ", whole(test), styled(f" was {old}" if old else "", "dim"))
    else:
        for line in by_file(tests, lines):
            say(f"  - {line}")


def print_briefly(problem: Problem, names: Mapping[str, str]) -> None:
    key, lead = next(words.by_rule(problem.findings))
    key = problem.key if problem.is_mixed else key
    summary = as_worded(lead, problem.summary)
    say(*label_of(problem), " ", styled(key, "cyan"), f" {lead.rule}, {words.where(problem, names)}: {summary}")


def _print_lesser(audit: Audit, problems: Sequence[Problem], names: Mapping[str, str]) -> None:
    notable = [problem for problem in problems if not words.is_routine(problem)]
    for problem in notable[:MAX_LESSER]:
        print_briefly(problem, names)
    if len(notable) > MAX_LESSER:
        say(f"and {len(notable) - MAX_LESSER:,} more: ", command(f"farm audit {audit.run.id} --all"))
    for severity, rule, tally in words.tallies(audit):
        say(styled(severity, STYLES[severity]), f" {rule}: {tally}; see ", command(f"farm coverage {audit.run.id}"))


def as_worded(finding: Finding, text: str) -> str:
    """Its reason or summary. Those of a job are the farm's words, and those of tests are their authors'."""
    return hinted(text) if finding.about_job else text


def label_of(problem: Problem) -> tuple[Cell, ...]:
    lead = problem.lead
    if lead.waived:
        return (styled(f"waived ({lead.waiver})", "dim"),)
    if lead.known:
        return styled("known", "yellow"), f" {problem.state}"
    return styled(lead.severity, STYLES[lead.severity]), f" {problem.state}"
