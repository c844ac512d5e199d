"""Concludes a firing: works out what the sweep's readers haven't been told, and posts it.

News is measured against the sweep's own earlier messages and not only against the previous run,
so a finding that somebody's `farm run` met first is still announced.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from orchestrator.audit.baselines.inheritance import Rekeying
from orchestrator.audit.findings.causes import with_problems
from orchestrator.audit.findings.grouping import by_gravity
from orchestrator.config.sweeps import Sweep
from orchestrator.model.audits import Audit, Closure, Way
from orchestrator.model.findings import Finding, RunRef, Severity
from orchestrator.model.job import Status
from orchestrator.model.records import Job
from orchestrator.service.farm import Farm
from orchestrator.service.findings.audits import audit_run, fold, with_investigations
from orchestrator.service.sweeps.messages import Known, News, describe, news_message
from orchestrator.service.sweeps.notifications import post
from orchestrator.store import audits, jobs, lineage, results, runs, sweeps
from orchestrator.store.database import Connection
from orchestrator.store.sweeps import Announcement, Firing

Checks = Mapping[tuple[str, str], frozenset[str] | None]
"""The complete jobs by suite and environment, each with its tests if it was narrowed."""


def announce(farm: Farm, sweep: Sweep, firing: Firing, remarks: Sequence[str] = ()) -> None:
    notify = farm.config.settings.notify
    with farm.database.read() as connection:
        run = runs.get_run(connection, firing.run_id) if firing.run_id else None
        news = News(run, jobs.jobs_of(connection, run.id) if run else [], error=firing.error, remarks=remarks)
        told = _on_new_drivers(connection, sweeps.announced(connection, sweep.name), news)
        checks = _checks(connection, news.jobs)
    findings: Sequence[Finding] = ()
    try:
        if run:
            audit = audit_run(farm, run)
            findings, news = audit.findings, replace(news, known=list(_known(audit)))
    except Exception as error:
        # A broken waivers.toml, say, mustn't pass for a quiet night.
        news = replace(news, error=news.error or f"The run couldn't be audited: {describe(error)}")
    with farm.database.read() as connection:
        closed = _closed(connection, told, findings, run.branch) if run else {}
    news, standing = _compared(news, findings, told, {} if news.error else checks, closed, Severity(notify.severity))
    with farm.database.write() as connection:
        if message := news_message(sweep, news, notify.dashboard_url):
            post(connection, notify, message)
        # Where nobody listens yet, the first receiver is to hear of all that is open.
        sweeps.set_announced(connection, sweep.name, standing if notify.urls else ())
        sweeps.update_firing(connection, firing.id, concluded=True, owner=None, error=news.error)


def _on_new_drivers(connection: Connection, told: list[Announcement], news: News) -> list[Announcement]:
    """What was said of an environment holds for the one that has taken its place, on another driver."""
    places = {(job.suite, job.environment.name) for job in news.jobs}
    for job in news.jobs:
        if not (told and news.run and job.environment.driver):
            continue
        before, _ = lineage.forerunners(connection, job, news.run.branch, RunRef.of(news.run))
        if before and (place := (job.suite, before.environment.name)) not in places:
            rekeying = Rekeying(before.key_name, job.key_name)
            told = [
                replace(it, key=rekeying.key(it.key), environment=job.environment.name)
                if (it.suite, it.environment) == place
                else it
                for it in told
            ]
    return told


def _known(audit: Audit) -> Iterator[Known]:
    for job, use in audit.known:
        for passing, tests in ((False, use.failed), (True, use.passed)):
            if tests:
                yield Known(job.suite, job.environment.name, use.why, passing, tests)


def _checks(connection: Connection, its_jobs: Sequence[Job]) -> Checks:
    return {
        (job.suite, job.environment.name): frozenset(results.settled_ids(connection, job.id)) if job.partial else None
        for job in its_jobs
        if job.status is Status.COMPLETE
    }


def _closed(
    connection: Connection, told: Sequence[Announcement], findings: Sequence[Finding], branch: str
) -> dict[str, Closure]:
    """By key, since it may have been somebody's `farm run` that closed them."""
    keys = {it.key for it in told if it.environment} - {finding.key for finding in findings}
    found = {key: it for key in keys for it in audits.last_closures(connection, key, branch) if it.branch == branch}
    # Findings that a culprit made one problem are fixed as one.
    investigated = with_investigations(connection, [it.finding for it in found.values()])
    return {key: replace(it, finding=finding) for (key, it), finding in zip(found.items(), investigated, strict=True)}


