"""The phrases about an audit that the terminal and the CI formats share."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from orchestrator.audit.findings.grouping import fold
from orchestrator.audit.rules import RULES, rule_of
from orchestrator.cli.output.terminal import counted, shortened
from orchestrator.model.audits import Audit, WaiverStatus, Way
from orchestrator.model.environment import short_names
from orchestrator.model.expectations import KnownFailureUse
from orchestrator.model.findings import CauseKind, Difference, Finding, Problem, Severity, State
from orchestrator.model.records import Job, RunKind
from orchestrator.service.findings.settlements import WHY_ACCEPTED
from pytest_cuda_farm.nodeids import collectors_over

MAX_NAMED = 3
MAX_DIFFERENCES = 4
MAX_VALUE_LENGTH = 60
MAX_MESSAGE_LENGTH = 200


class KnownEntry(NamedTuple):
    """One entry of a suite's known failures, across environments."""

    where: str
    why: str
    tests: list[str]

    @property
    def title(self) -> str:
        return f"{counted(len(self.tests), 'known failure')} of {self.where}"


def environment_names(audit: Audit) -> dict[str, str]:
    return short_names([audited.job.environment for audited in audit.jobs])


def verdict(audit: Audit, problems: Sequence[Problem]) -> str:
    high = [problem for problem in problems if problem.lead.alarming]
    if audit.on_main is not None and (high or audit.on_main):
        own = f"{counted(len(high), 'high problem')} that main doesn't have" if high else "no new high findings"
        return own + (f", {len(fold(audit.on_main)):,} also on main" if audit.on_main else "")
    if high:
        new = sum(problem.state is State.NEW for problem in high)
        return f"{counted(len(high), 'high problem')}, {new or 'none'} new"
    return "no high findings" + (", but no history" if any(job.lacks_history for job in audit.jobs) else "")


def is_of_a_change(audit: Audit) -> bool:
    """An acceptance in the database wouldn't follow the change to main, or has no stored finding to close."""
    return audit.on_main is not None or bool(audit.options) or audit.run.kind is RunKind.SCRATCH


def to_accept(audit: Audit, problem: Problem) -> str | None:
    """None where no acceptance settles it: only a waiver covers what a change leaves out."""
    if not problem.lead.alarming or problem.lead.about_job or "left_out" in problem.lead.evidence.details:
        return None
    own_part = ["--only-new"] if audit.on_main else []
    in_repo = ["--in-repo", *audit.options, *own_part] if is_of_a_change(audit) else []
    return shlex.join(["farm", "accept", problem.key, "--run", str(audit.run.id), "--why", WHY_ACCEPTED, *in_repo])


def compared_with(audit: Audit) -> str:
    runs = sorted({audited.compared_with for audited in audit.jobs if audited.compared_with})
    if len(runs) > 1:
        return f", against {len(runs)} earlier runs"
    return f", against {runs[0].title}" if runs else ""


def where(problem: Problem, names: Mapping[str, str]) -> str:
    return _place(" and ".join(problem.suites), [names[name] for name in problem.environments])


def by_rule(findings: Sequence[Finding]) -> Iterator[tuple[str, Finding]]:
    """The largest finding of each rule and reason, with the key that names it, or it and its like elsewhere."""
    alike: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    for finding in findings:
        alike[finding.rule, finding.topic].append(finding)
    for first, *others in alike.values():
        yield first.problem if others and not first.folded_into else first.key, first


def location(problem: Problem) -> str | None:
    """Only where it is that of all the tests, since one test's decorator says nothing of the others."""
    evidence = problem.lead.evidence
    differ = problem.is_mixed and any(it.evidence.location != evidence.location for it in problem.grave)
    return None if differ or evidence.other_locations else evidence.location


def is_routine(problem: Problem) -> bool:
    """Reports only count its tests: most suites have dozens of such problems, which `farm coverage` lists."""
    return all(rule_of(finding).tally for finding in problem.findings)


