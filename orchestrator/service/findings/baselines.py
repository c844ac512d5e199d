"""Baselines as data, and audits made on the fly against them."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from orchestrator.audit.baselines.inheritance import Rekeying, follow_moves, with_resets
from orchestrator.audit.baselines.memory import remember
from orchestrator.audit.census import dead_at, last_census
from orchestrator.audit.context import Subject
from orchestrator.audit.findings.acceptances import entries_for
from orchestrator.audit.findings.closures import Closing
from orchestrator.audit.findings.grouping import examine
from orchestrator.audit.findings.waiver_file import RepoAcceptance
from orchestrator.audit.rules import RULES, rule_named
from orchestrator.audit.rules.rule import KeepingRule
from orchestrator.model.audits import Closure, Standing, Way
from orchestrator.model.baselines import (
    NO_PAST,
    Acceptance,
    Application,
    Baseline,
    FlatFacts,
    Inheritance,
    Pasts,
    baseline_for,
    runs_named,
)
from orchestrator.model.errors import NotFound
from orchestrator.model.findings import Finding, RunRef, Severity
from orchestrator.model.records import MAIN, Job, Run
from orchestrator.service.farm import Farm
from orchestrator.service.findings.acceptances import applications_for
from orchestrator.service.findings.closures import left_open
from orchestrator.service.findings.refresh import (
    Subjects,
    acceptances_for,
    behind_main,
    facts_in_line,
    fork_from,
    refresh_audits,
)
from orchestrator.store import applications, audits, jobs, lineage
from orchestrator.store.audits import StoredAudit
from orchestrator.store.database import Connection

ACCEPTANCES_A_TEST = 3
"""Of one rule. More than one, because a test may go back and forth between accepted wordings."""
_AT_BASE = ""
"""In place of a branch, for the entries that the base of one check holds. No branch has this name."""


def branch_baseline(
    farm: Farm, suite: str, environment: str, branch: str = MAIN, commits: Collection[str] = ()
) -> Baseline:
    """What the branch knows now. `pydantic.TypeAdapter(Baseline)` takes it to JSON and back.

    `commits` are the latest of the job that is to be compared with it, which may be behind.
    """
    refresh_audits(farm)
    with farm.database.read() as connection:
        head = lineage.newest_of(connection, lineage.series_named(connection, suite, environment), branch)
        if not head:
            raise NotFound(f"no history of {suite} in {environment} on {branch}")
        subjects = Subjects(farm, connection)
        run, pasts = subjects.memory_after(head)
        fork = fork_from(subjects, head, commits, run) if branch == MAIN else None
        its_runs = runs_named(pasts) | runs_named(fork.pasts if fork else {})
        facts = {named.id: facts_in_line(subjects, head.series_id, named) for named in its_runs}
        rekeying = Rekeying(head.key_name, environment)
        # An acceptance that resets a baseline has done so in `pasts`.
        lasting = [name for name, rule in RULES.items() if not rule.baseline]
        on_branch = (it for it in acceptances_for(connection, head, rules=lasting) if it.branch == branch)
        accepted = tuple(map(rekeying.acceptance, _still_needed(on_branch, pasts, fork.pasts if fork else {})))
        applied = tuple(_run_since(applications_for(connection, head, branch), pasts))
        family = head.environment.family
        return Baseline(
            suite,
            environment,
            run,
            rekeying.pasts(pasts),
            facts,
            accepted,
            family=family,
            applications=applied,
            fork=fork and replace(fork, pasts=rekeying.pasts(fork.pasts)),
            findings=tuple(rekeying.finding(it, environment) for it in _high_in(connection, head)),
        )


def _high_in(connection: Connection, job: Job) -> list[Finding]:
    return [it.finding for it in left_open(connection, job) if it.finding.severity is Severity.HIGH]


def _still_needed(acceptances: Iterable[Acceptance], *histories: Pasts) -> Iterator[Acceptance]:
    """Each counts for as long as its tests exist, and it is among the latest of its rule for them."""
    censuses = [last_census(pasts) for pasts in histories]
    known = {test for census in censuses for test in dead_at(census)}
    for pasts in histories:
        known.update(name for test, past in pasts.items() if not past.gone for name in (test, *past.former_ids))
    knows_the_dead = censuses[0] is not None and censuses[0].seen is not None
    later = Counter[tuple[str, str]]()
    for acceptance in sorted(acceptances, key=lambda it: (it.run, it.at), reverse=True):
        may_exist = rule_named(acceptance.rule).about_uncollected and not knows_the_dead
        existing = [test for test in acceptance.tests if test in known or may_exist]
        if tests := tuple(test for test in existing if later[acceptance.rule, test] < ACCEPTANCES_A_TEST):
            later.update((acceptance.rule, test) for test in tests)
            yield replace(acceptance, tests=tests)


def _run_since(applied: Iterable[Application], pasts: Pasts) -> Iterator[Application]:
    """The other tests can't be lost again yet."""
    for it in applied:
        if tests := tuple(test for test in it.tests if (ran := pasts.get(test, NO_PAST).ran) and ran >= it.run):
            yield replace(it, tests=tests)


