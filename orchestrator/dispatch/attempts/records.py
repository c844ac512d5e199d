"""The two ends of an attempt: its folder is laid out; then its journal is stored and its remains are removed."""

import json
import os
import shutil
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from orchestrator.backends.protocol import Attempt
from orchestrator.dispatch.attempts.kernels import publish_kernels, receive_kernels
from orchestrator.dispatch.durations import durations_for
from orchestrator.dispatch.endings import Ending
from orchestrator.dispatch.farm import Farm
from orchestrator.dispatch.shards import add_to_job, change_shard
from orchestrator.environments.sources.snapshots import left_out_paths
from orchestrator.ingest.journal import Journal
from orchestrator.model.environment import SIMULATOR, environment_from_facts
from orchestrator.model.errors import FarmError, HostLost
from orchestrator.model.hosts import Host
from orchestrator.model.job import JobSpec, Lock, Status
from orchestrator.model.records import ArtifactKind, AttemptRecord
from orchestrator.model.results import Outcome
from orchestrator.payload.order import SOURCE_FOLDER, Order
from orchestrator.payload.staging import stage
from orchestrator.plan.placement import worker_count
from orchestrator.store import attempts, jobs, results, runs, shards
from orchestrator.store.attempts import Packed, pack
from orchestrator.store.work import put_outlines

_WARM = "Started warm, with the kernel caches of run {}; `farm run --cold` compiles everything"


def attempt_of(farm: Farm, record: AttemptRecord) -> Attempt:
    with farm.database.read() as connection:
        spec, lock = jobs.spec_of(connection, record.job_id), jobs.lock_of(connection, record.job_id)
    assert spec and lock, "only a job with a spec and a lock is attempted"
    name = farm.attempt_name(record)
    variables = {variable: os.environ[variable] for variable in spec.suite.pass_env if variable in os.environ}
    return Attempt(name, farm.config.home.work / name, spec, lock, tuple(record.gpus), record.cores, variables)


def order_for(spec: JobSpec, workers: int, source: Path) -> Order:
    suite = spec.suite
    return Order(
        subdir=suite.source.subdir if suite.source else ".",
        args=list(suite.pytest.args),
        extra_args=list(spec.pytest_args),
        leave_out=left_out_paths(suite, source),
        pythonpath=list(suite.pytest.pythonpath),
        env=suite.env,
        unset=list(spec.unset),
        secrets=list(suite.pass_env),
        setup=list(suite.install.setup),
        wrapper=list(suite.pytest.wrapper),
        workers=workers,
        split_collection=suite.pytest.split_collection,
        independent=list(suite.pytest.independent),
        lazy_gc=suite.pytest.lazy_gc,
        timeout=suite.pytest.timeout,
        job_timeout=suite.pytest.job_timeout,
        gpus=spec.gpus,
        simulator=spec.environment.device == SIMULATOR,
        only=None if spec.only is None else list(spec.only),
        instruments=spec.instruments,
    )


def lay_out(folder: Path, lock: Lock) -> None:
    """All but the order, so that it can be done before the job has a GPU."""
    if lock.source:
        shutil.copytree(lock.source.folder, folder / SOURCE_FOLDER, symlinks=True)
    stage(folder, Order())


def move_in(farm: Farm, record: AttemptRecord, attempt: Attempt, laid_out: Path, host: Host) -> None:
    workers = record.cores if attempt.spec.suite.pytest.workers is None else worker_count(attempt.spec, host)
    with farm.database.read() as connection:
        done = results.settled_ids(connection, record.job_id, record.shard)
    durations = durations_for(farm, record.job_id, attempt.spec)
    laid_out.rename(attempt.folder)
    order = order_for(attempt.spec, workers, attempt.folder / SOURCE_FOLDER)
    replace(order, done=done, durations=durations, shard=record.shard, shards=attempt.spec.shards).write(attempt.folder)


def settled_outcomes(farm: Farm, job_id: int) -> dict[str, Outcome]:
    with farm.database.read() as connection:
        return {test: it for test, it in results.outcomes_of(connection, job_id).items() if it is not Outcome.NOT_RUN}


def store_attempt(farm: Farm, record: AttemptRecord, attempt: Attempt, journal: Journal, ending: Ending) -> None:
    """In one transaction, so that a kill leaves the attempt either open with its journal, or stored."""
    files = _files(journal)
    if ending.status is Status.COMPLETE:
        receive_kernels(farm, record.job_id, attempt, journal)
    with farm.database.write() as connection:
        job = jobs.get_job(connection, record.job_id)
        add_to_job(connection, job, attempt.spec, record, journal)
        put_outlines(connection, job.id, journal.account.outlines)
        attempts.add_artifacts(connection, job.id, record.number, files)
        ended_at = _ended_at(record, attempt, journal)
        attempts.end_attempt(connection, record.id, ending.detail, ended_at, journal.warm_from)
        jobs.update_job(connection, job.id, seconds=job.seconds + _seconds_at_work(record, attempt, journal))
        if ending.status is Status.COMPLETE and attempt.spec.shards > 1:
            shards.set_collection(connection, job.id, record.shard, journal.collection)
        change_shard(connection, job.id, record.shard, status=ending.status, detail=ending.detail)
        if journal.facts and attempt.spec.interpreter:
            python = environment_from_facts(job.environment.name, journal.facts).python
            jobs.set_environment(connection, job.id, job.environment.model_copy(update={"python": python}))
        job = jobs.get_job(connection, job.id)
        if journal.warm_from and (note := _WARM.format(journal.warm_from)) not in job.notes:
            jobs.update_job(connection, job.id, notes=[*job.notes, note])
    if job.status is Status.COMPLETE:
        publish_kernels(farm, job, attempt)
    shutil.rmtree(attempt.folder, ignore_errors=True)