def tallies(audit: Audit) -> Iterator[tuple[Severity, str, str]]:
    """For each rule whose open findings are only counted: their severity, its name, and `3 tests ran nowhere`."""
    for name, rule in RULES.items():
        if rule.tally and (found := [it for it in audit.findings if it.rule == name and not it.waived]):
            tests, every = _distinct(found), _distinct([it for it in audit.findings if it.rule == name])
            waived = f" ({every:,} with the waived)" if every > tests else ""
            yield found[0].severity, name, f"{counted(tests, 'test')} {rule.tally}{waived}"


def _distinct(findings: Sequence[Finding]) -> int:
    """A module doesn't count beside the tests in it."""
    tests = {(finding.suite, test) for finding in findings for test in finding.tests}
    return len(tests - {(suite, holder) for suite, test in tests for holder in collectors_over(test) if holder != test})


def closures(audit: Audit) -> Iterator[tuple[Way, str, str]]:
    """For each problem that the run fixed, and each finding accepted on it: the way, the key, and users' text."""
    names = environment_names(audit)
    for problem in fold(audit.fixed):
        if not is_routine(problem):
            yield Way.FIXED, problem.lead.key, f"{where(problem, names)}: {problem.mended}"
    accepted: dict[tuple[str | None, str | None], list[Finding]] = defaultdict(list)
    for closure in audit.closed:
        if closure.way is Way.ACCEPTED:
            accepted[closure.by, closure.why].append(closure.finding)
    for (by, why), findings in accepted.items():
        for problem in fold(findings):
            what = f"{counted(len(problem.tests), 'test')} of {where(problem, names)}"
            yield Way.ACCEPTED, problem.lead.key, f"{what}, by {by}: {why}"


def also_on_main(audit: Audit) -> Iterator[tuple[str, str]]:
    """For each problem that `--only-new` has set apart: its key, and users' text."""
    names = environment_names(audit)
    for problem in fold(audit.on_main or ()):
        lead = problem.lead
        yield lead.key, f"{lead.rule}, {where(problem, names)}: {lead.summary}"


def evidence_lines(problem: Problem) -> Iterator[tuple[str, str]]:
    """Pairs of a label and users' text."""
    lead = problem.lead
    evidence = lead.evidence
    if lead.known:
        yield "known", lead.known
    if lead.folded_into:
        yield "problem", problem.key
    is_one_of_many = problem.cause.kind is CauseKind.CHANGE and len(evidence.differences) > 1
    if lead.cause and lead.cause.kind is not CauseKind.CULPRIT and (problem.is_mixed or is_one_of_many):
        yield "cause", lead.cause.text
    yield from dict.fromkeys(line for _, it in by_rule(problem.grave) for line in rule_of(it).remarks(it))
    for handled in problem.handled[:MAX_NAMED]:
        place = f" at {handled.file}:{handled.line}" if handled.file and handled.line else ""
        yield "caught", f"{handled.type}{place}: {shortened(handled.message, MAX_MESSAGE_LENGTH)}"
    if lead.state is State.ONGOING and evidence.first_run and lead.severity is Severity.HIGH:
        yield "since", evidence.first_run.title
    if evidence.joined:
        yield "new", f"{len(evidence.joined):,} of these {len(lead.tests):,} tests"
    if evidence.differences:
        yield "changed", listed_differences(evidence.differences)
    yield from problem.pointers
    if evidence.rerun:
        yield "rerun", evidence.rerun


def describe_difference(difference: Difference) -> str:
    length = 12 if difference.fact == "revision" else MAX_VALUE_LENGTH
    before, after = ("absent" if value is None else value[:length] for value in (difference.before, difference.after))
    return f"{difference.fact.removeprefix('packages.').removeprefix('env.')} {before} -> {after}"


