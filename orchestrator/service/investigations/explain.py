"""Reruns a skipped test under tracing, and tells what became of the tests that need a removed package."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cache

from orchestrator.audit.rules import rule_of
from orchestrator.dispatch.dispatcher import Watcher
from orchestrator.dispatch.endings import Ending
from orchestrator.investigate.explain import (
    INSTRUMENT,
    culprits,
    explanation_from,
    result_for,
    results_like,
    tracing_spec,
)
from orchestrator.investigate.removals import Removal, removal_in
from orchestrator.model.audits import Audit
from orchestrator.model.baselines import Baseline
from orchestrator.model.errors import BadInput, FarmError, NotFound
from orchestrator.model.findings import Finding, State
from orchestrator.model.investigations import Explanation
from orchestrator.model.job import Status
from orchestrator.model.records import Job, Run
from orchestrator.model.results import Outcome, Result
from orchestrator.service.farm import Farm
from orchestrator.service.findings.audits import attach_explanation, audit_run
from orchestrator.service.investigations.scratch import Scratch, origin_of, run_scratch, scratches_of, was_stopped
from orchestrator.service.lookup import find_jobs, results_of
from orchestrator.store import audits, jobs

MOST_NAMED = 5


@dataclass(frozen=True)
class Skipped:
    test: str
    job: Job
    result: Result
    """The test's own, or that of the collector that hid it."""


def find_skipped(farm: Farm, run: Run, name: str, suite: str | None = None, environment: str | None = None) -> Skipped:
    """In the first environment that skipped it."""
    stored = [(job, results_of(farm, job)) for job in find_jobs(farm, run, suite, environment)]
    exact = [Skipped(name, job, result) for job, results in stored if (result := result_for(name, results))]
    found = exact or [Skipped(like.id, job, like) for job, results in stored for like in results_like(name, results)]
    if not found:
        known = {result.id for _, results in stored for result in results if result.outcome is Outcome.SKIPPED}
        close = get_close_matches(name, known, n=1)
        hint = f"did you mean {close[0]}?" if close else f"`farm show {run.id} --tests` lists the ids"
        raise NotFound(f"no test {name} in {run.title}; {hint}")
    skipped = [each for each in found if each.result.outcome is Outcome.SKIPPED]
    if not skipped:
        outcomes = " or ".join(dict.fromkeys(each.result.outcome for each in found))
        raise BadInput(f"{name} wasn't skipped in {run.title}: its outcome is {outcomes}; name a skipped test")
    if len(suites := sorted({each.job.suite for each in skipped})) > 1:
        raise BadInput(f"{name} is skipped in several suites; choose {' or '.join(suites)} with --suite")
    if len(tests := sorted({each.test for each in skipped})) > 1:
        raise BadInput(f"{name} names {len(tests)} skipped tests; give one id, such as {', '.join(tests[:MOST_NAMED])}")
    return skipped[0]


def explain_skip(farm: Farm, skipped: Skipped, watcher: Watcher) -> Explanation:
    (scratch,) = _trace(farm, [skipped], watcher)
    return _explanation(skipped, scratch)


def explain_new_skips(
    farm: Farm, run: Run, watcher: Watcher, seconds: float | None = None, baselines: Sequence[Baseline] | None = None
) -> None:
    """Explains one test of each new-skip finding within the budget. Never raises; tells the watcher what is left."""
    budget = farm.config.settings.investigate.explain_seconds if seconds is None else seconds
    announce = cache(lambda: watcher.say("Tracing the new skips to their causes"))
    quiet = replace(watcher, show=lambda jobs, activity: announce())
    try:
        if not budget or was_stopped(farm, run, watcher):
            return
        problems = _explain_findings(farm, audit_run(farm, run, baselines), _within(budget, quiet))
    except Exception as error:
        problems = [f"The new skips weren't explained: {error if isinstance(error, FarmError) else repr(error)}"]
    for problem in problems:
        watcher.say(problem)