def clear_attempt(farm: Farm, record: AttemptRecord) -> None:
    """Frees its GPUs, once the host confirms that nothing of it is left."""
    farm.fleet.backend(record.backend, record.host).remove(farm.attempt_name(record))
    with farm.database.write() as connection:
        attempts.release_gpus(connection, record.id)


def _ended_at(record: AttemptRecord, attempt: Attempt, journal: Journal) -> datetime:
    """One that ran to its end is stored after its GPUs have gone to the next."""
    return datetime.now(UTC) if journal.interrupted else max(record.started_at, _last_written(attempt))


def _last_written(attempt: Attempt) -> datetime:
    return datetime.fromtimestamp(attempt.journal.stat().st_mtime, UTC)


def _seconds_at_work(record: AttemptRecord, attempt: Attempt, journal: Journal) -> float:
    """Without the wait in a cluster's queue, or for the command that stores what a dead process left."""
    if not journal.account.started_at:
        return 0
    ended = _last_written(attempt)
    # The journal's own time is by the host's clock, so it counts only where it is plausible.
    started = (
        journal.account.started_at if record.started_at < journal.account.started_at < ended else record.started_at
    )
    return max(0, (ended - started).total_seconds())


def _files(journal: Journal) -> list[Packed]:
    files = [pack(ArtifactKind.REPORT, f"report-{n}.json", report) for n, report in enumerate(journal.reports, 1)]
    files.append(pack(ArtifactKind.LOG, "pytest.log", journal.log.encode(errors="replace")))
    files.append(pack(ArtifactKind.EVENTS, "events.jsonl", journal.events))
    if journal.notes:
        files.append(pack(ArtifactKind.NOTES, "notes.json", json.dumps(journal.notes).encode()))
    return files


def clear_leftovers(farm: Farm, backend: str, host: str) -> None:
    backend_of_host = farm.fleet.backend(backend, host)
    # Listed first: an attempt is recorded before it starts, so none that is listed can be missing from the database.
    names = set(backend_of_host.names(farm.attempt_prefix))
    with farm.database.read() as connection:
        names -= {farm.attempt_name(record) for record in attempts.open_attempts(connection)}
        holders = [it for it in attempts.ended_lease_holders(connection) if (it.backend, it.host) == (backend, host)]
    # One that can't be removed, such as a process stuck in the driver, mustn't close the host to other jobs.
    for record in holders:
        with suppress(HostLost):
            clear_attempt(farm, record)
    for name in names - set(map(farm.attempt_name, holders)):
        with suppress(HostLost):
            backend_of_host.remove(name)


def clear_unused_folders(farm: Farm, ended_run_id: int) -> None:
    """A kill leaves those of jobs that were ready to start, and that of an attempt that had just been stored."""
    folders = list(farm.config.home.work.glob(f"{farm.attempt_prefix}*"))
    with farm.database.read() as connection:
        in_use = {farm.attempt_name(record) for record in attempts.open_attempts(connection)}
        staging = tuple(farm.staging_prefix(run.id) for run in runs.owned_runs(connection) if run.id != ended_run_id)
    for folder in folders:
        if folder.name not in in_use and not folder.name.startswith(staging):
            shutil.rmtree(folder, ignore_errors=True)


def free_lost_gpus(farm: Farm, host: Host) -> dict[str, str]:
    """Returns the host's GPUs that stay leased to attempts that were given up, and why."""
    own = {gpu.uuid for gpu in host.gpus}
    with farm.database.read() as connection:
        holders = [record for record in attempts.ended_lease_holders(connection) if own.intersection(record.gpus)]
    stuck: dict[str, str] = {}
    for record in holders:
        # An engine with the same GPU is the same engine, though its table may have been renamed.
        renamed = record.backend == host.backend and record.host not in farm.fleet.hosts_of(host.backend)
        try:
            clear_attempt(farm, replace(record, host=host.name) if renamed else record)
        except FarmError as error:
            fix = f"once you know that it is dead, `farm hosts --forget {record.host}` frees the GPU"
            stuck |= dict.fromkeys(record.gpus, f"a lost attempt may still be using its GPU ({error}); {fix}")
    return stuck