def listed_differences(differences: Sequence[Difference]) -> str:
    more = len(differences) - MAX_DIFFERENCES
    return ", ".join(map(describe_difference, differences[:MAX_DIFFERENCES])) + (f", {more} more" if more > 0 else "")


def known_failures(
    uses: Iterable[tuple[Job, KnownFailureUse]], names: Mapping[str, str], *, passing: bool = False
) -> Iterator[KnownEntry]:
    alike: dict[tuple[str, str], list[tuple[Job, tuple[str, ...]]]] = defaultdict(list)
    for job, use in uses:
        if tests := use.passed if passing else use.failed:
            alike[job.suite, use.why].append((job, tests))
    for (suite, why), found in alike.items():
        environments = list(dict.fromkeys(names[job.environment.name] for job, _ in found))
        yield KnownEntry(_place(suite, environments), why, sorted({test for _, tests in found for test in tests}))


def now_passing(known: KnownEntry) -> str:
    more = len(known.tests) - MAX_NAMED
    tests = ", ".join(known.tests[:MAX_NAMED]) + (f" and {more:,} more" if more > 0 else "")
    return (
        f"{known.title} now {'passes' if len(known.tests) == 1 else 'pass'}: {tests}. "
        f"Remove or narrow the suite's known_failure ({shortened(known.why, MAX_VALUE_LENGTH)})."
    )


def caveats(audit: Audit) -> Iterator[str]:
    """What the reader must know before trusting a quiet report."""
    names = environment_names(audit)
    if fresh := [audited.job for audited in audit.jobs if audited.lacks_history]:
        yield f"No history for {_jobs(fresh, names)}, so regressions can't be seen yet."
    if partial := [audited.job for audited in audit.jobs if audited.job.partial]:
        yield f"Only part of the suite ran for {_jobs(partial, names)}, so absent tests raise nothing."
    if audit.silent:
        named = [f"{job.suite} in {job.environment.name} (last in {run.title})" for job, run in audit.silent]
        more = f" and {len(named) - MAX_NAMED:,} more" if len(named) > MAX_NAMED else ""
        yield f"No report from {', '.join(named[:MAX_NAMED])}{more}, so losses there can't be seen."
    yield from map(now_passing, known_failures(audit.known, names, passing=True))
    unmatched = dict.fromkeys((job.suite, use.why, use.unmatched) for job, use in audit.known if use.unmatched)
    for suite, why, patterns in unmatched:
        entry = f"A known failure of {suite} ({shortened(why, MAX_VALUE_LENGTH)})"
        yield f"{entry} is unused: no test matches {shortened(', '.join(patterns), MAX_VALUE_LENGTH)}."
    for use in audit.waivers:
        waiver = f"Waiver {use.number} ({use.suite}: {shortened(use.why, MAX_VALUE_LENGTH)})"
        if use.status is WaiverStatus.EXPIRED:
            yield f"{waiver} expired on {use.expires}; renew or remove it."
        elif use.status is WaiverStatus.UNUSED:
            yield f"{waiver} is unused: it covers nothing in this run."
    for stale in audit.stale:
        entry = f"Acceptance {stale.id} in waivers.toml ({stale.suite}: {shortened(stale.why, MAX_VALUE_LENGTH)})"
        if stale.applied:
            yield f"{entry} is in main's history; remove it once every farm has run the change."
        else:
            yield f"{entry} is unused: it covers nothing in this run."


def _place(suite: str, environments: Sequence[str]) -> str:
    listed = ", ".join(environments) if len(environments) <= MAX_NAMED else f"{len(environments)} environments"
    return f"{suite} in {listed}"


def _jobs(jobs: Sequence[Job], names: Mapping[str, str]) -> str:
    if len(jobs) > MAX_NAMED:
        return f"{counted(len(jobs), 'job')} of {', '.join(dict.fromkeys(job.suite for job in jobs))}"
    return ", ".join(f"{job.suite} in {names[job.environment.name]}" for job in jobs)
