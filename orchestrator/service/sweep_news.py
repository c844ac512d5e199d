"""Concludes a firing: works out what the sweep's readers haven't been told, and posts it.

News is measured against the sweep's own earlier messages and not only against the previous run,
so a finding that somebody's `farm run` met first is still announced.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from orchestrator.config.sweeps import Sweep
from orchestrator.dispatch.context import Farm
from orchestrator.model.findings import Finding, Rule, Severity, State
from orchestrator.model.job import Status
from orchestrator.service.auditing import audit_run, fold
from orchestrator.service.notifying import post
from orchestrator.service.sweep_messages import News, describe, news_message
from orchestrator.store import jobs, runs, sweeps
from orchestrator.store.sweeps import Announcement, Firing


def announce(farm: Farm, sweep: Sweep, firing: Firing, remarks: Sequence[str] = ()) -> None:
    notify = farm.config.settings.notify
    with farm.database.read() as connection:
        run = runs.get_run(connection, firing.run_id) if firing.run_id else None
        news = News(run, jobs.jobs_of(connection, run.id) if run else [], error=firing.error, remarks=remarks)
        told = sweeps.announced(connection, sweep.name)
    findings: Sequence[Finding] = ()
    try:
        findings = audit_run(farm, run).findings if run else ()
    except Exception as error:
        # A broken waivers.toml, say, mustn't pass for a quiet night.
        news = replace(news, error=news.error or f"The run couldn't be audited: {describe(error)}")
    news, standing = _compared(news, findings, told, Severity(notify.severity))
    with farm.database.write() as connection:
        if message := news_message(sweep, news, notify.dashboard_url):
            post(connection, notify, message)
        # Where nobody listens yet, the first receiver is to hear of all that is open.
        sweeps.set_announced(connection, sweep.name, standing if notify.urls else ())
        sweeps.update_firing(connection, firing.id, concluded=True, owner=None, error=news.error)


def _compared(
    news: News, findings: Sequence[Finding], told: Sequence[Announcement], lowest: Severity
) -> tuple[News, list[Announcement]]:
    """The news with its problems and recoveries, and what stands announced after it."""
    about_tests = [finding for finding in findings if finding.rule is not Rule.INCOMPLETE]
    notable = [finding for finding in about_tests if finding.severity in (Severity.HIGH, lowest) and not finding.waived]
    known = {announcement.key for announcement in told}
    fresh = [finding for finding in notable if finding.state is State.NEW or finding.key not in known]
    standing = {announcement.key: announcement for announcement in _announcements(news, notable)}
    absent = [announcement for announcement in told if announcement.key not in standing]
    over = [announcement for announcement in absent if _was_checked(announcement, news)]
    recoveries = [each for each in over if each.recovery and not _still_flagged(each, about_tests)]
    unchecked = [announcement for announcement in absent if announcement not in over]
    return replace(news, problems=fold(fresh), recoveries=recoveries), [*standing.values(), *unchecked]


def _announcements(news: News, notable: Sequence[Finding]) -> Iterator[Announcement]:
    if news.error:
        yield Announcement("error", "", "", "The sweep runs without an error again", [])
    for job in news.jobs:
        if job.status is not Status.COMPLETE:
            yield Announcement(f"jobs of {job.suite}", job.suite, "", f"All jobs of {job.suite} are complete again", [])
    for finding in notable:
        # A medium finding also ends for reasons that are no recovery: a deleted test is reported only once.
        recovery, tests = (
            (f"no longer true that {finding.summary}", list(finding.tests)) if finding.alarming else ("", [])
        )
        yield Announcement(finding.key, finding.suite, finding.environment, recovery, tests)


def _was_checked(announcement: Announcement, news: News) -> bool:
    """Only a complete job can show that something is over."""
    complete = [job for job in news.jobs if job.status is Status.COMPLETE and not news.error]
    if not announcement.suite:
        return not news.error
    return any(
        job.suite == announcement.suite and announcement.environment in ("", job.environment.name) for job in complete
    )


def _still_flagged(announcement: Announcement, findings: Sequence[Finding]) -> bool:
    """A failure that somebody skipped, waived or reworded hasn't recovered."""
    tests, place = set(announcement.tests), (announcement.suite, announcement.environment)
    there = (finding for finding in findings if (finding.suite, finding.environment) == place)
    graver = (finding for finding in there if finding.severity is Severity.HIGH or finding.rule is Rule.VANISHED)
    return any(tests.intersection(finding.tests) for finding in graver)
