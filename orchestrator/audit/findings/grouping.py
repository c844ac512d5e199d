"""Applies the rules to one job, groups what they flag into findings, and folds findings into problems."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from orchestrator.audit.baselines.inheritance import combined
from orchestrator.audit.context import Subject
from orchestrator.audit.facts import differences
from orchestrator.audit.findings.commands import rerun_command
from orchestrator.audit.keys import MAX_LENGTH, finding_key, shapes_of, steady, wording
from orchestrator.audit.rules import RULES, rule_named, summarised
from orchestrator.audit.rules.rule import Case, Flag
from orchestrator.audit.work import swallowed
from orchestrator.model.baselines import NO_PAST, Acceptance, FlatFacts, Inheritance
from orchestrator.model.findings import Evidence, Finding, Handled, Problem, RunRef, Severity, State
from orchestrator.model.records import MAIN
from orchestrator.model.results import Cause, Outcome, Result

MAX_CAUSES = 3

FactsAt = Callable[[RunRef], FlatFacts]
"""The facts of this suite and environment in an earlier run; empty where they are no longer known."""

AcceptancesWith = Callable[[Collection[str]], Iterable[Acceptance]]
"""At least those of this suite and environment that have one of these keys."""
_SEVERITIES = list(Severity)


def examine(
    subject: Subject,
    taken: Inheritance,
    siblings: Sequence[Subject],
    acceptances_with: AcceptancesWith,
    facts_at: FactsAt,
) -> list[Finding]:
    has_history = bool(taken.own_run or taken.main_run)
    case = Case(subject, combined(taken, subject), taken.moves, siblings, has_history, facts_at)
    shapes = shapes_of(case.results.values())
    flagged = []
    for name, rule in RULES.items():
        for flag in sorted(rule.flags(case), key=lambda flag: flag.test):
            shape = flag.reason if isinstance(flag.reason, str) else shapes.get(flag.test, steady(_wording(flag)))
            key = finding_key(name, flag.severity, subject.job.suite, subject.job.key_name, shape or rule.topic or name)
            flagged.append((name, key, shape, flag))
    # On main, accepting a change only resets baselines, so years of such acceptances stay unread.
    keys = {key for name, key, _, _ in flagged if subject.branch != MAIN or not RULES[name].baseline}
    settled = _settled(case, taken, acceptances_with(keys))
    groups: dict[tuple[str, str, str], list[Flag]] = defaultdict(list)
    for name, key, shape, flag in flagged:
        if (key, flag.test) not in settled:
            groups[name, key, shape].append(flag)
    return [_finding(case, *group, flags, facts_at) for group, flags in groups.items()]


def _settled(case: Case, taken: Inheritance, acceptances: Iterable[Acceptance]) -> set[tuple[str, str]]:
    """The keys and tests that an acceptance closes, beyond the baselines that it has reset on its own branch."""
    subject = case.subject
    new_ids = {old: test for test, past in case.pasts.items() for old in past.former_ids if old not in subject.results}
    settled: set[tuple[str, str]] = set()
    for acceptance in acceptances:
        tests: Iterable[str] = acceptance.tests
        if acceptance.run > subject.run or acceptance.branch not in (subject.branch, MAIN):
            continue
        rule = rule_named(acceptance.rule)
        if rule.baseline:
            if acceptance.branch == subject.branch:
                continue
            # A branch that takes over a change from main needn't accept it again, unless main has taken it back.
            tests = (test for test in tests if not rule.taken_back(taken.main.get(test, NO_PAST), acceptance.run))
        settled.update((acceptance.key, new_ids.get(test, test)) for test in tests)
    return settled


def _finding(case: Case, rule: str, key: str, shape: str, flags: list[Flag], facts_at: FactsAt) -> Finding:
    wordings = {_wording(flag) for flag in flags}
    tests = tuple(flag.test for flag in flags)
    new = tuple(test for test in tests if all(each.key != key for each in case.pasts.get(test, NO_PAST).flagged))
    finding = Finding(
        key=key,
        rule=rule,
        severity=flags[0].severity,
        state=State.NEW if new else State.ONGOING,
        suite=case.subject.job.suite,
        environment=case.subject.job.environment.name,
        reason=wordings.pop() if len(wordings) == 1 else shape,
        tests=tests,
        evidence=replace(_evidence(case, rule, flags, facts_at), joined=() if new == tests else new),
    )
    return summarised(finding)


def _evidence(case: Case, rule: str, flags: list[Flag], facts_at: FactsAt) -> Evidence:
    subject = case.subject

    def since(flag: Flag) -> RunRef:
        earlier = (flagged.since for flagged in case.pasts.get(flag.test, NO_PAST).flagged if flagged.rule == rule)
        return next(earlier, subject.run)

    # Where tests joined the finding at different times, the latest change is the one to look into.
    latest = max(flags, key=lambda flag: (bool(flag.baseline), since(flag), flag.baseline or subject.run))
    first_run, baseline = since(latest), latest.baseline
    oldest = min((flag.baseline for flag in flags if flag.baseline), default=None)
    first_facts = subject.flat_facts if first_run == subject.run or not baseline else facts_at(first_run)
    changes = differences(facts_at(baseline), first_facts) if baseline else ()
    places = (flag.reason.location if isinstance(flag.reason, Result) else flag.location for flag in flags)
    locations = Counter(filter(None, places))
    causes = Counter(handled for flag in flags for handled in _caught_by(flag, case, rule))
    return Evidence(
        baseline_run=baseline,
        first_run=first_run,
        differences=changes,
        oldest_baseline_run=None if oldest == baseline else oldest,
        rerun=rerun_command(subject, [flag.test for flag in flags], changes),
        location=locations.most_common(1)[0][0] if locations else None,
        other_locations=max(len(locations) - 1, 0),
        raised=_raised(flags),
        handled=tuple(handled for handled, _ in causes.most_common(MAX_CAUSES)),
        details=dict(RULES[rule].merged(latest.details, [flag.details for flag in flags])),
    )


def _raised(flags: Sequence[Flag]) -> Handled | None:
    causes = [flag.reason.cause if isinstance(flag.reason, Result) else None for flag in flags]
    if not (first := causes[0]) or any(
        not it or (it.type, it.location) != (first.type, first.location) for it in causes
    ):
        return None
    return _handled(first._replace(message=first.message.partition("\n")[0][:MAX_LENGTH]))


def _wording(flag: Flag) -> str:
    return flag.reason if isinstance(flag.reason, str) else wording(flag.reason)


def _caught_by(flag: Flag, case: Case, rule: str) -> Sequence[Handled]:
    """A skip's own cause comes first. Only a rule that looks for explanations goes beyond it."""
    result = flag.reason
    if not isinstance(result, Result) or result.outcome is not Outcome.SKIPPED:
        return flag.handled
    caught = swallowed(result, case.pasts.get(flag.test, NO_PAST), case.subject)
    if not result.cause:
        return caught
    own = _handled(result.cause)
    others = (it for it in caught if (it.type, it.file, it.line) != (own.type, own.file, own.line))
    return [own, *others] if RULES[rule].explained else [own]


