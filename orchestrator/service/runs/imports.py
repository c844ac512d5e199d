"""Stores a report from another CI as a job."""

import hashlib
import json
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from orchestrator.ingest.archives import describe
from orchestrator.ingest.merge import merge_results
from orchestrator.ingest.reports import read_facts, read_reports, stored_shards
from orchestrator.ingest.shards import Shard, check_shards, share_tests
from orchestrator.model.environment import environment_from_facts
from orchestrator.model.errors import BadInput
from orchestrator.model.facts import Facts
from orchestrator.model.job import Status
from orchestrator.model.names import checked_label, checked_name
from orchestrator.model.origins import Origin, Tested, checked_commit, checked_link, same_commit
from orchestrator.model.records import MAIN, ArtifactKind, Job, Run, RunKind
from orchestrator.model.results import Account, Result
from orchestrator.service.farm import Farm
from orchestrator.store import attempts, audits, jobs, origins, results, runs
from orchestrator.store.database import Connection
from orchestrator.store.work import put_outlines

# Later runs sort after every stored one, so a time far ahead would misdate them all.
CLOCK_SKEW = timedelta(hours=1)
EARLIEST = datetime(2000, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Destination:
    suite: str
    environment: str
    label: str | None = None
    branch: str | None = None
    partial: bool = False
    time: datetime | None = None
    commit: str | None = None
    url: str | None = None


@dataclass(frozen=True)
class Stored:
    run: Run
    job: Job
    changed: bool


def import_report(farm: Farm, file: Path, facts_file: Path | None, to: Destination) -> Stored:
    """Different files for one label, suite and environment are shards of one job, unless they repeat each other."""
    _check(to)
    commit = checked_commit("--commit", to.commit) if to.commit else None
    url = checked_link("--url", to.url) if to.url else None
    given_facts = read_facts(facts_file) if facts_file else None
    imported = read_reports(file)
    facts = given_facts or imported.facts or Facts()
    tested = _as_told(imported.account.tested, commit, url)
    files = [attempts.pack(ArtifactKind.REPORT, report.name, report.content) for report in imported.reports]
    with farm.database.write() as connection:
        run = _run_for(connection, to)
        job = _job_for(connection, run, to, facts)
        try:
            new_origin = store_tested(connection, job, tested)
        except BadInput as error:
            raise BadInput(describe((str(file), f"--label {to.label}"), error)) from None
        known = attempts.artifact_digests(connection, job.id)
        new_files = [file for file in files if file.digest not in known]
        if new_files:
            shards = {it.digest: shard for it, shard in zip(files, imported.shards, strict=True)}
            stored = results.results_of(connection, job.id) if job.counts else []
            try:
                _check_same_machine(jobs.facts_of(connection, job.id) or Facts(), facts)
                notes = _check_no_repeat(connection, job, stored, [shards[it] for it in shards if it not in known])
            except BadInput as error:
                raise BadInput(describe((str(file), f"--label {to.label}"), error)) from None
            account = replace(imported.account, notes=[*imported.account.notes, *notes])
            _add_shard(connection, job, stored, account, to.partial)
            attempts.add_artifacts(connection, job.id, 0, new_files)
        new_facts = bool(facts) and not jobs.facts_of(connection, job.id)
        if new_facts:
            jobs.update_job(connection, job.id, facts=facts)
            jobs.set_environment(connection, job.id, environment_from_facts(to.environment, facts))
        return Stored(run, jobs.get_job(connection, job.id), changed=bool(new_files) or new_facts or new_origin)


def store_tested(connection: Connection, job: Job, tested: Tested) -> bool:
    """Adds to what the job's other reports have told. Whether that was anything new."""
    origin = job.origin.joined(tested.origin)
    origins.put_commits(connection, tested.commits)
    if tested.codeowners and not origin.codeowners:
        origin = origin.model_copy(update={"codeowners": origins.put_codeowners(connection, tested.codeowners)})
    if tested.definitions:
        earlier = audits.definitions_of(connection, job.origin.definitions) if job.origin.definitions else None
        found = dict(sorted((tested.definitions | (earlier or {})).items()))
        key = hashlib.sha256(json.dumps(found).encode()).hexdigest()
        audits.put_definitions(connection, key, found)
        origin = origin.model_copy(update={"definitions": key})
    checkout = None if origins.reported_checkout(connection, job.id) else tested.checkout
    if origin == job.origin and not checkout:
        return False
    origins.put_origin(connection, job.id, origin, checkout)
    jobs.mark_for_audit(connection, job.id)
    return True


def _as_told(tested: Tested, commit: str | None, url: str | None) -> Tested:
    """The options outrank the report."""
    found = tested.origin
    told: dict[str, str | None] = {"url": url or found.url}
    if commit and not (found.commit and same_commit(commit, found.commit)):
        told |= {"commit": commit, "head": None}
    return replace(tested, origin=Origin(**found.model_dump() | told))


def _check(to: Destination) -> None:
    checked_name("--suite", to.suite)
    checked_name("--env", to.environment)
    checked_label(to.label)
    if to.branch is not None:
        checked_name("--branch", to.branch)
    if to.time and not EARLIEST <= to.time <= datetime.now(UTC) + CLOCK_SKEW:
        raise BadInput(f"--time {to.time.isoformat()}: should lie between {EARLIEST.year} and now")


def _run_for(connection: Connection, to: Destination) -> Run:
    run = runs.run_labelled(connection, to.label) if to.label else None
    if run is None:
        return runs.add_run(connection, RunKind.IMPORT, to.label, to.branch or MAIN, started_at=to.time)
    if to.branch not in (None, run.branch):
        raise BadInput(f"--branch {to.branch}: {run.title} is on {run.branch}; use that branch or another --label")
    return run


def _job_for(connection: Connection, run: Run, to: Destination, facts: Facts) -> Job:
    for job in jobs.jobs_of(connection, run.id):
        if (job.suite, job.environment.name) == (to.suite, to.environment):
            if jobs.spec_of(connection, job.id):
                raise BadInput(f"--label {to.label}: the farm ran {to.suite} in {to.environment} there; use another")
            return job
    environment = environment_from_facts(to.environment, facts)
    return jobs.add_job(connection, run, to.suite, environment, status=Status.COMPLETE, partial=to.partial)


def _check_same_machine(stored: Facts, new: Facts) -> None:
    """Shards may run on several machines of one kind. What either's facts leave out is no difference."""
    theirs, ours = environment_from_facts("", stored), environment_from_facts("", new)
    for axis in ("platform", "python", "device"):
        if (was := getattr(theirs, axis)) and (now := getattr(ours, axis)) and was != now:
            raise BadInput(f"its {axis} is {now}, but that of the job's other shards is {was}; give it its own --env")


def _check_no_repeat(connection: Connection, job: Job, stored: list[Result], new: list[Shard]) -> list[str]:
    """Stored results have lost their formats and times, so where tests overlap the reports are read again."""
    if not stored or not share_tests(stored, [result for shard in new for result in shard.account.results]):
        return []
    reports = attempts.artifacts_of(connection, job.id, ArtifactKind.REPORT)
    earlier = list(stored_shards(attempts.artifact_content(connection, report.id) for report in reports))
    # Where the reports are gone, as after `farm gc`, the results stand in for them.
    return check_shards(earlier or [Shard("", new[0].format, Account(stored))], new)


def _add_shard(connection: Connection, job: Job, stored: list[Result], account: Account, partial: bool) -> None:
    merged = merge_results(stored, account.results) if stored else account.results
    results.put_results(connection, job, merged)
    put_outlines(connection, job.id, account.outlines)
    detail = "; ".join(filter(None, [job.detail, *account.problems]))
    jobs.update_job(
        connection,
        job.id,
        status=Status.INCOMPLETE if detail else Status.COMPLETE,
        detail=detail,
        notes=list(dict.fromkeys([*job.notes, *account.notes])),
        partial=job.partial or partial,
        seconds=sum(result.duration for result in merged),
    )
