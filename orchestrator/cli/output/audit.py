"""An audit in the terminal: each high problem in a few lines, and the rest in a line each."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from orchestrator.audit.rules import rule_of
from orchestrator.cli.output import wording as words
from orchestrator.cli.output.jobs import print_known
from orchestrator.cli.output.terminal import Cell, say, shortened, styled
from orchestrator.model.audits import Audit, Way
from orchestrator.model.findings import Problem, Severity
from orchestrator.model.records import RunKind
from orchestrator.service.findings.audits import fold, headline
from pytest_cuda_farm.nodeids import file_of

MAX_IN_FULL = 10
MAX_LESSER = 8
MAX_REASON_LENGTH = 300
FEW_TESTS = 3
FEW_REASONS = 4
LINES_OF_TESTS = 10
STYLES = {Severity.HIGH: "bold red", Severity.MEDIUM: "yellow", Severity.INFO: "cyan"}


def print_audit(audit: Audit, *, everything: bool = False, under_job_table: bool = False) -> None:
    problems, names = fold(audit.findings), words.environment_names(audit)
    title = "Audit" if under_job_table else f"R{audit.run.title[1:]} on {audit.run.branch}"
    say(styled(title, "bold"), f"{words.compared_with(audit)}: ", styled(words.verdict(audit, problems), "bold"))
    if under_job_table and any(problem.lead.about_job for problem in problems):
        say(styled("high", STYLES[Severity.HIGH]), " incomplete: not every job has a full account, as listed above")
        problems = [problem for problem in problems if not problem.lead.about_job]
    high = [problem for problem in problems if problem.lead.alarming]
    in_full = problems if everything else high[:MAX_IN_FULL]
    # Several problems have to share one screen.
    lines = LINES_OF_TESTS if under_job_table or len(in_full) == 1 else 1
    for problem in in_full:
        say()
        _print_in_full(problem, names, None if everything else lines)
    if in_full:
        say()
    if not everything:
        for problem in high[MAX_IN_FULL:]:
            _print_briefly(problem, names)
        _print_lesser(audit, problems[len(high) :], names)
    if not under_job_table:
        print_known(audit.run, audit.known, names, everything=everything)
    _print_on_main(audit, everything=everything)
    _print_closures(audit, everything=everything)
    for caveat in words.caveats(audit):
        say(caveat)
    first = next((problem for problem in high if not problem.lead.about_job), None)
    if first and audit.run.kind is not RunKind.SCRATCH:
        run, which = audit.run.id, "it" if len(high) == 1 else "the first"
        say(styled(f"Every test: farm audit {run} --all", "dim"))
        say(styled(f"If {which} was meant: farm accept {first.key} --run {run} --why 'why this was meant'", "dim"))


def _print_on_main(audit: Audit, *, everything: bool) -> None:
    shared = list(words.also_on_main(audit))
    for key, text in shared if everything else shared[:MAX_LESSER]:
        say(styled("also on main", "yellow"), " ", styled(key, "cyan"), f" {text}")
    if len(shared) > MAX_LESSER and not everything:
        say(f"and {len(shared) - MAX_LESSER:,} more on main: farm audit {audit.run.id} --all")


def _print_closures(audit: Audit, *, everything: bool) -> None:
    closures = list(words.closures(audit))
    for way, key, text in closures if everything else closures[:MAX_LESSER]:
        say(styled(way, "green" if way is Way.FIXED else "dim"), " ", styled(key, "cyan"), f" {text}")
    if len(closures) > MAX_LESSER and not everything:
        say(f"and {len(closures) - MAX_LESSER:,} more closed: farm audit {audit.run.id} --all")


def _print_in_full(problem: Problem, names: Mapping[str, str], lines: int | None) -> None:
    """With that many lines for its tests, or with None all that there is to say."""
    lead, everything = problem.lead, lines is None
    place = words.location(problem)
    say(*_label(problem), f" {words.where(problem, names)}", f", {place}" if place else "")
    if problem.is_mixed:
        say("  ", styled(problem.headline, "bold"))
    elif lead.reason:
        say("  ", styled(f'"{lead.reason if everything else shortened(lead.reason, MAX_REASON_LENGTH)}"', "bold"))
    parts = list(words.by_rule(problem.findings if everything else problem.grave))
    shown = parts if everything or not problem.is_mixed else parts[:FEW_REASONS]
    for key, finding in shown:
        say("  ", styled(key, "cyan"), f" {finding.rule}: {finding.summary if problem.is_mixed else headline(finding)}")
    if rest := parts[len(shown) :]:
        say(f"  and {len(rest):,} more under {', '.join(dict.fromkeys(finding.rule for _, finding in rest))}")
    for label, text in words.evidence_lines(problem):
        say("  ", styled(f"{label}:", "dim"), f" {text}")
    tests = problem.tests
    if lines is None or len(tests) <= max(lines, FEW_TESTS):
        for test in tests:
            old = rule_of(lead).former_ids(lead).get(test)
            say(f"  - {test}", styled(f" was {old}" if old else "", "dim"))
    else:
        for line in _by_file(tests, lines):
            say(f"  - {line}")


def _by_file(tests: Sequence[str], lines: int) -> Iterator[str]:
    """The file of the first test, which may have just joined the finding, then the files with the most tests."""
    files: dict[str, list[str]] = defaultdict(list)
    for test in tests:
        files[file_of(test)].append(test)
    first, *others = files.values()
    groups = [first, *sorted(others, key=len, reverse=True)]
    own_lines = len(groups) if len(groups) <= lines else lines - 1
    for group in groups[:own_lines]:
        file, _, name = group[0].partition("::")
        yield group[0] if len(group) == 1 else f"{file}: {len(group):,} tests, such as {name}"
    if rest := groups[own_lines:]:
        count = f"{sum(map(len, rest)):,} tests in {len(rest):,}"
        yield f"{count} more files" if own_lines else f"{count} files, such as {first[0]}"


def _print_briefly(problem: Problem, names: Mapping[str, str]) -> None:
    key, lead = next(words.by_rule(problem.findings))
    key = problem.key if problem.is_mixed else key
    say(*_label(problem), " ", styled(key, "cyan"), f" {lead.rule}, {words.where(problem, names)}: {problem.summary}")


def _print_lesser(audit: Audit, problems: Sequence[Problem], names: Mapping[str, str]) -> None:
    notable = [problem for problem in problems if not words.is_routine(problem)]
    for problem in notable[:MAX_LESSER]:
        _print_briefly(problem, names)
    if len(notable) > MAX_LESSER:
        say(f"and {len(notable) - MAX_LESSER:,} more: farm audit {audit.run.id} --all")
    for severity, rule, tally in words.tallies(audit):
        say(styled(severity, STYLES[severity]), f" {rule}: {tally}; see farm coverage {audit.run.id}")


def _label(problem: Problem) -> tuple[Cell, ...]:
    lead = problem.lead
    if lead.waived:
        return (styled(f"waived ({lead.waiver})", "dim"),)
    if lead.known:
        return styled("known", "yellow"), f" {problem.state}"
    return styled(lead.severity, STYLES[lead.severity]), f" {problem.state}"