def run_baselines(farm: Farm, run: Run) -> list[Baseline]:
    """What this one run shows, with nothing from the runs before it. It may be a scratch run."""
    refresh_audits(farm)
    with farm.database.read() as connection:
        loaded = _comparable(Subjects(farm, connection), jobs.jobs_of(connection, run.id))
        return [_baseline_from(connection, it, _siblings(it, loaded)) for it in loaded]


def hold_entries(connection: Connection, base: Run, entries: Sequence[RepoAcceptance]) -> None:
    """Those in the waivers.toml of a check's base came with an earlier change, so they are used up for this one.

    They are stored, because `farm accept` has to find the check's findings again.
    """
    for job in jobs.jobs_of(connection, base.id):
        for entry in entries_for(entries, job):
            held = Application(entry.id, RunRef.of(base), _AT_BASE, entry.tests)
            applications.add_application(connection, job.series_id, held)


def _held_by(connection: Connection, base: Subject) -> list[Application]:
    held = applications.applications_of(connection, base.job.series_id, [_AT_BASE])
    return [replace(it, branch=MAIN) for it in held if it.run == base.run]


def audits_against(
    farm: Farm, connection: Connection, its_jobs: Sequence[Job], baselines: Sequence[Baseline]
) -> dict[int, StoredAudit]:
    loaded = _comparable(Subjects(farm, connection), its_jobs)
    found = {}
    for subject in loaded:
        job = subject.job
        baseline = baseline_for(job, baselines)
        rekeying = Rekeying(baseline.environment if baseline else job.key_name, job.key_name)
        earlier = Inheritance(main=rekeying.pasts(baseline.pasts), main_run=baseline.run) if baseline else Inheritance()
        earlier = behind_main(connection, subject, earlier, baseline.fork if baseline else None, rekeying)
        taken = with_resets(follow_moves(earlier, subject), subject, audits.acceptances_made_on(connection, job))
        # Another farm's clock and ids say nothing about the order of its runs and this one.
        theirs = [replace(each, run=min(each.run, subject.run)) for each in baseline.acceptances] if baseline else []
        acceptances_with = partial(_acceptances_and, list(map(rekeying.acceptance, theirs)), connection, job)
        findings = examine(subject, taken, _siblings(subject, loaded), acceptances_with, partial(_facts_in, baseline))
        # What main lost in commits that the branch lacks, the branch hasn't mended.
        were_open = baseline.findings if baseline and not taken.behind else ()
        fixed = _fixed(subject, taken, findings, [rekeying.finding(it, job.environment.name) for it in were_open])
        found[job.id] = StoredAudit(is_history=True, compared_with=taken.main_run, findings=findings, fixed=fixed)
    return found


def _fixed(subject: Subject, taken: Inheritance, now: Sequence[Finding], before: Sequence[Finding]) -> list[Closure]:
    """A baseline may lack the passes that keep a finding open, so no other way of closing can be told."""
    closed = Closing(subject, taken, now).of((Standing(it, it.tests) for it in before if it.rule in RULES), ())
    return [it for it in closed if isinstance(it, Closure) and it.way is Way.FIXED]


def _comparable(subjects: Subjects, its_jobs: Sequence[Job]) -> list[Subject]:
    return [subject for subject in map(subjects.load, its_jobs) if subject.is_history]


def _siblings(subject: Subject, loaded: Sequence[Subject]) -> list[Subject]:
    return [other for other in loaded if other is not subject and other.job.suite == subject.job.suite]


def _baseline_from(connection: Connection, subject: Subject, siblings: Sequence[Subject]) -> Baseline:
    findings = examine(subject, Inheritance(), siblings, lambda _: (), partial(_facts_in, None))
    job, facts = subject.job, {subject.run.id: subject.flat_facts}
    name, family = job.environment.name, job.environment.family
    rekeying = Rekeying(job.key_name, name)
    pasts = rekeying.pasts(remember(subject, Inheritance(), findings))
    applied = (*_run_since(applications_for(connection, job, subject.branch), pasts), *_held_by(connection, subject))
    # A pass doesn't show that lost work is back, and this run doesn't hold what was lost.
    provable = (it for it in _high_in(connection, job) if not isinstance(rule_named(it.rule), KeepingRule))
    were_open = tuple(rekeying.finding(it, name) for it in provable)
    return Baseline(job.suite, name, subject.run, pasts, facts, family=family, applications=applied, findings=were_open)


def _acceptances_and(
    theirs: Sequence[Acceptance], connection: Connection, job: Job, keys: Collection[str]
) -> list[Acceptance]:
    return [*acceptances_for(connection, job, keys), *theirs]


def _facts_in(baseline: Baseline | None, run: RunRef) -> FlatFacts:
    return baseline.facts.get(run.id, {}) if baseline else {}
