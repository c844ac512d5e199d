"""Concludes a firing: works out what the sweep's readers haven't been told, and posts it.

News is measured against the sweep's own earlier messages and not only against the previous run,
so a finding that somebody's `farm run` met first is still announced.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from orchestrator.audit.baselines.inheritance import Rekeying
from orchestrator.audit.rules import rule_of
from orchestrator.config.sweeps import Sweep
from orchestrator.model.audits import Audit
from orchestrator.model.findings import Finding, RunRef, Severity
from orchestrator.model.job import Status
from orchestrator.model.records import Job
from orchestrator.service.farm import Farm
from orchestrator.service.findings.audits import audit_run, fold
from orchestrator.service.findings.refresh import acceptances_for
from orchestrator.service.sweeps.messages import Known, News, describe, news_message
from orchestrator.service.sweeps.notifications import post
from orchestrator.store import jobs, lineage, results, runs, sweeps
from orchestrator.store.database import Connection
from orchestrator.store.sweeps import Announcement, Firing


@dataclass(frozen=True)
class _Check:
    """What a complete job can say of earlier announcements."""

    only: frozenset[str] | None
    """The tests of a narrowed job."""
    accepted: frozenset[str]
    """The keys of findings that a person has settled since the sweep last fired."""


Checks = Mapping[tuple[str, str], _Check]


def announce(farm: Farm, sweep: Sweep, firing: Firing, remarks: Sequence[str] = ()) -> None:
    notify = farm.config.settings.notify
    with farm.database.read() as connection:
        run = runs.get_run(connection, firing.run_id) if firing.run_id else None
        news = News(run, jobs.jobs_of(connection, run.id) if run else [], error=firing.error, remarks=remarks)
        told = _on_new_drivers(connection, sweeps.announced(connection, sweep.name), news)
        checks = _checks(connection, sweep, news.jobs)
    findings: Sequence[Finding] = ()
    try:
        if run:
            audit = audit_run(farm, run)
            findings, news = audit.findings, replace(news, known=list(_known(audit)))
    except Exception as error:
        # A broken waivers.toml, say, mustn't pass for a quiet night.
        news = replace(news, error=news.error or f"The run couldn't be audited: {describe(error)}")
    news, standing = _compared(news, findings, told, {} if news.error else checks, Severity(notify.severity))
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


def _checks(connection: Connection, sweep: Sweep, its_jobs: Sequence[Job]) -> Checks:
    # Acceptances are timed to the second.
    since = sweeps.last_firings(connection, sweep.name, 2)[-1].fired_at.replace(microsecond=0)
    return {
        (job.suite, job.environment.name): _Check(
            only=frozenset(results.settled_ids(connection, job.id)) if job.partial else None,
            accepted=frozenset(it.key for it in acceptances_for(connection, job) if it.at >= since),
        )
        for job in its_jobs
        if job.status is Status.COMPLETE
    }


def _compared(
    news: News, findings: Sequence[Finding], told: Sequence[Announcement], checks: Checks, lowest: Severity
) -> tuple[News, list[Announcement]]:
    """The news with its problems and recoveries, and what stands announced after it."""
    about_tests = [finding for finding in findings if not finding.about_job]
    notable = [finding for finding in about_tests if finding.severity in (Severity.HIGH, lowest) and not finding.waived]
    known = {announcement.key: set(announcement.tests) for announcement in told}
    fresh = [finding for finding in notable if not known.get(finding.key, set()).issuperset(finding.tests)]
    untold = [each for each in news.known if not known.get(each.key, set()).issuperset(each.tests)]
    standing = {announcement.key: announcement for announcement in _announcements(news, notable)}
    recoveries = []
    for old in told:
        unchecked = _unchecked_tests(old, checks)
        if new := standing.get(old.key):
            standing[old.key] = replace(new, tests=sorted({*new.tests, *unchecked}))
        elif unchecked or not _was_checked(old, news, checks):
            standing[old.key] = old
        elif _has_recovered(old, about_tests, checks):
            recoveries.append(old)
    return replace(news, problems=fold(fresh), recoveries=recoveries, known=untold), list(standing.values())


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
        # A medium finding also ends for reasons that are no recovery: a deleted test is reported only once.
        recovery = f"no longer true that {finding.summary}" if finding.alarming else ""
        yield Announcement(finding.key, finding.suite, finding.environment, recovery, list(finding.tests))


def _unchecked_tests(announcement: Announcement, checks: Checks) -> set[str]:
    check = checks.get((announcement.suite, announcement.environment))
    if check and check.only is None:
        return set()
    return set(announcement.tests).difference(check.only if check and check.only else ())


def _was_checked(announcement: Announcement, news: News, checks: Checks) -> bool:
    """Only a complete job can show that something is over."""
    if not announcement.suite:
        return not news.error
    return any(suite == announcement.suite and announcement.environment in ("", name) for suite, name in checks)


def _has_recovered(announcement: Announcement, findings: Sequence[Finding], checks: Checks) -> bool:
    """A failure that somebody skipped, waived, accepted, listed as known or reworded hasn't."""
    tests, place = set(announcement.tests), (announcement.suite, announcement.environment)
    if not announcement.recovery or (place in checks and announcement.key in checks[place].accepted):
        return False
    there = (finding for finding in findings if (finding.suite, finding.environment) == place)
    graver = (finding for finding in there if finding.severity is Severity.HIGH or rule_of(finding).bars_recovery)
    return not any(tests.intersection(finding.tests) for finding in graver)