def _compared(
    news: News,
    findings: Sequence[Finding],
    told: Sequence[Announcement],
    checks: Checks,
    closed: Mapping[str, Closure],
    lowest: Severity,
) -> tuple[News, list[Announcement]]:
    """The news with its problems and recoveries, and what stands announced after it."""
    about_tests = [finding for finding in findings if not finding.about_job]
    notable = [finding for finding in about_tests if finding.severity in (Severity.HIGH, lowest) and not finding.waived]
    known = {announcement.key: set(announcement.tests) for announcement in told}
    fresh = [finding for finding in notable if not known.get(finding.key, set()).issuperset(finding.tests)]
    untold = [each for each in news.known if not known.get(each.key, set()).issuperset(each.tests)]
    standing = {announcement.key: announcement for announcement in _announcements(news, notable)}
    recoveries, fixed, accepted = [], [], []
    for old in told:
        unchecked = _unchecked_tests(old, checks)
        if new := standing.get(old.key):
            standing[old.key] = replace(new, tests=sorted({*new.tests, *unchecked}))
        elif unchecked or not _was_checked(old, news, checks):
            standing[old.key] = old
        elif not old.environment:
            recoveries.append(old)
        elif (closure := closed.get(old.key)) and closure.way is Way.FIXED:
            fixed.append(closure.finding)
        elif closure and closure.way is Way.ACCEPTED:
            accepted.append(replace(old, recovery=f"by {closure.by}: {closure.why}"))
    news, recoveries = replace(news, accepted=accepted), [*_fixes(fixed), *recoveries]
    return replace(news, problems=fold(fresh), recoveries=recoveries, known=untold), list(standing.values())


def _fixes(findings: Sequence[Finding]) -> Iterator[Announcement]:
    """Under one key for each problem, so that it is told in one line."""
    for problem in fold(with_problems(by_gravity(findings))):
        for environment in problem.environments:
            yield Announcement(
                problem.lead.key, " and ".join(problem.suites), environment, f"fixed, {problem.mended}", []
            )


def _announcements(news: News, notable: Sequence[Finding]) -> Iterator[Announcement]:
    if news.error:
        yield Announcement("error", "", "", "The sweep runs without an error again", [])
    for job in news.jobs:
        if job.status is not Status.COMPLETE:
            yield Announcement(f"jobs of {job.suite}", job.suite, "", f"All jobs of {job.suite} are complete again", [])
    known: dict[str, Announcement] = {}
    for each in news.known:
        # Entries may share a reason.
        known.setdefault(each.key, Announcement(each.key, each.suite, each.environment, "", [])).tests.extend(
            each.tests
        )
    yield from known.values()
    for finding in notable:
        yield Announcement(finding.key, finding.suite, finding.environment, "", list(finding.tests))


def _unchecked_tests(announcement: Announcement, checks: Checks) -> set[str]:
    only = checks.get((announcement.suite, announcement.environment), frozenset())
    return set() if only is None else set(announcement.tests) - only


def _was_checked(announcement: Announcement, news: News, checks: Checks) -> bool:
    """Only a complete job can show that something is over."""
    if not announcement.suite:
        return not news.error
    return any(suite == announcement.suite and announcement.environment in ("", name) for suite, name in checks)