def _handled(cause: Cause) -> Handled:
    file, _, line = (cause.location or "").rpartition(":")
    return Handled(cause.type, cause.message, *((file, int(line)) if line.isdecimal() else (cause.location, None)))


def by_gravity(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=_rank)


def fold(findings: Iterable[Finding]) -> list[Problem]:
    """By the problem that each finding names. Open before waived, the gravest first, then by what was lost."""
    groups: dict[tuple[str, bool], list[Finding]] = defaultdict(list)
    for finding in by_gravity(findings):
        groups[finding.problem, finding.waived].append(finding)
    problems = [Problem(tuple(group)) for group in groups.values()]
    return sorted(problems, key=_weight)


def _weight(problem: Problem) -> tuple[bool, int, bool, int, bool, int]:
    """Tests that once ran weigh more than those that only give a false reason. A job may have lost any number."""
    lead = problem.lead
    lost = {(it.suite, test) for it in problem.grave if rule_named(it.rule).baseline for test in it.tests}
    return *_rank(lead)[:2], not lead.about_job, -len(lost), problem.state is State.ONGOING, -problem.test_count


def _rank(finding: Finding) -> tuple[bool, int, int, int, str]:
    severity, rule = _SEVERITIES.index(finding.severity), list(RULES).index(finding.rule)
    return finding.waived, severity, rule, -len(finding.tests), finding.key