def _explain_findings(farm: Farm, audit: Audit, watcher: Watcher) -> list[str]:
    waiting, problems = _unexplained(farm, audit), []
    while waiting and not (watcher.stop() or watcher.detach()):
        # A scratch run holds one job for each suite and environment.
        batch = list({skipped.job.id: (finding, skipped) for finding, skipped in reversed(waiting)}.values())
        waiting = [pair for pair in waiting if pair not in batch]
        scratches = _trace(farm, [skipped for _, skipped in batch], watcher)
        for (finding, skipped), scratch in zip(batch, scratches, strict=True):
            try:
                found = culprits(_explanation(skipped, scratch), has_cause=bool(finding.evidence.handled))
                attach_explanation(farm, finding, found)
            except FarmError as error:
                problems.append(str(error))
        if any(scratch.job.status is Status.CANCELLED for scratch in scratches):
            break
    if waiting:
        problems.append(f"No time was left to explain {len(waiting)} of the new skips; `farm explain TEST` does it.")
    return problems


def _unexplained(farm: Farm, audit: Audit) -> list[tuple[Finding, Skipped]]:
    """One environment of every problem comes before the second of any."""
    findings = [finding for finding in audit.findings if rule_of(finding).explained and finding.alarming]
    first_runs = {finding.key: finding.evidence.first_run.id for finding in findings if finding.evidence.first_run}
    with farm.database.read() as connection:
        known = audits.explanations_of(connection, set(first_runs.values()))
    jobs = {(audited.job.suite, audited.job.environment.name): audited.job for audited in audit.jobs}
    leads: dict[str, Finding] = {}
    found = []
    for finding in sorted(findings, key=lambda finding: finding.state is not State.NEW):
        has_grown = finding.state is State.NEW and first_runs[finding.key] != audit.run.id
        if has_grown or (first_runs[finding.key], finding.key) not in known:
            leads.setdefault(finding.problem, finding)
            job, test = jobs[finding.suite, finding.environment], finding.tests[0]
            if result := result_for(test, results_of(farm, job)):
                found.append((finding, Skipped(test, job, result)))
    return sorted(found, key=lambda pair: leads[pair[0].problem] is not pair[0])


def _within(seconds: float, watcher: Watcher) -> Watcher:
    deadline = time.monotonic() + seconds
    late = Ending(Status.CANCELLED, f"the {seconds:g} s for explanations ran out; `farm explain TEST` has no limit")
    return replace(watcher, stop=lambda: watcher.stop() or (late if time.monotonic() > deadline else None))


def _trace(farm: Farm, tests: Sequence[Skipped], watcher: Watcher) -> list[Scratch]:
    origins = [origin_of(farm, skipped.job) for skipped in tests]
    work = [
        (tracing_spec(spec, skipped.test, skipped.result), lock)
        for skipped, (spec, lock) in zip(tests, origins, strict=True)
    ]
    return scratches_of(farm, run_scratch(farm, work, watcher))


def _explanation(skipped: Skipped, scratch: Scratch) -> Explanation:
    rerun, notes = result_for(skipped.test, scratch.results), scratch.notes.get(INSTRUMENT, [])
    if not notes and scratch.job.status is not Status.COMPLETE:
        raise FarmError(f"{skipped.test} couldn't be traced: {scratch.job.detail}")
    return explanation_from(skipped.test, skipped.job, skipped.result, rerun, notes)


def removals_in(farm: Farm, audit: Audit) -> list[Removal]:
    """One for each job that ran under `--without`."""
    with farm.database.read() as connection:
        specs = [(audited.job, jobs.spec_of(connection, audited.job.id)) for audited in audit.jobs]
    return [
        removal_in(job, spec.without_packages, results_of(farm, job), audit.findings)
        for job, spec in specs
        if spec and spec.without_packages and job.counts
    ]
